"""The client of a training run on the bus. The run needs none, and goes on without it."""

import asyncio
import contextlib
import functools
import shutil
import tempfile
from pathlib import Path

from waystate.bus import discovery
from waystate.bus.connection import Bus, StoreFull, connect
from waystate.bus.storage import Store
from waystate.errors import BadInput, JournalFailure, WaystateError, from_status
from waystate.model import addresses, hub
from waystate.running import remote
from waystate.running.progress import Progress
from waystate.training import store
from waystate.training.checkpoints import ADAPTER_FILES, Checkpoint, Checkpoints, frozen_model, of_model
from waystate.training.settings import Training
from waystate.training.store import Entry, TrainingStore, Version

_POLL_SECONDS = 0.2
_DISCOVERY_POLLS = 50
_STOP_SECONDS = 5


async def stored(server: str, training_id: str) -> Training:
    async with connect(server, "client") as bus:
        return (await TrainingStore(bus, training_id).entry()).training


async def train(
    checkpoint: Checkpoint, checkpoints: Checkpoints, progress: Progress, server: str, *, resume: bool
) -> None:
    """The name of the checkpoints' folder is the run's id. The last version and the best are fetched into it."""
    async with connect(server, "client") as bus:
        run_store, training = TrainingStore(bus, checkpoints.folder.name), checkpoint.training
        entry = await run_store.entry() if resume else None
        if entry and entry.state == "running" and entry.training != training:
            raise BadInput(
                f"training run {run_store.id} is running, so its settings cannot be changed; "
                "follow it with --resume and no other changes, stop it with Ctrl-C, and try again"
            )
        if not (entry and entry.state == "finished" and entry.training == training):
            await remote.require(
                bus,
                ["coordinator", "learner", *training.spec.services, *["judge"] * training.judged],
            )
            if (room := await Store.read(bus)).is_full and not (entry and entry.state == "running"):
                raise StoreFull(room.warning)
            if room.warning:
                progress.warn(room.warning)
            entry = await (_resume(run_store, training) if entry else _begin(bus, run_store, training))
            await bus.append(f"waystate.training.{run_store.id}.{entry.turn}", b"")
        try:
            newest = await _follow(bus, run_store, checkpoint, progress)
        except asyncio.CancelledError:
            with contextlib.suppress(TimeoutError, WaystateError):
                await asyncio.wait_for(run_store.end(entry.turn, state="stopped"), _STOP_SECONDS)
            raise
        await _fetch(bus, newest, checkpoint, checkpoints, progress)
        if checkpoint.best is not None and (best := await run_store.version(checkpoint.best)):
            try:
                await _fetch(bus, best, checkpoint, checkpoints, progress)
            except JournalFailure as error:  # An earlier release did not keep it.
                progress.warn(f"the best version cannot be fetched: {error}")
        checkpoints.mark_best(checkpoint)


async def _fetch(
    bus: Bus, version: Version, checkpoint: Checkpoint, checkpoints: Checkpoints, progress: Progress
) -> None:
    """From an address it takes only what serves the model. That may be a volume which only the cluster has."""
    if (folder := checkpoints.path(version.version)).exists():
        if not ((earlier := of_model(str(folder))) and earlier.address):
            return None
        shutil.rmtree(folder)
    curves = {
        name: {number: value for number, value in curve.items() if number <= version.version}
        for name, curve in checkpoint.curves.items()
    }
    then = Checkpoint(
        training=checkpoint.training, version=version.version, groups=version.groups, curves=curves
    )
    if not version.files:
        with tempfile.TemporaryDirectory() as work:
            await store.download(bus, version.folder, Path(work), store.ALL_FILES)
            return checkpoints.commit(then, lambda draft: _copy(Path(work), draft))
    fetch = functools.partial(addresses.get, version.folder, addresses.to_serve(version.files))
    try:
        await asyncio.to_thread(checkpoints.commit, then, fetch)
    except JournalFailure as error:
        progress.warn(f"version {version.version} stays where the learner stored it: {error}")
        checkpoints.commit(then.model_copy(update={"address": version.folder}), lambda _: None)


async def _begin(bus: Bus, run_store: TrainingStore, training: Training) -> Entry:
    entry = Entry(training=training, base=hub.base_of(training.model) or training.model)
    if entry.base != training.model:
        entry.start = f"{run_store.id}/start"
        with hub.loading(training.model):
            await store.upload(bus, entry.start, Path(training.model), ADAPTER_FILES)
    if (
        hub.base_of(frozen := frozen_model(training.model)) != entry.base
    ):  # A server knows what its model began as.
        entry.frozen = ""
    elif frozen != training.model:
        entry.frozen = f"{run_store.id}/frozen"
        with hub.loading(frozen):
            await store.upload(bus, entry.frozen, Path(frozen), ADAPTER_FILES)
    await run_store.begin(entry)
    return entry


async def _resume(run_store: TrainingStore, training: Training) -> Entry:
    def resumed(entry: Entry) -> dict[str, object]:
        changes = {
            "training": training,
            "state": "running",
            "error": "",
            "status": "",
            "turn": entry.turn + 1,
        }
        return {} if entry.state == "running" else changes

    return await run_store.edit(resumed)


async def _follow(bus: Bus, run_store: TrainingStore, checkpoint: Checkpoint, progress: Progress) -> Version:
    progress.began()
    seen, polls, newest, absent = 0, 0, None, set[str]()
    while True:
        entry = await run_store.entry()
        async for sequence, record in run_store.log(seen):
            seen = sequence
            if record.folder:
                newest, checkpoint.version, checkpoint.groups = record, record.version, record.groups
            checkpoint.note(record.version, record.figures)
            progress.learned(record.version, record.figures)
        if entry.state == "finished" and newest:
            return newest
        if entry.state != "running":
            raise from_status(entry.status, entry.error or f"{run_store.id} was stopped by another client")
        if (polls := polls + 1) % _DISCOVERY_POLLS == 0:
            before, absent = (
                absent,
                {name for name in ("coordinator", "learner") if not await discovery.is_up(bus, name)},
            )
            for name in absent - before:
                progress.waiting(f"no {name} answers; training goes on when one is started")
        await asyncio.sleep(_POLL_SECONDS)


def _copy(source: Path, target: Path) -> None:
    for name in store.ALL_FILES:
        shutil.copyfile(source / name, target / name)
