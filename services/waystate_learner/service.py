"""`waystate serve learner`: it makes a version from each batch on its feed. It keeps nothing that is not stored."""

import asyncio
import contextlib
import re
import secrets
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path

from google.protobuf.message import Message
from nats.aio.msg import Msg
from prometheus_client import Counter

from waystate.bus import discovery, leases
from waystate.bus.connection import Bus, connect
from waystate.bus.layout import FEED
from waystate.errors import BadInput, JournalFailure, WaystateError, one_line
from waystate.journal.jetstream import StreamJournal
from waystate.model import addresses, hub
from waystate.running.stages import alongside
from waystate.serving import grpc_port
from waystate.serving.answering import answering, described
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec import confinement
from waystate.system import devices, pauses, stalls, telemetry
from waystate.training import (
    Learner,
    Nodes,
    RankLost,
    diagnosis,
    metrics,
    new_learner,
    outliving_ranks,
    store,
    updates,
)
from waystate.training.checkpoints import ADAPTER_FILES, Checkpoint
from waystate.training.store import Entry, TrainingStore, Version
from waystate.v1 import training_pb2 as messages

_UPDATES = Counter("waystate_learner_updates", "Versions that this learner has stored.")
_MAX_DELIVERIES = 5
_POLL_SECONDS = 0.5


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    nodes = _nodes(settings)
    if devices.gpu_given():  # Fail now, and not when a training run first needs it.
        import torch

        devices.best(torch)
    if nodes.index:
        async with alongside(_follow(settings.threads, nodes)):
            yield nodes.leader
        return
    async with connect(settings.bus, "learner", SERVICE_PATIENCE) as bus:
        bus.waits_for_room = True
        with contextlib.closing(_Service(bus, settings, nodes)) as service:
            servicer = Servicer("learner", service.answer, settings.concurrency)
            async with (
                grpc_port.listening(servicer, settings) as address,
                answering(bus, servicer, settings.drain),
                leases.Leases.open(bus, FEED, service.consume, 1, settings.drain),
                discovery.announced(bus, lambda: described(servicer, address, service.stalls.current())),
            ):
                yield address


def _nodes(settings: ServiceSettings) -> Nodes:
    if settings.node >= settings.nodes:
        raise BadInput(f"--node counts from 0, so it must be less than --nodes, which is {settings.nodes}")
    if settings.nodes > 1 and not (settings.weights and re.fullmatch(r".+:\d{1,5}", settings.leader)):
        raise BadInput(
            "a learner on several nodes needs --leader HOST:PORT, and --weights that all of them can reach"
        )
    return Nodes(settings.nodes, settings.node, settings.leader)


async def _follow(threads: int | None, nodes: Nodes) -> None:
    """The leader starts its ranks anew for each run, and after any loss. This node's are always ready to join."""
    from waystate_learner import launching

    while True:
        with (
            tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as work,
            launching.torchrun(Path(work), launching.all_devices(), threads, nodes) as ranks,
        ):
            while ranks.poll() is None:
                await asyncio.sleep(_POLL_SECONDS)
        telemetry.log.info("the ranks have ended, and wait for the leader again")


class _Service:
    def __init__(self, bus: Bus, settings: ServiceSettings, nodes: Nodes) -> None:
        self._nodes = nodes
        self._address = settings.weights and addresses.checked(settings.weights)
        self._bus = bus
        self._settings = settings
        self._status = messages.StatusResponse()
        self.stalls = stalls.Stalls()
        self._lock = asyncio.Lock()
        self._learner: Learner | None = None
        self._built_for: tuple[str, int] | None = None
        self._folder: str | None = None
        """The stored weights that those in memory are equal to."""

    def close(self) -> None:
        if self._learner:
            self._learner.close()
        self._learner = self._built_for = self._folder = None

    async def answer(self, request: Message) -> Message:
        match request:
            case messages.PauseRequest():
                self._status.paused = request.paused
                return messages.PauseResponse()
            case messages.LogprobsRequest():
                # A thread cannot be cancelled, so the lock must outlast a caller that goes away.
                return await asyncio.shield(self._logprobs(request))
        return self._status

    async def consume(self, message: Msg) -> None:
        """The batch is acknowledged on return, and so only once its version is stored."""
        run_store, batch = (
            TrainingStore(self._bus, message.subject.split(".")[2]),
            messages.Batch.FromString(message.data),
        )
        with self.stalls.watching(training=run_store.id):
            pause = pauses.Pause()
            while (entry := await run_store.entry()).state == "running" and self._status.paused:
                pause.set("the learner was paused by a call to its Pause method")
                await asyncio.sleep(_POLL_SECONDS)
        if entry.state != "running":
            return leases.drop("cancelled", run_store.id)
        if await run_store.version(batch.version):
            return leases.drop("trained already", message.subject)
        async with self._lock:
            self._status.updating = True
            try:
                if message.metadata.num_delivered > _MAX_DELIVERIES:
                    raise WaystateError(
                        f"{_MAX_DELIVERIES} learners in turn were lost in update {batch.version}; if memory ran "
                        "out, lower train.learner.batch_tokens or set train.learner.checkpointing, and resume"
                    )
                return await outliving_ranks(lambda: self._make(run_store, entry, batch), self._lost)
            except Exception as error:
                telemetry.log.warning("update failed", training=run_store.id, exc_info=True)
                said = (
                    str(error)
                    if isinstance(error, WaystateError)
                    else f"the learner failed: {one_line(repr(error))}"
                )
                self.close()
                return await run_store.end(
                    entry.turn, state="failed", error=said, status=getattr(error, "status", "")
                )
            finally:
                self._status.updating = False

    async def _logprobs(self, request: messages.LogprobsRequest) -> messages.LogprobsResponse:
        run_store = TrainingStore(self._bus, request.training)

        async def score() -> list[float]:
            learner = await self._at(run_store, await run_store.entry(), request.version)
            return await asyncio.to_thread(learner.logprobs, *request.samples, strength=request.strength)

        async with self._lock:
            return messages.LogprobsResponse(logprobs=await outliving_ranks(score, self._lost))

    async def _lost(self, error: RankLost) -> None:
        telemetry.log.warning("the ranks start again from the last version", error=str(error))
        self.close()

    async def _make(self, run_store: TrainingStore, entry: Entry, batch: messages.Batch) -> None:
        # A folder of its own, so that the files of two learners cannot mix.
        made = Version(version=batch.version, folder=f"{run_store.id}/{batch.version}/{secrets.token_hex(4)}")
        if batch.version:
            learner, self._folder = await self._at(run_store, entry, batch.version - 1), None
            made.figures = await updates.learn(learner, entry.training, batch, StreamJournal(self._bus))
            made.groups = [group.id for group in batch.groups]
        else:
            learner = await self._build(run_store, entry)
        await self._store(learner, made, entry)
        if await run_store.commit(made):
            self._folder, self._status.version = made.folder, made.version
            self._status.figures.clear()
            self._status.figures.update(made.figures)
            _UPDATES.inc()
            metrics.forget()
            metrics.record(made.figures)
            await _diagnose(run_store, made.version)
            if self._address:  # The servers still hold those that the staleness bound allows.
                oldest = made.version - entry.training.train.staleness - 1
                try:
                    await store.prune_address(run_store, self._address, oldest)
                except JournalFailure as error:
                    telemetry.log.warning("old versions are left in the store", error=str(error))

    async def _store(self, learner: Learner, made: Version, entry: Entry) -> None:
        with tempfile.TemporaryDirectory() as work:
            if not self._address:
                await asyncio.to_thread(learner.save, Path(work))
                await store.upload(self._bus, made.folder, Path(work), store.ALL_FILES)
                return
            made.folder = f"{self._address}/{made.folder}"
            made.files = await asyncio.to_thread(learner.store, made.folder)
            # By this, a server that is given the address knows which weights the frozen roles have.
            state = Checkpoint(training=entry.training, version=made.version)
            Path(work, "state.json").write_text(state.model_dump_json())
            await asyncio.to_thread(addresses.put, Path(work), made.folder)

    async def _at(self, run_store: TrainingStore, entry: Entry, number: int) -> Learner:
        if not (version := await run_store.version(number)):
            raise BadInput(f"{run_store.id} has no version {number}")
        learner = self._learner if self._built_for == (run_store.id, entry.turn) else None
        learner = learner or await self._build(run_store, entry)
        if self._folder != version.folder:
            self._folder = None
            if version.files:
                await asyncio.to_thread(learner.fetch, version.folder, version.files)
            else:
                with tempfile.TemporaryDirectory() as work:
                    await store.download(self._bus, version.folder, Path(work), store.ALL_FILES)
                    await asyncio.to_thread(learner.restore, Path(work))
            self._folder, self._status.version = version.folder, number
        return learner

    async def _build(self, run_store: TrainingStore, entry: Entry) -> Learner:
        self.close()
        if entry.training.train.learner.weights == "full" and not self._address:
            raise BadInput(
                "full weights are too large for NATS; start the learner with --weights FOLDER or "
                "--weights s3://BUCKET/PATH, which is training.weights.address in the chart"
            )
        base = entry.base
        if base != self._settings.model:
            base = confinement.model_name(base, self._settings.data_root)
        await asyncio.to_thread(hub.check_model, base)
        with tempfile.TemporaryDirectory() as work:
            if entry.start:
                await store.download(self._bus, entry.start, Path(work), ADAPTER_FILES)
            start = Path(work) if entry.start else None
            self._learner = await asyncio.to_thread(
                new_learner, entry.training, self._settings.threads, (base, start), self._nodes
            )
        telemetry.log.info(str(self._learner.setup), training=run_store.id)
        self._built_for, self._status.training = (run_store.id, entry.turn), run_store.id
        return self._learner


async def _diagnose(run_store: TrainingStore, newest: int) -> None:
    checkpoint = await run_store.evaluations()
    checkpoint.version = newest
    for number in range(max(1, newest + 1 - diagnosis.WINDOW), newest + 1):
        if version := await run_store.version(number):
            checkpoint.note(number, version.figures)
    metrics.warn(problems := diagnosis.problems(checkpoint))
    for problem in problems:
        telemetry.log.warning(problem.text, training=run_store.id, cause=problem.cause)
