"""Keeping glibc from giving pages back that the next forward pass would only fault in again."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # From malloc.h.
_HEAP = 64 * 2**20  # The size of a thread's heaps. An empty one is unmapped unless the padding is as large.


def keep_pages() -> None:
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, _HEAP // 2)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 2**31 - 1)
        _GLIBC.mallopt(_TOP_PAD, _HEAP)


@contextlib.contextmanager
def recycled() -> Iterator[None]:
    """Each pass reuses the pages of the one before, and at the end they go back to the system.

    Left alone, glibc returns pages after every pass, to fault them in again, and yet keeps for good those
    that lie between live blocks.
    """
    if not _GLIBC:
        yield
        return
    keep_pages()
    try:
        yield
    finally:
        _GLIBC.mallopt(_TRIM_THRESHOLD, _HEAP)  # Where glibc leaves these by itself.
        _GLIBC.mallopt(_TOP_PAD, 128 * 2**10)
        _GLIBC.malloc_trim(0)
