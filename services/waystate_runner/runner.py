"""Seeing a queued episode through, from wherever its journal ends."""

import asyncio
import contextlib
import functools
import os
import socket
from weakref import WeakValueDictionary

import nats.errors
from google.protobuf.message import DecodeError
from nats.aio.msg import Msg

from waystate import journal
from waystate.bus import discovery, ending, leases, queue
from waystate.bus.connection import Bus
from waystate.bus.routing import Routed, Router
from waystate.environments.hosting.hosts import Hosts
from waystate.errors import BadInput, Fenced, WaystateError, one_line
from waystate.journal.jetstream import NOTHING, StreamJournal, StreamWriter, Written
from waystate.journal.summary import Episode, task_of
from waystate.kernel import episode_id
from waystate.running.episode import Driver
from waystate.running.own_agent import Agents
from waystate.spec import stored_spec
from waystate.system import pauses, telemetry
from waystate.system.stalls import Stalls
from waystate.v1.trajectory_pb2 import STOP_REASON_CANCELLED, STOP_REASON_INTERRUPTED, Started, StopReason
from waystate_runner.limits import SharedLimits
from waystate_runner.store import StoreWatch

_CHECK_SECONDS = 1
_GRACE_SECONDS = 0.5  # With the check, that is within the time for which Ctrl-C waits for an episode.
_SUSPECT_CLAIMS, _POISONOUS_CLAIMS = 2, 5
"""Claims in a row after which nothing was written."""


class Runner:
    def __init__(self, bus: Bus, router: Router, hosts: Hosts, agents: Agents, store: StoreWatch) -> None:
        self._bus = bus
        self._store = store
        self._journal = StreamJournal(bus)
        self._limits = SharedLimits(self._journal)
        self._router = router
        self._hosts = hosts
        self._agents = agents
        self._name = f"{socket.gethostname()}/{os.getpid()}"
        self._cancellations: WeakValueDictionary[tuple[str, int], asyncio.Event] = WeakValueDictionary()
        """For each run that has an episode here, with the number of its resumes."""
        self._quarantine = asyncio.Lock()
        self._pauses: dict[str, str] = {}
        """Why each run has waited for a model server, since its clients were last told."""
        self._stalls = Stalls()
        self._finished = self._failed = 0

    def described(self, busy: int) -> discovery.Replica:
        return discovery.Replica(
            service="runner",
            busy=busy,
            calls=self._finished,
            errors=self._failed,
            stalls=self._stalls.current(),
        )

    async def work(self, message: Msg) -> None:
        try:
            started = Started.FromString(message.data)
            journal.parse_id(episode_id(started.run_id, started.index))
            stored_spec(started.spec)
        except (DecodeError, BadInput) as error:
            leases.drop("unreadable", error)
            return await self._complain(
                message, f"a runner cannot read this run, and may need upgrading: {error}"
            )
        try:
            with (
                pauses.watched(functools.partial(self._note_pause, started.run_id)),
                self._stalls.watching(started.run_id),
            ):
                return await self._see_through(started, again=leases.is_again(message))
        except Exception as error:
            if not isinstance(error, Fenced):
                await self._complain(message, f"a runner failed: {one_line(error)}")
            raise

    async def watch_runs(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with contextlib.suppress(nats.errors.Error):
                while self._pauses:
                    run_id, reason = self._pauses.popitem()
                    await self._bus.nats.publish(queue.pause_subject(run_id), reason.encode())
            with contextlib.suppress(WaystateError):
                for (run_id, _), cancelled in list(self._cancellations.items()):
                    if not await self._is_wanted(run_id):
                        cancelled.set()

    def _note_pause(self, run_id: str, reason: str) -> None:
        if reason:
            self._pauses[run_id] = reason

    async def _see_through(self, started: Started, *, again: bool) -> None:
        reading, known = queue.entry(self._bus, run_id := started.run_id), NOTHING
        if again:  # Side by side, since on a busy runner each round trip delays the takeover.
            run, known = await asyncio.gather(
                reading, self._journal.written(episode_id(run_id, started.index))
            )
        else:
            run = await reading
        if run is None or run.cancelled:
            if not again:
                return leases.drop("cancelled", run_id)
            await self._abandon(started, run.resumes if run else 0, STOP_REASON_CANCELLED)
            return None
        if not started.HasField("pins"):
            if not again:  # One that is taken over keeps the pins that it has, and should not wait.
                await self._router.catch_up()
            started.pins.CopyFrom(self._router.table.pins(episode_id(run_id, started.index)))
        with self._router.trials.watching(started, self._router.table) as watched:
            episode, had_begun = await self._play(started, run.resumes, known)
            watched.ended, watched.success = episode.stop_reason != "cancelled", episode.success
            watched.task = repr(task_of(episode))
        telemetry.log.info("episode stopped", episode=episode.id, reason=episode.stop_reason)
        self._finished += 1
        self._failed += episode.success is None and episode.stop_reason != "cancelled"
        if (
            started.policy.model or episode.stop_reason == "cancelled"
        ):  # In training, its coordinator goes on.
            return None
        if episode.ends_run:
            await queue.cancel(self._bus, run_id, episode.detail or episode.stop_reason)
        elif reason := await self._limits.reached(run_id, run, episode):
            await queue.cancel(self._bus, run_id, reason)
        else:
            full = self._store.now.is_full
            await queue.enqueue_successor(self._bus, run, started, again=again or had_begun, hold=full)
        return None

    async def _play(self, started: Started, resumes: int, known: Written) -> tuple[Episode, bool]:
        """Also whether it had been begun before, which its journal may show though the queue does not."""
        if (fruitless := known.fruitless_claims) >= _POISONOUS_CLAIMS:
            detail = f"{fruitless} runners in turn were lost before they took another step of it"
            return await self._abandon(started, resumes, STOP_REASON_INTERRUPTED, detail), True
        cancelled = self._cancellations.setdefault((started.run_id, resumes), asyncio.Event())
        async with contextlib.AsyncExitStack() as stack:
            # An episode that kills its runner takes the others there with it. So those that have been lost twice
            # take their next step one at a time, and only the guilty one goes on losing claims.
            if suspect := fruitless >= _SUSPECT_CLAIMS:
                await stack.enter_async_context(self._quarantine)
            writer, driver = await self._claim(started, resumes, known)
            seconds = started.timeout - writer.seconds if started.timeout else None
            playing = asyncio.ensure_future(_within(driver, cancelled, seconds))
            try:
                if suspect:
                    playing.add_done_callback(lambda _: writer.progressed.set())
                    await writer.progressed.wait()
                    await stack.aclose()
                episode = await asyncio.shield(playing)
            finally:
                await ending.end([playing])
        # A fresh claim, because a write that was cut short may or may not have landed.
        episode = episode or await self._abandon(started, resumes, STOP_REASON_CANCELLED)
        return episode, bool(writer.earlier)

    async def _abandon(self, started: Started, resumes: int, reason: StopReason, detail: str = "") -> Episode:
        _, driver = await self._claim(started, resumes)
        return await driver.abandon(reason, detail)

    async def _claim(
        self, started: Started, resumes: int, known: Written = NOTHING
    ) -> tuple[StreamWriter, Driver]:
        writer = await self._journal.claim(
            episode_id(started.run_id, started.index), self._name, resumes, known
        )
        if writer.earlier and not writer.past.inherited:
            started.pins.CopyFrom(writer.earlier[0].started.pins)
        operators = Routed(self._router, started)
        return writer, Driver(started, writer, operators, self._hosts, self._agents, self._journal)

    async def _complain(self, message: Msg, text: str) -> None:
        with contextlib.suppress(nats.errors.Error):
            await self._bus.nats.publish(queue.trouble_subject(message.subject.split(".")[2]), text.encode())

    async def _is_wanted(self, run_id: str) -> bool:
        run = await queue.entry(self._bus, run_id)
        timed = run and not run.cancelled and run.settings.limits.run_seconds
        if run and timed and (reason := await self._limits.reached(run_id, run)):
            run = await queue.cancel(self._bus, run_id, reason)
        return run is not None and not run.cancelled


async def _within(driver: Driver, cancelled: asyncio.Event, seconds: float | None) -> Episode | None:
    async def stop() -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await cancelled.wait()

    return await ending.unless(stop(), driver.run(), _GRACE_SECONDS)
