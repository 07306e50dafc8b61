"""The log-probabilities that one model gives the targets of a pack."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from waystate_learner import attention, layers, lora, memory, products
from waystate_learner.packing import Pack

Measure = Callable[[Callable[[Tensor], Tensor]], Tensor]
"""Takes some measure of logits, and gives it for those that each target was drawn from."""


class Evaluator:
    def __init__(self, model: Any, like: Tensor) -> None:
        """The model's attention, and some of its other layers, are replaced with ours.

        `like` has the type in which it is evaluated, and the device.
        """
        self.model, self.like = model, like
        self.obstacles = attention.obstacles(model)
        """What keeps rows from sharing a pack. With any, each is evaluated alone, by the model's own attention."""
        if not self.obstacles:
            model.set_attn_implementation(attention.NAME)
        lora.fuse(model)
        layers.fuse(model)
        self._last = layers.LastLayer(model)

    def __call__(self, pack: Pack) -> tuple[Tensor, Measure]:
        """Each target's log-probability, normalised over the tokens that it was drawn from."""
        needed = sorted(set(pack.nodes))
        logits = self._logits(pack, needed)
        line = {node: index for index, node in enumerate(needed)}
        targets = [target for row in pack.rows for target in row.targets]
        draws = [(line[node], target.allowed) for node, target in zip(pack.nodes, targets, strict=True)]
        free = sorted({draw for draw in draws if not draw[1]})
        bound = sorted({draw for draw in draws if draw[1]})
        candidates = [logits[self._tensor([index for index, _ in free])].float()]
        if bound:
            width = max(len(allowed) for _, allowed in bound)
            options = self._tensor([[*allowed, *[-1] * (width - len(allowed))] for _, allowed in bound])
            scores = logits[self._tensor([index for index, _ in bound])[:, None], options].float()
            candidates.append(scores.masked_fill(options < 0, -torch.inf))
        place = {draw: index for index, draw in enumerate([*free, *bound])}
        chosen = logits[self._tensor([index for index, _ in draws]), self._tensor([t.token for t in targets])]
        places = self._tensor([place[draw] for draw in draws])
        logprobs = chosen.float() - torch.cat([lines.logsumexp(-1) for lines in candidates])[places]
        return logprobs, lambda measure: torch.cat([measure(lines) for lines in candidates])[places]

    def _logits(self, pack: Pack, nodes: list[int]) -> Tensor:
        """[node, vocabulary], perhaps with some lines of padding after those of `nodes`."""
        like, size, padding = self.like, len(pack.tokens), list[int]()
        if memory.compiles_each_shape(like) or (products.rerouted(like, size) and not self.obstacles):
            # Not the padding token, whose embedding of zeros gives some models a gradient of NaN.
            padding = pack.tokens[:1] * (-size % products.ROW_STEP)
        if memory.compiles_each_shape(like):
            others = sorted(set(range(size + len(padding))).difference(nodes))
            nodes = nodes + others[: -len(nodes) % products.ROW_STEP]
        inputs: dict[str, Any] = {"input_ids": self._tensor(pack.tokens + padding)[None], "use_cache": False}
        kept = self._tensor(nodes)
        if not self.obstacles:
            positions = pack.positions + [0] * len(padding)
            ends = [*pack.ends, *range(size + 1, size + len(padding) + 1)]
            inputs["position_ids"] = self._tensor(positions)[None]
            inputs["attention_mask"] = torch.ones_like(inputs["input_ids"])  # Or it looks for rows itself.
            inputs["tree"] = attention.Tree(positions, ends, like)
            self._last.nodes = kept
        logits: Tensor = self.model(**inputs, logits_to_keep=kept).logits.squeeze(0)
        return logits

    def _tensor(self, values: Sequence[Any]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.like.device)
