"""Loops that Numba compiles for this CPU when they are first used, and keeps on disk.

For a token or two, a call to torch costs far more than its arithmetic, and a layer would make eighty of them.
"""

import contextlib
import math
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.core.registry import cpu_target
from numpy import float32
from numpy.typing import NDArray

Floats = NDArray[float32]

_F = TypeVar("_F", bound=Callable[..., Any])
_OPTIONS = {"fastmath": True, "error_model": "numpy", "nogil": True}


def share_threads() -> None:
    """Have the loops that this thread calls run on the workers that torch has."""
    threads = torch.get_num_threads()
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(threads)  # Numba's start has changed it.


def has(instructions: str) -> bool:
    """Whether the loops may use an extension of the instruction set, by LLVM's name for it."""
    *_, features = cpu_target.target_context.codegen().magic_tuple()
    return f"+{instructions}" in features.split(",")


def inner(function: _F) -> _F:
    """Only other loops call it. After you change one, delete the `__pycache__` of any other file that uses it."""
    return cast(_F, numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS))


def intrinsic(function: Callable[..., Any]) -> Callable[..., None]:
    """A function that is written in LLVM's instructions."""
    return cast(Callable[..., None], numba.extending.intrinsic(function))


def serial(function: _F) -> _F:
    return _kept(function, parallel=False)


def parallel(function: _F) -> _F:
    return _kept(function, parallel=True)


def _kept(function: _F, *, parallel: bool) -> _F:
    compiled = numba.njit(function, parallel=parallel, **_OPTIONS)
    with contextlib.suppress(RuntimeError):  # There is no folder to write to, so each start compiles it.
        compiled.enable_caching()
    return cast(_F, compiled)


def prefetch(builder: Any, pointer: Any, *, keep: bool) -> None:
    """In an intrinsic: ask for the byte at `pointer` without waiting for it. Any address will do."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, word, word, word])
    function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], kind)
    builder.call(function, [pointer, word(0), word(3 if keep else 0), word(1)])


@inner
def exp(x: float32) -> float32:
    """To within 1e-5 of itself, and 0 below -88. The C library's takes one number at a time."""
    power = min(max(x * float32(math.log2(math.e)), float32(-127)), float32(127))
    whole = np.floor(power + float32(0.5))
    rest, series = (power - whole) * float32(math.log(2)), float32(1)
    for term in range(6, 0, -1):
        series = float32(1) + series * rest * float32(1 / term)
    return series * np.int32((np.int32(whole) + 127) << 23).view(float32)
