"""Attention for the few tokens with which a reply goes on. Its time goes on reading the keys and values once."""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numpy import float32
from numpy.typing import NDArray

from waystate_model.compiling import Floats, exp, inner, intrinsic, parallel, prefetch

Flags = NDArray[np.bool_]
Halves = NDArray[np.uint16]
"""The bits of bfloat16 numbers."""

_AHEAD = 24
_HIDDEN = float32(-1e30)


@intrinsic
def _fetch(_context: Any, address: Any) -> Any:
    def emit(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        prefetch(builder, builder.inttoptr(arguments[0], ir.IntType(8).as_pointer()), keep=True)

    return numba.void(numba.intp), emit


@inner
def _widened(half: np.uint16) -> float32:
    return np.uint32(np.uint32(half) << np.uint32(16)).view(float32)


@inner
def _softmax(row: Floats, visible: Flags) -> None:
    largest, total = _HIDDEN, float32(0)
    for i in range(len(row)):
        score = row[i]
        row[i] = score = score if visible[i] else _HIDDEN
        largest = score if score > largest else largest
    for i in range(len(row)):
        row[i] = exp(row[i] - largest)
        total += row[i]
    for i in range(len(row)):
        row[i] /= total


@inner
def _score(query: Floats, keys: Halves, values: Halves, scores: Floats) -> None:
    """Four queries at a time, so that a key is widened once for them. The values are fetched meanwhile."""
    last = len(query) - 1
    for first in range(0, len(query), 4):
        a, b, c, d = first, min(first + 1, last), min(first + 2, last), min(first + 3, last)
        for column in range(len(keys)):
            for i in range(0, keys.shape[1], 32):
                _fetch(keys.ctypes.data + 2 * (i + (column + _AHEAD) * keys.shape[1]))
                _fetch(values.ctypes.data + 2 * (i + column * keys.shape[1]))
            sa = sb = sc = sd = float32(0)
            for i in range(keys.shape[1]):
                key = _widened(keys[column, i])
                sa, sb = sa + query[a, i] * key, sb + query[b, i] * key
                sc, sd = sc + query[c, i] * key, sd + query[d, i] * key
            scores[a, column], scores[b, column], scores[c, column], scores[d, column] = sa, sb, sc, sd


@inner
def _mix(shares: Floats, values: Halves, output: Floats) -> None:
    """Eight values at a time, so that the output is written once for them."""
    for first in range(0, len(values), 8):
        eight = values[first : first + 8]
        for row in range(len(shares)):
            own = shares[row, first : first + 8]
            for i in range(values.shape[1]):
                total = output[row, i]
                for column in range(8):
                    total += own[column] * _widened(eight[column, i])
                output[row, i] = total


@inner
def _attend(head: int, query: Floats, columns: Halves, visible: Flags, scale: float, output: Floats) -> None:
    """For the queries that share one head of keys."""
    (tokens, heads, dim), shared = query.shape, len(columns) // 2
    repeats = heads // shared
    asking, mixed = np.empty((tokens * repeats, dim), float32), np.zeros((tokens * repeats, dim), float32)
    scores = np.empty((len(asking), columns.shape[1]), float32)
    for row in range(len(asking)):
        for i in range(dim):
            asking[row, i] = query[row // repeats, head * repeats + row % repeats, i] * scale
    _score(asking, columns[head], columns[shared + head], scores)
    for row in range(len(asking)):
        _softmax(scores[row], visible[row // repeats])
    _mix(scores, columns[shared + head], mixed)
    for row in range(len(asking)):
        for i in range(dim):
            output[row // repeats, head * repeats + row % repeats, i] = mixed[row, i]


@parallel
def attended(query: Floats, columns: Halves, visible: Flags, scale: float) -> Floats:
    """For queries [token, head, dim], keys and values [head, column, dim], and what is visible [token, column].

    The number of columns is a multiple of 8.
    """
    output = np.empty(query.shape, float32)
    for head in numba.prange(len(columns) // 2):
        _attend(head, query, columns, visible, scale, output)
    return output
