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
from types import CoroutineType
from typing import Any, Protocol

from prometheus_client import Counter

from waystate import plugins
from waystate.environments.hosting import child, strays, variables
from waystate.environments.hosting.finding import find
from waystate.environments.interface import Environment, Releases, Setup
from waystate.errors import BadInput, EnvironmentFailure, EnvironmentTimeout, WaystateError, one_line
from waystate.spec import confinement
from waystate.spec.sections import EnvironmentSpec, names_file
from waystate.system import telemetry

_CHILDREN = Counter("waystate_simulators_started", "Child processes started for environments.")


class Host(Protocol):
    async def call(self, method: str, *arguments: object) -> Any: ...


class _InProcess:
    def __init__(self, name: str, environment: Environment, timeout: float) -> None:
        self._name = name
        self._environment = environment
        self._timeout = timeout

    async def call(self, method: str, *arguments: object) -> Any:
        timeout = None
        try:
            if not isinstance(result := getattr(self._environment, method)(*arguments), CoroutineType):
                return result
            async with asyncio.timeout(self._timeout) as timeout:
                return await result
        except WaystateError:
            raise
        except (Exception, SystemExit) as error:
            if timeout and timeout.expired():
                raise _too_slow(self._name, method, self._timeout) from None
            raise child.located_failure(error, self._name, method) from error

    async def end(self) -> None:
        try:
            await self.call("close")
        except WaystateError as error:  # The episode stands.
            telemetry.log.warning("an environment did not close", error=str(error))


def _too_slow(name: str, method: str, seconds: float) -> EnvironmentTimeout:
    limit = "its open_timeout" if method == "open" else "step_timeout"
    return EnvironmentTimeout(
        f"{name} did not finish {method} in {seconds:g} s; raise {limit} if it is only slow"
    )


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
        stdin, stdout = self._process.stdin, self._process.stdout
        assert stdin and stdout
        self.sound = False
        try:
            async with asyncio.timeout(self.timeout):
                stdin.write(child.framed((method, arguments)))
                size = int.from_bytes(await stdout.readexactly(4))
                data = await stdout.readexactly(size)
        except TimeoutError:
            raise _too_slow(self._name, method, self.timeout) from None
        except (asyncio.IncompleteReadError, ConnectionError):
            raise EnvironmentFailure(f"the process of {self._name} died in {method}") from None
        try:
            reply = pickle.loads(data)
        except Exception as error:
            raise child.as_failure(error, self._name, f"what {method} returned") from None
        if isinstance(reply, WaystateError):
            raise reply
        self.sound = True
        return reply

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
    async def lend(self, spec: EnvironmentSpec) -> AsyncIterator[Host]:
        data, kind = self.screen(spec), find(spec.env_name)
        setup = Setup(spec.env_task, spec.split, data, spec.env_options, *self._allowed)
        # A child could not import a class that a notebook has defined.
        if (not kind.isolated and not self._isolate) or plugins.is_given(spec.env_name):
            try:
                here = _InProcess(spec.env_name, kind(setup), spec.step_timeout)
            except (Exception, SystemExit) as error:
                raise child.located_failure(error, spec.env_name, "open") from None
            try:
                yield here
            finally:
                await here.end()
            return
        key = json.dumps([spec.env_name, vars(setup)], sort_keys=True)
        host = await self._idle_child(key) or await self._new_child(
            spec.env_name, key, setup, kind.open_timeout
        )
        host.timeout = spec.step_timeout
        try:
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
