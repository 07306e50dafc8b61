"""A child's open files, threads and processes: whether its agent used them up, and whether it can be reused.

A child has its own limit on open files, so reaching that is the agent's doing. Processes, threads and the system's
open files are shared, so running out of those is the agent's loss only if its episode holds many. Otherwise the
episode is left unscored.
"""

import contextlib
import os
import resource
import threading
import time
from collections.abc import Iterator

from waystate.environments.hosting import strays
from waystate.system import resources

_HOARD = 200
"""An episode that has taken this many of what the whole machine shares is to blame when that runs out."""
_LEAK = 64
"""More than a pool of threads or of connections commonly keeps."""


class Watch:
    def __init__(self, mark: str) -> None:
        self._mark = mark
        self._has_run_out = False
        self._opened = (0, 0)
        self._begun: tuple[tuple[int, int], float] | None = None

    @contextlib.contextmanager
    def during(self, method: str) -> Iterator[None]:
        """The agent has had no say in what `open` and `reset` take, so counting starts anew after them."""
        if method == "reset":
            self._begun = None
        yield
        if method == "open":
            self._opened = _held()
        elif method == "reset":
            self._begun = _held(), time.time()

    def blames_agent(self, lack: resources.Shortage) -> bool:
        self._has_run_out = True
        if not self._begun:
            return False
        held, began = self._begun
        files, threads = _growth(held)
        return not lack.is_shared or files >= _HOARD or threads + self._started_since(began) >= _HOARD

    def has_leaked(self) -> bool:
        """If so, the next episode would pay for it."""
        files, threads = _growth(self._opened)
        return self._has_run_out or threads > _LEAK or files > min(_LEAK, _file_limit() // 8)

    def _started_since(self, began: float) -> int:
        """The threads of the processes that descend from this one, since the system's limit counts each."""
        count = 0
        with contextlib.suppress(OSError):  # Open files may have run out.
            for process in strays.find([os.getpid()], [self._mark]):
                with contextlib.suppress(Exception):  # It may have ended.
                    # Linux gives the time of its boot, and so this time, up to a second early.
                    count += max(1, process.num_threads()) if process.create_time() > began - 1 else 0
        return count


def _growth(before: tuple[int, int]) -> tuple[int, int]:
    files, threads = _held()
    return files - before[0], threads - before[1]


def _held() -> tuple[int, int]:
    try:
        files = len(os.listdir("/dev/fd"))  # noqa: PTH208
    except OSError:  # Listing them takes one more.
        files = sum(map(os.path.exists, range(_file_limit())))
    return files, threading.active_count()


def _file_limit() -> int:
    soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return soft if 0 < soft < resources.FILES else resources.FILES
