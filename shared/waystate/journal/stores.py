"""Finding a run, whether it is in files, on the local stack or on a given server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Container
from typing import NamedTuple

from waystate import journal
from waystate.bus.connection import Bus
from waystate.errors import BadInput, Missing
from waystate.journal.attempts import attempts, has_stopped
from waystate.journal.files import FileJournal
from waystate.journal.jetstream import StreamJournal
from waystate.journal.locks import Activity
from waystate.journal.run_summary import Run, Tally
from waystate.journal.summary import Episode, Outcome
from waystate.kernel import episode_id
from waystate.spec import Spec, stored_spec
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import Event, Record

LAST = "last"
STOPPED: tuple[Outcome, ...] = ("won", "lost", "unscored")
BEGUN: tuple[Outcome, ...] = (*STOPPED, "running")

_AT_ONCE = 16


class Stored(NamedTuple):
    summary: Episode
    records: list[Record]
    """None for an episode that has stopped, if they were pruned, lost or damaged since."""

    @property
    def events(self) -> list[Event]:
        return journal.events_of(self.records)

    @property
    def outline(self) -> list[Event]:
        """The events with their prompts trimmed, which takes far less memory."""
        return journal.outline_of(self.records)


class Stores:
    """The files and, if there is one, the bus. A run that is in both is read from the bus."""

    def __init__(self, where: str, bus: Bus | None = None) -> None:
        self.bus = bus
        self._readers: list[journal.Reader] = [StreamJournal(bus), FileJournal()] if bus else [FileJournal()]
        self._where = where

    async def runs(self) -> list[str]:
        """Oldest first."""
        return sorted({run for reader in self._readers for run in await reader.runs()})

    async def resolve(self, name: str) -> str:
        """The id of a run or an episode, where `last` and `last-3` refer to the newest run."""
        _, run_id, index = await self._find(name)
        return run_id if index is None else episode_id(run_id, index)

    async def run(self, name: str, limit: int | None = None) -> Run:
        reader, run_id, _ = await self._find(name)
        return Run.of(run_id, (await reader.run(run_id, limit)).episodes, await reader.entry(run_id))

    async def entry(self, name: str) -> RunEntry:
        reader, run_id, _ = await self._find(name)
        return await reader.entry(run_id)

    async def asked(self, name: str) -> int:
        """The number of episodes that a run was asked for, or that training began in it. For an episode, 1."""
        reader, run_id, index = await self._find(name)
        if index is not None:
            return 1
        asked = (await reader.entry(run_id)).asked
        return asked if asked > 1 else max(asked, len((await reader.listing(run_id)).outcomes))

    async def activity(self, name: str) -> Activity:
        reader, run_id, _ = await self._find(name)
        return await reader.activity(run_id)

    async def is_on_bus(self, name: str) -> bool:
        return isinstance((await self._find(name))[0], StreamJournal)

    async def spec(self, name: str) -> Spec | None:
        reader, run_id, _ = await self._find(name)
        return stored_spec(text) if (text := await reader.spec(run_id)) else None

    async def tally(self, name: str) -> Tally:
        reader, run_id, _ = await self._find(name)
        return await reader.tally(run_id)

    async def listing(self, name: str) -> journal.Listing:
        reader, run_id, _ = await self._find(name)
        return await reader.listing(run_id)

    async def records(self, name: str, attempt: int | None = None) -> list[Record]:
        """Of the last attempt, unless another is given; the first is 1. Given a run, of its first episode."""
        return attempts(await self.history(name, attempt))[-1]

    async def history(self, name: str, attempt: int | None = None) -> list[Record]:
        """The records of every attempt, or of those up to the given one."""
        reader, run_id, index = await self._find(name)
        history = await _history(reader, run_id, index or 0)
        ends = [*(position for position, record in enumerate(history) if record.retry), len(history)]
        if attempt is not None and not 1 <= attempt <= len(ends):
            raise BadInput(f"{name} has no attempt {attempt}; its last is attempt {len(ends)}")
        return history[: ends[(attempt or 0) - 1]]

    async def episodes(
        self,
        name: str,
        outcomes: Container[Outcome] = STOPPED,
        limit: int | None = None,
        *,
        steps: bool = True,
    ) -> AsyncIterator[Stored]:
        """A run's episodes in order, or the one episode of that name. Only a few are in memory at once."""
        reader, run_id, only = await self._find(name)
        listing = await reader.listing(run_id)
        if only is not None and only not in listing.outcomes:
            raise BadInput(f"there is no episode {episode_id(run_id, only)} in {self._where}")
        indexes = [i for i, found in listing.outcomes.items() if found in outcomes and only in (None, i)][
            :limit
        ]

        async def read(index: int) -> Stored:
            summary, records = await listing.summary(index), []
            if steps and summary.stop_reason != "damaged":
                with contextlib.suppress(BadInput, journal.Damaged):
                    records = attempts(await _history(reader, run_id, index))[-1]
            return Stored(summary, records if summary.success is None or has_stopped(records) else [])

        for start in range(0, len(indexes), _AT_ONCE):
            for stored in await asyncio.gather(*map(read, indexes[start : start + _AT_ONCE])):
                yield stored

    async def _find(self, name: str) -> tuple[journal.Reader, str, int | None]:
        run_id, index = journal.parse_id(name.strip())
        if run_id.lower() == LAST:
            run_id = max(await self.runs(), default=LAST)
        for reader in self._readers:
            if await reader.has(run_id):
                return reader, run_id, index
        raise BadInput(f"there is no run {'' if run_id == LAST else run_id + ' '}in {self._where}")


async def _history(reader: journal.Reader, run_id: str, index: int) -> list[Record]:
    try:
        return await reader.history(episode_id(run_id, index))
    except Missing:
        with contextlib.suppress(Missing):  # It may have been archived before it was pruned.
            return await FileJournal().history(episode_id(run_id, index))
        raise
