"""Where an environment runs: in this process, or in a child that is supervised and reused."""

import asyncio
import contextlib
import json
import os
import pickle
import signal
import sys
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

from prometheus_client import Counter

from waystate import plugins
from waystate.environments import child
from waystate.environments.interface import Environment, Setup
from waystate.errors import EnvironmentFailure, EnvironmentTimeout, WaystateError
from waystate.processes import python_environment
from waystate.spec import Spec

_CHILDREN = Counter("waystate_simulators_started", "Child processes started for environments.")

_OPEN_SECONDS = 120


class Host(Protocol):
    async def call(self, method: str, *arguments: object) -> Any: ...


class _InProcess:
    def __init__(self, name: str, environment: Environment) -> None:
        self._name = name
        self._environment = environment

    async def call(self, method: str, *arguments: object) -> Any:
        try:
            return getattr(self._environment, method)(*arguments)
        except WaystateError:
            raise
        except Exception as error:
            raise child.as_failure(error, self._name, method) from error


class _Child:
    def __init__(self, name: str, key: str, process: asyncio.subprocess.Process) -> None:
        self.key = key
        self.timeout: float = _OPEN_SECONDS
        self.sound = True
        """False once a call has failed or been abandoned, after which its state is anybody's guess."""
        self._name = name
        self._process = process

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
                reply = pickle.loads(await stdout.readexactly(size))
        except TimeoutError:
            raise EnvironmentTimeout(
                f"{self._name} did not finish {method} in {self.timeout:g} s; raise step_timeout if it is only slow"
            ) from None
        except (asyncio.IncompleteReadError, ConnectionError):
            raise EnvironmentFailure(f"the process of {self._name} died in {method}") from None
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
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        await self._process.wait()


class Hosts:
    """Lends each episode an environment of its own."""

    def __init__(self, max_idle: int = 8, locate: Callable[[str], str] = str) -> None:
        """`locate` gives the path to open for a spec's `data`, or refuses it."""
        self._locate = locate
        self._max_idle = max_idle
        self._idle: list[_Child] = []

    @contextlib.asynccontextmanager
    async def lend(self, spec: Spec) -> AsyncIterator[Host]:
        kind = plugins.load("environments", spec.env_name)
        setup = Setup(spec.env_task, spec.split, spec.data and self._locate(spec.data), spec.env_options)
        if not kind.isolated:
            try:
                environment = kind(setup)
            except Exception as error:
                raise child.as_failure(error, spec.env_name, "open") from None
            with contextlib.closing(environment):
                yield _InProcess(spec.env_name, environment)
            return
        key = json.dumps([spec.env_name, vars(setup)], sort_keys=True)
        host = await self._idle_child(key) or await self._new_child(spec.env_name, key, setup)
        host.timeout = spec.step_timeout
        try:
            yield host
        finally:
            if host.reusable:
                self._idle.append(host)
            else:
                await host.end()
            if len(self._idle) > self._max_idle:
                await self._idle.pop(0).end()

    async def aclose(self) -> None:
        idle, self._idle = self._idle, []
        await asyncio.gather(*(host.end() for host in idle))

    async def _idle_child(self, key: str) -> _Child | None:
        while host := next((host for host in self._idle if host.key == key), None):
            self._idle.remove(host)
            if host.reusable:
                return host
            await host.end()
        return None

    async def _new_child(self, name: str, key: str, setup: Setup) -> _Child:
        process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", child.__name__, name),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            env=python_environment(),
            start_new_session=True,
        )
        _CHILDREN.inc()
        host = _Child(name, key, process)
        try:
            await host.call("open", setup)
        except BaseException:
            await host.end()
            raise
        return host
