"""A transformers model that evaluates any set of trie nodes in one forward pass, with no padding."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from waystate.system import devices
from waystate_model import attention, int8, lean, products, weights
from waystate_model.adapters import Adapter, Adapters
from waystate_model.prefixes import Node

KEYS_PER_PASS, _MOST_KEYS = 4096, 2**17


def best_device() -> torch.device:
    device: torch.device = devices.best(torch)
    return device


def _token_cost(device: torch.device) -> float:
    """The figures for CPUs are those of the default model after 2,000 tokens, with VNNI and without."""
    if device.type != "cpu":
        return 0.02
    return 0.06 if int8.is_supported(device) and products.zero() == 128 else 0.2


def _store(model: Any, dtype: str, capacity: int, device: torch.device) -> attention.Store:
    if dtype != "int8":
        return attention.Store(capacity, model.dtype, model.dtype)
    # Some families, such as Qwen2, have scores that are too large to be told apart in bfloat16.
    if weights.float_dtype(device) == "bfloat16" and model.config.model_type in ("granite", "llama"):
        return attention.Store(capacity, torch.bfloat16, torch.bfloat16, few_tokens=3)
    return attention.Store(capacity, torch.bfloat16, torch.float32, few_tokens=16)


def keys_per_pass(config: Any, width: int, free_bytes: int) -> int:
    """On a GPU. The cache and the groups' copies of it take three times these, which is a quarter of what is free."""
    text = config.get_text_config()
    dim = getattr(text, "head_dim", None) or text.hidden_size // text.num_attention_heads
    heads = getattr(text, "num_key_value_heads", None) or text.num_attention_heads
    each = 2 * text.num_hidden_layers * heads * dim * width
    return int(max(KEYS_PER_PASS, min(free_bytes // (12 * each), _MOST_KEYS)))


class Network:
    def __init__(self, name: str, context: int, budget: int, dtype: str, say: Callable[[str], None]) -> None:
        """`budget` is the most new tokens in one pass."""
        self.device, self.dtype = best_device(), dtype
        self._model = weights.load(name, dtype, self.device, say)
        self.keys = max(context, KEYS_PER_PASS)
        """That one pass attends to, and so what limits the replies that are written side by side."""
        room = self.keys
        if self.device.type == "cuda":
            free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - torch.cuda.memory_allocated()
            self.keys = max(context, keys_per_pass(self._model.config, self._model.dtype.itemsize, free))
            room = 2 * self.keys
        self.capacity = capacity = context + room + budget
        self.generation_config = self._model.generation_config
        self._store = _store(self._model, dtype, capacity, self.device)
        self._lean = lean.Decoder(self._model) if dtype == "int8" and lean.suits(self._model.config) else None
        self.token_cost = _token_cost(self.device)
        """Of one more token in a pass, as a share of a pass that has one."""
        self.adapters = Adapters(self._model, self.device, self._model.dtype)

    @torch.inference_mode()
    def evaluate(self, nodes: Sequence[Node], scored: Sequence[Node], adapter: Adapter | None) -> Tensor:
        """Store the keys and values of `nodes`; return logits [scored, vocabulary]."""
        self.adapters.activate(adapter)
        trie = attention.Pass(nodes, self._store, self.device)
        rows = {node: row for row, node in enumerate(trie.nodes)}
        tokens, positions = self._tensor([n.token for n in rows]), self._tensor([n.position for n in rows])
        kept = self._tensor([rows[node] for node in scored] or [0])  # oneDNN refuses a product with no rows.
        if self._lean and not adapter:
            logits = self._lean(tokens, positions, kept, trie)
        else:
            logits = self._model(
                input_ids=tokens[None],
                position_ids=positions[None],
                logits_to_keep=kept,
                use_cache=False,
                trie=trie,
            ).logits[0]
        return logits[: len(scored)].float().cpu()

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
