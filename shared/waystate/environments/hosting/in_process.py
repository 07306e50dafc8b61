"""An environment in this process: one that asks for no child, or a class that was passed from Python."""

import asyncio
import contextlib
import contextvars
import functools
import queue
import threading
from collections.abc import Callable
from concurrent import futures
from types import CoroutineType
from typing import Any, Self

from waystate.environments import relaying
from waystate.environments.hosting import child
from waystate.environments.interface import Environment, Setup
from waystate.environments.tools import functions
from waystate.environments.tools.environment import ToolEnvironment
from waystate.errors import WaystateError
from waystate.system import telemetry


class InProcess:
    def __init__(self, name: str, environment: Environment, timeout: float, thread: "_Thread | None") -> None:
        self._name = name
        self._environment = environment
        self._timeout = timeout
        self._thread = thread

    @classmethod
    async def open(cls, name: str, kind: type[Environment], setup: Setup, timeout: float) -> Self:
        """A tool environment's plain functions all run on the thread that made it, as SQLite requires."""
        thread = _Thread() if issubclass(kind, ToolEnvironment) else None
        with contextlib.ExitStack() as undo:
            if thread:
                undo.callback(thread.end)
            try:
                made = await thread.run(functools.partial(kind, setup)) if thread else kind(setup)
            except (Exception, SystemExit) as error:
                raise child.located_failure(error, name, "open") from None
            undo.pop_all()
        return cls(name, made, timeout, thread)

    async def call(self, method: str, *arguments: object) -> Any:
        timeout = None
        try:
            if not isinstance(result := getattr(self._environment, method)(*arguments), CoroutineType):
                return result
            async with asyncio.timeout(self._timeout) as timeout:
                outside = functions.OUTSIDE_THE_LOOP.set(self._thread.run if self._thread else None)
                relay = relaying.RELAY.set(functools.partial(answer, timeout, self._timeout))
                try:
                    return await result
                finally:
                    functions.OUTSIDE_THE_LOOP.reset(outside)
                    relaying.RELAY.reset(relay)
        except WaystateError:
            raise
        except (Exception, SystemExit) as error:
            if timeout and timeout.expired():
                raise child.too_slow(self._name, method, self._timeout) from None
            raise child.located_failure(error, self._name, method) from error

    async def end(self) -> None:
        try:
            if self._thread and self._thread.is_idle:
                await asyncio.wait_for(self._close_on(self._thread), self._timeout)
            else:
                await self.call("close")
        except Exception as error:  # The episode stands.
            telemetry.log.warning("an environment did not close", error=str(error))
        finally:
            if self._thread:
                self._thread.end()

    async def _close_on(self, thread: "_Thread") -> None:
        if closing := await thread.run(self._environment.close):
            await closing


async def answer(timeout: asyncio.Timeout, seconds: float, question: relaying.Question) -> Any:
    """A slow model is not the agent's doing, so the step's clock stands still. `seconds` is what it was set to."""
    clock, end = asyncio.get_running_loop().time, timeout.when()
    assert end
    if isinstance(question, relaying.MoreTime):
        timeout.reschedule(end + question.seconds)
        return seconds
    left = end - clock()
    timeout.reschedule(None)
    try:
        return await question.answer()
    finally:
        timeout.reschedule(clock() + left)


class _Thread:
    """Unlike an executor's, it does not keep Python from exiting while a call hangs."""

    def __init__(self) -> None:
        self.is_idle = True
        self._jobs = queue.SimpleQueue[tuple[Callable[[], Any], futures.Future[Any]] | None]()
        threading.Thread(target=self._work, daemon=True).start()

    async def run(self, function: Callable[[], Any]) -> Any:
        job = functools.partial(contextvars.copy_context().run, function)
        self._jobs.put((job, result := futures.Future[Any]()))
        return await asyncio.wrap_future(result)

    def end(self) -> None:
        self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            function, result = job
            if result.set_running_or_notify_cancel():
                self.is_idle = False
                try:
                    report = functools.partial(result.set_result, child.in_this_process(function))
                except BaseException as error:
                    report = functools.partial(result.set_exception, child.awaitable_error(error))
                self.is_idle = True
                report()
