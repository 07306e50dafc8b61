"""A transformers model that evaluates any set of trie nodes in one forward pass, with no padding."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from waystate.system import devices
from waystate_model import attention, weights
from waystate_model.adapters import Adapter, Adapters
from waystate_model.prefixes import Node


def best_device() -> torch.device:
    device: torch.device = devices.best(torch)
    return device


class Network:
    def __init__(self, name: str, capacity: int, dtype: str, say: Callable[[str], None]) -> None:
        self.device, self.dtype = best_device(), dtype
        self._model = weights.load(name, dtype, self.device, say)
        self.generation_config = self._model.generation_config
        self._store = attention.Store(capacity, torch.bfloat16 if dtype == "int8" else self._model.dtype)
        self.adapters = Adapters(self._model, self.device, self._model.dtype)

    @torch.inference_mode()
    def evaluate(self, nodes: Sequence[Node], scored: Sequence[Node], adapter: Adapter | None) -> Tensor:
        """Store the keys and values of `nodes`; return logits [scored, vocabulary]."""
        self.adapters.activate(adapter)
        trie = attention.Pass(nodes, self._store, self.device)
        rows = {node: row for row, node in enumerate(trie.nodes)}
        output = self._model(
            input_ids=self._tensor([node.token for node in rows])[None],
            position_ids=self._tensor([node.position for node in rows])[None],
            # oneDNN refuses a product with no rows.
            logits_to_keep=self._tensor([rows[node] for node in scored] or [0]),
            use_cache=False,
            trie=trie,
        )
        logits: Tensor = output.logits[0, : len(scored)].float().cpu()
        return logits

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
