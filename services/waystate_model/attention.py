"""Attention for the tokens of one pass, over the keys and values that the trie's nodes have stored."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from waystate_model import few_queries, groups
from waystate_model.prefixes import Node

NAME = "waystate_trie"

_SCORES_AT_ONCE = 2**20  # Few enough to stay in the processors' caches between the two products.


@dataclass
class Store:
    """The keys and values of every node in the trie."""

    capacity: int
    dtype: torch.dtype
    multiplied_as: torch.dtype
    few_tokens: int = 0
    """A group with no more than these attends by `few_queries`."""
    layers: dict[int, Tensor] = field(default_factory=dict)  # [slot, head (of keys, then of values), dim]
    last_groups: list[groups.Group] = field(default_factory=list)


class Pass:
    def __init__(self, nodes: Sequence[Node], store: Store, device: torch.device) -> None:
        found = groups.continued(store.last_groups, nodes) or groups.grouped(nodes, device.type == "cpu")
        may_last = sum(len(group.slots) for group in found) <= store.capacity // 2
        store.last_groups = found if may_last else []
        self.nodes = [node for group in found for node in group.nodes]
        """The order in which the model must be given the tokens."""
        self._store, self._sizes = store, [len(group.nodes) for group in found]
        self._slots = torch.tensor([node.slot for node in self.nodes], device=device)
        self._readers = [_Reader(group, store, device) for group in found]

    def attend(self, layer: int, query: Tensor, fresh: Tensor, options: dict[str, Any]) -> Tensor:
        """All are [token, head, dim]. `fresh` has the heads of the tokens' keys, and then those of their values."""
        fresh = fresh.to(self._store.dtype)
        if layer not in self._store.layers:
            self._store.layers[layer] = fresh.new_empty(self._store.capacity, *fresh.shape[1:])
        self._store.layers[layer].index_copy_(0, self._slots, fresh)
        if len(self._readers) == 1:
            return self._readers[0].attend(layer, query, fresh, options)
        parts = zip(self._readers, query.split(self._sizes), fresh.split(self._sizes), strict=True)
        return torch.cat([reader.attend(layer, asking, own, options) for reader, asking, own in parts])


class _Reader:
    """One group's attention in one pass."""

    def __init__(self, group: groups.Group, store: Store, device: torch.device) -> None:
        self._group, self._store, self._device = group, store, device
        self._written = torch.tensor(group.written, device=device)
        self._rows: dict[int, Tensor] = {}
        self._masks: dict[tuple[int | None, int, torch.dtype], Tensor] = {}
        self._visible = functools.cache(group.visible)

    def attend(self, layer: int, query: Tensor, fresh: Tensor, options: dict[str, Any]) -> Tensor:
        columns, (tokens, heads, dim) = self._columns(layer, fresh), query.shape
        window, scale = options.get("sliding_window"), options.get("scaling") or dim**-0.5
        cap, sinks = options.get("softcap"), options.get("s_aux")
        is_plain = cap is None and sinks is None
        if is_plain and tokens <= self._store.few_tokens:
            halves, asking = columns.view(torch.uint16).numpy(), np.ascontiguousarray(query.numpy())
            return torch.from_numpy(few_queries.attended(asking, halves, self._visible(window), scale))
        keys, values = columns.to(self._store.multiplied_as if is_plain else query.dtype).chunk(2)
        mask = self._mask(window, heads // len(keys), keys.dtype)
        # The heads that share their keys are laid end to end, as one head with more tokens.
        rows = query.transpose(0, 1).reshape(len(keys), -1, dim)
        if not is_plain:
            output = _capped_or_sunk((rows @ keys.mT).float() * scale, values, mask, cap, sinks)
        elif keys.dtype != query.dtype:
            output = _by_products((rows * scale).to(keys.dtype), keys, values, mask)
        else:
            attend = torch.nn.functional.scaled_dot_product_attention
            output = attend(rows[None], keys[None], values[None], mask, scale=scale)
        return output.reshape(heads, tokens, dim).transpose(0, 1).to(query.dtype).contiguous()

    def _columns(self, layer: int, fresh: Tensor) -> Tensor:
        """[head, column, dim]"""
        copies, (_, heads, dim) = self._group.copies, fresh.shape
        if copies and layer in copies:
            return copies[layer].index_copy_(1, self._written, fresh.transpose(0, 1))
        if heads not in self._rows:
            rows = heads * torch.from_numpy(self._group.slots) + torch.arange(heads)[:, None]
            self._rows[heads] = rows.flatten().to(self._device)
        columns = (
            self._store.layers[layer].view(-1, dim).index_select(0, self._rows[heads]).view(heads, -1, dim)
        )
        if copies is not None:
            copies[layer] = columns
        return columns

    def _mask(self, window: int | None, repeats: int, dtype: torch.dtype) -> Tensor:
        if (window, repeats, dtype) not in self._masks:
            mask = torch.where(torch.from_numpy(self._visible(window)).to(self._device), 0.0, -torch.inf)
            self._masks[window, repeats, dtype] = mask.to(dtype).repeat(repeats, 1)
        return self._masks[window, repeats, dtype]


def _by_products(query: Tensor, keys: Tensor, values: Tensor, mask: Tensor) -> Tensor:
    """In bfloat16, oneDNN's products are twice as quick as torch's attention. All but the mask are [head, row, dim]."""
    heads = max(1, _SCORES_AT_ONCE // mask.numel())
    parts = zip(query.split(heads), keys.split(heads), values.split(heads), strict=True)
    return torch.cat([torch.bmm(torch.bmm(q, k.mT).add_(mask).softmax(-1), v) for q, k, v in parts])


def _capped_or_sunk(
    scores: Tensor, values: Tensor, mask: Tensor, cap: float | None, sinks: Tensor | None
) -> Tensor:
    scores = (scores if cap is None else cap * torch.tanh(scores / cap)) + mask
    if sinks is not None:  # A sink takes a share of each token's attention, and has no value to give.
        rows = scores.shape[:2]
        sinks = sinks.repeat_interleave(rows.numel() // len(sinks)).view(*rows, 1)
        scores = torch.cat([scores, sinks.float()], dim=-1)
    shares: Tensor = scores.softmax(-1)[..., : values.shape[1]]
    return shares.to(values.dtype) @ values


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, _mask: None, *, trie: Pass, **options: Any
) -> tuple[Tensor, None]:
    """As transformers calls it: from [1, head, token, dim] to [1, token, head, dim]."""
    fresh = torch.cat([key[0].transpose(0, 1), value[0].transpose(0, 1)], dim=1)
    return trie.attend(module.layer_idx, query[0].transpose(0, 1), fresh, options)[None], None


transformers.AttentionInterface.register(NAME, _attend)
# Nearly every pass has a new shape, and cuDNN takes up to 400 ms to make a plan for one.
torch.backends.cuda.enable_cudnn_sdp(False)
