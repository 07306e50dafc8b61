"""A sandbox, as an environment uses it."""

import asyncio
import contextlib
import functools
import os
import shlex
import threading
import weakref
from collections.abc import Coroutine, Mapping
from concurrent import futures
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, Self, TypeVar

from waystate.calls import storable
from waystate.environments import relaying
from waystate.environments.sandbox import archives, choosing
from waystate.environments.sandbox.backend import Backend
from waystate.environments.sandbox.commands import SLACK_SECONDS, Outcome, Shell
from waystate.environments.sandbox.settings import MB, Settings
from waystate.errors import EnvironmentCrash, EnvironmentFailure, one_line

T = TypeVar("T")

MAX_READ_BYTES = 64 * MB
EVALUATE = 'eval "$(cat)" </dev/null'

_CHORE_SECONDS = 120
"""For moving files in and out. A short limit on the agent's commands must not fail that on a busy machine."""


class Ran(NamedTuple):
    output: str
    """With its errors, in the order of their writing. If anything was cut or stopped, it says so."""
    status: int


class Sandbox:
    """Its methods may be awaited in any event loop."""

    def __init__(self, settings: Settings, backend: Backend) -> None:
        self.settings, self.backend, self.shell = settings, backend, Shell(backend)
        self.workdir = settings.workdir or "."
        self.user: str | None = None
        """Who runs commands, if the image has several users."""
        self.variables = {name: os.environ[name] for name in settings.variables}
        self._closing = weakref.finalize(self, _close_soon, self.shell, backend)
        self._closing.atexit = False  # It ends with this process.

    @classmethod
    async def start(cls, settings: Settings) -> Self:
        await relaying.ask(relaying.MoreTime(settings.build_seconds + SLACK_SECONDS))
        self = cls(settings, await apart(choosing.usable(settings)))
        try:
            await apart(self._start())
            for inside, source in settings.files.items():
                await self.copy(source, inside)
        except BaseException as error:
            await self.aclose()
            if isinstance(error, EnvironmentCrash | OSError):  # No agent has been in it.
                raise EnvironmentFailure(f"cannot prepare a sandbox: {one_line(error)}") from error
            raise
        return self

    async def aclose(self) -> None:
        if closing := self._closing():
            await relaying.ask(relaying.MoreTime(SLACK_SECONDS))
            await asyncio.wrap_future(closing)

    async def run(
        self,
        command: str,
        *,
        seconds: float | None = None,
        variables: Mapping[str, str] = {},
        user: str | None = None,
    ) -> Ran:
        """In a new shell, in the working folder. What it leaves in the background goes on."""
        given = self.prepared(command, variables)
        seconds = seconds or self.settings.command_seconds or await relaying.ask(relaying.MoreTime(0))
        assert seconds
        found = await self.execute(EVALUATE, given, seconds=seconds, most=self.settings.max_output, user=user)
        cut = f"\n[{found.left_out:,} bytes of output are left out here.]\n" if found.left_out else ""
        text = cut.join(part.decode(errors="replace") for part in (found.head, found.tail))
        if notice := self.notice(found):
            text = f"{text.removesuffix(chr(10))}\n[{notice}]".lstrip("\n")
        return Ran(text, found.status)

    def notice(self, found: Outcome) -> str:
        """For the agent, who is told only once what has been done to its processes."""
        news, self.backend.news = self.backend.news, ""
        return f"{found.notice} {news}".strip()

    async def read(self, path: str | os.PathLike[str]) -> str:
        """Raises `FileNotFoundError`, or another `OSError`."""
        return (await self.output_of(f"cat -- {self._quoted(path)}")).decode(errors="replace")

    async def write(self, path: str | os.PathLike[str], text: str | bytes) -> None:
        """It makes the folders that are missing."""
        data, file = storable(text).encode() if isinstance(text, str) else text, self._quoted(path)
        await self.output_of(f'mkdir -p -- "$(dirname -- {file})" && cat >{file}', data)

    async def copy(self, source: str | os.PathLike[str], path: str, *, user: str | None = None) -> None:
        """A file of the host's, or all that is in a folder."""
        source, target = Path(source), PurePosixPath(self.workdir, path)
        archive = await asyncio.to_thread(archives.of_host, source, target.name, self.settings.disk_mb * MB)
        folder = self._quoted(target if source.is_dir() else target.parent)
        await self.output_of(
            f"mkdir -p {folder} && tar -x --no-same-owner -f - -C {folder}", archive, user=user
        )

    async def output_of(
        self, script: str, given: bytes = b"", *, most: int = MAX_READ_BYTES, user: str | None = None
    ) -> bytes:
        """All of it, or an `OSError`."""
        seconds = _CHORE_SECONDS + len(given) // MB
        found = await self.execute(script, given, seconds=seconds, most=most, user=user)
        if found.left_out:
            raise OSError(f"it has more than {most:,} bytes")
        if found.status:
            said = found.notice or one_line(found.head[-300:].decode(errors="replace")) or self.backend.news
            raise (FileNotFoundError if "No such file" in said else OSError)(said)
        return found.head

    async def execute(
        self, script: str, given: bytes, *, seconds: float, most: int, user: str | None = None
    ) -> Outcome:
        if not self._closing.alive:
            raise EnvironmentFailure("the sandbox is gone, since its episode has ended")
        await relaying.ask(relaying.MoreTime(seconds + SLACK_SECONDS))
        return await apart(self.shell.run(script, given, seconds=seconds, most=most, user=user or self.user))

    def prepared(self, command: str, variables: Mapping[str, str]) -> bytes:
        """The input for `EVALUATE`. Unlike an argument, it may be long, and no other user can see it."""
        folder = shlex.quote(self.workdir)
        exports = "".join(
            f"export {shlex.quote(f'{k}={v}')}; " for k, v in {**self.variables, **variables}.items()
        )
        return storable(
            f"{exports}cd {folder} 2>/dev/null || {{ mkdir -p {folder}; cd {folder}; }}; {command}"
        ).encode()

    async def _start(self) -> None:
        seconds = self.settings.build_seconds
        try:
            async with asyncio.timeout(seconds):
                await self.backend.start()
        except TimeoutError:
            raise EnvironmentFailure(
                f"the sandbox did not start in the {seconds:g} s of its build_seconds"
            ) from None
        folder = shlex.quote(self.workdir)
        found = await self.shell.run(f"mkdir -p {folder} && cd {folder} && pwd", seconds=seconds, most=8192)
        if found.status:
            raise EnvironmentFailure(
                f"the sandbox has no working folder: {one_line(found.head.decode(errors='replace'))}"
            )
        self.workdir = found.head.decode(errors="replace").removesuffix("\n")

    def _quoted(self, path: str | os.PathLike[str]) -> str:
        if "\0" in (whole := storable(str(PurePosixPath(self.workdir, path)))) or len(whole) > 4096:
            raise OSError(f"{one_line(path, 60)!r} cannot be a path")
        return shlex.quote(whole)


async def apart(work: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(meanwhile(work))


def meanwhile(work: Coroutine[Any, Any, T]) -> futures.Future[T]:
    """In the sandboxes' own event loop. An environment's stands still between calls, and limits must be watched."""
    return asyncio.run_coroutine_threadsafe(work, _loop(os.getpid()))


def _close_soon(shell: Shell, backend: Backend) -> futures.Future[None]:
    async def close() -> None:
        backend.end(EnvironmentFailure("the sandbox is gone, since its episode has ended"))
        shell.close()
        with contextlib.suppress(EnvironmentFailure):
            await backend.close()

    return meanwhile(close())


@functools.cache
def _loop(process: int) -> asyncio.AbstractEventLoop:
    """Its thread lasts as long as the process, since bubblewrap ends with the thread that started it."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="sandboxes", daemon=True).start()
    return loop
