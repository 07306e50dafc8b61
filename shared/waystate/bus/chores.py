"""Keeping a service's background jobs going."""

import asyncio
from collections.abc import Awaitable, Callable

from waystate.system import telemetry

_REST_SECONDS = 1


async def keep_doing(job: Callable[[], Awaitable[None]]) -> None:
    """Begin it again if it fails. A healing cluster answers in odd ways, and a crash would cost all work in hand."""
    while True:
        try:
            return await job()
        except Exception:
            telemetry.log.warning("a background job failed, and begins again", exc_info=True)
        await asyncio.sleep(_REST_SECONDS)
