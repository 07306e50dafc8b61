"""The caller's side of an operator call over NATS.

Request-reply cannot tell a slow replica from a dead one. So a replica sends a heartbeat each second while it
works, and after three misses the caller aborts the call and sends the same bytes again.
"""

import asyncio
import contextlib
import itertools
import random
import time
from collections.abc import AsyncIterator

import nats.errors
from nats.aio.msg import Msg
from prometheus_client import Counter

from waystate import telemetry
from waystate.bus import payloads
from waystate.bus.connection import CALL_PAYLOADS, Bus
from waystate.core.answers import Response
from waystate.core.requests import Request
from waystate.dispatch import METHODS, Method
from waystate.errors import Unavailable, from_status
from waystate.spec import stored_spec

STATUS = "Waystate-Status"
"""The name of a gRPC status, or WORKING. With an error, the body is its message."""
TIMEOUT = "Waystate-Timeout"
WORKING = "WORKING"
HEARTBEAT_SECONDS = 1.0

_MISSES = 3
_RETRIES = Counter("waystate_operator_retries", "Calls that were sent again.", ["operator", "cause"])


def call_subject(method: Method) -> str:
    return f"waystate.call.{method.operator}.default.{method.name}"


def abort_subject(operator: str) -> str:
    return f"waystate.abort.{operator}"


class BusOperators:
    def __init__(self, bus: Bus, patience: float) -> None:
        self._bus = bus
        self._patience = patience
        self._inbox = bus.nats.new_inbox()
        self._numbers = itertools.count()
        self._waiting: dict[str, asyncio.Queue[Msg]] = {}

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, bus: Bus, patience: float = 60) -> AsyncIterator["BusOperators"]:
        """A call fails once no replica has shown a sign of life for `patience` seconds."""
        self = cls(bus, patience)
        await bus.nats.subscribe(f"{self._inbox}.*", cb=self._deliver)
        yield self

    async def call(self, request: Request) -> Response:
        method = METHODS[type(request)]
        body, headers = await payloads.pack(self._bus, CALL_PAYLOADS, request.SerializeToString())
        headers |= telemetry.outgoing() | {TIMEOUT: str(stored_spec(request.call.spec).operator_timeout)}
        last_sign, pause = time.monotonic(), 0.01
        while True:
            reply, heard = await self._attempt(method, body, headers)
            status = (reply.headers or {}).get(STATUS, "UNAVAILABLE") if reply else "SILENT"
            if reply and status == "OK":
                data = await payloads.unpack(self._bus, CALL_PAYLOADS, reply.data, reply.headers)
                response: Response = method.response.FromString(data)
                return response
            if reply and status not in ("UNAVAILABLE", "RESOURCE_EXHAUSTED"):
                raise from_status(status, reply.data.decode(errors="replace"))
            _RETRIES.labels(method.operator, status.lower()).inc()
            if heard or status == "RESOURCE_EXHAUSTED" or not self._bus.nats.is_connected:
                last_sign = time.monotonic()
            elif time.monotonic() - last_sign > self._patience:
                raise Unavailable(
                    f"no {method.operator} has answered for {self._patience:g} s; "
                    f"start one with `waystate serve {method.operator} --server {self._bus.address}`"
                )
            await asyncio.sleep(random.uniform(0.5, 1) * (pause := min(2 * pause, 0.5)))

    async def _attempt(self, method: Method, body: bytes, headers: dict[str, str]) -> tuple[Msg | None, bool]:
        """The answer if one came, and whether any heartbeat did."""
        if not self._bus.nats.is_connected:
            return None, False
        inbox, heard, answer = f"{self._inbox}.{next(self._numbers)}", False, None
        replies = self._waiting[inbox] = asyncio.Queue()
        try:
            await self._bus.nats.publish(call_subject(method), body, inbox, headers)
            while answer is None:
                async with asyncio.timeout(_MISSES * HEARTBEAT_SECONDS):
                    reply = await replies.get()
                if (reply.headers or {}).get(STATUS) == WORKING:
                    heard = True
                else:
                    answer = reply
        except (TimeoutError, nats.errors.Error):
            pass
        finally:
            del self._waiting[inbox]
            if answer is None:
                with contextlib.suppress(nats.errors.Error):
                    await self._bus.nats.publish(abort_subject(method.operator), inbox.encode())
        return answer, heard

    async def _deliver(self, reply: Msg) -> None:
        if replies := self._waiting.get(reply.subject):
            replies.put_nowait(reply)
