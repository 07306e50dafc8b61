"""The process from which the children of an environment or an agent are forked, to share what it has imported.

It is a new interpreter with a child's variables, so no key is in its memory. It runs none of the user's code: each
child runs the user's file for itself, and so has its own threads, connections, globals and random seeds. On
macOS, where forking is otherwise unsafe, it starts no thread and uses no system framework.

Its standard input is a socket. A request is a child's mark and then its family's folder, with the socket on which
that child is to serve. What a child does is up to a module with the parts of `Role`.
"""

import contextlib
import gc
import importlib
import os
import select
import shutil
import signal
import socket
import struct
import sys
import tempfile
import time
import traceback
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol, cast

from waystate.environments.hosting import preloading, strays

REPORT = struct.Struct("cii")
"""One of the three letters below, a pid, and an error's number or an exit status."""
FORKED, REFUSED, ENDED = b"f", b"r", b"e"
_REQUEST_BYTES = 8192


class Role(Protocol):
    GRACE_SECONDS: float
    """For which a child may outlive a runner that was killed."""

    def prepare(self, name: str, modules: Sequence[str]) -> None:
        """In the template."""

    def live(self, name: str, line: int, mark: str, folder: Path) -> None:
        """In each child."""


def scratch(folder: Path, pid: int) -> Path:
    """A child's TMPDIR. The name is short, since the path of a socket in it may have only 104 bytes."""
    return folder / f"{pid:x}"


class _Template:
    def __init__(self, role: Role, name: str, folder: Path) -> None:
        self._role, self._name, self._folders = role, name, {folder}
        self._runner = socket.socket(fileno=os.dup(0))
        self._woken, self._waker = socket.socketpair()
        self._marks: dict[int, str] = {}
        """Of the children that live."""

    def serve(self) -> None:
        """Until the runner has gone."""
        self._waker.setblocking(False)
        signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        with contextlib.suppress(ConnectionError):
            while True:
                if self._runner not in select.select([self._runner, self._woken], [], [])[0]:
                    self._woken.recv(4096)
                    for pid, status in self._ended().items():
                        self._runner.sendall(REPORT.pack(ENDED, pid, status))
                    continue
                # A read never goes past a message that has a descriptor.
                request, lines, *_ = socket.recv_fds(self._runner, _REQUEST_BYTES, 1)
                if not lines:
                    return
                text, cut = os.fsdecode(request), len(strays.new_mark())
                self._folders.add(folder := Path(text[cut:]))
                self._runner.sendall(self._fork(text[:cut], folder, *lines))

    def clean_up(self) -> None:
        """After a runner that was killed. A child ends by itself, unless it is stuck in code that holds the GIL."""
        deadline = time.monotonic() + self._role.GRACE_SECONDS
        while self._marks and time.monotonic() < deadline:
            time.sleep(0.05)
            self._ended()
        strays.end(self._marks, self._marks.values())
        for pid in self._marks:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(pid, signal.SIGKILL)
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _ended(self) -> dict[int, int]:
        statuses = {}
        while self._marks and (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if self._marks.pop(ended[0], None):
                statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
        return statuses

    def _fork(self, mark: str, folder: Path, line: int) -> bytes:
        try:
            if not (pid := os.fork()):
                self._become_child(mark, folder, line)
        except OSError as error:
            return REPORT.pack(REFUSED, 0, error.errno)
        finally:
            os.close(line)
        self._marks[pid] = mark
        return REPORT.pack(FORKED, pid, 0)

    def _become_child(self, mark: str, folder: Path, line: int) -> None:
        try:
            os.setsid()
            signal.set_wakeup_fd(-1)
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            for ours in (self._runner, self._woken, self._waker):
                ours.close()
            os.set_inheritable(line, False)
            strays.take(mark)
            own = scratch(folder, os.getpid())
            with contextlib.suppress(FileNotFoundError):  # The folder may just have been cleaned away.
                own.mkdir(0o700, exist_ok=True)
            os.environ["TMPDIR"], tempfile.tempdir = str(own), None
            preloading.reseed()
            self._role.live(self._name, line, mark, folder)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def main(module: str, name: str, folder: str, *modules: str) -> None:
    role = cast(Role, importlib.import_module(module))
    template = _Template(role, name, Path(folder))
    os.dup2(os.open(os.devnull, os.O_RDWR), 0)
    os.dup2(2, 1)  # Simulators print.
    gc.disable()  # Collecting would leave holes in the shared pages, which each child would then fill and so copy.
    role.prepare(name, modules)
    # Python 3.12 warns of the idle threads that numpy and pandas start, though they prepare those for a fork.
    warnings.filterwarnings("ignore", ".*fork", DeprecationWarning, __name__)
    gc.freeze()
    gc.enable()
    template.serve()
    template.clean_up()


if __name__ == "__main__":
    main(*sys.argv[1:])
