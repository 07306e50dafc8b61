"""Stopping tasks that use the bus."""

import asyncio
from collections.abc import Awaitable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 5
"""For a cancelled task to clean up, before it is cancelled again."""


async def unless(stop: Awaitable[object], work: Awaitable[T], grace: float = _GRACE_SECONDS) -> T | None:
    """The result of `work`, or None if `stop` ends first."""
    working, stopping = asyncio.ensure_future(work), asyncio.ensure_future(stop)
    try:
        await asyncio.wait((working, stopping), return_when=asyncio.FIRST_COMPLETED)
    finally:
        await end([working, stopping], grace)
    if not working.cancelled():
        return working.result()
    stopping.result()
    return None


async def end(tasks: Sequence[asyncio.Future[Any]], grace: float = _GRACE_SECONDS) -> None:
    """Cancel until it takes: nats-py can swallow a cancellation that comes together with an answer."""
    while left := [task for task in tasks if task.cancel()]:
        await asyncio.wait(left, timeout=grace)
