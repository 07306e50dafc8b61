"""Where an environment runs: in this process, or in a child that is supervised and reused."""

import asyncio
import contextlib
import functools
import pickle
import signal
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Protocol

from prometheus_client import Counter
from pydantic_core import to_json

from waystate import plugins
from waystate.environments import relaying
from waystate.environments.datasets import digests
from waystate.environments.hosting import child, forking, in_process, variables
from waystate.environments.hosting.finding import find
from waystate.environments.interface import Environment, Releases, Setup
from waystate.environments.tools import task_index
from waystate.errors import (
    BadInput,
    EnvironmentCrash,
    EnvironmentFailure,
    Exhausted,
    JournalFailure,
    WaystateError,
    one_line,
)
from waystate.spec import confinement
from waystate.spec.sections import EnvironmentSpec, names_file
from waystate.system import resources

_CHILDREN = Counter("waystate_simulators_started", "Child processes started for environments.")


class Host(Protocol):
    async def call(self, method: str, *arguments: object) -> Any: ...


class _Child:
    def __init__(self, name: str, key: str, process: forking.Process) -> None:
        self.key = key
        self.timeout = Environment.open_timeout
        self.sound = True
        """False once a call has failed or been abandoned, after which its state is anybody's guess."""
        self.retired = False
        self._name = name
        self._process = process

    @property
    def reusable(self) -> bool:
        return self.sound and not self.retired and self._process.is_intact

    async def call(self, method: str, *arguments: object) -> Any:
        if self._process.is_gone:
            # Between calls, these signals come from outside. Otherwise, something that a call set off has ended it.
            is_killed = await self._process.status() in (None, -signal.SIGKILL, -signal.SIGTERM)
            kind = EnvironmentFailure if is_killed else EnvironmentCrash
            raise kind(f"the process of {self._name} died before {method}")
        self.sound = False
        try:
            async with asyncio.timeout(self.timeout) as timeout:
                reply = await self._exchange((method, arguments), method)
                while isinstance(reply, relaying.Question):
                    try:
                        answer = await in_process.answer(timeout, self.timeout, reply)
                    except WaystateError as error:
                        answer = error
                    reply = await self._exchange((answer,), method)
        except TimeoutError:
            raise child.too_slow(self._name, method, self.timeout) from None
        if isinstance(reply, WaystateError):
            raise reply
        self.sound = True
        return reply

    async def _exchange(self, message: object, method: str) -> Any:
        replies = self._process.reader
        try:
            self._process.writer.write(child.framed(message))
            data = await replies.readexactly(int.from_bytes(await replies.readexactly(4)))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise EnvironmentCrash(f"the process of {self._name} died in {method}") from None
        try:
            return pickle.loads(data)
        except Exception as error:
            raise child.as_failure(error, self._name, f"what {method} returned") from None

    async def end(self) -> None:
        try:
            if self.sound and not self._process.is_gone:
                self.timeout = child.CLOSE_SECONDS
                with contextlib.suppress(WaystateError):
                    await self.call("close")
        finally:
            await self._process.end()


class Hosts:
    """Lends each episode an environment of its own."""

    def __init__(
        self, max_idle: int = 8, locate: Callable[[str], str] | None = None, *, isolate: bool = False
    ) -> None:
        """With `locate`, specs are other people's: it gives the path to open for their `data`, or refuses it.

        `isolate` gives a child process even to an environment that asks for none.
        """
        self._locate = locate
        self._urls = confinement.allowed_urls() if locate else None
        self._commands = confinement.allowed_commands() if locate else None
        self._isolate = isolate
        self._max_idle = max_idle
        self._idle: list[_Child] = []
        self._families = forking.Families()
        resources.allow_more_files()

    def screen(self, spec: EnvironmentSpec) -> str | None:
        """The path of the spec's data. Raises `BadInput` if the spec names a file that it may not."""
        if self._locate and names_file(spec.env):
            raise BadInput(
                f"a runner does not load environments from files such as {one_line(spec.env_name, 80)!r}; "
                "install the environment on the runner "
                "under the entry point group waystate.environments, or leave out --server"
            )
        return self._locate(spec.data) if self._locate and spec.data else spec.data

    @contextlib.asynccontextmanager
    async def lend(self, spec: EnvironmentSpec, data_sha256: str = "") -> AsyncIterator[Host]:
        """`data_sha256` is what the run has recorded of its data. The environment will have read just that."""
        try:
            data, kind = self.screen(spec), find(spec.env_name)
            root = self._locate(".") if self._locate and data else None
            setup = Setup(spec.env_task, spec.split, data, spec.env_options, self._urls, self._commands, root)
            path = Path(data).expanduser() if data else None
            # A child keeps what it has read, so it is not lent again once that has changed.
            source = digests.stamp(Path(spec.env_name.partition("::")[0])) if names_file(spec.env) else ""
            version = (digests.stamp(path) or data_sha256) if path else ""
            key = to_json([spec.env_name, vars(setup), source, version], fallback=repr).decode()
            # A child could not import a class that a notebook has defined.
            is_here = (not kind.isolated and not self._isolate) or plugins.is_given(spec.env_name)
            async with (self._here if is_here else self._in_child)(spec, kind, setup, key) as host:
                await _require_unchanged(path, data_sha256)
                yield host
        except Exception as error:
            # An environment has explained its own failures, and the driver must see the journal's as they are.
            is_told = isinstance(error, EnvironmentFailure | JournalFailure)
            if not is_told and (lack := resources.shortage(error)):
                raise Exhausted(f"waystate {lack}") from None
            raise

    def retire(self, host: Host) -> None:
        """It is not lent again."""
        if isinstance(host, _Child):
            host.retired = True

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        try:
            await asyncio.gather(*(host.end() for host in idle))
        finally:
            self._families.close()

    @contextlib.asynccontextmanager
    async def _here(
        self, spec: EnvironmentSpec, kind: type[Environment], setup: Setup, key: str
    ) -> AsyncIterator[Host]:
        with self._families.lent(key) as family:
            with task_index.shared_on(family.shelf):
                host = await in_process.InProcess.open(spec.env_name, kind, setup, spec.step_timeout)
            try:
                yield host
            finally:
                await host.end()

    @contextlib.asynccontextmanager
    async def _in_child(
        self, spec: EnvironmentSpec, kind: type[Environment], setup: Setup, key: str
    ) -> AsyncIterator[Host]:
        with self._families.lent(key) as family:
            host = await self._idle_child(key) or await _new_child(family, spec.env_name, key, setup)
            host.timeout = spec.step_timeout
            try:
                yield host
            finally:
                await self._take_back(host, release=issubclass(kind, Releases))

    async def _take_back(self, host: _Child, *, release: bool) -> None:
        try:
            with contextlib.suppress(WaystateError):  # The episode stands, and the child is ended below.
                if release and host.reusable:
                    await host.call("release")
                if host.reusable:
                    host.retired = await host.call(child.HAS_LEAKED)
        finally:
            if host.reusable:
                self._idle.append(host)
            else:
                await host.end()
        if len(self._idle) > self._max_idle:
            await self._idle.pop(0).end()

    async def _idle_child(self, key: str) -> _Child | None:
        while host := next((host for host in self._idle if host.key == key), None):
            self._idle.remove(host)
            if host.reusable:
                return host
            await host.end()
        return None


async def _new_child(family: forking.Family, name: str, key: str, setup: Setup) -> _Child:
    kind = find(name)
    given = functools.partial(variables.for_child, kind, setup)
    program = forking.Program(child.__name__, name, kind._preloaded, given, kind.open_timeout)
    host = _Child(name, key, await family.fork(program))
    _CHILDREN.inc()
    host.timeout = kind.open_timeout
    try:
        await host.call("open", setup)
    except BaseException:
        await host.end()
        raise
    return host


async def _require_unchanged(path: Path | None, recorded: str) -> None:
    if path and recorded and digests.stamp(path) and await digests.sha256(path) != recorded:
        raise BadInput(
            f"{path} was changed while the run was playing it; put it back and resume, or start a new run"
        )
