"""`waystate serve learner`: it makes a version from each batch on its feed. It keeps nothing that is not stored."""

import asyncio
import contextlib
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
from waystate.errors import BadInput, WaystateError, one_line
from waystate.journal.jetstream import StreamJournal
from waystate.model import hub
from waystate.serving import grpc_port
from waystate.serving.answering import answering, described
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec import confinement
from waystate.system import devices, telemetry
from waystate.training import Learner, diagnosis, metrics, new_learner, store, updates
from waystate.training.store import Entry, TrainingStore, Version
from waystate.v1 import training_pb2 as messages

_UPDATES = Counter("waystate_learner_updates", "Versions that this learner has stored.")
_MAX_DELIVERIES = 5


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    if devices.gpu_given():  # Fail now, and not when a training run first needs it.
        import torch

        devices.best(torch)
    async with connect(settings.bus, "learner", SERVICE_PATIENCE) as bus:
        bus.waits_for_room = True
        with contextlib.closing(_Service(bus, settings)) as service:
            servicer = Servicer("learner", service.answer, settings.concurrency)
            async with (
                grpc_port.listening(servicer, settings) as address,
                answering(bus, servicer, settings.drain),
                leases.Leases.open(bus, FEED, service.consume, 1, settings.drain),
                discovery.announced(bus, lambda: described(servicer, address)),
            ):
                yield address


class _Service:
    def __init__(self, bus: Bus, settings: ServiceSettings) -> None:
        self._bus = bus
        self._settings = settings
        self._status = messages.StatusResponse()
        self._going = asyncio.Event()
        self._going.set()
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
                (self._going.clear if request.paused else self._going.set)()
                return messages.PauseResponse()
            case messages.LogprobsRequest():
                # A thread cannot be cancelled, so the lock must outlast a caller that goes away.
                return await asyncio.shield(self._logprobs(request))
        return self._status

    async def consume(self, message: Msg) -> None:
        """The batch is acknowledged on return, and so only once its version is stored."""
        await self._going.wait()
        run_store, batch = (
            TrainingStore(self._bus, message.subject.split(".")[2]),
            messages.Batch.FromString(message.data),
        )
        if (entry := await run_store.entry()).state != "running":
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
                return await self._make(run_store, entry, batch)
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
        async with self._lock:
            learner = await self._at(run_store, await run_store.entry(), request.version)
            values = await asyncio.to_thread(learner.logprobs, *request.samples, strength=request.strength)
            return messages.LogprobsResponse(logprobs=values)

    async def _make(self, run_store: TrainingStore, entry: Entry, batch: messages.Batch) -> None:
        # A folder of its own, so that the files of two learners cannot mix.
        made = Version(version=batch.version, folder=f"{run_store.id}/{batch.version}/{secrets.token_hex(4)}")
        if batch.version:
            learner, self._folder = await self._at(run_store, entry, batch.version - 1), None
            made.figures = await updates.learn(learner, entry.training, batch, StreamJournal(self._bus))
            made.groups = [group.id for group in batch.groups]
        else:
            learner = await self._build(run_store, entry)
        with tempfile.TemporaryDirectory() as work:
            await asyncio.to_thread(learner.save, Path(work))
            await store.upload(self._bus, made.folder, Path(work), store.ALL_FILES)
        if await run_store.commit(made):
            self._folder, self._status.version = made.folder, made.version
            self._status.figures.clear()
            self._status.figures.update(made.figures)
            _UPDATES.inc()
            metrics.forget()
            metrics.record(made.figures)
            await _diagnose(run_store, made.version)

    async def _at(self, run_store: TrainingStore, entry: Entry, number: int) -> Learner:
        if not (version := await run_store.version(number)):
            raise BadInput(f"{run_store.id} has no version {number}")
        learner = self._learner if self._built_for == (run_store.id, entry.turn) else None
        learner = learner or await self._build(run_store, entry)
        if self._folder != version.folder:
            self._folder = None
            with tempfile.TemporaryDirectory() as work:
                await store.download(self._bus, version.folder, Path(work), store.ALL_FILES)
                await asyncio.to_thread(learner.restore, Path(work))
            self._folder, self._status.version = version.folder, number
        return learner

    async def _build(self, run_store: TrainingStore, entry: Entry) -> Learner:
        self.close()
        base = entry.base
        if base != self._settings.model:
            base = confinement.model_name(base, self._settings.data_root)
        await asyncio.to_thread(hub.check_model, base)
        with tempfile.TemporaryDirectory() as work:
            if entry.start:
                await store.download(self._bus, entry.start, Path(work), store.ADAPTER_FILES)
            start = Path(work) if entry.start else None
            self._learner = await asyncio.to_thread(
                new_learner, entry.training, self._settings.threads, (base, start)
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
