"""Llama's rotary positions, in three passes over the data each way."""

from typing import Any

import torch
from torch import Tensor
from transformers.models.llama import modeling_llama as llama


def _turned(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return x.roll(x.shape[-1] // 2, -1).mul_(sin).addcmul_(x, cos)


class _Rotation(torch.autograd.Function):
    """x is [batch, node, head, dim]. `sin` carries the sign that Llama gives to the half that it moves."""

    @staticmethod
    def forward(context: Any, x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
        context.angles = cos, sin
        return _turned(x, cos, sin)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        cos, sin = context.angles
        return _turned(gradients[0], cos, sin.roll(sin.shape[-1] // 2, -1)), None, None


def rotate(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, unsqueeze_dim: int = 1) -> tuple[Tensor, ...]:
    """As `apply_rotary_pos_emb`, whose `q` and `k` are [batch, head, node, dim], but lie in memory by node."""
    if unsqueeze_dim != 1 or (q.ndim, cos.ndim) != (4, 3) or cos.dtype != q.dtype or cos.requires_grad:
        return tuple(llama.apply_rotary_pos_emb(q, k, cos, sin, unsqueeze_dim))
    first, second = sin.chunk(2, -1)
    angles = cos[:, :, None], torch.cat((-first, second), -1)[:, :, None]
    return tuple(_Rotation.apply(x.transpose(1, 2), *angles).transpose(1, 2) for x in (q, k))  # type: ignore[no-untyped-call]
