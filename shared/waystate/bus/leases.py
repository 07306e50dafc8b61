"""Taking work off a JetStream queue, and holding each piece on a lease until it is done."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass

import nats.errors
from nats.aio.msg import Msg
from prometheus_client import Counter, Gauge

from waystate.bus import recovery
from waystate.bus.chores import keep_doing
from waystate.bus.connection import Bus
from waystate.bus.election import in_one_replica
from waystate.bus.ending import end
from waystate.bus.layout import BACKLOG, LEASE_SECONDS, QUEUE, WORKERS, label
from waystate.errors import Fenced, one_line
from waystate.system import telemetry

Work = Callable[[Msg], Awaitable[None]]

_DROPS = Counter("waystate_drops", "Queued work that this service took and then gave up.", ["reason"])
_WAITING = Gauge("waystate_queue_waiting", "Queued work that no service has taken.", ["queue"])
_DEMAND = Gauge("waystate_queue_demand", "Queued work, whether a service has taken it or not.", ["queue"])
_RENEWALS = 5
"""In the time of one lease."""
_PULL_SECONDS = 1
_ASK_SECONDS = 0.2
_COUNT_SECONDS = 5
_TAKERS, _MOST_TAKERS = 16, 256
"""The rest stand by, since on a busy replica each round of pulls is slow, and a dead one may have held hundreds."""
_CANCEL_SECONDS = 0.1
"""A taker that has missed its cancellation would hold up the handover until its pull ran out."""


@dataclass
class _Lease:
    message: Msg
    task: asyncio.Task[None]
    working: bool = False


class Leases:
    def __init__(self, bus: Bus, stream: str, work: Work, limit: int) -> None:
        self._bus = bus
        self._stream = stream
        self._work = work
        self._room = asyncio.Semaphore(limit)
        self._held: dict[str, _Lease] = {}
        self._taking = True
        self._orphaned = asyncio.Event()
        """It wakes the takers that stand by, for one pull each."""

    def __len__(self) -> int:
        return len(self._held)

    @classmethod
    @contextlib.asynccontextmanager
    async def open(
        cls, bus: Bus, stream: str, work: Work, limit: int, drain: float
    ) -> AsyncIterator["Leases"]:
        """A subject names a piece of work. Leaving gives those in hand `drain` seconds, then hands them back."""
        self = cls(bus, stream, work, limit)
        await bus.nats.subscribe(f"waystate.held.{stream}", cb=self._say_if_held)
        recovering = functools.partial(recovery.keep_recovering, bus, stream)
        async with asyncio.TaskGroup() as tasks:
            takers = [
                tasks.create_task(keep_doing(functools.partial(self._take, stands_by=number >= _TAKERS)))
                for number in range(min(limit, _MOST_TAKERS))
            ]
            chores = [tasks.create_task(keep_doing(job)) for job in (self._renew, self._count)]
            chores.append(tasks.create_task(in_one_replica(bus, f"recovery.{stream}", recovering)))
            yield self
            self._taking = False
            await end(takers, _CANCEL_SECONDS)
            if held := [lease.task for lease in self._held.values()]:
                await asyncio.wait(held, timeout=drain)
                await end(held)
            await end(chores)

    async def _take(self, *, stands_by: bool) -> None:
        """One at a time, so that a new replica gets its share at once."""
        subscription = await self._bus.js.pull_subscribe_bind(WORKERS, self._stream)
        try:
            while self._taking:
                if stands_by and not subscription.pending_msgs:
                    await self._orphaned.wait()
                await self._room.acquire()
                try:
                    (message,) = await subscription.fetch(1, timeout=_PULL_SECONDS)
                except Exception as error:
                    self._room.release()
                    if not isinstance(error, nats.errors.Error | TimeoutError):
                        raise
                    await asyncio.sleep(0.05)
                    continue
                if is_again(message):
                    self._orphaned.set()
                    self._orphaned.clear()
                if lease := self._held.get(message.subject):  # Its lease ran out while NATS was away.
                    lease.message = message
                    self._room.release()
                else:
                    self._held[message.subject] = _Lease(message, asyncio.create_task(self._hold(message)))
        finally:
            with contextlib.suppress(nats.errors.Error):  # Or what we hand back would be sent to us again.
                await subscription.unsubscribe()

    async def _renew(self) -> None:
        while True:
            await asyncio.sleep(LEASE_SECONDS[self._stream] / _RENEWALS)
            for lease in list(self._held.values()) if self._bus.nats.is_connected else ():
                with contextlib.suppress(nats.errors.Error):
                    await lease.message.in_progress()

    async def _count(self) -> None:
        js, name = self._bus.js, label(self._stream)
        waiting, demand = _WAITING.labels(name), _DEMAND.labels(name)
        for reason in ("fenced", "failed"):  # Prometheus misses the first increase of a series that is new.
            _DROPS.labels(reason)
        while True:
            with contextlib.suppress(nats.errors.Error, TimeoutError):
                behind = (await js.stream_info(BACKLOG)).state.messages if self._stream == QUEUE else 0
                waiting.set(behind + ((await js.consumer_info(self._stream, WORKERS)).num_pending or 0))
                demand.set(behind + (await js.stream_info(self._stream)).state.messages)
            await asyncio.sleep(_COUNT_SECONDS)

    async def _hold(self, message: Msg) -> None:
        lease = self._held[message.subject]
        try:
            if is_again(message) and await self._is_held_elsewhere(message):
                return
            lease.working = True
            await self._work(message)
            # If it is lost, the next holder finds the work done.
            with contextlib.suppress(nats.errors.Error):
                await lease.message.ack()
        except Fenced as error:  # The message is another's now.
            drop("fenced", error)
        except asyncio.CancelledError:
            lease.working = False
            with contextlib.suppress(nats.errors.Error):
                await lease.message.nak()
            raise
        except Exception as error:  # The lease runs out, and the work is delivered again.
            drop("failed", error)
        finally:
            del self._held[message.subject]
            self._room.release()

    async def _is_held_elsewhere(self, message: Msg) -> bool:
        """Every lease runs out while NATS is away or elects a leader, though its holder is well and goes on."""
        with contextlib.suppress(nats.errors.Error):
            subject = f"waystate.held.{self._stream}"
            return bool(await self._bus.nats.request(subject, message.subject.encode(), _ASK_SECONDS))
        return False

    async def _say_if_held(self, question: Msg) -> None:
        if (lease := self._held.get(question.data.decode(errors="replace"))) and lease.working:
            await question.respond(b"")


def is_again(message: Msg) -> bool:
    """Whether somebody may have begun this work before."""
    return message.metadata.num_delivered > 1 or recovery.AGAIN in (message.headers or {})


def drop(reason: str, detail: object) -> None:
    _DROPS.labels(reason).inc()
    telemetry.log.warning("gave up queued work", reason=reason, detail=one_line(detail))
