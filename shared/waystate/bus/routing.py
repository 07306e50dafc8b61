"""Sending each of an episode's calls to its variant, or to the stable one if that fails.

Episodes are given to a canary by a hash of their ids, so raising its weight adds episodes and moves none away.
"""

import asyncio
import contextlib
import functools
import time
from collections.abc import AsyncIterator, Awaitable, Callable

from nats.aio.msg import Msg
from prometheus_client import Counter

from waystate.agent.answers import Response
from waystate.agent.requests import Request
from waystate.bus import discovery, routes
from waystate.bus.abridging import Thread
from waystate.bus.calls import Caller
from waystate.bus.connection import Bus
from waystate.bus.shadows import Shadows
from waystate.bus.trials import Trials
from waystate.errors import ContextOverflow, Unavailable, WaystateError, one_line
from waystate.kernel import episode_id
from waystate.rpc import method_of
from waystate.spec import stored_spec
from waystate.system import pauses, telemetry
from waystate.v1.origin_pb2 import Fallback
from waystate.v1.trajectory_pb2 import Started

_FALLBACKS = Counter(
    "waystate_operator_fallbacks", "Calls that the stable variant took over.", ["operator", "variant"]
)
_REFRESH_SECONDS = 0.5
_FALLBACK_SECONDS = 1.5
_PAUSE_SECONDS = 60
_DOWN = "no replica answers"

_Way = Callable[[Request], Awaitable[Response]]


class Router:
    def __init__(self, bus: Bus, caller: Caller, table: routes.Table) -> None:
        self.table = table
        self.shadows = Shadows(bus, caller)
        self.trials = Trials(bus)
        self._bus = bus
        self._caller = caller
        self._down: set[tuple[str, str]] = set()
        self._changed, self._fresh = asyncio.Event(), asyncio.Event()
        self._fresh.set()

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, bus: Bus, caller: Caller) -> AsyncIterator["Router"]:
        self = cls(bus, caller, await routes.current(bus))
        await bus.nats.subscribe(routes.CHANGED, cb=self._hear_of_change)
        chores = (self._follow_table(), self._notice_returns(), self._report_trials())
        watching = [asyncio.create_task(chore) for chore in chores]
        try:
            yield self
        finally:
            for task in watching:
                task.cancel()
            self.shadows.close()

    async def catch_up(self) -> None:
        """Waits briefly for the table, if a change has been announced and is still being read."""
        if not self._fresh.is_set():
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._fresh.wait(), _FALLBACK_SECONDS)

    def way(self, operator: str, started: Started, key: str | None, thread: Thread) -> _Way:
        """How an episode reaches an operator under the present table. `key` is what its pins were drawn with."""
        variant, route = self.table.variant(operator, started.pins, key), self.table.route(operator)
        if variant == route.stable and not route.shadow and not self.trials.is_watching(key):
            return functools.partial(self._ask_stable, thread, operator, variant, _DOWN)
        return functools.partial(self._compared, thread, variant, started.run_id, key)

    async def _compared(
        self, thread: Thread, variant: str, run_id: str, key: str | None, request: Request
    ) -> Response:
        operator, began, fell_back = method_of(request).operator, time.perf_counter(), False
        try:
            if (shadow := self.table.route(operator).shadow) and shadow != variant:
                with self.shadows.beside(request, thread, shadow, run_id) as used:
                    used.set_result(response := await self._answer(request, thread, operator, variant))
            else:
                response = await self._answer(request, thread, operator, variant)
            fell_back = response.origin.HasField("fallback")
            return response
        finally:
            if key:
                self.trials.note(key, operator, time.perf_counter() - began, fell_back)

    async def _answer(self, request: Request, thread: Thread, operator: str, variant: str) -> Response:
        cause = _DOWN
        if variant != self.table.route(operator).stable and (operator, variant) not in self._down:
            try:
                # Half, so that the stable variant has time too.
                async with asyncio.timeout(stored_spec(thread.spec).operator_timeout / 2) as timeout:
                    with pauses.watched(functools.partial(_wait_briefly, timeout)):
                        response: Response = await self._caller.call(
                            request, variant, _FALLBACK_SECONDS, thread
                        )
                        return response
            except ContextOverflow:
                raise
            except Unavailable:
                self._down.add((operator, variant))
            except (WaystateError, TimeoutError) as error:
                cause = one_line(error) or "no answer in time"
        return await self._ask_stable(thread, operator, variant, cause, request)

    async def _ask_stable(
        self, thread: Thread, operator: str, meant: str, cause: str, request: Request
    ) -> Response:
        """Whichever is stable at each attempt, so that switching away from a dead one frees its callers."""
        response: Response = await self._caller.call(
            request, lambda: self.table.route(operator).stable, None, thread
        )
        if response.origin.variant != meant:
            _FALLBACKS.labels(operator, meant).inc()
            response.origin.fallback.CopyFrom(Fallback(variant=meant, cause=cause))
        return response

    async def _hear_of_change(self, _: Msg) -> None:
        self._fresh.clear()
        self._changed.set()

    async def _follow_table(self) -> None:
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_REFRESH_SECONDS):
                    await self._changed.wait()
            self._changed.clear()
            with contextlib.suppress(Exception):  # The last table holds until another can be read.
                self.table = await routes.current(self._bus)
            if not self._changed.is_set():
                self._fresh.set()

    async def _report_trials(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            try:
                await self.trials.report(self.table)
            except Exception as error:  # The next report judges again.
                telemetry.log.warning("a canary's episodes were not counted or judged", error=one_line(error))

    async def _notice_returns(self) -> None:
        while True:
            await asyncio.sleep(2 * _REFRESH_SECONDS)
            if self._down:
                with contextlib.suppress(Exception):
                    self._down -= discovery.healthy(await discovery.replicas(self._bus, _REFRESH_SECONDS))


def _wait_briefly(timeout: asyncio.Timeout, reason: str) -> None:
    """A variant's own model server may be down for good, while the stable variant could answer."""
    if reason and not timeout.expired() and (end := timeout.when()):
        timeout.reschedule(min(end, asyncio.get_running_loop().time() + _PAUSE_SECONDS))


class Routed:
    """The operators, as one episode sees them."""

    def __init__(self, router: Router, started: Started) -> None:
        self._router = router
        self._started = started
        self._key = None if started.policy.model else episode_id(started.run_id, started.index)
        self._thread: Thread | None = None
        self._table = router.table
        self._ways: dict[type[Request], _Way] = {}
        """For that thread and that table."""

    def call(self, request: Request, spec: str) -> Awaitable[Response]:
        if not self._thread or self._thread.spec != spec:
            self._thread, self._ways = Thread(spec), {}
        if self._table is not self._router.table:
            self._table, self._ways = self._router.table, {}
        if not (way := self._ways.get(type(request))):
            way = self._router.way(method_of(request).operator, self._started, self._key, self._thread)
            self._ways[type(request)] = way
        return way(request)
