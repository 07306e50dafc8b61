"""Seeing one request through a server's faults, and finding out how far a fault reaches.

A rate limit or an outage is waited out, by all calls together. An error that does not say whose fault it is gets a
few retries, and then a trivial prompt is sent. If that is answered, the fault lies with the one prompt.
"""

import asyncio
import functools
import random
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from prometheus_client import Counter, Gauge

from waystate.errors import ONLY_THIS_PROMPT, CallFailure, ModelFailure, ModelOutage, WaystateError
from waystate.model.pacing import FIRST_PAUSE, Pace
from waystate.model.refusals import Kind, Refusal
from waystate.spec.sections import ModelSpec
from waystate.system import pauses, telemetry

T = TypeVar("T")

RETRIES = Counter("waystate_model_retries", "Model calls that were sent again.")
WAITING = Gauge("waystate_model_calls_waiting", "Model calls that a server's trouble holds up.", ["cause"])
_HELD_UP: dict["Persistence", Pace] = {}
_STARTING_SECONDS = 60
"""The patience with a server that has never answered, if it says that it is not ready."""
_TRIES = 4
_NOT_READY = (502, 503, 504, 529)
_WAITED_OUT = (Kind.LIMITED, Kind.DOWN)
_PASSING = (*_WAITED_OUT, Kind.BROKEN, Kind.MALFORMED, Kind.SILENT)


def _cause(pace: Pace) -> str:
    return "rate_limit" if pace.limited else "outage" if pace.troubled else "recovery"


def _count_held_up(cause: str) -> int:
    """From a copy, since Prometheus is answered in another thread."""
    return sum(_cause(pace) == cause for pace in _HELD_UP.copy().values())


for _name in ("outage", "rate_limit", "recovery"):
    WAITING.labels(_name).set_function(functools.partial(_count_held_up, _name))


class Unanswered(CallFailure):
    """One prompt timed out twice, though the server answers others."""


class Persistence:
    """The state of one call. A server that is not `proven` to work is more likely misconfigured than down."""

    def __init__(self, url: str, pace: Pace, settings: ModelSpec, *, proven: bool) -> None:
        self._server = f"the model server at {url}"
        self._pace = pace
        self._settings = settings
        self._proven = proven
        self._began = self._sent_at = time.monotonic()
        self._pause = pauses.Pause()
        self._failures = 0
        self.malformed = False

    def close(self) -> None:
        self._pause.end()
        _HELD_UP.pop(self, None)

    async def send(self, request: Callable[[], Awaitable[T]]) -> T:
        """Raises the `Refusal`s that waiting does not cure, and that may be the request's own fault."""
        while True:
            try:
                return await self._once(request)
            except Refusal as refusal:
                if refusal.kind not in _WAITED_OUT:
                    if refusal.kind not in (Kind.BROKEN, Kind.MALFORMED) or self._failures >= _TRIES:
                        raise
                    await asyncio.sleep(FIRST_PAUSE * 2 ** (self._failures - 1) * random.uniform(0.75, 1))
            RETRIES.inc()

    async def settle(
        self, refusal: Refusal, request: Callable[[], Awaitable[T]], trivial: Callable[[], Awaitable[object]]
    ) -> T:
        """After `refusal`, whose fault is not known, send `request` once more when the server answers `trivial`."""
        while True:
            await self._until_answered(trivial, refusal)
            RETRIES.inc()
            try:
                return await self._once(request)
            except Refusal as again:
                if again.kind in (Kind.BROKEN, Kind.SILENT, Kind.INVALID):
                    raise (Unanswered if again.kind == Kind.SILENT else CallFailure)(
                        f"{self._server} {ONLY_THIS_PROMPT} {again.what}"
                    ) from None
                if again.kind not in _WAITED_OUT:
                    raise

    def failure(self, refusal: Refusal) -> ModelFailure:
        if refusal.kind == Kind.DOWN and not refusal.status:
            way = refusal.what.removeprefix("cannot be reached")
            return ModelFailure(f"cannot reach {self._server}{way}; start it, or fix --base-url")
        return ModelFailure(f"{self._server} {refusal.what}")

    async def _until_answered(self, trivial: Callable[[], Awaitable[object]], cause: Refusal) -> None:
        if cause.kind == Kind.SILENT and self._proven:
            self._hold_up(f"{self._server} gave no answer in time, and is being tried again")
        while True:
            try:
                await self._once(trivial, decisive=True)
                return
            except Refusal as refusal:
                if refusal.kind not in _PASSING:
                    raise

    async def _once(self, request: Callable[[], Awaitable[T]], *, decisive: bool = False) -> T:
        """If a `decisive` request fails, the server is at fault."""
        await self._enter()
        self._sent_at = time.monotonic()
        try:
            result = await request()
        except Refusal as refusal:
            self._failures += refusal.kind in _PASSING
            self.malformed |= refusal.kind == Kind.MALFORMED
            if refusal.kind in (_PASSING if decisive else _WAITED_OUT):
                self._slow_down(refusal)
            raise
        else:
            self._pace.answered()
            return result
        finally:
            self._pace.leave()

    async def _enter(self) -> None:
        if self._pace.enter_at_once():
            return
        if self._pace.troubled:
            self._hold_up(
                f"{self._server} {self._pace.trouble}; "
                f"waiting for up to {self._settings.patience:g} s, with fewer calls at once"
            )
        else:
            self._hold_up(f"sending fewer calls at once to {self._server}, which is recovering")
        try:
            async with asyncio.timeout(self._left()):
                await self._pace.enter()
        except TimeoutError:
            raise self._out_of_patience(self._pace.trouble) from None

    def _hold_up(self, reason: str) -> None:
        self._pause.set(reason)
        _HELD_UP[self] = self._pace

    def _slow_down(self, refusal: Refusal) -> None:
        limited = refusal.kind == Kind.LIMITED
        if not (self._proven or limited):
            starting = refusal.status in _NOT_READY and time.monotonic() - self._began < _STARTING_SECONDS
            if not starting and (self._failures > _TRIES or refusal.kind == Kind.SILENT):
                raise self.failure(refusal)
        if refusal.wait >= self._left():
            asked = f"asks for a wait of {refusal.wait:.0f} s, and " if refusal.wait else ""
            raise self._out_of_patience(asked + refusal.what)
        state = "is limiting the rate" if limited else "does not answer"
        trouble = f"{state} (HTTP {refusal.status})" if refusal.status else state
        if not self._pace.troubled:
            telemetry.log.warning("model calls paused", cause=f"{self._server} {refusal.what}")
        self._pace.slow_down(trouble, self._sent_at, refusal.wait, limited=limited)

    def _left(self) -> float:
        return self._began + self._settings.patience - time.monotonic()

    def _out_of_patience(self, what: str) -> WaystateError:
        patience = self._settings.patience
        others_get_through = self._pace.answered_at > self._began + patience / 2
        return (CallFailure if others_get_through else ModelOutage)(
            f"{self._server} {what}; a call waits for at most {patience:g} s (model.patience)"
        )
