"""A run's limits, where many runners share it. Each reads the summaries, so no client is needed."""

import asyncio
from dataclasses import dataclass, field

from waystate.journal.jetstream import StreamJournal
from waystate.journal.summary import Episode
from waystate.running.limits import RunLimits, too_many_errors
from waystate.spec.runs import RunEntry

_REMEMBERED_RUNS = 256


@dataclass
class _Count:
    limits: RunLimits
    last: int = 0
    """The sequence number of the last summary in it."""
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)


class SharedLimits:
    def __init__(self, journal: StreamJournal) -> None:
        self._journal = journal
        self._counts: dict[tuple[str, int], _Count] = {}

    async def reached(self, run_id: str, run: RunEntry, ended: Episode | None = None) -> str:
        """Unless the episode that has just `ended` went wrong, a run that has no limits costs no request."""
        limits = run.settings.limits
        is_late = limits.run_seconds and RunLimits(run).seconds_left <= 0
        if not (
            limits.run_tokens or limits.run_cost or is_late or (ended and ended.stop_reason == "scorer_error")
        ):
            if not ended or ended.success is not None:
                return ""
            tally = await self._journal.tally(run_id)
            if not too_many_errors(run.settings, tally.unscored, tally.won + tally.lost):
                return ""
        count = self._counts.pop(key := (run_id, run.resumes), None) or _Count(RunLimits(run))
        self._counts[key] = count
        if len(self._counts) > _REMEMBERED_RUNS:
            del self._counts[next(iter(self._counts))]
        async with count.turn:
            async for sequence, episode in self._journal.summaries(run_id, count.last):
                count.limits.count(episode, earlier=sequence <= run.since)
                count.last = sequence
        return count.limits.reached()
