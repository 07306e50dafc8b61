"""How the runs share the runners: which one gets the next free slot, and why the others wait."""

import time
from collections import Counter
from collections.abc import Sequence

from google.protobuf.message import DecodeError
from nats.js.api import RawStreamMsg
from pydantic import BaseModel

from waystate.bus.connection import Bus
from waystate.bus.layout import BACKLOG, QUEUE, WORKERS
from waystate.bus.storage import Store
from waystate.errors import BadInput
from waystate.spec import Spec, stored_spec
from waystate.v1.trajectory_pb2 import Started


class Share(BaseModel):
    run: str
    priority: int = 0
    cap: int = 0
    """Its `concurrency`."""
    running: int = 0
    waiting: int = 0
    """The episodes that are within its cap, and have no slot."""
    reason: str = ""
    """Why they have none."""
    idle_seconds: float = 0
    """If none is running, for how long the newest has waited."""

    @property
    def rank(self) -> tuple[int, int]:
        """The next free slot goes to the lowest."""
        return -self.priority, self.running


async def current(bus: Bus, store: Store, *, runners: bool) -> list[Share]:
    """Of the runs that have episodes running or waiting, in the order in which they would get a slot."""
    waiting, running = await counted(bus, BACKLOG), await counted(bus, QUEUE)
    delivered = (await bus.persist(lambda: bus.js.consumer_info(QUEUE, WORKERS))).delivered
    untaken = bus.scan(QUEUE, ">", delivered.stream_seq if delivered else 0)
    next_up = Counter([run_of(entry.subject or "") async for entry in untaken]) if runners else running
    waiting, running = waiting + next_up, running - next_up
    found = []
    for run_id in waiting | running:
        entry = await bus.last(BACKLOG, f"waystate.backlog.{run_id}.*")
        spec = settings(entry := entry or await bus.last(QUEUE, f"waystate.queue.{run_id}.*"))
        share = Share(run=run_id, priority=spec.priority, cap=spec.concurrency)
        share.running, share.waiting = running[run_id], waiting[run_id]
        if entry and entry.time and not share.running:
            share.idle_seconds = max(0, round(time.time() - entry.time.timestamp(), 1))
        found.append(share)
    found.sort(key=lambda share: (share.rank, share.run))
    for share in found:
        share.reason = _reason(share, found, store, runners)
    return found


async def counted(bus: Bus, stream: str) -> Counter[str]:
    """Each run's entries in the backlog or the queue."""
    return Counter([run_of(subject) async for subject in bus.subjects(stream, ">")])


def settings(entry: RawStreamMsg | None) -> Spec:
    """A run's, from one of its entries, since a training run has no spec of its own."""
    try:
        return stored_spec(Started.FromString(entry.data or b"").spec) if entry else Spec()
    except (DecodeError, BadInput):  # The runner that takes it says so.
        return Spec()


def run_of(subject: str) -> str:
    return subject.split(".")[2]


def _reason(share: Share, everyone: Sequence[Share], store: Store, runners: bool) -> str:
    if not share.waiting:
        return ""
    if not runners:
        return "no runner is up"
    if store.is_full:
        return "the store is full"
    first = next(other for other in everyone if other.waiting)
    if first.priority > share.priority:
        return f"every slot is busy, and {first.run} has a higher priority"
    if first.running < share.running:
        return f"every slot is busy, and {first.run} has fewer of them"
    return "every slot is busy, and the next one is this run's"
