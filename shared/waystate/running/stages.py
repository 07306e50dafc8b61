"""Runs whose episodes are chosen while they go on, as those of training and of `blame` are."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Coroutine, Iterator
from typing import Protocol

from waystate import journal
from waystate.bus import ending, queue
from waystate.bus.connection import Bus
from waystate.environments.hosting.hosts import Hosts
from waystate.errors import WaystateError
from waystate.gateway.hosting import Gateway
from waystate.journal import Reader
from waystate.journal.files import FileJournal
from waystate.journal.jetstream import StreamJournal
from waystate.journal.summary import Episode
from waystate.operators.dispatch import Operators
from waystate.running.episode import Driver
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import STOP_REASON_CANCELLED, Started

_POLL_SECONDS = 0.05
_CANCEL_SECONDS = 5


class Stage(Protocol):
    """Where episodes are played."""

    @property
    def journal(self) -> Reader: ...

    def run(self, entry: RunEntry) -> contextlib.AbstractAsyncContextManager[str]:
        """A new run's id. Leaving ends whatever of it is still playing."""

    async def play(self, started: Started) -> Episode:
        """Raises `TimeoutError` if it is given up for its `timeout`, which counts from when it gets a slot."""


class FileStage:
    def __init__(self, operators: Operators, hosts: Hosts) -> None:
        self.journal = FileJournal()
        self._operators = operators
        self._hosts = hosts
        self._gateways = defaultdict[str, Gateway](Gateway)

    @contextlib.asynccontextmanager
    async def run(self, entry: RunEntry) -> AsyncIterator[str]:
        async with self.journal.holding(run_id := journal.new_run_id()):
            self.journal.save(run_id, entry)
            async with contextlib.aclosing(self._gateways[run_id]):
                yield run_id

    async def play(self, started: Started) -> Episode:
        writer, agents = self.journal.create(started), self._gateways[started.run_id]
        driver = Driver(started, writer, self._operators, self._hosts, agents, self.journal)
        try:
            async with asyncio.timeout(started.timeout or None):
                return await driver.run()
        except (asyncio.CancelledError, TimeoutError):
            with contextlib.suppress(asyncio.CancelledError):
                await driver.abandon(STOP_REASON_CANCELLED)
            raise


class StreamStage:
    def __init__(self, bus: Bus) -> None:
        self.journal = StreamJournal(bus)
        self._bus = bus
        self._playing: dict[tuple[str, int], asyncio.Future[Episode]] = {}

    @contextlib.asynccontextmanager
    async def run(self, entry: RunEntry) -> AsyncIterator[str]:
        await queue.begin(self._bus, run_id := journal.new_run_id(), entry)
        try:
            async with alongside(self._collect(run_id)):
                yield run_id
        finally:
            with contextlib.suppress(WaystateError, TimeoutError):
                await asyncio.wait_for(queue.cancel(self._bus, run_id), _CANCEL_SECONDS)

    async def play(self, started: Started) -> Episode:
        played = self._playing[key := (started.run_id, started.index)] = asyncio.Future[Episode]()
        try:
            await queue.enqueue(self._bus, started)
            # Its runner keeps the time. Here it is given up only if it has left the queue without a summary.
            queued = True
            while not (await asyncio.wait([played], timeout=started.timeout or None))[0]:
                if not queued:
                    raise TimeoutError
                queued = await queue.is_queued(self._bus, *key)
        finally:
            del self._playing[key]
        if started.timeout and played.result().stop_reason == "cancelled":
            raise TimeoutError
        return played.result()

    async def _collect(self, run_id: str) -> None:
        seen = 0
        while True:
            async for sequence, episode in self.journal.summaries(run_id, seen):
                seen = sequence
                if (waiting := self._playing.get((run_id, episode.index))) and not waiting.done():
                    waiting.set_result(episode)
            await asyncio.sleep(_POLL_SECONDS)


@contextlib.asynccontextmanager
async def alongside(work: Coroutine[None, None, None]) -> AsyncIterator[None]:
    """`work` goes on until the block is left. If it fails, so does the block."""
    async with asyncio.TaskGroup() as tasks:
        task = tasks.create_task(work)
        try:
            yield
        finally:
            await ending.end([task])


@contextlib.contextmanager
def first_error() -> Iterator[None]:
    """Task groups, however nested, raise what went wrong first."""
    try:
        yield
    except ExceptionGroup as errors:
        first: BaseException = errors
        while isinstance(first, ExceptionGroup):
            first = first.exceptions[0]
        raise first from None
