"""Waiting for the replies to requests, with one subscription and one timer for all of them.

The `request` of nats-py makes a random token, two futures and a timer each time. It also cannot tell a slow answerer
from a dead one. Here an answerer may send heartbeats, and is given up after three seconds without any.
"""

import asyncio
import contextlib
import contextvars
import itertools
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from urllib.parse import unquote

import nats.errors
from nats.aio.client import Client
from nats.aio.msg import Msg

from waystate.system import pauses

STATUS = "Waystate-Status"
"""The name of a gRPC status, WORKING or FORGOTTEN. With an error, the body is its message. An answer has none."""
WORKING = "WORKING"
"""A heartbeat. If the call is waiting for a model server, the body says why."""
DELAYED = "Waystate-Delayed"
"""A header of a heartbeat: why the call is delayed, percent-encoded."""
NO_RESPONDERS = "Status"
"""The header of the reply that NATS itself gives if nobody listens."""
HEARTBEAT_SECONDS = 1.0

_SILENCE_SECONDS = 3 * HEARTBEAT_SECONDS


@dataclass(slots=True)
class _Waiting:
    reply: asyncio.Future[Msg | None]
    last_sign: float
    context: contextvars.Context
    held: tuple[pauses.Pause, pauses.Delay] | None = None
    """From the first heartbeat on."""


class Replies:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._inbox = client.new_inbox()
        self._numbers = itertools.count()
        self._waiting: dict[str, _Waiting] = {}

    @contextlib.asynccontextmanager
    async def listening(self) -> AsyncIterator[None]:
        await self._client.subscribe(f"{self._inbox}.*", cb=self._deliver)
        watching = asyncio.create_task(self._notice_silence())
        try:
            yield
        finally:
            watching.cancel()

    async def to(
        self, subject: str, body: bytes, headers: dict[str, str], abort: str = ""
    ) -> tuple[Msg | None, bool]:
        """The reply if one came, and whether any heartbeat did. If none is awaited any more, `abort` is told."""
        client = self._client
        if not client.is_connected:
            return None, False
        inbox, reply = f"{self._inbox}.{next(self._numbers)}", None
        waiting = _Waiting(asyncio.Future(), time.monotonic(), contextvars.copy_context())
        self._waiting[inbox] = waiting
        try:
            await client.publish(subject, body, inbox, headers or None)
            reply = await waiting.reply
        except nats.errors.Error:
            pass
        finally:
            del self._waiting[inbox]
            for each in waiting.held or ():
                each.end()
            if reply is None and abort:
                with contextlib.suppress(nats.errors.Error):
                    await client.publish(abort, inbox.encode())
        return reply, waiting.held is not None

    async def _deliver(self, message: Msg) -> None:
        if not (waiting := self._waiting.get(message.subject)) or waiting.reply.done():
            return
        if message.headers and message.headers.get(STATUS) == WORKING:
            waiting.last_sign = time.monotonic()
            waiting.held = waiting.held or waiting.context.run(lambda: (pauses.Pause(), pauses.Delay()))
            pause, delay = waiting.held
            pause.set(message.data.decode(errors="replace"))
            delay.set(unquote(message.headers.get(DELAYED, "")))
        else:
            waiting.reply.set_result(message)

    async def _notice_silence(self) -> None:
        while True:
            await asyncio.sleep(HEARTBEAT_SECONDS / 4)
            since = time.monotonic() - _SILENCE_SECONDS
            for waiting in self._waiting.values():
                if waiting.last_sign < since and not waiting.reply.done():
                    waiting.reply.set_result(None)
