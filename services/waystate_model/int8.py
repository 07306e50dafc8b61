"""Linear layers with 8-bit weights and inputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from waystate_model import products, rounding
from waystate_model.compiling import Floats

_VALUES_AT_ONCE = 2**18  # Few enough to stay in the processor's cache while they are converted.


def is_supported(device: torch.device) -> bool:
    return device.type == "cpu" and torch.backends.cpu.get_cpu_capability().startswith("AVX")


class Joined:
    """The product of one input with several layers' weights, side by side."""

    def __init__(self, linears: Sequence[torch.nn.Linear]) -> None:
        width, self._zero = linears[0].in_features, products.zero()
        pieces = (
            rows for each in linears for rows in each.weight.detach().split(1 + _VALUES_AT_ONCE // width)
        )
        rounded, steps = zip(
            *(rounding.rounded(rows.float().numpy(), 127, 0) for rows in pieces), strict=True
        )
        weight = torch.from_numpy(np.concatenate(rounded).view(np.int8))
        scales = torch.from_numpy(np.concatenate(steps)) / rounding.block(width)
        sums = torch.from_numpy(rounding.sums(weight.numpy()))
        self._product = products.fastest(weight, scales, -self._zero * scales * sums)
        self._widths = [linear.out_features for linear in linears]
        biases = [torch.zeros(each.out_features) if each.bias is None else each.bias for each in linears]
        self._bias = torch.cat(tuple(biases)).detach().float().numpy()
        self._unread: dict[int, tuple[Tensor, Tensor]] = {}

    def __call__(self, x: Floats, **first: Any) -> Floats:
        """From [token, in] to [token, out]. `first` says what `rounding.rounded` is to do to `x`."""
        rounded, steps = rounding.rounded(x, self._zero - 1, self._zero, **first)
        y = self._product(rounded)
        rounding.rescale(y, steps, self._bias)
        return y

    def part(self, index: int, x: Tensor) -> Tensor:
        """One layer's output. The first layer that is given `x` computes the others' too."""
        if index not in self._unread or self._unread[index][0] is not x:
            y = torch.from_numpy(self(x.reshape(-1, x.shape[-1]).contiguous().numpy()))
            parts = y.view(*x.shape[:-1], -1).split(self._widths, -1)
            self._unread = {n: (x, part) for n, part in enumerate(parts)}
        return self._unread.pop(index)[1].contiguous()


class Int8Linear(torch.nn.Module):
    def __init__(self, linear: torch.nn.Linear, joined: Joined, index: int = 0) -> None:
        super().__init__()
        self.in_features, self.out_features = linear.in_features, linear.out_features
        self.joined, self._index = joined, index

    def forward(self, x: Tensor) -> Tensor:
        return self.joined.part(self._index, x)
