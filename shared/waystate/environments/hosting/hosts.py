"""Where an environment runs: in this process, or in a child that is supervised and reused."""

import asyncio
import contextlib
import json
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from pathlib import Path
from typing import Any, Protocol

from prometheus_client import Counter

from waystate import plugins
from waystate.environments.datasets import digests
from waystate.environments.hosting import child, in_process, strays, variables
from waystate.environments.hosting.finding import find
from waystate.environments.interface import Environment, Releases, Setup
from waystate.environments.tools import grading
from waystate.errors import BadInput, EnvironmentCrash, EnvironmentFailure, WaystateError, one_line
from waystate.spec import confinement
from waystate.spec.sections import EnvironmentSpec, names_file

_CHILDREN = Counter("waystate_simulators_started", "Child processes started for environments.")


class Host(Protocol):
    async def call(self, method: str, *arguments: object) -> Any: ...


class _Child:
    def __init__(
        self,
        name: str,
        key: str,
        process: asyncio.subprocess.Process,
        scratch: tempfile.TemporaryDirectory[str],
    ) -> None:
        self.key = key
        self.timeout = Environment.open_timeout
        self.sound = True
        """False once a call has failed or been abandoned, after which its state is anybody's guess."""
        self._name = name
        self._process = process
        self._scratch = scratch

    @property
    def reusable(self) -> bool:
        return self.sound and self._process.returncode is None

    async def call(self, method: str, *arguments: object) -> Any:
        if (status := self._process.returncode) is not None:
            # Between calls, these signals come from outside. Otherwise, something that a call set off has ended it.
            kind = EnvironmentFailure if -status in (signal.SIGKILL, signal.SIGTERM) else EnvironmentCrash
            raise kind(f"the process of {self._name} died before {method}")
        self.sound = False
        try:
            async with asyncio.timeout(self.timeout) as timeout:
                reply = await self._exchange((method, arguments), method)
                while isinstance(reply, grading.Question):
                    try:
                        grade: object = await in_process.grade(timeout, reply)
                    except WaystateError as error:
                        grade = error
                    reply = await self._exchange((grade,), method)
        except TimeoutError:
            raise child.too_slow(self._name, method, self.timeout) from None
        if isinstance(reply, WaystateError):
            raise reply
        self.sound = True
        return reply

    async def _exchange(self, message: object, method: str) -> Any:
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        try:
            stdin.write(child.framed(message))
            data = await stdout.readexactly(int.from_bytes(await stdout.readexactly(4)))
        except (asyncio.IncompleteReadError, ConnectionError):
            raise EnvironmentCrash(f"the process of {self._name} died in {method}") from None
        try:
            return pickle.loads(data)
        except Exception as error:
            raise child.as_failure(error, self._name, f"what {method} returned") from None

    async def end(self) -> None:
        assert self._process.stdin
        self._process.stdin.close()
        try:
            if self.sound:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._process.wait(), child.CLOSE_SECONDS)
        finally:
            strays.end(self._process.pid if self._process.returncode is None else None, self._scratch.name)
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()
        self._scratch.cleanup()


class Hosts:
    """Lends each episode an environment of its own."""

    def __init__(
        self, max_idle: int = 8, locate: Callable[[str], str] | None = None, *, isolate: bool = False
    ) -> None:
        """With `locate`, specs are other people's: it gives the path to open for their `data`, or refuses it.

        `isolate` gives a child process even to an environment that asks for none.
        """
        self._locate = locate
        self._allowed = (confinement.allowed_urls(), confinement.allowed_commands()) if locate else ()
        self._isolate = isolate
        self._max_idle = max_idle
        self._idle: list[_Child] = []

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
        data, kind = self.screen(spec), find(spec.env_name)
        setup = Setup(spec.env_task, spec.split, data, spec.env_options, *self._allowed)
        path = Path(data).expanduser() if data else None
        # A child could not import a class that a notebook has defined.
        if (not kind.isolated and not self._isolate) or plugins.is_given(spec.env_name):
            here = await in_process.InProcess.open(spec.env_name, kind, setup, spec.step_timeout)
            try:
                await _require_unchanged(path, data_sha256)
                yield here
            finally:
                await here.end()
            return
        # A child keeps what it has read, so it is not lent again once that has changed.
        source = digests.stamp(Path(spec.env_name.partition("::")[0])) if names_file(spec.env) else ""
        version = (digests.stamp(path) or data_sha256) if path else ""
        key = json.dumps([spec.env_name, vars(setup), source, version], sort_keys=True)
        host = await self._idle_child(key) or await self._new_child(
            spec.env_name, key, setup, kind.open_timeout
        )
        host.timeout = spec.step_timeout
        try:
            await _require_unchanged(path, data_sha256)
            yield host
        finally:
            await self._take_back(host, release=issubclass(kind, Releases))

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(host.end() for host in idle))

    async def _take_back(self, host: _Child, *, release: bool) -> None:
        try:
            if release and host.reusable:
                with contextlib.suppress(WaystateError):  # The episode stands, and the child is ended below.
                    await host.call("release")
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

    async def _new_child(self, name: str, key: str, setup: Setup, timeout: float) -> _Child:
        # A child ends by SIGKILL, so it cannot remove the temporary files that simulators make.
        scratch = tempfile.TemporaryDirectory(prefix="waystate-", ignore_cleanup_errors=True)
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", child.__name__, name),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=variables.for_child(find(name), setup) | {"TMPDIR": scratch.name, strays.MARK: scratch.name},
            start_new_session=True,
        )
        _CHILDREN.inc()
        host = _Child(name, key, process, scratch)
        host.timeout = timeout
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
