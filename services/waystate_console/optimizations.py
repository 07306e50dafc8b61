"""The prompts that `waystate optimize` tried."""

import functools

from aiohttp import web

from waystate.display import rewrites
from waystate.errors import WaystateError, one_line
from waystate.optimizing import history
from waystate.system.home import home
from waystate_console.application import number, page, pager

routes = web.RouteTableDef()

_LISTED = 25
_CANDIDATES = 50


@routes.get("/prompts")
async def optimization_list(request: web.Request) -> web.Response:
    names = history.names()
    pages = pager(request, len(names), _LISTED)
    found: dict[str, history.Optimization | str] = {}
    for name in names[pages.shown]:
        try:
            found[name] = history.read(name)
        except WaystateError as error:
            found[name] = one_line(error)
    return page(request, "optimizations.html", found=found, home=home(), pager=pages)


@routes.get("/prompts/{name}")
async def optimization(request: web.Request) -> web.Response:
    whole = history.read(name := request.match_info["name"])
    pages = pager(request, whole.candidates, _CANDIDATES)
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
        numbers=range(whole.candidates)[pages.shown],
        spec=path if (path := history.folder(name) / "spec.yaml").exists() else None,
        rewrites=rewrites,
        pager=pages,
    )


@routes.get("/prompts/{name}/{number}")
async def one_candidate(request: web.Request) -> web.Response:
    whole = history.read(name := request.match_info["name"])
    found = history.candidate(name, number(request, "number"))
    parent = None if found.parent is None else history.candidate(name, found.parent)
    return page(request, "candidate.html", whole=whole, found=found, parent=parent, rewrites=rewrites)
