"""Queueing again the entries that NATS has lost track of.

A server keeps a queue's entries and its leases in separate files. If it is killed, the two can disagree: an entry
that was finished is back and has no lease, or one that was not has lost its lease, and neither is ever delivered
again. Such an entry also keeps nats-server 2.9 from forgetting the leases of later entries that are gone.

NATS does not list its leases, but their renewals can be overheard. An entry that was delivered, and that nobody
renews for longer than a lease, is written anew. Whoever takes it then finds out whether anything is left to do.
"""

import asyncio
import contextlib
import time

import nats.errors
from nats.aio.msg import Msg
from nats.js.api import RawStreamMsg
from prometheus_client import Counter

from waystate.bus.connection import Bus
from waystate.bus.layout import LEASE_SECONDS, WORKERS, label
from waystate.errors import WaystateError, one_line
from waystate.system import telemetry

AGAIN = "Waystate-Again"
"""The header of an entry that had been delivered before it was written anew."""

_RECOVERED = Counter("waystate_queue_recovered", "Entries that NATS had lost track of.", ["queue"])
_REST_SECONDS = 5
_PROBE_SECONDS = 0.5


async def keep_recovering(bus: Bus, stream: str) -> None:
    recovered = _RECOVERED.labels(label(stream))
    while True:
        try:
            recovered.inc(await recover(bus, stream))
        except (WaystateError, nats.errors.Error, TimeoutError) as error:
            telemetry.log.debug("the queue was not checked", error=one_line(error))
        await asyncio.sleep(_REST_SECONDS)


async def recover(bus: Bus, stream: str) -> int:
    """Returns how many entries it queued again."""
    consumer = await bus.js.consumer_info(stream, WORKERS)
    delivered = consumer.delivered.stream_seq if consumer.delivered else 0
    first = await anext(bus.scan(stream, ">"), None)
    if not first or (first.seq or 0) > delivered:
        return 0
    lease = consumer.config.ack_wait or LEASE_SECONDS[stream]
    if (renewed := await _overheard(bus, stream, lease + 1)) is None:
        return 0
    count = 0
    async for entry in bus.scan(stream, ">"):
        if (entry.seq or 0) > delivered:
            break
        if entry.seq not in renewed:
            count += await _write_anew(bus, stream, entry)
    return count


async def _overheard(bus: Bus, stream: str, seconds: float) -> set[int] | None:
    """The entries that were renewed or finished in that time. None if we did not hear our own probes throughout."""
    subjects: set[str] = set()
    probes: set[str] = set()

    async def note(message: Msg) -> None:
        subjects.add(message.subject)

    async with contextlib.AsyncExitStack() as stack:
        for prefix in ("$JS.ACK", "$JS.ACK.*.*"):  # Newer servers can add a domain and an account.
            subscription = await bus.nats.subscribe(f"{prefix}.{stream}.{WORKERS}.>", cb=note)
            stack.push_async_callback(subscription.unsubscribe)
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            if not bus.nats.is_connected:
                return None
            probes.add(probe := _ack_subject(stream, 0, len(probes)))
            await bus.nats.publish(probe, Msg.Ack.Progress)
            await asyncio.sleep(_PROBE_SECONDS)
    if not probes <= subjects:
        return None
    return {Msg(bus.nats, reply=subject).metadata.sequence.stream for subject in subjects}


async def _write_anew(bus: Bus, stream: str, entry: RawStreamMsg) -> bool:
    subject, sequence = entry.subject or "", entry.seq or 0
    if written := await bus.write(subject, entry.data or b"", sequence, {AGAIN: "true"}):
        telemetry.log.warning("queued again what NATS had lost track of", subject=subject)
    await bus.nats.publish(_ack_subject(stream, sequence))  # In case it still has a lease.
    await bus.remove(stream, sequence)
    return bool(written)


def _ack_subject(stream: str, sequence: int, stamp: int = 0) -> str:
    return f"$JS.ACK.{stream}.{WORKERS}.1.{sequence}.0.{stamp}.0"
