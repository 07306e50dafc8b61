"""The system's limits on open files and processes: raising the first, and knowing when either has been reached."""

import contextlib
import errno
import os
import resource
import sys
import traceback
from dataclasses import dataclass

FILES = 10_240
"""Two for each of the most episodes that a run may play at once, and the most that every macOS grants."""
_STARTERS = {"_execute_child", "_launch"}
"""Where `subprocess` and `multiprocessing` fork. Anywhere else, EAGAIN only says that a file is not ready."""
_MORE_FILES = "raise `ulimit -n`, lower `concurrency`, or close any files that the environment leaves open"


@dataclass(frozen=True)
class Shortage:
    """As text, it goes after the name of who ran out."""

    what: str
    cure: str
    is_shared: bool = True
    """Whether other processes can have used it up."""

    def __str__(self) -> str:
        return f"{self.what}; {self.cure}"


NO_PROCESSES = Shortage(
    "ran out of processes", "lower `concurrency`, or raise `ulimit -u` or the container's limit"
)
_NO_FILES = Shortage(
    "ran out of open files, as the whole system has", "lower `concurrency`, or end other programs"
)


def cores() -> int:
    """Those that this process may use."""
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def allow_more_files() -> None:
    """The soft limit is often 256 or 1,024, and any process may raise it as far as the hard one."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = FILES if hard == resource.RLIM_INFINITY else min(FILES, hard)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


def shortage(error: BaseException | None) -> Shortage | None:
    """What ran out, if that led to `error`."""
    seen = set()
    while error and id(error) not in seen:
        seen.add(id(error))
        number = error.errno if isinstance(error, OSError) else None
        if number == errno.EMFILE:
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return Shortage(f"ran out of open files, of which it may have {limit:,}", _MORE_FILES, False)
        if number == errno.ENFILE:
            return _NO_FILES
        if number == errno.EAGAIN and _STARTERS & _functions_in(error):
            return NO_PROCESSES
        if isinstance(error, RuntimeError) and error.args == ("can't start new thread",):
            return NO_PROCESSES
        error = error.__cause__ or error.__context__
    return None


def _functions_in(error: BaseException) -> set[str]:
    return {frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)}
