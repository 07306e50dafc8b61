"""Two runs side by side."""

from collections import Counter

from aiohttp import web

from waystate.analysis import comparison, pairing
from waystate.analysis.totals import analyse
from waystate.spec.checking import differing
from waystate_console.application import page, stores_of
from waystate_console.runs import ANALYSED

routes = web.RouteTableDef()

_LINKED = 50


@routes.get("/compare")
async def side_by_side(request: web.Request) -> web.Response:
    stores, names = stores_of(request), request.query.getall("run", [])
    if len(names) != 2:
        raise web.HTTPBadRequest(reason=f"Tick two runs to compare; {len(names)} are ticked")
    first, second = played = await comparison.read(stores, sorted(names))
    report = comparison.compare(played)
    tasks = pairing.pair(first, second).pairs if len(report.environments) == 1 else []
    pairs = [pair for before, after in tasks for pair in zip(before, after, strict=False)]
    return page(
        request,
        "compare.html",
        report=report,
        changes=differing(first.spec, second.spec),
        agreement=Counter((one.outcome, other.outcome) for one, other in pairs),
        differing=[(one, other) for one, other in pairs if one.success != other.success],
        linked=len(pairs) if "all" in request.query else _LINKED,
        sides=[(run, await analyse(stores, run.run, ANALYSED)) for _, run in played],
    )
