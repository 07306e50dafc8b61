"""`waystate serve coordinator`. All of a run's state is on JetStream, so any replica can take it over."""

import asyncio
import contextlib
import functools
import secrets
from collections.abc import AsyncIterator

from nats.aio.msg import Msg
from pydantic import ValidationError

from waystate.bus import discovery, ending, leases
from waystate.bus.calls import Caller
from waystate.bus.connection import Bus, connect
from waystate.bus.layout import TRAININGS
from waystate.bus.routing import Router
from waystate.errors import Fenced, WaystateError, one_line
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.system import telemetry
from waystate.system.stalls import Stalls
from waystate.training import objectives
from waystate.training.checkpoints import Checkpoint
from waystate.training.store import Entry, TrainingStore
from waystate.training.tasks import Tasks
from waystate.v1.training_pb2 import Batch, SurveyRequest
from waystate_coordinator import loop
from waystate_coordinator.remote import BusStage, BusWeights

_CHECK_SECONDS = 0.5
_STALLS = Stalls()


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    async with (
        connect(settings.bus, "coordinator", SERVICE_PATIENCE) as bus,
        Caller.open(bus) as caller,
        Router.open(bus, caller) as router,
        # A run takes too long to wait for, so it is handed on at once.
        leases.Leases.open(
            bus, TRAININGS, functools.partial(_work, bus, caller, router), settings.concurrency, drain=0
        ) as held,
        discovery.announced(
            bus, lambda: discovery.Replica(service="coordinator", busy=len(held), stalls=_STALLS.current())
        ),
    ):
        bus.waits_for_room = True
        yield bus.address


async def _work(bus: Bus, caller: Caller, router: Router, message: Msg) -> None:
    *_, training_id, turn = message.subject.split(".")
    run_store, me = TrainingStore(bus, training_id), secrets.token_hex(8)
    try:
        entry = await run_store.edit(lambda entry: {"owner": me} if entry.turn == int(turn) else {})
    except ValidationError as error:
        key = ".".join(map(str, error.errors()[0]["loc"][1:]))
        again = f"waystate train --resume {training_id} --server {bus.address}"
        said = f"the coordinator cannot read {key}; upgrade it, and then run `{again}`"
        await run_store.refuse(int(turn), said)
        return
    if entry.owner != me:
        return
    weights = BusWeights(bus, caller, run_store, entry)

    async def superseded() -> None:
        while (now := await run_store.entry()).state == "running" and (now.turn, now.owner) == (
            entry.turn,
            me,
        ):
            await asyncio.sleep(_CHECK_SECONDS)

    try:
        if entry.state == "running" and await ending.unless(
            superseded(), _train(run_store, entry, BusStage(bus, caller, router), weights, caller)
        ):
            await run_store.end(entry.turn, state="finished")
    except Exception as error:
        telemetry.log.warning("training failed", training=run_store.id, exc_info=True)
        said = (
            str(error)
            if isinstance(error, WaystateError)
            else f"the coordinator failed: {one_line(repr(error))}"
        )
        if (await run_store.entry()).owner == me:
            await run_store.end(entry.turn, state="failed", error=said, status=getattr(error, "status", ""))
    if (now := await run_store.entry()).state != "running":
        await weights.clear()
    elif now.turn == entry.turn:
        raise Fenced(f"another coordinator has taken {run_store.id}")


async def _train(
    run_store: TrainingStore, entry: Entry, stage: BusStage, weights: BusWeights, caller: Caller
) -> bool:
    objectives.find(entry.training.train.objective)
    tasks = await Tasks.of(
        entry.training, lambda spec: caller.call(SurveyRequest(spec=spec.model_dump_json()))
    )
    await weights.update(Batch(version=0))
    checkpoint = Checkpoint(training=entry.training)
    async for _, record in run_store.log():
        checkpoint.version = max(checkpoint.version, record.version)
        checkpoint.note(record.version, record.figures)
    with _STALLS.watching(training=run_store.id):
        await loop.train(run_store.id, checkpoint, stage, weights, tasks)
    return True
