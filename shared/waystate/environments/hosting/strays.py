"""Ending the processes that an environment started and that left its process group.

Only one that has both lost its parent and cleared its environment variables escapes.
"""

import contextlib
import ctypes
import os
import uuid
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import psutil

MARK = "WAYSTATE_HOST"
"""An environment variable. A process inherits it, so it is found even once its parent has gone."""


def new_mark() -> str:
    """All have the same length."""
    return uuid.uuid4().hex


def take(mark: str) -> None:
    """In a fork, in place of the mark with which its program was started.

    Other processes see only the variables that a program was started with, so that text is overwritten. Otherwise a
    fork of this process, which starts no program, would not show the mark.
    """
    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_void_p
    assert len(os.environ[MARK]) == len(mark)
    ctypes.memmove(getenv(MARK.encode()), mark.encode(), len(mark))
    os.environ[MARK] = mark


def find(
    hosts: Collection[int], marks: Collection[str], others: Collection[int] = ()
) -> set["psutil.Process"]:
    """Those that descend from the processes `hosts`, and those that have one of the marks.

    `others` are known to be neither, which saves looking at them.
    """
    import psutil  # Not at the top, since on macOS it loads system frameworks, and a template must not.

    found, children = [], defaultdict[int, list[psutil.Process]](list)
    for pid in set(psutil.pids()).difference([os.getpid()], hosts, others):
        with contextlib.suppress(psutil.Error, OSError):
            children[(process := psutil.Process(pid)).ppid()].append(process)
            if process.environ().get(MARK) in marks:
                found.append(process)
    parents = list(hosts)
    while parents:
        found += (born := children.pop(parents.pop(), []))
        parents += [process.pid for process in born]
    return set(found)


def end(hosts: Collection[int], marks: Collection[str], others: Collection[int] = ()) -> None:
    import psutil

    for process in find(hosts, marks, others):
        with contextlib.suppress(psutil.Error):
            process.kill()
