"""Attention over a pack's prefix trees. A token attends to its ancestors, so the work is that of the paths.

Tokens are taken a block at a time. In depth-first order, all that a block sees outside itself is the path
to its first token. Each block is then plain matrix products, which leave room for sinks and softcapping.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from waystate.model import architecture
from waystate_learner import memory

NAME = "waystate_tree"
"""What transformers knows it by. A model that has it takes a `Tree` as its argument `tree`."""

_ELASTIC_ROPES = {"dynamic", "longrope"}
_CPU_BLOCK, _ACCELERATOR_BLOCK = 64, 1024
_BATCH = 4
_KEY_STEP, _COMPILED_KEY_STEP = 16, 64
_KEPT_KEYS = 512  # A block with more is evaluated again in the backward pass, which keeps memory linear.


def obstacles(model: Any) -> list[str]:
    """Names for what would let the rows of a pack affect each other."""
    found = architecture.unsupported_layers(model.config)
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    kinds = {part.get("rope_type") for part in (rope, *rope.values()) if isinstance(part, dict)}
    found += [f"rotary positions that depend on a row's length ({kind})" for kind in kinds & _ELASTIC_ROPES]
    if not found and not model.is_backend_compatible():
        found.append("attention that transformers cannot replace")
    return found


class _Block(NamedTuple):
    queries: Tensor
    keys: Tensor
    """[key]: the nodes that some query sees. It is padded with an index one past the last node."""
    shared: int
    """Every query sees this many of the first keys."""
    visible: Tensor
    """[query, key], for the other keys."""


class _Batch(NamedTuple):
    """Blocks of one shape, which share each product."""

    lines: slice
    """Of the plan's order."""
    keys: Tensor
    """[block x key]"""
    shared: int
    mask: Tensor
    """[block, query, 1, key], to add to the scores of the keys that are not shared."""


class _Plan(NamedTuple):
    batches: list[_Batch]
    order: Tensor
    """Sorts the lines of [node x group] by batch, group, block and query."""
    inverse: Tensor


class Tree:
    def __init__(self, positions: Sequence[int], ends: Sequence[int], like: Tensor) -> None:
        """The arguments are a `Pack`'s. Masks get the type and the device of `like`."""
        self._positions, self._ends = torch.tensor(positions), torch.tensor(ends)
        self._like = like
        self._plans: dict[tuple[int, int | None, bool], _Plan] = {}

    def plan(self, groups: int, window: int | None, sink: bool) -> _Plan:
        """With `sink`, each block's last key is padding, whose place the sink can take."""
        if (groups, window, sink) not in self._plans:
            batches, lines, start = [], [], 0
            for blocks in self._alike([self._block(queries, window, sink) for queries in self._parts()]):
                queries = torch.cat([block.queries for block in blocks])
                lines.append((queries * groups + torch.arange(groups)[:, None]).flatten())
                batches.append(self._batch(blocks, slice(start, start := start + len(lines[-1]))))
            order, device = torch.cat(lines), self._like.device
            self._plans[groups, window, sink] = _Plan(batches, order.to(device), order.argsort().to(device))
        return self._plans[groups, window, sink]

    def _parts(self) -> Sequence[Tensor]:
        nodes = torch.arange(len(self._ends))
        if not self._like.is_cpu or memory.compiles_each_shape(self._like):
            return torch.split(nodes, _CPU_BLOCK if self._like.is_cpu else _ACCELERATOR_BLOCK)
        # A block that ran on from a long branch into the next would multiply each by the other's keys.
        starts = (self._positions.diff() < -2 * _CPU_BLOCK).nonzero()[:, 0] + 1
        runs = nodes.tensor_split(starts)
        return [part for run in runs for part in run.tensor_split(math.ceil(len(run) / _CPU_BLOCK))]

    def _block(self, queries: Tensor, window: int | None, sink: bool) -> _Block:
        first, last = int(queries[0]), int(queries[-1])
        keys = (self._ends[: last + 1] > first).nonzero()[:, 0]
        visible = (keys <= queries[:, None]) & (queries[:, None] < self._ends[keys])
        if window:
            visible &= self._positions[queries, None] - self._positions[keys] < window
            keys, visible = keys[visible.any(0)], visible[:, visible.any(0)]
        step = _COMPILED_KEY_STEP if memory.compiles_each_shape(self._like) else _KEY_STEP
        padding = (0, sink + -(len(keys) + sink) % step)
        shared = int(visible.all(0).cumprod(0).sum()) // step * step  # The rest then fills whole vectors.
        keys = functional.pad(keys, padding, value=len(self._ends))
        return _Block(queries, keys, shared, functional.pad(visible[:, shared:], padding))

    def _alike(self, blocks: list[_Block]) -> Iterator[list[_Block]]:
        """On a CPU, starting the products of a block with few keys takes about as long as they do."""
        shapes: dict[tuple[int, int], list[_Block]] = {}
        for block in blocks:
            shapes.setdefault((len(block.queries), len(block.keys)), []).append(block)
        for (_, keys), alike in shapes.items():
            most = _BATCH if self._like.is_cpu and keys <= _KEPT_KEYS else 1
            yield from (alike[start : start + most] for start in range(0, len(alike), most))

    def _batch(self, blocks: list[_Block], lines: slice) -> _Batch:
        shared = min(block.shared for block in blocks)
        visible = [functional.pad(block.visible, (block.shared - shared, 0), value=True) for block in blocks]
        mask = torch.where(torch.stack(visible)[:, :, None], 0.0, -torch.inf).to(self._like)
        return _Batch(lines, torch.cat([block.keys for block in blocks]).to(mask.device), shared, mask)


class _Layer(NamedTuple):
    plan: _Plan
    scaling: float
    softcap: float | None
    sinks: Tensor | None

    def weights(self, rows: Tensor, keys: Tensor, batch: _Batch) -> tuple[Tensor, Tensor | None]:
        """The softmax [group x block, query x head of the group, key] and, under softcapping, the cap's slope."""
        scores, top, slope = rows.new_empty(*rows.shape[:2], keys.shape[1]), None, None
        blocks, count = batch.mask.shape[:2]
        apart = scores.view(len(rows) // blocks, blocks, count, -1, keys.shape[1])
        masked, keys = apart[..., batch.shared :], keys.mT
        scores.baddbmm_(rows, keys, beta=0, alpha=self.scaling / (self.softcap or 1))
        if self.softcap:
            slope = 1 - scores.tanh_().square()
            scores *= self.softcap
        elif rows.dtype != torch.float32:
            # bfloat16 rounds a score of 40 to a quarter. A product adds to its output before it rounds,
            # so taking off each row's top score there leaves the scores that matter near 0, and precise.
            masked += batch.mask
            apart.copy_(top := apart.amax(-1, keepdim=True).neg_())
            scores.baddbmm_(rows, keys, alpha=self.scaling)
        masked += batch.mask
        if self.sinks is not None:
            apart[..., -1:] = self.sinks.view(len(apart), 1, 1, -1, 1) + (0 if top is None else top)
        return scores.softmax(-1), slope


def _gathered(pairs: Tensor, batch: _Batch) -> tuple[Tensor, ...]:
    """The keys and the values, each [group x block, key, dim]."""
    count = len(batch.keys) // len(batch.mask)
    return pairs.index_select(1, batch.keys).view(2, -1, count, pairs.shape[-1]).unbind()


class _Attention(torch.autograd.Function):
    """Queries are [node x group, head of the group, dim], and so is the result. `pairs` is the keys and then
    the values, [2 x group, node and padding, dim].

    The heads of a group share their keys, and so one product. Left to autograd, each block would fill a
    gradient as large as the pack.
    """

    @staticmethod
    def forward(context: Any, query: Tensor, pairs: Tensor, layer: _Layer, keep: bool) -> Tensor:
        query, kept = query.index_select(0, layer.plan.order), []
        output = torch.empty_like(query)
        for batch in layer.plan.batches:
            keys, values = _gathered(pairs, batch)
            shape = len(keys), -1, query.shape[-1]
            weights, _ = layer.weights(query[batch.lines].view(shape), keys, batch)
            torch.bmm(weights, values, out=output[batch.lines].view(shape))
            kept.append(weights if keep and keys.shape[1] <= _KEPT_KEYS and not layer.softcap else None)
        context.layer = layer
        context.save_for_backward(query, pairs, *kept)
        return output.index_select(0, layer.plan.inverse)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (query, pairs, *kept), layer = context.saved_tensors, context.layer
        of_output, of_pairs = (
            gradients[0].index_select(0, layer.plan.order),
            torch.zeros_like(pairs, dtype=torch.float32),
        )
        for batch, saved in zip(layer.plan.batches, kept, strict=True):
            keys, values = _gathered(pairs, batch)
            shape = len(keys), -1, query.shape[-1]
            rows, of_rows = query[batch.lines].view(shape), of_output[batch.lines].view(shape)
            weights, slope = layer.weights(rows, keys, batch) if saved is None else (saved, None)
            of_scores = torch._softmax_backward_data(of_rows.bmm(values.mT), weights, -1, weights.dtype)
            if slope is not None:
                of_scores *= slope
            of_both = keys.new_empty(2, *keys.shape)
            of_both[0].baddbmm_(of_scores.mT, rows, beta=0, alpha=layer.scaling)
            torch.bmm(weights.mT, of_rows, out=of_both[1])
            of_pairs.index_add_(1, batch.keys, of_both.view(len(pairs), len(batch.keys), -1).float())
            of_rows.baddbmm_(of_scores, keys, beta=0, alpha=layer.scaling)  # Now it is the queries' gradient.
        return of_output.index_select(0, layer.plan.inverse), of_pairs.to(pairs.dtype), None, None


def _window(*, local_size: int | None = None, **_: Any) -> int | None:
    """This stands in for a layer's mask. Some models give their window to the mask alone."""
    return local_size


def _attend(
    _module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: int | None,
    *,
    tree: Tree,
    scaling: float | None = None,
    softcap: float | None = None,
    s_aux: Tensor | None = None,
    **_: Any,
) -> tuple[Tensor, None]:
    """The tensors come as [1, head, node, dim], and the result is [1, node, head, dim]."""
    (groups, count, of_keys), of_values = key.shape[1:], value.shape[-1]
    plan, width = tree.plan(groups, attention_mask, s_aux is not None), max(of_keys, of_values)
    if of_keys != of_values:  # As in DeepSeek's latent attention.
        query, key, value = (functional.pad(x, (0, width - x.shape[-1])) for x in (query, key, value))
    pairs = functional.pad(torch.cat((key, value), 1).squeeze(0), (0, 0, 0, 1)).contiguous()
    query = query.transpose(1, 2).reshape(count * groups, -1, width)
    layer = _Layer(plan, scaling or of_keys**-0.5, softcap, s_aux)
    output = _Attention.apply(query, pairs, layer, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    output = output.view(1, count, -1, width)
    return output if width == of_values else output[..., :of_values].contiguous(), None


transformers.AttentionInterface.register(NAME, _attend)
transformers.AttentionMaskInterface.register(NAME, _window)
