"""Linear layers with 8-bit weights and inputs, on oneDNN's integer matrix products.

Each row of the weights has its own scale, and so has each token, so a reply does not depend on what shares its
pass. A few inputs of a language model are far larger than the rest, and one scale would round the rest to
nothing. So inputs and weights are first turned by the same Hadamard matrix, which leaves their product as it was
and spreads a large value over its neighbours.
"""

import functools
import math
from collections.abc import Callable

import torch
from torch import Tensor

VERSION = 1
"""Of the rounding. Weights that were stored under another are not used."""

_BLOCK = 64
_ROWS_AT_ONCE = 128  # Few enough to stay in the processor's cache while they are converted.


def is_supported(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Inputs:
    """Rounds the inputs of a model's layers. Queries, keys and values have the same input, which is rounded once."""

    def __init__(self) -> None:
        self.zero = 128 if _adds_without_overflow() else 64
        """The byte that stands for 0."""
        is_plain_avx2 = self.zero == 64 and torch.backends.cpu.get_cpu_capability() == "AVX2"
        self.product = by_convolution if is_plain_avx2 else by_matrices
        self._last: tuple[Tensor, Tensor, Tensor] | None = None

    def rounded(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Bytes [token, in], and the scale [token, 1] of each token."""
        if self._last is None or self._last[0] is not x:
            turned, scale = _scaled(x.reshape(-1, x.shape[-1]), self.zero - 1)
            self._last = x, turned.add_(self.zero + 0.5).to(torch.uint8), scale
        return self._last[1:]


def rounded_weights(linear: torch.nn.Linear) -> dict[str, Tensor]:
    """The weights as bytes [out, in], and each row's scale and sum."""
    weight = torch.empty(linear.weight.shape, dtype=torch.int8)
    scales, sums = torch.empty(linear.out_features), torch.empty(linear.out_features)
    for start in range(0, linear.out_features, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        turned, scale = _scaled(linear.weight.detach()[rows].float(), 127)
        weight[rows], scales[rows], sums[rows] = turned.round_(), scale[:, 0], turned.sum(1)
    return {"weight": weight, "scales": scales, "sums": sums}


class Int8Linear(torch.nn.Module):
    def __init__(
        self, linear: torch.nn.Linear, inputs: Inputs, rounded: dict[str, Tensor] | None = None
    ) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        rounded = rounded or rounded_weights(linear)
        scales = rounded["scales"].clone()
        self._product = inputs.product(rounded["weight"], scales, -inputs.zero * rounded["sums"] * scales)
        self._bias = None if linear.bias is None else linear.bias.detach().float().clone()
        self._inputs = inputs

    def forward(self, x: Tensor) -> Tensor:
        rounded, scale = self._inputs.rounded(x)
        y = self._product(rounded).mul_(scale)
        return (y if self._bias is None else y.add_(self._bias)).view(*x.shape[:-1], self.out_features)


def _scaled(rows: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    """`rows` turned, and divided by the scale that brings each one's largest value to `limit`."""
    block = math.gcd(rows.shape[1], _BLOCK)
    turned = (rows.reshape(-1, block) @ _hadamard(block)).view(rows.shape)
    scale = turned.abs().amax(1, keepdim=True).clamp_min_(1e-20).div_(limit)
    return turned.div_(scale), scale


@functools.cache
def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))


def by_matrices(weight: Tensor, scales: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """From bytes [token, in] to `bytes @ weight.T * scales + bias`."""
    packed = torch.ops.onednn.qlinear_prepack(weight, [64, weight.shape[1]])
    offsets = torch.zeros(len(weight), dtype=torch.long)
    return lambda x: torch.ops.onednn.qlinear_pointwise(
        x, 1.0, 0, packed, scales, offsets, bias, 1.0, 0, torch.float32, "none", [], ""
    )


def by_convolution(weight: Tensor, scales: Tensor, bias: Tensor) -> Callable[[Tensor], Tensor]:
    """The same product, with the tokens as one row of pixels.

    With AVX2 alone, oneDNN lays out the weights of a matrix product again at every call, which takes three times as
    long as multiplying a few tokens. Those of a convolution it lays out once.
    """
    window = [1, 1], [0, 0], [1, 1], 1  # Stride, padding, dilation and groups.
    shape = [1, weight.shape[1], 1, 64]
    packed = torch.ops.onednn.qconv_prepack(weight[:, :, None, None], scales, 1.0, 0, *window, shape)
    offsets = torch.zeros(len(weight), dtype=torch.long)

    def product(x: Tensor) -> Tensor:
        pixels = x[None, None].permute(0, 3, 1, 2)
        y: Tensor = torch.ops.onednn.qconv_pointwise(
            pixels, 1.0, 0, packed, scales, offsets, bias, *window, 1.0, 0, torch.float32, "none", [], ""
        )
        return y[0, :, 0].T

    return product


def _adds_without_overflow() -> bool:
    """A CPU without VNNI adds pairs of products in 16 bits, which leaves room for only 7 bits of input."""
    product = by_matrices(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64), torch.zeros(64))
    sums = product(torch.full((64, 64), 255, dtype=torch.uint8))
    return bool((sums == 64 * 127 * 255).all())
