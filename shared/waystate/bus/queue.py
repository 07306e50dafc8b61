"""Runs on the bus, and the queue of their episodes.

A run has at most `concurrency` episodes waiting or running: whoever finishes episode i queues episode
i + concurrency, so a run needs no client. Runners take episodes from the queue in order. To keep one run from
filling it, episodes first wait in the backlog, and a runner's scheduler moves them over as slots become free.
"""

import asyncio
import contextlib
import hashlib
from collections.abc import Container, Sequence

import nats.errors
from nats.js.api import RawStreamMsg

from waystate.bus.connection import Bus
from waystate.bus.layout import BACKLOG, JOURNAL, KEYS, MAX_QUEUED, QUEUE, RUNS, SUMMARIES
from waystate.errors import BadInput, Overloaded, not_found
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import Started

_WRITTEN_AT_ONCE = 256


async def run_for_key(bus: Bus, key: str, run_id: str) -> str:
    """The run that `key` was first used for, which is `run_id` if it is new."""
    name = hashlib.sha256(key.encode(errors="replace")).hexdigest()
    return (await bus.change(KEYS, name, lambda old: old or run_id.encode())).decode()


async def submit(bus: Bus, fresh: RunEntry, run_id: str) -> RunEntry:
    """Submitting a run again only completes what the first attempt may have left undone."""
    if not (again := await entry(bus, run_id) is not None):
        await _check_room(bus, fresh)
    data = fresh.model_dump_json().encode()
    stored = RunEntry.model_validate_json(await bus.change(RUNS, run_id, lambda old: old or data))
    if stored.spec != fresh.spec and stored.settings != fresh.settings:
        raise BadInput(
            f"this key was already used for run {run_id}, which has a different spec; choose another key"
        )
    first = range(min(stored.settings.concurrency, stored.asked))
    await enqueue(bus, *(stored.started(run_id, index) for index in first), again=again)
    return stored


async def resubmit(bus: Bus, resumed: RunEntry, run_id: str, scored: Container[int]) -> RunEntry:
    """For a run with nothing queued. If another has resumed it first, this does nothing and returns that entry."""
    await _check_room(bus, resumed)
    since = (await bus.persist(lambda: bus.js.stream_info(f"KV_{SUMMARIES}"))).state.last_seq
    data = resumed.model_copy(update={"since": since}).model_dump_json().encode()

    def first_to(old: bytes | None) -> bytes:
        return old if old and RunEntry.model_validate_json(old).resumes >= resumed.resumes else data

    if (stored := await bus.change(RUNS, run_id, first_to)) == data:
        step = resumed.settings.concurrency
        lanes = (range(first, resumed.asked, step) for first in range(step))
        heads = [next((index for index in lane if index not in scored), None) for lane in lanes]
        await enqueue(bus, *(resumed.started(run_id, index) for index in heads if index is not None))
    return RunEntry.model_validate_json(stored)


async def is_queued(bus: Bus, run_id: str, index: int | None = None) -> bool:
    """Whether that episode, or any of the run's, is waiting or running."""
    place = f"{run_id}.{'*' if index is None else index}"
    # An episode passes from the backlog to the queue, and its successor is in the backlog before it leaves the queue.
    backlog, queue = (BACKLOG, f"waystate.backlog.{place}"), (QUEUE, f"waystate.queue.{place}")
    for stream, subject in (backlog, queue, backlog):
        if await bus.last(stream, subject):
            return True
    return False


async def has_slot(bus: Bus, run_id: str) -> bool:
    return bool(await bus.last(QUEUE, f"waystate.queue.{run_id}.*"))


async def _length(bus: Bus, stream: str) -> int:
    """Without `stream_info`, which takes longer to unpack the answer than the server does to give it."""
    info = await bus.persist(lambda: bus.js._api_request(f"$JS.API.STREAM.INFO.{stream}"))
    return int(info["state"]["messages"])


async def _check_room(bus: Bus, run: RunEntry) -> None:
    queued = await _length(bus, BACKLOG) + await _length(bus, QUEUE)
    if queued + min(run.settings.concurrency, run.asked) > MAX_QUEUED:
        raise Overloaded(f"{queued:,} episodes are queued, and the limit is {MAX_QUEUED:,}; try again later")


async def begin(bus: Bus, run_id: str, entry: RunEntry) -> RunEntry:
    fresh = entry.model_dump_json().encode()
    return RunEntry.model_validate_json(await bus.change(RUNS, run_id, lambda old: old or fresh))


async def enqueue(bus: Bus, *episodes: Started, again: bool = False) -> None:
    """Episodes of one run. None is ever queued twice. With `again`, nor is one that has begun."""
    await _write(bus, episodes, waits=True, again=again)


async def _write(bus: Bus, episodes: Sequence[Started], *, waits: bool, again: bool) -> None:
    async def write(started: Started) -> None:
        place = f"{started.run_id}.{started.index}"
        if again and (
            await bus.last(BACKLOG, f"waystate.backlog.{place}")
            or await bus.last(QUEUE, f"waystate.queue.{place}")
            or await bus.last(JOURNAL, f"waystate.journal.{place}")
        ):
            return
        await bus.append(f"waystate.{'backlog' if waits else 'queue'}.{place}", started.SerializeToString())

    for first in range(0, len(episodes), _WRITTEN_AT_ONCE):
        await asyncio.gather(*map(write, episodes[first : first + _WRITTEN_AT_ONCE]))
        if waits:
            await _tell_scheduler(bus, "waiting", episodes[0].run_id)


async def admit(bus: Bus, waiting: RawStreamMsg) -> None:
    """Move an entry from the backlog to the queue."""
    await bus.append((waiting.subject or "").replace("backlog", "queue", 1), waiting.data or b"")
    await bus.remove(BACKLOG, waiting.seq or 0)


async def enqueue_successor(bus: Bus, run: RunEntry, finished: Started, *, again: bool, hold: bool) -> None:
    """In a run that was resumed, it passes over the episodes that are scored. With `hold`, it goes to the backlog."""
    run_id, step = finished.run_id, run.settings.concurrency
    for index in range(finished.index + step, run.asked, step):
        if run.resumes:
            summary = await bus.last(f"KV_{SUMMARIES}", f"$KV.{SUMMARIES}.{run_id}.{index}.*")
            if summary and not (summary.subject or "").endswith(".unscored"):
                continue
        # If nobody waits, the slot that has just become free is this episode's anyway.
        waits = hold or bool(await _length(bus, BACKLOG))
        return await _write(bus, [run.started(run_id, index)], waits=waits, again=again and not run.resumes)
    return None


async def cancel(bus: Bus, run_id: str, reason: str = "") -> RunEntry:
    """`reason` is why the run stops itself."""

    def cancelled(old: bytes | None) -> bytes:
        if not old:
            raise not_found(f"run {run_id}", bus.address)
        return RunEntry.model_validate_json(old).halted(reason).model_dump_json().encode()

    stored = await bus.change(RUNS, run_id, cancelled)
    await _tell_scheduler(bus, "cancelled", run_id)
    return RunEntry.model_validate_json(stored)


def news_subject(news: str) -> str:
    return f"waystate.scheduler.{news}"


async def _tell_scheduler(bus: Bus, news: str, run_id: str) -> None:
    with contextlib.suppress(nats.errors.Error):  # It would find out anyway, a little later.
        await bus.nats.publish(news_subject(news), run_id.encode())


def pause_subject(run_id: str) -> str:
    return f"waystate.paused.{run_id}"


def trouble_subject(run_id: str) -> str:
    """Where a runner says that it can neither run an episode nor journal why. It needs no store."""
    return f"waystate.trouble.{run_id}"


async def entry(bus: Bus, run_id: str) -> RunEntry | None:
    stored = await bus.get(RUNS, run_id)
    return RunEntry.model_validate_json(stored) if stored else None
