"""The caller's side of a call over NATS.

Request-reply cannot tell a slow replica from a dead one. So a replica sends a heartbeat each second while it
works, and after three misses the caller aborts the call and sends the same bytes again.
"""

import asyncio
import base64
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from typing import Any

import nats.errors
from google.protobuf.message import Message
from nats.aio.msg import Msg
from prometheus_client import Counter

from waystate.bus import payloads
from waystate.bus.connection import Bus
from waystate.bus.layout import CALL_PAYLOADS
from waystate.errors import Unavailable, from_status
from waystate.rpc import DEFAULT_VARIANT, Method, method_of
from waystate.system import pauses, telemetry

STATUS = "Waystate-Status"
"""The name of a gRPC status, or WORKING. With an error, the body is its message. An answer has none."""
WORKING = "WORKING"
"""A heartbeat. If the call is waiting for a model server, the body says why."""
SPENT = "Waystate-Spent"
"""With an error, its `spent` in base64."""
HEARTBEAT_SECONDS = 1.0

_SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS
_NO_RESPONDERS = "Status"
_RETRIES = Counter("waystate_operator_retries", "Calls that were sent again.", ["operator", "cause"])


def call_subject(method: Method, variant: str) -> str:
    return f"waystate.call.{method.operator}.{variant}.{method.name}"


def abort_subject(operator: str) -> str:
    return f"waystate.abort.{operator}"


@dataclass(slots=True)
class _Attempt:
    answer: asyncio.Future[Msg | None]
    last_sign: float
    pause: pauses.Pause
    heard: bool = False


class Caller:
    def __init__(self, bus: Bus, patience: float) -> None:
        self._bus = bus
        self._patience = patience
        self._inbox = bus.nats.new_inbox()
        self._numbers = itertools.count()
        self._waiting: dict[str, _Attempt] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, bus: Bus, patience: float = 60) -> AsyncIterator["Caller"]:
        """A call fails once no replica has shown a sign of life for `patience` seconds."""
        self = cls(bus, patience)
        await bus.nats.subscribe(f"{self._inbox}.*", cb=self._deliver)
        listening = asyncio.create_task(self._notice_silence())
        try:
            yield self
        finally:
            listening.cancel()

    async def call(
        self, request: Message, to: str | Callable[[], str] = DEFAULT_VARIANT, patience: float | None = None
    ) -> Any:
        """`to` is a variant, or names one for each attempt."""
        method, patience = method_of(request), self._patience if patience is None else patience
        body, headers = await payloads.pack(self._bus, CALL_PAYLOADS, request.SerializeToString())
        headers |= telemetry.outgoing()
        failing_since, pause = None, 0.01
        while True:
            variant = to if isinstance(to, str) else to()
            reply, heard = await self._attempt(method, variant, body, headers)
            status = _status(reply)
            if reply and status == "OK":
                data = await payloads.unpack(self._bus, CALL_PAYLOADS, reply.data, reply.headers)
                return method.response.FromString(data)
            if reply and status not in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                error = from_status(status, reply.data.decode(errors="replace"))
                error.spent = base64.b64decode((reply.headers or {}).get(SPENT, ""))
                raise error
            _RETRIES.labels(method.operator, status.lower()).inc()
            if (
                not failing_since
                or heard
                or status == "RESOURCE_EXHAUSTED"
                or not self._bus.nats.is_connected
            ):
                failing_since = time.monotonic()
            if time.monotonic() - failing_since >= patience:
                named = "" if variant == DEFAULT_VARIANT else f" --variant {variant}"
                raise Unavailable(
                    f"no {method.operator} has answered for {patience:g} s; "
                    f"start one with `waystate serve {method.operator}{named} --server {self._bus.address}`"
                )
            await asyncio.sleep(random.uniform(0.5, 1) * (pause := min(2 * pause, 0.5)))

    async def _attempt(
        self, method: Method, variant: str, body: bytes, headers: dict[str, str]
    ) -> tuple[Msg | None, bool]:
        """The answer if one came, and whether any heartbeat did."""
        if not self._bus.nats.is_connected:
            return None, False
        inbox, answer = f"{self._inbox}.{next(self._numbers)}", None
        attempt = self._waiting[inbox] = _Attempt(asyncio.Future(), time.monotonic(), pauses.Pause())
        try:
            await self._bus.nats.publish(call_subject(method, variant), body, inbox, headers or None)
            answer = await attempt.answer
        except nats.errors.Error:
            pass
        finally:
            del self._waiting[inbox]
            attempt.pause.end()
            if answer is None:
                with contextlib.suppress(nats.errors.Error):
                    await self._bus.nats.publish(abort_subject(method.operator), inbox.encode())
        return answer, attempt.heard

    async def _deliver(self, reply: Msg) -> None:
        if (attempt := self._waiting.get(reply.subject)) and not attempt.answer.done():
            if reply.headers and reply.headers.get(STATUS) == WORKING:
                attempt.heard, attempt.last_sign = True, time.monotonic()
                attempt.pause.set(reply.data.decode(errors="replace"))
            else:
                attempt.answer.set_result(reply)

    async def _notice_silence(self) -> None:
        """One timer for all calls, which costs far less than one for each."""
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS / 4)
            since = time.monotonic() - _SILENCE_SECONDS
            for attempt in self._waiting.values():
                if attempt.last_sign < since and not attempt.answer.done():
                    attempt.answer.set_result(None)


def _status(reply: Msg | None) -> str:
    if reply is None:
        return "SILENT"
    headers = reply.headers or {}
    return "UNAVAILABLE" if _NO_RESPONDERS in headers else headers.get(STATUS, "OK")
