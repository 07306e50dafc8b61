"""Rounding rows of numbers to bytes, together with what a layer does to them just before and after a product.

Each row has its own scale, so its rounding does not depend on the others in its pass. A few inputs of a language
model are far larger than the rest, and one scale would round the rest to nothing. So inputs and weights are first
turned by the same Hadamard matrix, which spreads a large value over its neighbours, and multiplies their product by
`block`.
"""

import math

import numba
import numpy as np
from numpy import float32
from numpy.typing import NDArray

from waystate_model.compiling import Floats, exp, inner, parallel, serial

Bytes = NDArray[np.uint8]

_BLOCK = 64
_NOTHING = np.empty(0, float32)


def block(width: int) -> int:
    return math.gcd(width, _BLOCK)


def rounded(
    x: Floats, limit: int, zero: int, *, norm: tuple[Floats, float] = (_NOTHING, 0.0), gated: bool = False
) -> tuple[Bytes, Floats]:
    """Bytes that lie within `limit` of `zero`, and what a step of one byte stands for in each row.

    `norm` is the weight and epsilon of an RMSNorm to apply first. If `gated`, a row is a gate and then what it gates.
    """
    width = x.shape[1] // 2 if gated else x.shape[1]
    into, steps = np.empty((len(x), width), np.uint8), np.empty(len(x), float32)
    _round(x, *norm, block(width).bit_length() - 1, limit, zero, into, steps)
    return into, steps


@parallel
def _round(
    x: Floats, weight: Floats, epsilon: float, stages: int, limit: int, zero: int, into: Bytes, steps: Floats
) -> None:
    for n in numba.prange(len(x)):
        row = _turned(_prepared(x[n], into.shape[1], weight, epsilon), stages)
        steps[n] = _round_row(row, limit, zero, into[n])


@inner
def _prepared(x: Floats, width: int, weight: Floats, epsilon: float) -> Floats:
    row, rest = np.empty(width, float32), x[width:]
    if len(rest):
        for i in range(width):
            row[i] = x[i] / (float32(1) + exp(-x[i])) * rest[i]
    elif len(weight):
        normalize(x, weight, epsilon, row)
    else:
        for i in range(width):
            row[i] = x[i]
    return row


@inner
def normalize(x: Floats, weight: Floats, epsilon: float, into: Floats) -> None:
    squares = float32(0)
    for i in range(len(x)):
        squares += x[i] * x[i]
    scale = float32(1 / math.sqrt(squares / len(x) + epsilon))
    for i in range(len(x)):
        into[i] = x[i] * scale * weight[i]


@inner
def _turned(row: Floats, stages: int) -> Floats:
    """Each stage takes the sums and the differences of neighbours. The order that results is the same for weights."""
    other, half = np.empty(len(row), float32), len(row) // 2
    for _ in range(stages):
        sums, differences = other[:half], other[half:]
        for i in range(half):
            left, right = row[np.uint64(2 * i)], row[np.uint64(2 * i + 1)]
            sums[i], differences[i] = left + right, left - right
        row, other = other, row
    return row


@inner
def _round_row(row: Floats, limit: int, zero: int, into: Bytes) -> float32:
    bits, top = row.view(np.int32), np.int32(0x1E000000)  # About 1e-20.
    for i in range(len(row)):  # As integers, so that a NaN is the largest, and spreads to the product.
        top = max(top, np.int32(bits[i] & 0x7FFFFFFF))
    largest = np.int32(top).view(float32)
    scale = float32(limit) / largest
    for i in range(len(row)):
        into[i] = np.int32(np.rint(row[i] * scale)) + zero
    return largest / float32(limit)


@serial
def sums(weight: NDArray[np.int8]) -> NDArray[np.int32]:
    totals = np.empty(len(weight), np.int32)
    for n in range(len(weight)):
        total = np.int32(0)
        for i in range(weight.shape[1]):
            total = np.int32(total + weight[n, i])
        totals[n] = total
    return totals


@parallel
def rescale(y: Floats, steps: Floats, bias: Floats) -> None:
    """In place, from a product of bytes to that of the numbers that they stand for."""
    for n in numba.prange(len(y)):
        row, step = y[n], steps[n]
        for i in range(len(row)):
            row[i] = row[i] * step + bias[i]
