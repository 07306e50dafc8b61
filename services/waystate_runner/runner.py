"""Taking episodes off the queue, and holding each on a lease until its end is journalled."""

import asyncio
import contextlib
import os
import socket
from dataclasses import dataclass, field

import nats.errors
from google.protobuf.message import DecodeError
from nats.aio.msg import Msg
from prometheus_client import Counter, Gauge

from waystate import journal, telemetry
from waystate.bus import queue
from waystate.bus.connection import QUEUE, RUNNERS, Bus
from waystate.core.state import episode_id
from waystate.dispatch import Operators
from waystate.environments.hosts import Hosts
from waystate.episode import FATAL, Driver
from waystate.errors import BadInput, Fenced, WaystateError, one_line
from waystate.journal.jetstream import StreamJournal
from waystate.spec import stored_spec
from waystate.summary import Episode
from waystate.v1.trajectory_pb2 import STOP_REASON_CANCELLED, STOP_REASON_INTERRUPTED, Started

_ACTIVE = Gauge("waystate_runner_episodes", "Episodes in hand.")
_DROPS = Counter("waystate_runner_drops", "Queued episodes that this runner let go of.", ["reason"])

_TICK_SECONDS = 1
_MAX_DELIVERIES = 20


@dataclass(eq=False)
class _Lease:
    message: Msg
    started: Started
    run_cancelled: asyncio.Event = field(default_factory=asyncio.Event)


class Runner:
    def __init__(self, bus: Bus, operators: Operators, hosts: Hosts, limit: int) -> None:
        self.leases: dict[_Lease, asyncio.Task[None]] = {}
        self._bus = bus
        self._journal = StreamJournal(bus)
        self._operators = operators
        self._hosts = hosts
        self._room = asyncio.Semaphore(limit)
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        _ACTIVE.set_function(lambda: len(self.leases))

    async def take_episodes(self) -> None:
        """One at a time, so that a new runner gets its share at once."""
        subscription = await self._bus.js.pull_subscribe_bind(RUNNERS, QUEUE)
        while True:
            try:
                await self._room.acquire()
                (message,) = await subscription.fetch(1, timeout=_TICK_SECONDS)
            except asyncio.CancelledError:
                with contextlib.suppress(
                    nats.errors.Error
                ):  # Or what we hand back would be sent to us again.
                    await subscription.unsubscribe()
                raise
            except (nats.errors.Error, TimeoutError):
                self._room.release()
                await asyncio.sleep(0.05)
            else:
                await self._begin(message)

    async def tend_leases(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            for lease in list(self.leases):
                with contextlib.suppress(nats.errors.Error):
                    await lease.message.in_progress()

    async def watch_runs(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with contextlib.suppress(WaystateError):
                for run_id in {lease.started.run_id for lease in self.leases}:
                    if not await self._is_wanted(run_id):
                        for lease in self.leases:
                            if lease.started.run_id == run_id:
                                lease.run_cancelled.set()

    async def drain(self, seconds: float) -> None:
        """Let episodes finish for a while, then hand the rest back."""
        if self.leases:
            await asyncio.wait(self.leases.values(), timeout=seconds)
        for task in self.leases.values():
            task.cancel()
        await asyncio.gather(*self.leases.values(), return_exceptions=True)

    async def _begin(self, message: Msg) -> None:
        try:
            started = Started.FromString(message.data)
            journal.parse_id(episode_id(started.run_id, started.index))
            stored_spec(started.spec)
        except (DecodeError, BadInput) as error:
            _drop("unreadable", error)
            await self._complain(message, f"a runner cannot read this run, and may need upgrading: {error}")
            self._room.release()
            await _settle(message, done=True)
            return
        lease = _Lease(message, started)
        self.leases[lease] = asyncio.create_task(self._hold(lease))

    async def _hold(self, lease: _Lease) -> None:
        try:
            await self._see_through(lease)
            await _settle(lease.message, done=True)
        except Fenced as error:  # The message is the other runner's now.
            _drop("fenced", error)
        except asyncio.CancelledError:
            await _settle(lease.message, done=False)
            raise
        except Exception as error:  # The lease runs out, and the episode is delivered again.
            _drop("failed", error)
            await self._complain(lease.message, f"a runner failed: {one_line(error)}")
        finally:
            del self.leases[lease]
            self._room.release()

    async def _see_through(self, lease: _Lease) -> None:
        started, deliveries = lease.started, lease.message.metadata.num_delivered
        wanted = await self._is_wanted(started.run_id)
        if not wanted and deliveries == 1:
            return _drop("cancelled", started.run_id)
        if deliveries > _MAX_DELIVERIES:
            detail = f"{_MAX_DELIVERIES} runners in turn have failed to finish it"
            episode = await (await self._claim(started)).abandon(STOP_REASON_INTERRUPTED, detail)
        else:
            played = await _unless(lease.run_cancelled, await self._claim(started)) if wanted else None
            # A fresh claim, because a write that was cut short may or may not have landed.
            episode = played or await (await self._claim(started)).abandon(STOP_REASON_CANCELLED)
        telemetry.log.info("episode stopped", episode=episode.id, reason=episode.stop_reason)
        if episode.stop_reason in FATAL:
            await queue.cancel(self._bus, started.run_id)
        elif episode.stop_reason != "cancelled":
            await queue.enqueue_successor(self._bus, started)
        return None

    async def _complain(self, message: Msg, text: str) -> None:
        with contextlib.suppress(nats.errors.Error):
            await self._bus.nats.publish(
                queue.trouble_subject(message.subject.rpartition(".")[2]), text.encode()
            )

    async def _claim(self, started: Started) -> Driver:
        writer = await self._journal.claim(episode_id(started.run_id, started.index), self._name)
        return Driver(started, writer, self._operators, self._hosts)

    async def _is_wanted(self, run_id: str) -> bool:
        entry = await queue.entry(self._bus, run_id)
        return entry is not None and not entry.cancelled


async def _unless(cancelled: asyncio.Event, driver: Driver) -> Episode | None:
    playing, waiting = asyncio.create_task(driver.run()), asyncio.create_task(cancelled.wait())
    try:
        await asyncio.wait((playing, waiting), return_when=asyncio.FIRST_COMPLETED)
    finally:
        waiting.cancel()
        playing.cancel()
        await asyncio.wait((playing,))
    return None if playing.cancelled() else playing.result()


async def _settle(message: Msg, *, done: bool) -> None:
    with contextlib.suppress(nats.errors.Error):  # If it is lost, the next runner finds the journal's end.
        await (message.ack() if done else message.nak())


def _drop(reason: str, detail: object) -> None:
    _DROPS.labels(reason).inc()
    telemetry.log.warning("let go of an episode", reason=reason, detail=str(detail))
