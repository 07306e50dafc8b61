"""The prompts that `waystate optimize` tried."""

import functools

from aiohttp import web

from waystate.display import rewrites
from waystate.errors import WaystateError, one_line
from waystate.optimizing import history
from waystate.system.home import home
from waystate_console.application import number, page, to

routes = web.RouteTableDef()

_LISTED = 25
_CANDIDATES = 50


@routes.get("/prompts")
async def optimization_list(request: web.Request) -> web.Response:
    names, start = history.names(), number(request, "start")
    found: dict[str, history.Optimization | str] = {}
    for name in names[start : start + _LISTED]:
        try:
            found[name] = history.read(name)
        except WaystateError as error:
            found[name] = one_line(error)
    return page(
        request, "optimizations.html", found=found, home=home(), pager=_pager(request, len(names), _LISTED)
    )


@routes.get("/prompts/{name}")
async def optimization(request: web.Request) -> web.Response:
    whole, start = history.read(name := request.match_info["name"]), number(request, "start")
    candidate = functools.cache(functools.partial(history.candidate, name))
    rows = [row for some in whole.report.environments.values() for row in some] if whole.report else []
    for row, label in zip(rows, ("before", "after"), strict=False):
        row.label = label
    return page(
        request,
        "optimization.html",
        rows=rows,
        whole=whole,
        candidate=candidate,
        numbers=range(whole.candidates)[start : start + _CANDIDATES],
        spec=path if (path := history.folder(name) / "spec.yaml").exists() else None,
        rewrites=rewrites,
        pager=_pager(request, whole.candidates, _CANDIDATES),
    )


@routes.get("/prompts/{name}/{number}")
async def one_candidate(request: web.Request) -> web.Response:
    whole = history.read(name := request.match_info["name"])
    found = history.candidate(name, number(request, "number"))
    parent = None if found.parent is None else history.candidate(name, found.parent)
    return page(request, "candidate.html", whole=whole, found=found, parent=parent, rewrites=rewrites)


def _pager(request: web.Request, count: int, size: int) -> dict[str, str | None]:
    start = number(request, "start")
    return {
        "back": to(request, start=max(0, start - size)) if start else None,
        "on": to(request, start=start + size) if start + size < count else None,
    }
