"""Running episodes on the bus: submit them, and follow them in the journal."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import Any

import nats.errors
from nats.aio.msg import Msg

from waystate import journal
from waystate.bus import discovery, queue, routes, shares
from waystate.bus.calls import Caller
from waystate.bus.connection import Bus, StoreFull, connect
from waystate.bus.storage import Store
from waystate.environments.hosting.survey import versions
from waystate.errors import BadInput, Unavailable, WaystateError, not_found, one_line
from waystate.journal.jetstream import StreamJournal
from waystate.rpc import DEFAULT_VARIANT
from waystate.running import starting
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.runs import Forking, RunEntry
from waystate.v1.training_pb2 import PreviewRequest, SurveyRequest, SurveyResponse
from waystate.v1.trajectory_pb2 import Record

_POLL_SECONDS = 0.05
_DISCOVERY_SECONDS = 3
_GLANCE_SECONDS = 0.25
_CHECK_SECONDS = 2
_WIND_DOWN_SECONDS = 2.5


async def run_remote(
    spec: Spec,
    progress: Progress,
    server: str,
    *,
    key: str | None = None,
    detach: bool = False,
    fork: Forking | None = None,
) -> None:
    """Cancelling this cancels the run. Submitted again with the same `key`, it is the same run."""
    async with connect(server, "client") as bus:
        follower = _Follower(bus, progress)
        await require(bus, spec.services)
        await follower.check_store(refusing=True)
        if key:
            progress.run_id = await queue.run_for_key(bus, key, progress.run_id)
            if earlier := await queue.entry(bus, progress.run_id):
                spec = starting.as_decided(spec, earlier.settings)
        spec = starting.with_aids(spec, await served_names(bus, spec))
        spec = starting.with_user(spec, found := await survey(bus, spec))
        if spec.plays_user:
            await require(bus, spec.services)
        entry = starting.first_entry(spec, found, fork)
        for warning in found.warnings:
            progress.warn(warning)
        await _require_reader(bus, entry, progress.run_id)
        await follower.listen()
        async with _ours(bus, progress, follower):
            progress.entry = await queue.submit(bus, entry, progress.run_id)
            if not detach:
                await follower.follow()


async def resume_remote(bus: Bus, changes: Mapping[str, Any], progress: Progress, *, detach: bool) -> None:
    """A run that is still going on is first followed to its end."""
    run_id, store, follower = progress.run_id, StreamJournal(bus), _Follower(bus, progress)
    progress.entry = was = await store.entry(run_id)
    spec = starting.changed_spec(run_id, was, changes)
    still_running = BadInput(f"run {run_id} is still running; follow it with `waystate attach`, or cancel it")
    await follower.listen()
    if await queue.is_queued(bus, run_id):
        if not was.cancelled and (detach or spec != was.settings):
            raise still_running
        await require(bus, ["runner"])
        if not was.cancelled:
            progress.waiting(f"run {run_id} is still running; what it leaves unscored is played afterwards")
            await follower.follow()
            if progress.entry.cancelled and not progress.entry.stopped:
                return
        await _drained(bus, run_id, was.resumes)
    for episode in (await store.run(run_id)).episodes:
        progress.recalled(episode)
    if len(progress.settled) >= spec.asked and spec == was.settings:
        return
    await require(bus, spec.services)
    await follower.check_store(refusing=True)
    entry = starting.next_entry(was, spec, await survey(bus, spec), progress)
    starting.limits_left(entry, progress.episodes.values())
    await _require_reader(bus, entry, run_id)
    progress.entry = await queue.resubmit(bus, entry, run_id, progress.settled)
    if (first := progress.entry.starts == entry.starts) or progress.entry.settings == spec:
        async with _ours(bus, progress, follower) if first else contextlib.nullcontext():
            if not detach:
                await follower.follow(progress.entry.since)
    else:
        raise still_running


@contextlib.asynccontextmanager
async def _ours(bus: Bus, progress: Progress, follower: "_Follower") -> AsyncIterator[None]:
    """Cancels the run if what is inside is cancelled."""
    try:
        yield
    except (asyncio.CancelledError, _Trouble):
        try:
            progress.entry = await asyncio.wait_for(queue.cancel(bus, progress.run_id), _WIND_DOWN_SECONDS)
            await asyncio.wait_for(follower.wind_down(), 2 * _WIND_DOWN_SECONDS)
        except (TimeoutError, WaystateError, nats.errors.Error):
            progress.waiting(f"{bus.address} does not answer, so run {progress.run_id} may go on there")
        raise


async def served_names(bus: Bus, spec: Spec) -> list[str]:
    """Of the acting model, if `aids` is still to be chosen by them."""
    if spec.aids or not spec.uses_model:
        return []
    variant = (await routes.current(bus)).route("realizer").stable
    return await discovery.model_names(bus, variant, spec.for_episode)


async def survey(bus: Bus, spec: Spec) -> SurveyResponse:
    """The data is with the runners, so one is asked if there is any, or if tasks must be looked up."""
    if not (spec.tasks or spec.data):
        return SurveyResponse(versions=versions(spec))
    async with Caller.open(bus, _DISCOVERY_SECONDS) as caller:
        found: SurveyResponse = await caller.call(SurveyRequest(spec=spec.model_dump_json()))
    return found


async def _require_reader(bus: Bus, entry: RunEntry, run_id: str) -> None:
    """A compact prompt needs a prober where the environment has no view. Only its first observation tells."""
    if not entry.settings.compact or "prober" in entry.settings.operators:
        return
    if not await _missing(bus, ["prober"], _GLANCE_SECONDS):
        return
    started = entry.started(run_id, 0)
    try:
        async with Caller.open(bus, _DISCOVERY_SECONDS) as caller:
            preview = await caller.call(PreviewRequest(started=started))
    except WaystateError:
        return  # It may be a fault of that one task, which its episode will report.
    if preview.reset.reads_text:
        await require(bus, ["prober"])


async def _drained(bus: Bus, run_id: str, resumes: int) -> None:
    """Wait while the runners let go of a run that has ended, unless another resumes it meanwhile."""
    give_up = time.monotonic() + bus.patience
    while await queue.is_queued(bus, run_id) and (await StreamJournal(bus).entry(run_id)).resumes == resumes:
        if time.monotonic() > give_up:
            raise Unavailable(f"run {run_id} still has episodes in the queue; resume it once they have left")
        await asyncio.sleep(_POLL_SECONDS)


async def submitted(bus: Bus, name: str) -> tuple[str, RunEntry]:
    """A run's id and entry. `last` is the newest run."""
    run_id = journal.parse_id(name.strip())[0]
    if run_id.lower() == "last":
        run_id = max(await StreamJournal(bus).runs(), default=run_id)
    if not (entry := await queue.entry(bus, run_id)):
        raise not_found(f"run {run_id}", bus.address)
    if not entry.spec:
        again = f"{entry.part_of.training if entry.part_of else 'ID'} --server {bus.address}"
        raise BadInput(f"run {run_id} is part of a training run; use `waystate train --resume {again}`")
    return run_id, entry


async def attach(bus: Bus, name: str, progress: Progress) -> None:
    """Follow a run that was submitted earlier. Cancelling this leaves it running."""
    progress.run_id, progress.entry = await submitted(bus, name)
    follower = _Follower(bus, progress)
    await follower.listen()
    await follower.follow()


async def require(bus: Bus, services: Iterable[str]) -> None:
    """Fail now if one of them has no replica, in the variant that it is routed to."""
    if missing := await _missing(bus, services, _DISCOVERY_SECONDS):
        names = [
            name if variant == DEFAULT_VARIANT else f"{name} --variant {variant}" for name, variant in missing
        ]
        raise Unavailable(
            f"there is no {' or '.join(names)} on {bus.address}; start all with `waystate up`, "
            f"or one with `waystate serve {names[0]} --server {bus.address}`"
        )


async def _missing(bus: Bus, services: Iterable[str], seconds: float) -> list[tuple[str, str]]:
    table = await routes.current(bus)
    needed = {(service, table.route(service).stable) for service in services}
    return sorted(needed - discovery.healthy(await discovery.replicas(bus, seconds, needed)))


class _Trouble(WaystateError):
    pass


class _Follower:
    def __init__(self, bus: Bus, progress: Progress) -> None:
        self._bus = bus
        self._progress = progress
        self._journal = StreamJournal(bus)
        self._last_record = self._last_summary = 0
        self._records: list[Record] = []
        self._failed = False
        self._trouble = ""
        self._store = Store()
        self._waiting_for = ""

    async def check_store(self, *, refusing: bool = False) -> None:
        """Warns once when it is nearly full, and once when it is."""
        was, self._store = self._store, await Store.read(self._bus)
        if refusing and self._store.is_full:
            raise StoreFull(self._store.warning)
        if self._store.warning and (not was.warning or self._store.is_full != was.is_full):
            self._progress.warn(self._store.warning)

    async def _say_why_it_waits(self) -> None:
        """Only while none of its episodes has a slot."""
        run_id, reason = self._progress.run_id, ""
        if not await queue.has_slot(self._bus, run_id):
            found = await shares.current(self._bus, self._store, runners=True)
            reason = next((share.reason for share in found if share.run == run_id), "")
        if reason and not self._waiting_for:
            self._progress.waiting(f"waiting for a runner: {reason}")
        self._waiting_for = reason

    async def listen(self) -> None:
        await self._bus.nats.subscribe(queue.trouble_subject(self._progress.run_id), cb=self._hear_of_trouble)
        await self._bus.nats.subscribe(queue.pause_subject(self._progress.run_id), cb=self._hear_of_pause)

    async def _hear_of_pause(self, message: Msg) -> None:
        self._progress.paused(one_line(message.data.decode(errors="replace")))

    async def _hear_of_trouble(self, message: Msg) -> None:
        self._trouble = one_line(message.data.decode(errors="replace"))

    async def follow(self, after: int = 0) -> None:
        """The summaries up to the sequence number `after` are known already."""
        self._last_summary, self._failed = after, False
        self._progress.began()
        checked, began = 0.0, time.monotonic()
        runner_seen = began
        while not await self._catch_up():
            if (task := asyncio.current_task()) and task.cancelling():
                raise asyncio.CancelledError  # nats-py swallows one that comes together with an answer.
            if self._trouble:
                raise _Trouble(self._trouble)
            if (now := time.monotonic()) - checked < _CHECK_SECONDS and not self._failed:
                continue
            checked, entry = now, await queue.entry(self._bus, self._progress.run_id)
            if entry is None:
                raise Unavailable(
                    f"{self._bus.address} has lost its store, and this run with it; run it again"
                )
            if entry.cancelled:
                await self.wind_down()
                break
            if await discovery.is_up(self._bus, "runner"):
                runner_seen = time.monotonic()
                if now - began > _CHECK_SECONDS:
                    await self.check_store()
                    await self._say_why_it_waits()
            elif now - runner_seen > self._bus.patience:
                raise Unavailable(
                    f"no runner has answered for {self._bus.patience:g} s; "
                    f"run {self._progress.run_id} stays queued, and goes on when one is started"
                )
        await self._learn_ending()

    async def _learn_ending(self) -> None:
        """Whether the run stopped itself, and why."""
        progress = self._progress
        if any(episode.success is None for episode in progress.episodes.values()) or not self._is_done:
            progress.entry = await queue.entry(self._bus, progress.run_id) or progress.entry

    @property
    def _is_done(self) -> bool:
        return len(self._progress.settled) >= self._progress.entry.asked

    async def wind_down(self) -> None:
        """Collect the episodes that the runners are cutting short."""
        end = time.monotonic() + _WIND_DOWN_SECONDS
        while not await self._catch_up() and time.monotonic() < end:
            pass

    async def _catch_up(self) -> bool:
        """Whether every episode has stopped. Pauses if not."""
        progress = self._progress
        summaries = [pair async for pair in self._journal.summaries(progress.run_id, self._last_summary)]
        if progress.entry.asked == 1 and not progress.entry.resumes:
            seen = sum(len(record.events) for record in self._records)
            async for sequence, record in self._journal.tail(f"{progress.run_id}-0", self._last_record):
                self._last_record = sequence
                self._records.append(record)
            if sum(len(record.events) for record in self._records) > seen:
                progress.saw(journal.outline_of(self._records)[seen:])
        for sequence, episode in summaries:
            self._last_summary = sequence
            if sequence <= progress.entry.since:
                progress.recalled(episode)
            else:
                progress.finished(episode)
                self._failed |= episode.ends_run
        if self._is_done:
            return True
        await asyncio.sleep(_POLL_SECONDS)
        return False
