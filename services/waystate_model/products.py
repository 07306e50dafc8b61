"""Products of 8-bit integers, by whichever routine suits the CPU."""

import functools
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from waystate_model import compiling, tiles
from waystate_model.compiling import Floats
from waystate_model.rounding import Bytes

Product = Callable[[Bytes], Floats]
"""From x [token, in] to `x @ weight.T * scales + bias`."""

_FEW_TOKENS = 8
_tiled_before: dict[torch.Size, Tensor | None] = {}
"""For each shape, a weight that oneDNN has laid out in tiles, or None if it chose another layout."""


@functools.cache
def zero() -> int:
    """The input that stands for 0. Without VNNI a CPU adds pairs of products in 16 bits, so inputs have only 7."""
    product = by_matrices(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64), torch.zeros(64))
    return 128 if (product(np.full((64, 64), 255, np.uint8)) == 64 * 127 * 255).all() else 64


def fastest(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    is_plain_avx2 = zero() == 64 and torch.backends.cpu.get_cpu_capability() == "AVX2"
    return (by_convolution if is_plain_avx2 else by_matrices)(weight, scales, bias)


def by_matrices(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    packed, offsets = _packed(weight), torch.zeros(len(weight), dtype=torch.long)
    multiply = torch.ops.onednn.qlinear_pointwise.default
    is_tiled = _tiled_before.get(weight.shape) is not None and compiling.has("avx512vnni")
    own = (tiles.memory_of(packed).numpy(), scales.numpy(), bias.numpy()) if is_tiled else None

    def product(x: Bytes) -> Floats:
        if own and len(x) <= _FEW_TOKENS:
            tiles.multiply(x, *own, y := np.empty((len(x), len(own[1])), np.float32))
            return y
        rows = torch.from_numpy(x)
        return np.asarray(
            multiply(rows, 1.0, 0, packed, scales, offsets, bias, 1.0, 0, torch.float32, "none", [], "")
        )

    return product


def by_convolution(weight: Tensor, scales: Tensor, bias: Tensor) -> Product:
    """The same product, with the tokens as one row of pixels.

    With AVX2 alone, oneDNN lays out the weights of a matrix product again at every call, which takes three times as
    long as multiplying a few tokens. Those of a convolution it lays out once.
    """
    window = [1, 1], [0, 0], [1, 1], 1  # Stride, padding, dilation and groups.
    shape = [1, weight.shape[1], 1, 64]
    packed = torch.ops.onednn.qconv_prepack(weight[:, :, None, None], scales, 1.0, 0, *window, shape)
    offsets, multiply = torch.zeros(len(weight), dtype=torch.long), torch.ops.onednn.qconv_pointwise.default

    def product(x: Bytes) -> Floats:
        pixels = torch.from_numpy(x.reshape(1, 1, *x.shape).transpose(0, 3, 1, 2))
        y = multiply(
            pixels, 1.0, 0, packed, scales, offsets, bias, *window, 1.0, 0, torch.float32, "none", [], ""
        )
        return np.ascontiguousarray(y.numpy()[0, :, 0].T)

    return product


def _packed(weight: Tensor) -> Tensor:
    if (earlier := _tiled_before.get(weight.shape)) is not None:
        tiles.lay_out(weight, tiles.memory_of(copy := earlier.clone()))
        return copy
    packed: Tensor = torch.ops.onednn.qlinear_prepack(weight, [64, weight.shape[1]])
    is_varied = len(weight[0].unique()) > 16  # Equal bytes would fit any layout.
    if is_varied and weight.shape not in _tiled_before:
        _tiled_before[weight.shape] = packed if tiles.are_in(packed, weight) else None
    return packed
