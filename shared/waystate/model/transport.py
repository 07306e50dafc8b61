"""One HTTP request to a model server: its address, its key, and the proxy on the way."""

import ipaddress
import urllib.request
from collections.abc import Mapping
from typing import Any, NamedTuple

import aiohttp
from pydantic_core import to_json
from yarl import URL

from waystate.errors import BadInput, Exhausted, one_line
from waystate.model import providers
from waystate.model.refusals import Kind, Refusal, refusal
from waystate.system import resources, telemetry

_MAX_REPLY_BYTES = 16 * 2**20
_NEAR_SECONDS, _FAR_SECONDS = 2, 10
"""To connect, without and with TLS or a proxy."""
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as "none", and to hide it would garble the server's words."""


class Response(NamedTuple):
    data: bytes
    headers: Mapping[str, str]


class Transport:
    def __init__(self, url: str, key: str) -> None:
        self._url = URL(url)
        self._key = key
        self._proxy = proxy_for(self._url)
        self._may_go_direct = bool(self._proxy) and _is_loopback(self._url)
        extra = {name: value.format(key=key) for name, value in providers.by_url(url).headers.items()}
        self._headers = {"Authorization": f"Bearer {key}", **extra} if key else {}
        self._routes: dict[str, URL] = {}
        self._session: aiohttp.ClientSession | None = None

    async def aclose(self) -> None:
        if self._session:
            await self._session.close()

    async def send(self, route: str, body: dict[str, Any] | None = None) -> Response:
        """Raises `Refusal` for anything but an HTTP 200."""
        try:
            response = await self._send(route, body)
        except Refusal as refused:
            if not self._may_go_direct or refused.status in (401, 404, 429):
                raise
            # A proxy on this machine often passes everything on to one that cannot reach this machine.
            self._proxy, self._may_go_direct = None, False
            return await self._send(route, body)
        self._may_go_direct = False
        return response

    def refusal_in(self, status: int, response: Response) -> Refusal:
        return refusal(
            status, self._without_secrets(response.data.decode(errors="replace")), response.headers
        )

    async def _send(self, route: str, body: dict[str, Any] | None) -> Response:
        if self._session is None:
            far = self._proxy or self._url.scheme == "https"
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(
                    total=None, sock_connect=_FAR_SECONDS if far else _NEAR_SECONDS
                ),
            )
        if route not in self._routes:
            self._routes[route] = (self._url / route).with_query(self._url.query)
        # The standard library takes three times as long over a long conversation.
        payload = aiohttp.BytesPayload(to_json(body), content_type="application/json") if body else None
        try:
            async with self._session.request(
                "POST" if body else "GET",
                self._routes[route],
                data=payload,
                headers=self._headers | telemetry.outgoing(),
                proxy=self._proxy,
                allow_redirects=False,  # The key would go with it.
            ) as answer:
                data = b""
                async for chunk in answer.content.iter_chunked(2**20):
                    if len(data := data + chunk) > _MAX_REPLY_BYTES:
                        raise Refusal(
                            Kind.INVALID, f"sent more than {_MAX_REPLY_BYTES // 2**20} MiB in one reply"
                        )
        except aiohttp.ClientError as error:
            if lack := resources.shortage(error):
                raise Exhausted(f"waystate {lack}") from None
            unconnected = aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | TimeoutError
            way = f" through the proxy {self._proxy.host}:{self._proxy.port}" if self._proxy else ""
            said = one_line(self._without_secrets(str(error)), 120)
            if isinstance(error, unconnected):
                raise Refusal(Kind.DOWN, f"cannot be reached{way} ({said})") from None
            raise Refusal(Kind.BROKEN, f"broke off its answer{way} ({said})") from None
        if answer.status != 200:
            raise self.refusal_in(answer.status, Response(data, answer.headers))
        return Response(data, answer.headers)

    def _without_secrets(self, text: str) -> str:
        """Servers like to quote a key that they refuse."""
        if self._proxy and self._proxy.raw_password:
            text = text.replace(f":{self._proxy.raw_password}@", ":***@")
        return text.replace(self._key, "***") if len(self._key) >= _SHORTEST_SECRET else text


def proxy_for(url: URL) -> URL | None:
    """Looked up once. aiohttp's `trust_env` would do it in a thread for each call, and read .netrc too."""
    named = urllib.request.getproxies().get(url.scheme)
    if not named or urllib.request.proxy_bypass(f"{url.host}:{url.port}"):
        return None
    try:
        proxy = URL(named if "://" in named else f"http://{named}")
    except ValueError:
        proxy = URL()
    usable = proxy.scheme in ("http", "https") and proxy.host
    if _is_loopback(url):  # For a proxy on another machine, that would be its own loopback.
        return proxy if usable and _is_loopback(proxy) else None
    if not usable:
        raise BadInput(
            f"{url.scheme.upper()}_PROXY must be a URL such as http://proxy:3128; fix it, or add {url.host} to NO_PROXY"
        )
    return proxy


def _is_loopback(url: URL) -> bool:
    try:
        address = ipaddress.ip_address(url.host or "")
    except ValueError:
        return url.host == "localhost"
    return address.is_loopback or address.is_unspecified
