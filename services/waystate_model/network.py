"""A transformers model that evaluates any set of trie nodes in one forward pass, with no padding."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import transformers
from torch import Tensor

from waystate.errors import BadInput
from waystate_model.adapters import Adapter, Adapters
from waystate_model.prefixes import Node

_ATTENTION = "waystate_trie"


@dataclass
class _Pass:
    store: dict[int, Tensor]  # layer -> [2 (keys, values), slot, head, dim]
    capacity: int
    written: Tensor  # [new]: the slots of the tokens being evaluated
    read: Tensor  # [key]: every slot that some token attends to
    mask: Tensor  # [new, key]


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, trie: _Pass, **options: Any
) -> tuple[Tensor, None]:
    fresh = torch.cat([key, value]).transpose(1, 2)  # [2, new, head, dim]
    if module.layer_idx not in trie.store:
        trie.store[module.layer_idx] = fresh.new_empty(2, trie.capacity, *fresh.shape[2:])
    store = trie.store[module.layer_idx]
    store[:, trie.written] = fresh
    keys, values = store.index_select(1, trie.read).transpose(1, 2).split(1)
    output = torch.nn.functional.scaled_dot_product_attention(
        query, keys, values, attn_mask=trie.mask, scale=options.get("scaling"), enable_gqa=True
    )
    return output.transpose(1, 2).contiguous(), None


transformers.AttentionInterface.register(_ATTENTION, _attend)


class _PackedLinear(torch.nn.Module):
    """A linear layer whose weights oneDNN has laid out once, not again at every call."""

    def __init__(self, linear: torch.nn.Linear) -> None:
        super().__init__()
        self._packed = torch.ops.mkldnn._reorder_linear_weight(linear.weight.detach(), 64)
        self._bias = linear.bias
        self.in_features, self.out_features = linear.in_features, linear.out_features

    def forward(self, x: Tensor) -> Tensor:
        y: Tensor = torch.ops.mkldnn._linear_pointwise(x, self._packed, self._bias, "none", [], "")
        return y


def _pack_linear_layers(model: torch.nn.Module) -> None:
    for name in [name for name, layer in model.named_modules() if type(layer) is torch.nn.Linear]:
        layer = model.get_submodule(name)
        assert isinstance(layer, torch.nn.Linear)
        model.set_submodule(name, _PackedLinear(layer))


def _fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cpu":  # Emulated bf16 is several times slower than fp32.
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
    if device.type == "cuda" and not torch.cuda.is_bf16_supported():
        return torch.float16
    return torch.bfloat16


class Network:
    def __init__(self, name: str, capacity: int, dtype: str | None = None) -> None:
        config = transformers.AutoConfig.from_pretrained(name).get_text_config()
        layers = set(getattr(config, "layer_types", None) or ())
        if any("attention" not in kind or "linear" in kind for kind in layers) or getattr(
            config, "attn_logit_softcapping", None
        ):
            raise BadInput(
                f"the local server runs only plain attention layers, and {name} has others; "
                "serve it with vLLM and pass --base-url"
            )
        self.device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        self.dtype: torch.dtype = getattr(torch, dtype) if dtype else _fastest_dtype(self.device)
        model: Any = transformers.AutoModelForCausalLM.from_pretrained(
            name, dtype=self.dtype, attn_implementation=_ATTENTION
        )
        self._model = model.to(self.device).eval()
        if self.device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX"):
            _pack_linear_layers(self._model)
        ends = self._model.generation_config.eos_token_id
        self.end_tokens: set[int] = set(ends) if isinstance(ends, list) else {ends}
        # Our mask has no sliding window, which is exact only while the context fits in one.
        self.max_context: int = min(
            config.max_position_embeddings, getattr(config, "sliding_window", None) or capacity
        )
        self._capacity = capacity
        self._store: dict[int, Tensor] = {}
        self.adapters = Adapters(self._model, self.device, self.dtype)

    @torch.inference_mode()
    def evaluate(self, nodes: Sequence[Node], scored: Sequence[Node], adapter: Adapter | None) -> Tensor:
        """Store the keys and values of `nodes` (parents first); return logits [scored, vocabulary]."""
        self.adapters.activate(adapter)
        rows = {node: row for row, node in enumerate(nodes)}
        visible = torch.zeros(len(nodes), self._capacity, dtype=torch.bool)
        for node, row in rows.items():
            if node.parent in rows:
                visible[row] = visible[rows[node.parent]]
                visible[row, node.slot] = True
            else:
                visible[row, node.path_slots()] = True
        read = visible.any(0).nonzero()[:, 0]
        mask = torch.where(visible[:, read], 0.0, -torch.inf).to(self.device, self.dtype)
        written = self._tensor([node.slot for node in nodes])
        output = self._model(
            input_ids=self._tensor([node.token for node in nodes])[None],
            position_ids=self._tensor([node.position for node in nodes])[None],
            logits_to_keep=self._tensor([rows[node] for node in scored]),
            use_cache=False,
            trie=_Pass(self._store, self._capacity, written, read.to(self.device), mask),
        )
        logits: Tensor = output.logits[0].float().cpu()
        return logits

    def _tensor(self, values: list[int]) -> Tensor:
        return torch.tensor(values, dtype=torch.long, device=self.device)
