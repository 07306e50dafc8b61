"""Linear layers with 8-bit weights and inputs.

Each row of the weights has its own scale, and so has each token, so a reply does not depend on what shares its
pass. A few inputs of a language model are far larger than the rest, and one scale would round the rest to
nothing. So inputs and weights are first turned by the same Hadamard matrix, which leaves their product as it was
and spreads a large value over its neighbours.
"""

import functools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from waystate_model import products

VERSION = 1
"""Of the rounding. Weights that were stored under another are not used."""

_BLOCK = 64
_ROWS_AT_ONCE = 128  # Few enough to stay in the processor's cache while they are converted.


def is_supported(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def rounded_weights(linear: torch.nn.Linear) -> dict[str, Tensor]:
    """The weights as bytes [out, in], and each row's scale and sum."""
    weight = torch.empty(linear.weight.shape, dtype=torch.int8)
    scales, sums = torch.empty(linear.out_features), torch.empty(linear.out_features)
    for start in range(0, linear.out_features, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        turned, largest = _turned(linear.weight.detach()[rows].float())
        turned.div_(largest.div_(127)).round_()
        weight[rows], scales[rows], sums[rows] = turned, largest[:, 0], turned.sum(1)
    return {"weight": weight, "scales": scales, "sums": sums}


class Joined:
    """The product of one input with several layers' weights, side by side."""

    def __init__(self, linears: Sequence[torch.nn.Linear], rounded: Sequence[dict[str, Tensor]]) -> None:
        weight, scales, sums = (
            torch.cat([r[name] for r in rounded]) for name in ("weight", "scales", "sums")
        )
        self._limit, self._middle = products.zero() - 1, torch.tensor(products.zero() + 0.5)
        scales /= self._limit
        self._product = products.fastest(weight, scales, -products.zero() * sums * scales)
        self._widths = [linear.out_features for linear in linears]
        biases = [torch.zeros(each.out_features) if each.bias is None else each.bias for each in linears]
        self._bias = torch.cat(biases).detach().float() if any(bias.any() for bias in biases) else None
        self._unread: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, x: Tensor) -> Tensor:
        """From [token, in] to [token, out]."""
        turned, largest = _turned(x)
        torch.addcmul(self._middle, turned, largest.reciprocal(), value=self._limit, out=turned)
        y = self._product(turned.to(torch.uint8)).mul_(largest)
        return y if self._bias is None else y.add_(self._bias)

    def part(self, index: int, x: Tensor) -> Tensor:
        """One layer's output. The first layer that is given `x` computes the others' too."""
        if index not in self._unread or self._unread[index][0] is not x:
            parts = self(x.reshape(-1, x.shape[-1])).view(*x.shape[:-1], -1).split(self._widths, -1)
            self._unread = {n: (x, part) for n, part in enumerate(parts)}
        return self._unread.pop(index)[1].contiguous()


class Int8Linear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear, joined: Joined, index: int = 0) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.joined, self._index = joined, index

    def forward(self, x: Tensor) -> Tensor:
        return self.joined.part(self._index, x)


def _turned(rows: Tensor) -> tuple[Tensor, Tensor]:
    """`rows` turned, and the size [row, 1] of each one's largest value."""
    block = math.gcd(rows.shape[1], _BLOCK)
    turned = _turn(block)(rows.reshape(-1, block)).view_as(rows)
    return turned, turned.abs().amax(1, keepdim=True).clamp_min_(1e-20)


@functools.cache
def _turn(size: int) -> Callable[[Tensor], Tensor]:
    return products.of_floats(_hadamard(size))


def _hadamard(size: int) -> Tensor:
    if size == 1:
        return torch.ones(1, 1)
    return torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]) / math.sqrt(2), _hadamard(size // 2))
