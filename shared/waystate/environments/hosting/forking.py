"""The runner's side of `template.py`: having children forked, hearing of their end, and ending them."""

import asyncio
import contextlib
import errno
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from waystate.environments.hosting import child, strays, template
from waystate.environments.tools import task_index
from waystate.errors import EnvironmentFailure, Exhausted
from waystate.system import resources

_REPORT_SECONDS = 10
_SPARE_FAMILIES = 2
"""Kept though they have no child, so that replacing a run's only child does not read its tasks again."""


class Program(NamedTuple):
    role: str
    """The module that is its `template.Role`."""
    name: str
    modules: Sequence[str]
    """Imported once for all children."""
    variables: Callable[[], dict[str, str]]
    open_seconds: float


class Process:
    def __init__(
        self,
        family: "Family",
        pid: int,
        mark: str,
        folder: Path,
        ended: asyncio.Future[int | None],
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
    ) -> None:
        self.pid, self.mark = pid, mark
        self.scratch = template.scratch(folder, pid)
        self.reader, self.writer = streams
        self._family = family
        self._ended = ended
        self._is_killed = False

    @property
    def is_reaped(self) -> bool:
        return self._ended.done() and self._ended.result() is not None

    @property
    def is_gone(self) -> bool:
        return self.is_reaped or self.reader.at_eof() or bool(self.reader.exception())

    @property
    def has_scratch(self) -> bool:
        return task_index.is_private(self.scratch.parent) and self.scratch.is_dir()

    @property
    def is_intact(self) -> bool:
        """It lives and still has its TMPDIR. Its template lives too, which alone can say how it ends."""
        return not self.is_gone and not self._ended.done() and self.has_scratch

    async def status(self) -> int | None:
        """Once it has ended. None if its template cannot say."""
        await asyncio.wait([self._ended], timeout=_REPORT_SECONDS)
        return self._ended.result() if self._ended.done() else None

    async def wait(self) -> int | None:
        """As `status`, however long it takes."""
        return await asyncio.shield(self._ended)

    async def kill(self) -> None:
        """With all that it has started."""
        if not self._is_killed:
            self._is_killed = True
            await self._family.kill(self)

    async def end(self) -> None:
        self.writer.transport.abort()
        try:
            await self.kill()
            await self.status()
        finally:
            self._family.forget(self)


class Family:
    """What the children of one setup share: a template and a temporary folder or, in this process, a shelf."""

    def __init__(self) -> None:
        self.lent = 0
        self.shelf = task_index.Shelf()
        self._folders: list[Path] = []
        self._template: _Template | None = None
        self._turn = asyncio.Lock()
        self._children: set[Process] = set()
        self._doomed: list[Process] = []

    @property
    def is_used(self) -> bool:
        return bool(self.lent or self._children)

    async def fork(self, program: Program) -> Process:
        # One at a time, since a socket holds only so many descriptors that nobody has taken yet.
        async with self._turn:
            ours, theirs = _socket_pair()
            with theirs, contextlib.ExitStack() as undo:
                undo.callback(ours.close)  # On that, a child that has been forked ends by itself.
                mark, folder = strays.new_mark(), self._folder()
                pid, ended = await self._forked(program, mark, folder, theirs)
                streams = await asyncio.open_unix_connection(sock=ours)
                process = Process(self, pid, mark, folder, ended, streams)
                undo.pop_all()
        self._children.add(process)
        return process

    async def kill(self, process: Process) -> None:
        """Finding strays means looking at every process of the machine, so children that end together share that."""
        self._doomed.append(process)
        try:
            await asyncio.sleep(0)
        finally:
            if doomed := self._doomed:
                self._doomed = []
                _kill(doomed, [each.pid for each in self._children])

    def forget(self, process: Process) -> None:
        """A child ends by SIGKILL, so it cannot remove the temporary files that simulators make."""
        self._children.discard(process)
        if process.has_scratch:
            shutil.rmtree(process.scratch, ignore_errors=True)

    def close(self) -> None:
        if self._template:
            self._template.end()
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)

    def _folder(self) -> Path:
        """A service can outlast what is kept in /tmp, and anybody can then take the old name."""
        if not self._folders or not task_index.is_private(self._folders[-1]):
            self._folders.append(Path(tempfile.mkdtemp(prefix="waystate-")))
        return self._folders[-1]

    async def _forked(
        self, program: Program, mark: str, folder: Path, line: socket.socket
    ) -> tuple[int, asyncio.Future[int | None]]:
        """A template that has died is replaced. Its children go on without it."""
        for _ in range(2):
            if not self._template or self._template.has_ended:
                self._template = _Template(program, folder)
            try:
                async with asyncio.timeout(program.open_seconds):
                    return await self._template.fork(mark, folder, line)
            except ConnectionError:
                self._template.end()
            except TimeoutError:
                self._template.end()
                raise child.too_slow(program.name, "open", program.open_seconds) from None
        raise EnvironmentFailure(f"the process of {program.name} died in open")


class Families:
    def __init__(self) -> None:
        self._families: dict[str, Family] = {}
        """With the one that was last lent at the end."""

    @contextlib.contextmanager
    def lent(self, key: str) -> Iterator[Family]:
        self._families[key] = family = self._families.pop(key, None) or Family()
        family.lent += 1
        try:
            yield family
        finally:
            family.lent -= 1
            self.close(kept=_SPARE_FAMILIES)

    def close(self, kept: int = 0) -> None:
        unused = [key for key, family in reversed(self._families.items()) if not family.is_used]
        for key in unused[kept:]:
            self._families.pop(key).close()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    ours, theirs = socket.socketpair()
    for end in (ours, theirs):
        end.setblocking(True)  # They would not be, had the user's code set a default timeout.
    return ours, theirs


def _kill(doomed: list[Process], known: list[int]) -> None:
    with contextlib.suppress(OSError):  # Open files may have run out.
        living = [process.pid for process in doomed if not process.is_reaped]
        strays.end(living, {process.mark for process in doomed}, known)
    for process in doomed:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)


class _Template:
    def __init__(self, program: Program, folder: Path) -> None:
        self.has_ended = False
        self._asked = deque[asyncio.Future[tuple[int, asyncio.Future[int | None]]]]()
        self._ends: dict[int, asyncio.Future[int | None]] = {}
        self._loop = asyncio.get_running_loop()
        self._line, theirs = _socket_pair()
        arguments = [program.role, program.name, str(folder), *program.modules]
        with theirs, contextlib.ExitStack() as undo:
            undo.callback(self._line.close)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", template.__name__, *arguments],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=program.variables() | {"TMPDIR": str(folder), strays.MARK: strays.new_mark()},
                start_new_session=True,
            )
            undo.pop_all()
        self._loop.add_reader(self._line, self._hear)

    async def fork(
        self, mark: str, folder: Path, line: socket.socket
    ) -> tuple[int, asyncio.Future[int | None]]:
        """The child's pid, and its exit status to come. Raises `ConnectionError` if the template has died."""
        socket.send_fds(self._line, [mark.encode() + bytes(folder)], [line.fileno()])
        self._asked.append(self._loop.create_future())
        return await self._asked[-1]

    def end(self) -> None:
        if self.has_ended:
            return
        self.has_ended = True
        self._process.kill()
        self._process.wait()
        self._loop.remove_reader(self._line)
        self._line.close()
        for ended in self._ends.values():
            ended.set_result(None)
        for answer in self._asked:
            if not answer.cancelled():
                answer.set_exception(ConnectionError())

    def _hear(self) -> None:
        try:
            what, pid, number = template.REPORT.unpack(self._line.recv(template.REPORT.size))
        except (ConnectionError, struct.error):
            return self.end()
        if what == template.ENDED:
            return self._ends.pop(pid).set_result(number)
        if what == template.FORKED:
            self._ends[pid] = self._loop.create_future()
        if (answer := self._asked.popleft()).cancelled():
            return None
        if what == template.FORKED:
            return answer.set_result((pid, self._ends[pid]))
        lack = f"cannot start a process: {os.strerror(number)}; lower `concurrency`"
        return answer.set_exception(
            Exhausted(f"waystate {resources.NO_PROCESSES if number == errno.EAGAIN else lack}")
        )
