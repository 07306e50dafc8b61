"""Who may read the console."""

import base64
import contextlib
import os

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler

from waystate.errors import BadInput
from waystate.system import tokens
from waystate_console.application import DEPTH

TOKEN = "WAYSTATE_CONSOLE_TOKEN"

_SHORTEST_TOKEN = 16


def guarded(pages: web.Application, host: str) -> tuple[web.Application, str]:
    """The application to serve, and the path of its front page."""
    if not (token := os.environ.get(TOKEN, "").strip()):
        if not tokens.is_loopback(host):
            raise BadInput(
                f"the console shows every prompt and observation; to serve it on {host}, set {TOKEN}"
            )
        return _under_secret_path(pages)
    if len(token) < _SHORTEST_TOKEN:
        raise BadInput(f"{TOKEN} must have at least {_SHORTEST_TOKEN} characters")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not tokens.same(_offered(request), token):
            raise web.HTTPUnauthorized(
                headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="waystate", charset="UTF-8"'},
                text="Give the console's token as the password, with any user name.",
            )
        return await handler(request)

    pages.middlewares.insert(0, check)
    return pages, ""


def _under_secret_path(pages: web.Application) -> tuple[web.Application, str]:
    """Not a cookie, which a browser would also send to other users' ports on this machine."""
    secret = tokens.new_secret()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        first, slash, _ = request.rel_url.raw_path.removeprefix("/").partition("/")
        if not tokens.same(first, secret):
            raise web.HTTPForbidden(text="Open the whole link that `waystate ui` or `waystate up` printed.")
        if not slash:
            raise web.HTTPFound(f"{secret}/")
        return await handler(request)

    outer = web.Application(middlewares=[check])
    pages[DEPTH] = 1
    outer.add_subapp(f"/{secret}", pages)
    return outer, f"/{secret}"


def _offered(request: web.Request) -> str:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2]
    return given if scheme.lower() == "bearer" else ""
