"""What the processes of a bubblewrap sandbox use, read from its own /proc.

An ordinary user has no control group to put them in, and a limit for each process would not bound their sum.
"""

import contextlib
import os
import re
from typing import NamedTuple

_THREADS = re.compile(rb"^Threads:\s+(\d+)", re.MULTILINE)
_ROUGH = re.compile(rb"^(?:RssAnon|RssShmem|VmSwap|VmPTE):\s+(\d+)", re.MULTILINE)
_EXACT = re.compile(rb"^(?:Pss_Anon|Pss_Shmem|SwapPss):\s+(\d+)", re.MULTILINE)


class Usage(NamedTuple):
    threads: int
    memory: int
    """In bytes."""


def measured(proc: int, memory_limit: int) -> Usage:
    """`proc` is a descriptor of that folder. Near the limit, a page that processes share is counted only once."""
    statuses = {pid: _read(proc, f"{pid}/status") for pid in os.listdir(proc) if pid.isdigit()}
    sizes = {pid: _sum(_ROUGH, status) for pid, status in statuses.items()}
    if 1024 * sum(sizes.values()) > memory_limit and sum(size > 0 for size in sizes.values()) > 1:
        sizes = {pid: _sum(_EXACT, _read(proc, f"{pid}/smaps_rollup")) or size for pid, size in sizes.items()}
    return Usage(sum(_sum(_THREADS, status) for status in statuses.values()), 1024 * sum(sizes.values()))


def _sum(numbers: re.Pattern[bytes], text: bytes) -> int:
    return sum(map(int, numbers.findall(text)))


def _read(proc: int, name: str) -> bytes:
    with contextlib.suppress(OSError), os.fdopen(os.open(name, os.O_RDONLY, dir_fd=proc), "rb") as file:
        return file.read()
    return b""
