"""Training runs and their curves, from checkpoints and from the bus."""

from typing import NamedTuple

from aiohttp import web

from waystate import journal
from waystate.bus.connection import Bus
from waystate.bus.layout import TRAINING_STATES
from waystate.display import training as view
from waystate.errors import WaystateError, one_line
from waystate.spec.runs import TrainingPart
from waystate.system.home import home
from waystate.training import diagnosis
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.store import TrainingStore
from waystate_console.application import SOURCES, number, page, stores_of, to

routes = web.RouteTableDef()

_LISTED = 25


class TrainingRun(NamedTuple):
    id: str
    checkpoint: Checkpoint | None
    state: str
    error: str = ""


@routes.get("/training")
async def training_list(request: web.Request) -> web.Response:
    on_bus, before = await _on_bus(stores_of(request).bus), request.query.get("before")
    names = sorted({path.parent.name for path in home().glob("training/*/final")} | on_bus, reverse=True)
    start = sum(name >= before for name in names) if before else 0
    return page(
        request,
        "trainings.html",
        found=[await _read(request, name, name in on_bus) for name in names[start : start + _LISTED]],
        newer=to(request, before=names[start - _LISTED - 1] if start > _LISTED else None) if start else None,
        older=to(request, before=names[start + _LISTED - 1]) if names[start + _LISTED :] else None,
        home=home(),
    )


@routes.get("/training/{run}")
async def training(request: web.Request) -> web.Response:
    name = journal.parse_id(request.match_info["run"])[0]
    found = await _read(request, name, name in await _on_bus(stores_of(request).bus))
    if not (checkpoint := found.checkpoint):
        return page(request, "error.html", status=404, said=found.error)
    parts, start = await _parts(request, name), number(request, "start")
    updates = view.updates(checkpoint, parts)[::-1]
    return page(
        request,
        "training.html",
        found=found,
        evaluations=view.evaluations(checkpoint, parts),
        shown=updates[start : start + _LISTED],
        newer=to(request, start=max(0, start - _LISTED)) if start else None,
        older=to(request, start=start + _LISTED) if updates[start + _LISTED :] else None,
        runs=parts,
        problems=diagnosis.problems(checkpoint),
    )


async def _on_bus(bus: Bus | None) -> set[str]:
    return (
        {key.removesuffix(".entry") async for key in bus.keys(TRAINING_STATES, "*.entry")} if bus else set()
    )


async def _parts(request: web.Request, name: str) -> dict[str, TrainingPart]:
    """The runs that hold its episodes, newest first."""
    kin = await request.app[SOURCES].kin(name)
    return {
        run: entry.part_of for run, entry in kin.items() if entry.part_of and entry.part_of.training == name
    }


async def _read(request: web.Request, name: str, on_bus: bool) -> TrainingRun:
    stores = stores_of(request)
    try:
        if not (on_bus and stores.bus):
            rollouts = next(
                (run for run, part in (await _parts(request, name)).items() if not part.held_out), None
            )
            running = rollouts and await stores.activity(rollouts) == "playing"
            checkpoint = Checkpoints(home() / "training" / name).newest()
            return TrainingRun(
                name, checkpoint, "running" if running else view.resting_state(checkpoint, bool(rollouts))
            )
        entry = await (run_store := TrainingStore(stores.bus, name)).entry()
        checkpoint = Checkpoint(training=entry.training)
        async for _, record in run_store.log():
            checkpoint.version = max(checkpoint.version, record.version)
            checkpoint.note(record.version, record.figures)
        return TrainingRun(name, checkpoint, entry.state, entry.error)
    except WaystateError as error:
        return TrainingRun(name, None, "unreadable", one_line(error))
