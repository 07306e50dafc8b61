"""Two runs side by side."""

import contextlib
from collections import Counter

from aiohttp import web

from waystate import journal
from waystate.analysis import comparison, pairing
from waystate.analysis.pairing import Played
from waystate.analysis.totals import analyse
from waystate.display import settings
from waystate.errors import BadInput
from waystate.journal.overview import overview
from waystate.journal.stores import Stores
from waystate_console.application import page, stores_of
from waystate_console.runs import ANALYSED

routes = web.RouteTableDef()

_LINKED = 50


@routes.get("/compare")
async def side_by_side(request: web.Request) -> web.Response:
    stores, names = stores_of(request), request.query.getall("run", [])
    if len(names) != 2:
        raise web.HTTPBadRequest(reason=f"Tick two runs to compare; {len(names)} are ticked")
    played = await comparison.read(stores, sorted(names))
    wholes = [await overview(stores, run.run) for _, run in played]
    first, second = played = [
        Played(spec, whole.so_far(run)) for (spec, run), whole in zip(played, wholes, strict=True)
    ]
    report = comparison.compare(played)
    tasks = pairing.pair(first, second).pairs if len(report.environments) == 1 else []
    pairs = [pair for before, after in tasks for pair in zip(before, after, strict=False)]
    return page(
        request,
        "compare.html",
        report=report,
        wholes=wholes,
        changes=settings.differences(await _side(stores, first), await _side(stores, second)),
        agreement=Counter((one.outcome, other.outcome) for one, other in pairs),
        differing=[(one, other) for one, other in pairs if one.success != other.success],
        linked=len(pairs) if "all" in request.query else _LINKED,
        sides=[(run, await analyse(stores, run.run, ANALYSED)) for _, run in played],
    )


async def _side(stores: Stores, played: Played) -> settings.Side:
    spec, run = played
    side = settings.Side(spec, run.starts, run.episodes)
    with contextlib.suppress(BadInput, journal.Damaged):
        for event in journal.outline_of(await stores.records(run.scored[0].id)) if run.scored else ():
            if event.HasField("reset"):
                return side._replace(instructions=event.reset.task.instructions)
    return side
