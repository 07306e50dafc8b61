"""Who may read the console."""

import base64
import contextlib
import hmac
import ipaddress
import os

from aiohttp import hdrs, web
from aiohttp.typedefs import Handler, Middleware

from waystate.errors import BadInput

TOKEN = "WAYSTATE_CONSOLE_TOKEN"

_SHORTEST_TOKEN = 16


def guard(host: str) -> Middleware:
    token = os.environ.get(TOKEN, "").strip()
    if not token and not _is_loopback(host):
        raise BadInput(f"the console shows every prompt and observation; to serve it on {host}, set {TOKEN}")
    if token and len(token) < _SHORTEST_TOKEN:
        raise BadInput(f"{TOKEN} must have at least {_SHORTEST_TOKEN} characters")

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        if token and not hmac.compare_digest(_offered(request).encode(errors="replace"), token.encode()):
            raise web.HTTPUnauthorized(
                headers={hdrs.WWW_AUTHENTICATE: 'Basic realm="waystate", charset="UTF-8"'},
                text="Give the console's token as the password, with any user name.",
            )
        # Otherwise any site could point a name of its own at 127.0.0.1, and have its visitors' browsers read this.
        if not token and not _is_loopback(_named_host(request)):
            raise web.HTTPForbidden(text=f"Open the console as localhost, or set {TOKEN}.")
        return await handler(request)

    return check


def _offered(request: web.Request) -> str:
    scheme, _, given = request.headers.get(hdrs.AUTHORIZATION, "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(given).decode().partition(":")[2]
    return given if scheme.lower() == "bearer" else ""


def _named_host(request: web.Request) -> str:
    with contextlib.suppress(ValueError):
        return request.url.host or ""
    return ""


def _is_loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"
