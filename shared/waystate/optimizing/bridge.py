"""gepa's search blocks, and all that it asks of us is async."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from concurrent import futures
from typing import Any, Protocol, TypeVar

T = TypeVar("T")


class Wait(Protocol):
    def __call__(self, work: Callable[[], Awaitable[T]]) -> T: ...


class _Abandoned(BaseException):
    """gepa would take an `Exception` for one bad rewrite, and go on."""


async def drive(blocking: Callable[[Wait], object]) -> None:
    """Run it on a thread. What it waits for is done in the caller's task, where errors and interrupts belong."""
    loop, over = asyncio.get_running_loop(), futures.Future[Any]()
    asked = asyncio.Queue[tuple[Callable[[], Awaitable[Any]], futures.Future[Any]] | None]()

    def wait(work: Callable[[], Awaitable[T]]) -> T:
        loop.call_soon_threadsafe(asked.put_nowait, (work, answer := futures.Future[T]()))
        futures.wait([answer, over], return_when=futures.FIRST_COMPLETED)
        if over.done():
            raise _Abandoned
        return answer.result()

    def run() -> None:
        with contextlib.suppress(_Abandoned):
            blocking(wait)

    thread = loop.run_in_executor(None, run)
    thread.add_done_callback(lambda _: asked.put_nowait(None))
    try:
        while request := await asked.get():
            request[1].set_result(await request[0]())
    finally:
        over.set_result(None)
    await thread
