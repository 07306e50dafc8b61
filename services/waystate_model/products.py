"""Products of 8-bit integers, by whichever of oneDNN's routines suits the CPU."""

import ctypes
import functools
from collections.abc import Callable

import torch
from torch import Tensor

from waystate_model import rounding

Product = Callable[[Tensor], Tensor]
"""From bytes [token, in] to `bytes @ weight.T * scales + bias`."""

_TILE = 64


@functools.cache
def zero() -> int:
    """The input that stands for 0. Without VNNI a CPU adds pairs of products in 16 bits, so inputs have only 7."""
    product = by_matrices(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64), torch.zeros(64))
    sums = product(torch.full((64, 64), 255, dtype=torch.uint8))
    return 128 if (sums == 64 * 127 * 255).all() else 64


def fastest(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    is_plain_avx2 = zero() == 64 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return (by_convolution if is_plain_avx2 else by_matrices)(weight, scales, bias)


def by_matrices(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    packed, offsets = _packed(weight), torch.zeros(len(weight), dtype=torch.long)
    multiply = torch.ops.onednn.qlinear_pointwise.default
    return lambda x: multiply(x, 1.0, 0, packed, scales, offsets, bias, 1.0, 0, torch.float32, "none", [], "")


def by_convolution(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    """The same product, with the tokens as one row of pixels.

    With AVX2 alone, oneDNN lays out the weights of a matrix product again at every call, which takes three times as
    long as multiplying a few tokens. Those of a convolution it lays out once.
    """
    window = [1, 1], [0, 0], [1, 1], 1  # Stride, padding, dilation and groups.
    shape = [1, weight.shape[1], 1, 64]
    packed = torch.ops.onednn.qconv_prepack(weight[:, :, None, None], scales, 1.0, 0, *window, shape)
    offsets, multiply = torch.zeros(len(weight), dtype=torch.long), torch.ops.onednn.qconv_pointwise.default

    def product(x: Tensor) -> Tensor:
        pixels = x.view(1, 1, *x.shape).permute(0, 3, 1, 2)
        y: Tensor = multiply(
            pixels, 1.0, 0, packed, scales, offsets, bias, *window, 1.0, 0, torch.float32, "none", [], ""
        )
        return y.permute(0, 2, 3, 1).view(x.shape[0], -1)

    return product


_tiled_before: dict[torch.Size, Tensor | None] = {}
"""For each shape, a packed weight that came out as `_tile` lays it out, or None if oneDNN chose another layout."""


def _packed(weight: Tensor) -> Tensor:
    """oneDNN lays out weights a byte at a time, which would be most of the time that a model takes to load."""
    if (earlier := _tiled_before.get(weight.shape)) is not None:
        _tile(weight, _bytes_of(packed := earlier.clone()))
        return packed
    packed = torch.ops.onednn.qlinear_prepack(weight, [64, weight.shape[1]])
    if (
        weight.shape not in _tiled_before and len(weight[0].unique()) > 16
    ):  # Equal bytes would fit any layout.
        theirs, fits = _bytes_of(packed), not any(size % _TILE for size in weight.shape)
        fits = fits and len(theirs) == weight.numel() + 4 * len(weight)
        is_same = fits and _tile(weight, torch.empty_like(theirs)).equal(theirs)
        _tiled_before[weight.shape] = packed if is_same else None
    return packed


def _tile(weight: Tensor, into: Tensor) -> Tensor:
    """Four bytes of each of 64 rows in turn, and at the end each row's sum, negated."""
    fours = weight.view(torch.int32).unflatten(0, (-1, _TILE)).mT
    tiles, sums = into.view(torch.int32).split(fours.numel())
    tiles.view(fours.shape).copy_(fours)
    sums.copy_(-torch.from_numpy(rounding.sums(weight.numpy())))
    return into


def _bytes_of(packed: Tensor) -> Tensor:
    memory = ctypes.c_char * torch.ops.mkldnn._nbytes(packed)
    return torch.frombuffer(memory.from_address(torch.ops.mkldnn.data_ptr(packed)), dtype=torch.int8)
