"""Having one replica, whichever it is, do a job for all of them.

The oldest replica leads, and says so twice a second. Two can lead at once for a moment, or for as long as they
cannot hear each other, so the job must be safe to do twice.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Awaitable, Callable

import nats.errors
from nats.aio.msg import Msg

from waystate.bus.chores import keep_doing
from waystate.bus.connection import Bus
from waystate.bus.ending import end

_BEAT_SECONDS = 0.5
_SILENCE_SECONDS = 3 * _BEAT_SECONDS


async def in_one_replica(bus: Bus, name: str, job: Callable[[], Awaitable[None]]) -> None:
    """Goes on until it is cancelled."""
    subject, me = f"waystate.leader.{name}", f"{time.time_ns()}.{secrets.token_hex(4)}".encode()
    elder = asyncio.Event()

    async def hear(message: Msg) -> None:
        if message.data < me:
            elder.set()

    async def beat() -> None:
        while True:
            with contextlib.suppress(nats.errors.Error):
                if bus.nats.is_connected:
                    await bus.nats.publish(subject, me)
            await asyncio.sleep(_BEAT_SECONDS)

    await bus.nats.subscribe(subject, cb=hear)
    while True:
        leading = [asyncio.create_task(keep_doing(each)) for each in (beat, job)]
        try:
            await elder.wait()
        finally:
            await end(leading)  # The job must have stopped before this replica can begin it again.
        with contextlib.suppress(TimeoutError):
            while True:
                elder.clear()
                async with asyncio.timeout(_SILENCE_SECONDS):
                    await elder.wait()
