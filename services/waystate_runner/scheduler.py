"""Moving episodes from the backlog to the queue, one for each slot that is free. One runner does it for all.

Nothing is kept here that the two streams do not say, so any runner can take the job over.
"""

import asyncio
import contextlib
import itertools
import math
import time
from dataclasses import dataclass, field

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import RawStreamMsg

from waystate.bus import queue, shares
from waystate.bus.connection import Bus
from waystate.bus.layout import BACKLOG, QUEUE, WORKERS
from waystate.errors import WaystateError, one_line
from waystate.system import telemetry
from waystate_runner.store import StoreWatch

_QUICKEST_SECONDS, _SLOWEST_SECONDS = 0.002, 0.05
"""Between looks for a free slot."""
_LIST_SECONDS = 3
"""News of the backlog can be lost, so it is also listed."""
_CLEARED_AT_ONCE = 100
_READ_AT_ONCE = 32
"""On a busy runner a round trip is slow, so reading entries one by one would leave slots empty."""


@dataclass
class _Waiting:
    share: shares.Share
    after: int = 0
    """The sequence number of its last entry that was moved."""
    cancelled_up_to: int = 0
    """If the run is cancelled, the last entry from before that was known. Later ones belong to a resume."""
    ahead: list[RawStreamMsg] = field(default_factory=list)
    """The entries after `after` that have been read."""


class Scheduler:
    def __init__(self, bus: Bus, store: StoreWatch) -> None:
        self._bus = bus
        self._store = store
        self._runs: dict[str, _Waiting] = {}
        self._named: set[str] = set()
        """The runs that may have begun to wait."""
        self._news = asyncio.Event()
        self._turns = itertools.count(1)
        self._last_turn: dict[str, int] = {}
        self._list_at = 0.0

    async def run(self) -> None:
        subscription = await self._bus.nats.subscribe(queue.news_subject("*"), cb=self._hear)
        self._list_at, pause, moved = 0, _QUICKEST_SECONDS, 0
        try:
            while True:
                self._news.clear()
                try:
                    await self._learn()
                    moved = await self._clear() + await self._admit(unsettled=bool(moved))
                except (WaystateError, nats.errors.Error, TimeoutError) as error:
                    telemetry.log.warning("no episode was scheduled", error=one_line(error))
                    self._list_at, moved = 0, 0
                    await asyncio.sleep(1)
                pause = _QUICKEST_SECONDS if moved else min(2 * pause, _SLOWEST_SECONDS)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(pause if self._runs else _LIST_SECONDS):
                        await self._news.wait()
        finally:
            with contextlib.suppress(nats.errors.Error):
                await subscription.unsubscribe()

    async def _hear(self, message: Msg) -> None:
        if message.subject == queue.news_subject("cancelled"):
            self._list_at = 0
        self._named.add(run_id := message.data.decode(errors="replace"))
        if run_id not in self._runs or not self._list_at:
            self._news.set()

    async def _learn(self) -> None:
        if time.monotonic() >= self._list_at:
            self._list_at = time.monotonic() + _LIST_SECONDS
            self._named |= (listed := (await shares.counted(self._bus, BACKLOG)).keys())
            self._last_turn = {run_id: turn for run_id, turn in self._last_turn.items() if run_id in listed}
            self._runs.clear()
        named, self._named = self._named, set()
        for run_id in named - self._runs.keys():
            if last := await self._bus.last(BACKLOG, f"waystate.backlog.{run_id}.*"):
                run = await queue.entry(self._bus, run_id)
                share = shares.Share(run=run_id, priority=shares.settings(last).priority)
                self._runs[run_id] = waiting = _Waiting(share)
                if not run or run.cancelled:
                    waiting.cancelled_up_to = last.seq or 0

    async def _clear(self) -> int:
        """A cancelled run needs no slot to leave. It goes in parts, so that the others are not kept waiting."""
        leaving: list[int] = []
        for run in [run for run in self._runs.values() if run.cancelled_up_to]:
            while len(leaving) < _CLEARED_AT_ONCE and await self._next_entry(run, 1):
                if run.after > run.cancelled_up_to:
                    self._named.add(self._runs.pop(run.share.run).share.run)
                    self._news.set()
                    break
                leaving.append(run.after)
        await asyncio.gather(*(self._bus.remove(BACKLOG, sequence) for sequence in leaving))
        return len(leaving)

    async def _admit(self, *, unsettled: bool) -> int:
        """A runner asks NATS for an episode when it has a free slot. `unsettled`: some may be on their way."""
        if not self._runs or self._store.now.is_full:
            return 0
        workers = await self._bus.persist(lambda: self._bus.js.consumer_info(QUEUE, WORKERS))
        if (free := (workers.num_waiting or 0) - ((workers.num_pending or 0) if unsettled else 0)) <= 0:
            return 0
        if len(self._runs) > 1:
            running = await shares.counted(self._bus, QUEUE)
            for run_id, run in self._runs.items():
                run.share.running = running[run_id]
        chosen: list[RawStreamMsg] = []
        while len(chosen) < free and (wanted := [r for r in self._runs.values() if not r.cancelled_up_to]):
            run = min(wanted, key=lambda run: (run.share.rank, self._last_turn.get(run.share.run, 0)))
            if entry := await self._next_entry(run, math.ceil((free - len(chosen)) / len(wanted))):
                chosen.append(entry)
                run.share.running += 1
                self._last_turn[run.share.run] = next(self._turns)
        for run in self._runs.values():
            run.ahead.clear()  # By the next round, another scheduler may have moved them.
        await asyncio.gather(*(queue.admit(self._bus, entry) for entry in chosen))
        return len(chosen)

    async def _next_entry(self, run: _Waiting, expected: int) -> RawStreamMsg | None:
        """`expected` is how many are likely to be asked for. A run that has no more is forgotten."""
        if not run.ahead:
            subject = f"waystate.backlog.{run.share.run}.*"
            run.ahead = await self._bus.ahead(BACKLOG, subject, run.after, min(expected, _READ_AT_ONCE))
        if entry := run.ahead.pop(0) if run.ahead else None:
            run.after = entry.seq or 0
        else:
            del self._runs[run.share.run]
            if run.share.run in self._named:
                self._news.set()
        return entry
