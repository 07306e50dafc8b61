"""What all pages share: the stores, the templates, the headers, and how an error looks."""

import functools
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode

import nats.errors
from aiohttp import web
from aiohttp.typedefs import Handler

from waystate.display import html, trouble
from waystate.errors import BadInput, Unavailable, WaystateError, one_line
from waystate.journal.stores import Stores
from waystate.system import telemetry
from waystate_console.blames import Blames
from waystate_console.lookout import Trouble
from waystate_console.pictures import Pictures
from waystate_console.sources import Sources

SOURCES = web.AppKey("sources", Sources)
PICTURES = web.AppKey("pictures", Pictures)
BLAMES = web.AppKey("blames", Blames)
DEPTH = web.AppKey("depth", int)
"""How many parts of a path come before the front page."""

_TROUBLE = "trouble"
_TEMPLATES = html.templates("waystate_console")
_ASSETS = {
    "style.css": "text/css",
    "console.css": "text/css",
    "live.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_IDIOMORPH = Path(__file__).parent / "vendor/idiomorph/idiomorph.min.js"
_HEADERS = {
    # Text is escaped. Should some ever not be, it could still run nothing and send nothing.
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache, private",
}


def application(sources: Sources, tables: Sequence[web.RouteTableDef]) -> web.Application:
    app = web.Application(middlewares=[_explained])
    app[SOURCES], app[PICTURES], app[BLAMES] = sources, Pictures(), Blames()
    app.add_routes([route for table in tables for route in table])
    app.add_routes([web.get("/idiomorph.js", _idiomorph), *(web.get(f"/{name}", _asset) for name in _ASSETS)])
    app.add_routes([web.get("/trouble", _only_trouble)])
    app.on_response_prepare.append(_add_headers)
    return app


def stores_of(request: web.Request) -> Stores:
    if outage := request.app[SOURCES].outage:
        raise Unavailable(outage)
    return request.app[SOURCES].stores


def page(request: web.Request, template: str, *, status: int = 200, **values: object) -> web.Response:
    """Every address in it is relative, so a proxy can serve the console under any path."""
    root = "../" * (request.rel_url.raw_path.count("/") - 1 - request.app.get(DEPTH, 0)) or "./"
    shared = {"root": root, "query": request.query, "to": functools.partial(to, request), "status": status}
    shared |= {"trouble": request.get(_TROUBLE, Trouble()), "waiting": trouble.waiting}
    shared["trouble_query"] = urlencode([("run", name) for name in _shown(request)])
    text = _TEMPLATES.get_template(template).render(shared | values)
    return web.Response(text=text, status=status, content_type="text/html")


def to(request: web.Request, **changes: str | int | None) -> str:
    """The address of the same page with another query. None takes a key out."""
    kept = [(key, value) for key, value in request.query.items() if key not in changes]
    return "?" + urlencode([*kept, *((key, value) for key, value in changes.items() if value is not None)])


def number(request: web.Request, name: str) -> int:
    text = request.match_info.get(name) or request.query.get(name) or "0"
    if not text.isdecimal() or len(text) > 9:
        raise web.HTTPBadRequest(reason=f"{name} must be a whole number")
    return int(text)


class Pager(NamedTuple):
    shown: slice
    back: str | None
    on: str | None
    """Both are addresses of the pages beside it."""


def pager(request: web.Request, count: int, size: int, key: str = "start") -> Pager:
    """For the page of `count` things that begins where the query says."""
    start = number(request, key)
    return Pager(
        slice(start, start + size),
        to(request, **{key: max(0, start - size)}) if start else None,
        to(request, **{key: start + size}) if start + size < count else None,
    )


def _shown(request: web.Request) -> list[str]:
    """The runs, episodes and training runs that a page is about. The list's ticks do not count."""
    named = [request.match_info.get(key, "") for key in ("run", "episode")]
    asked = request.query.getall("run", []) if request.path.endswith(("/compare", "/trouble")) else []
    return [name for name in (*named, request.query.get("beside"), *asked) if name]


async def _trouble(request: web.Request) -> Trouble:
    if (sources := request.app[SOURCES]).outage:
        return Trouble()
    found = await sources.lookout.trouble(sources.stores, _shown(request))
    return found._replace(bus=sources.lost_bus, absent=[name for name in found.absent if name != "nats"])


async def _only_trouble(request: web.Request) -> web.Response:
    """For the pages that do not refresh themselves."""
    stores_of(request)
    return page(request, "trouble.html")


async def _asset(request: web.Request) -> web.Response:
    name = request.rel_url.name
    return web.Response(text=_TEMPLATES.get_template(name).render(), content_type=_ASSETS[name])


async def _idiomorph(_: web.Request) -> web.FileResponse:
    return web.FileResponse(_IDIOMORPH)


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


@web.middleware
async def _explained(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        request[_TROUBLE] = await _trouble(request)
        return await handler(request)
    except (web.HTTPBadRequest, web.HTTPNotFound) as error:
        return page(request, "error.html", status=error.status, said=error.reason)
    except WaystateError as error:
        if isinstance(error, BadInput) and request.app[SOURCES].lost_bus:
            return page(
                request, "error.html", status=503, said="This cannot be read while the bus is stopped"
            )
        status = 404 if isinstance(error, BadInput) else 503
        return page(request, "error.html", status=status, said=one_line(error))
    except (nats.errors.Error, TimeoutError) as error:
        return page(request, "error.html", status=503, said=f"NATS has not answered ({one_line(error)})")
    except web.HTTPException:
        raise
    except Exception as error:
        telemetry.log.exception(
            "a page failed", path=request.path.split("/", 1 + request.app.get(DEPTH, 0))[-1]
        )
        said = f"The console itself failed: {type(error).__name__}: {one_line(error)}"
        return page(request, "error.html", status=500, said=said)
