"""Weights as oneDNN lays them out for AVX-512 VNNI: four bytes of each of 64 rows in turn.

Knowing that layout saves two things. oneDNN takes most of a model's loading time to make it, a byte at a time. And
its product does not ask for weights ahead of their use, so for a token or two it waits for memory.
"""

import ctypes
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numpy.typing import NDArray
from torch import Tensor

from waystate_model import rounding
from waystate_model.compiling import Floats, intrinsic, parallel, prefetch

SIDE = 64
_AHEAD = 4096


def memory_of(packed: Tensor) -> Tensor:
    """It is valid for as long as `packed` lives."""
    memory = ctypes.c_char * torch.ops.mkldnn._nbytes(packed)
    return torch.frombuffer(memory.from_address(torch.ops.mkldnn.data_ptr(packed)), dtype=torch.int8)


def are_in(packed: Tensor, weight: Tensor) -> bool:
    """Whether oneDNN has chosen this layout for `weight`."""
    theirs = memory_of(packed)
    if any(size % SIDE for size in weight.shape) or len(theirs) != weight.numel() + 4 * len(weight):
        return False
    lay_out(weight, ours := torch.empty_like(theirs))
    return ours.equal(theirs)


def lay_out(weight: Tensor, into: Tensor) -> None:
    """After the tiles comes each row's sum, negated."""
    fours = weight.view(torch.int32).unflatten(0, (-1, SIDE)).mT
    tiles, sums = into.view(torch.int32).split(fours.numel())
    tiles.view(fours.shape).copy_(fours)
    sums.copy_(-torch.from_numpy(rounding.sums(weight.numpy())))


@intrinsic
def _add_tile(_context: Any, sums: Any, tile: Any, inputs: Any) -> Any:
    """To 64 sums, add the products of 64 rows of 64 weights with 64 inputs. The arguments are addresses."""

    def emit(_context: Any, builder: Any, _signature: Any, addresses: Any) -> None:
        word = ir.IntType(32)
        words = ir.VectorType(word, 16)
        add_fours = builder.module.declare_intrinsic(
            "llvm.x86.avx512.vpdpbusd.512", fnty=ir.FunctionType(words, [words] * 3)
        )

        def at(argument: int, offset: int, kind: Any = words) -> Any:
            address = addresses[argument]
            return builder.inttoptr(builder.add(address, address.type(offset)), kind.as_pointer())

        totals = [builder.load(at(0, 64 * part), align=4) for part in range(4)]
        for four in range(16):
            first = builder.insert_element(words(None), builder.load(at(2, 4 * four, word), align=1), word(0))
            everywhere = builder.shuffle_vector(first, first, words(None))
            for part in range(4):
                offset = 256 * four + 64 * part
                prefetch(builder, at(1, offset + _AHEAD, ir.IntType(8)), keep=False)
                weights = builder.load(at(1, offset), align=1)
                totals[part] = builder.call(add_fours, [totals[part], everywhere, weights])
        for part, total in enumerate(totals):
            builder.store(total, at(0, 64 * part), align=4)

    return numba.void(numba.intp, numba.intp, numba.intp), emit


@parallel
def multiply(x: NDArray[np.uint8], tiles: NDArray[np.int8], scales: Floats, bias: Floats, y: Floats) -> None:
    """Into `y`: `x @ weight.T * scales + bias`."""
    tokens, width = x.shape
    sums = np.empty((len(scales) // SIDE, tokens, SIDE), np.int32)
    for band in numba.prange(len(sums)):
        own, first = sums[band], np.intp(band) * SIDE
        for token in range(tokens):
            for row in range(SIDE):
                own[token, row] = 0
        for start in range(0, width, SIDE):
            tile = tiles.ctypes.data + first * width + start * SIDE
            for token in range(tokens):
                _add_tile(own.ctypes.data + 4 * SIDE * token, tile, x.ctypes.data + token * width + start)
        for token in range(tokens):
            for row in range(SIDE):
                y[token, first + row] = np.float32(own[token, row]) * scales[first + row] + bias[first + row]
