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
from waystate.bus.ending import end, unless
from waystate.bus.layout import BACKLOG, LEASE_SECONDS, QUEUE, WORKERS, label
from waystate.errors import Fenced, one_line
from waystate.system import telemetry

__all__ = ["Leases", "drop", "end", "is_again", "unless"]

Work = Callable[[Msg], Awaitable[None]]

_DROPS = Counter("waystate_drops", "Queued work that this service took and then gave up.", ["reason"])
_WAITING = Gauge("waystate_queue_waiting", "Queued work that no service has taken.", ["queue"])
_DEMAND = Gauge("waystate_queue_demand", "Queued work, whether a service has taken it or not.", ["queue"])
_RENEWALS = 5
"""In the time of one lease."""
_PULL_SECONDS = 1
_BATCH, _BATCH_SECONDS = 16, 0.1
_CANCEL_SECONDS = 0.1
"""A taker that has missed its cancellation would hold up the handover until its pull ran out."""
_ASK_SECONDS = 0.2
_COUNT_SECONDS = 5
_TAKERS = 16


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
            takers = [tasks.create_task(keep_doing(self._take)) for _ in range(min(limit, _TAKERS))]
            chores = [tasks.create_task(keep_doing(job)) for job in (self._renew, self._count)]
            chores.append(tasks.create_task(in_one_replica(bus, f"recovery.{stream}", recovering)))
            yield self
            self._taking = False
            await end(takers, _CANCEL_SECONDS)
            if held := [lease.task for lease in self._held.values()]:
                await asyncio.wait(held, timeout=drain)
                await end(held)
            await end(chores)

    async def _take(self) -> None:
        """One at a time, so that a new replica gets its share at once. What a dead one held is taken in batches."""
        subscription = await self._bus.js.pull_subscribe_bind(WORKERS, self._stream)
        wanted = 1
        try:
            while self._taking:
                places = await self._reserve(wanted)
                wanted = 1
                try:
                    patience = _PULL_SECONDS if places == 1 else _BATCH_SECONDS
                    for message in await subscription.fetch(places, timeout=patience):
                        wanted = _BATCH if is_again(message) else 1
                        if places:
                            places -= self._keep(message)
                        else:  # nats-py adds those that came too late for the last fetch.
                            await message.nak()
                except (nats.errors.Error, TimeoutError):
                    await asyncio.sleep(0.05)
                finally:
                    for _ in range(places):
                        self._room.release()
        finally:
            with contextlib.suppress(nats.errors.Error):  # Or what we hand back would be sent to us again.
                await subscription.unsubscribe()

    async def _reserve(self, wanted: int) -> int:
        """It waits for one place, and takes the others only if they are free."""
        places = 0
        while not places or (places < wanted and not self._room.locked()):
            await self._room.acquire()
            places += 1
        return places

    def _keep(self, message: Msg) -> bool:
        """Whether it takes up a place."""
        if lease := self._held.get(message.subject):  # Its lease ran out while NATS was away.
            lease.message = message
        else:
            self._held[message.subject] = _Lease(message, asyncio.create_task(self._hold(message)))
        return not lease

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
