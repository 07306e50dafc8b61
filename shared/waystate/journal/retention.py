"""Removing old episodes from JetStream. Each goes whole, and leaves a tombstone and its summary.

The tombstone is written first, so that no reader meets half an episode. A full store has no room for it, so there
the records go first, and the tombstones follow once there is room. Pruning again completes what was cut short.
"""

import asyncio
import contextlib

from nats.js.api import RawStreamMsg

from waystate import journal
from waystate.bus import payloads, queue
from waystate.bus.connection import Bus, StoreFull
from waystate.bus.layout import JOURNAL, KEPT_PAYLOADS, KEYS
from waystate.bus.storage import Store
from waystate.journal.jetstream import StreamJournal, subject_of
from waystate.v1.trajectory_pb2 import Record

_AT_ONCE = 32


async def prune(bus: Bus, before: float) -> int:
    """Those that stopped before that time. Returns how many."""
    store, full, removed = StreamJournal(bus), await _is_full(bus), 0
    unmarked: list[str] = []
    for run_id in await store.runs():
        names = await _removable(bus, run_id, full)
        for first in range(0, len(names), _AT_ONCE):
            some = names[first : first + _AT_ONCE]
            removed += sum(await asyncio.gather(*(_remove(bus, name, before, unmarked) for name in some)))
    for name in unmarked:
        try:
            await _mark(bus, name, None)
        except StoreFull:
            raise StoreFull(
                f"removed {removed} episodes, and the store at {bus.address} is still full; "
                "prune with fewer --days, or give NATS a larger disk and limit"
            ) from None
    return removed


async def _is_full(bus: Bus) -> bool:
    """If no runner knows the limit, only a write can tell."""
    try:
        await bus.put(KEYS, "room", b"")
    except StoreFull:
        return True
    return (await Store.read(bus)).is_full


async def _removable(bus: Bus, run_id: str, full: bool) -> list[str]:
    """A run that goes on is left alone, unless it waits for room. Then it gives up what it will not read again."""
    store, queued = StreamJournal(bus), await queue.is_queued(bus, run_id)
    if queued and not (full and (await store.entry(run_id)).spec):
        return []
    episodes = (await store.run(run_id)).episodes
    if not queued:
        return [episode.id for episode in episodes]
    return [
        e.id for e in episodes if e.success is not None and not await queue.is_queued(bus, run_id, e.index)
    ]


async def _remove(bus: Bus, episode_id: str, before: float, unmarked: list[str]) -> bool:
    if not (last := await bus.last(JOURNAL, subject := subject_of(episode_id))):
        unmarked.append(episode_id)
        return False
    record, end = await _read(bus, episode_id, last), last.seq or 0
    if not record.removed:
        if record.time >= before:
            return False
        try:
            if not (end := await _mark(bus, episode_id, last, record.epoch) or 0):
                return False
        except StoreFull:
            unmarked.append(episode_id)
            end += 1
    # Also behind an old tombstone, in case the pruning that wrote it was cut short.
    async for message in bus.scan(JOURNAL, subject):
        if (sequence := message.seq or 0) >= end:
            break
        await payloads.discard(bus, KEPT_PAYLOADS, message.headers)
        await bus.remove(JOURNAL, sequence)
    return not record.removed


async def _read(bus: Bus, episode_id: str, message: RawStreamMsg) -> Record:
    """A damaged record is as old as NATS says, so that it can be removed too."""
    with contextlib.suppress(journal.Damaged, payloads.Lost):
        return journal.parse_record(
            await payloads.unpack(bus, KEPT_PAYLOADS, message.data, message.headers), episode_id
        )
    return Record(time=message.time.timestamp() if message.time else 0)


async def _mark(bus: Bus, episode_id: str, last: RawStreamMsg | None, epoch: int = 0) -> int | None:
    """The tombstone's sequence number, or None if somebody has written since `last`."""
    tombstone = journal.new_record((), epoch + 1)
    tombstone.removed = True
    return await bus.write(
        subject_of(episode_id), tombstone.SerializeToString(), (last.seq or 0) if last else 0
    )
