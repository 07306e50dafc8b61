"""Training runs and their curves, from checkpoints and from the bus."""

from collections.abc import Sequence
from typing import NamedTuple

from aiohttp import web

from waystate import journal
from waystate.bus.layout import TRAINING_STATES
from waystate.display import training as view
from waystate.display import trouble
from waystate.errors import BadInput, Unavailable, WaystateError, one_line
from waystate.spec.runs import TrainingPart
from waystate.system.home import home
from waystate.training import diagnosis
from waystate.training.checkpoints import Checkpoint, Checkpoints
from waystate.training.store import TrainingStore
from waystate_console.application import SOURCES, page, pager, stores_of, to

routes = web.RouteTableDef()

_LISTED = 25


class TrainingRun(NamedTuple):
    id: str
    checkpoint: Checkpoint | None
    state: str
    error: str = ""
    server: str | None = None
    """If it is on a bus."""


class Measures(NamedTuple):
    """A page of them, the newest first."""

    shown: Sequence[view.Measure]
    newer: str | None
    older: str | None


_LAST_SEEN: dict[str, TrainingRun | None] = {}
"""Those on the bus, as they were last read, so that none vanishes while the bus is away."""


@routes.get("/training")
async def training_list(request: web.Request) -> web.Response:
    on_bus, before = await _on_bus(request), request.query.get("before")
    names = sorted({path.parent.name for path in home().glob("training/*/final")} | on_bus, reverse=True)
    start = sum(name >= before for name in names) if before else 0
    return page(
        request,
        "trainings.html",
        found=[await _read(request, name, name in on_bus) for name in names[start : start + _LISTED]],
        newer=to(request, before=names[start - _LISTED - 1] if start > _LISTED else None) if start else None,
        older=to(request, before=names[start + _LISTED - 1]) if names[start + _LISTED :] else None,
        home=home(),
        unread_bus=_has_unread_bus(request),
    )


@routes.get("/training/{run}")
async def training(request: web.Request) -> web.Response:
    found, checkpoint = await asked_for(request, or_last_seen=True)
    parts = await parts_of(request, found.id)
    evaluations = view.evaluations(checkpoint, parts)
    return page(
        request,
        "training.html",
        found=found,
        evaluations=evaluations,
        held_out=_page_of(request, "held_out_start", evaluations),
        updates=_page_of(request, "start", view.updates(checkpoint)),
        resume=view.resume_command(home() / "training" / found.id, found.server, checkpoint),
        problems=diagnosis.problems(checkpoint),
    )


async def asked_for(request: web.Request, *, or_last_seen: bool) -> tuple[TrainingRun, Checkpoint]:
    name = journal.parse_id(request.match_info["run"])[0]
    found = await _read(request, name, name in await _on_bus(request))
    if found.checkpoint and (or_last_seen or found.state != view.OUT_OF_REACH):
        return found, found.checkpoint
    if _has_unread_bus(request) and (found.server or not (home() / "training" / name).exists()):
        raise Unavailable(f"training run {name} cannot be read without its bus; `waystate up` starts that")
    raise BadInput(found.error)


async def parts_of(request: web.Request, name: str) -> dict[str, TrainingPart]:
    """The runs that hold its episodes, newest first."""
    kin = await request.app[SOURCES].kin(name)
    return {
        run: entry.part_of for run, entry in kin.items() if entry.part_of and entry.part_of.training == name
    }


def _page_of(request: web.Request, key: str, measures: Sequence[view.Measure]) -> Measures:
    shown, newer, older = pager(request, len(measures), _LISTED, key)
    return Measures(measures[::-1][shown], newer and f"{newer}#tables", older and f"{older}#tables")


def _has_unread_bus(request: web.Request) -> bool:
    return not stores_of(request).bus and bool(request.app[SOURCES].lost_bus or (home() / "nats").exists())


async def _on_bus(request: web.Request) -> set[str]:
    if bus := stores_of(request).bus:
        names = [key.removesuffix(".entry") async for key in bus.keys(TRAINING_STATES, "*.entry")]
        still_there = {name: _LAST_SEEN.get(name) for name in names}
        _LAST_SEEN.clear()
        _LAST_SEEN.update(still_there)
    return set(_LAST_SEEN)


async def _read(request: web.Request, name: str, on_bus: bool) -> TrainingRun:
    try:
        found = await (_from_bus if on_bus else _from_files)(request, name)
    except WaystateError as error:
        stores_of(request)  # It raises if the bus is at fault, and not this run.
        return TrainingRun(name, None, "unreadable", one_line(error))
    return found._replace(state="stalled") if found.state == "running" and _waits(request, found) else found


async def _from_files(request: web.Request, name: str) -> TrainingRun:
    rollouts = next((run for run, part in (await parts_of(request, name)).items() if not part.held_out), None)
    running = rollouts and await stores_of(request).activity(rollouts) == "playing"
    checkpoint = Checkpoints(home() / "training" / name).newest()
    return TrainingRun(
        name, checkpoint, "running" if running else view.resting_state(checkpoint, bool(rollouts))
    )


async def _from_bus(request: web.Request, name: str) -> TrainingRun:
    if not (bus := stores_of(request).bus):
        seen = _LAST_SEEN.get(name) or TrainingRun(name, None, "", "it is on the bus", "the bus")
        if seen.state != "running" and (home() / "training" / name / "final").exists():
            return await _from_files(request, name)
        return seen._replace(state=view.OUT_OF_REACH)
    entry = await (run_store := TrainingStore(bus, name)).entry()
    checkpoint = Checkpoint(training=entry.training)
    async for _, record in run_store.log():
        checkpoint.version = max(checkpoint.version, record.version)
        checkpoint.note(record.version, record.figures)
    found = _LAST_SEEN[name] = TrainingRun(name, checkpoint, entry.state, entry.error, bus.address)
    return found


def _waits(request: web.Request, found: TrainingRun) -> bool:
    status, needed = request.app[SOURCES].lookout.status, []
    if found.server and found.checkpoint:
        training = found.checkpoint.training
        needed = ["coordinator", "learner", "model", *training.spec.services, *["judge"] * training.judged]
    return any(stall.training == found.id for stall in status.stalls) or bool(trouble.lacking(status, needed))
