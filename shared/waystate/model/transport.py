"""One request to a model server, through the SDK of the API's maker.

A process imports only the SDK that it uses, and only then. The SDKs' typed methods are passed by: other servers
bend those types, and checking a long conversation against them takes longer than all the rest of a step.
"""

import asyncio
import contextlib
import functools
import importlib
import ipaddress
import json
import ssl
import urllib.request
from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import aiohttp
import httpx2
from pydantic_core import to_json
from yarl import URL

from waystate.errors import BadInput, Exhausted, one_line
from waystate.model.apis import Json, streams
from waystate.model.dialect import APIS
from waystate.model.refusals import Kind, Refusal, refusal
from waystate.model.silence import Silence
from waystate.spec.abilities import Api
from waystate.system import resources, telemetry

GARBLED = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
"""What comes of reading an answer that has not the shape of its API."""
_MAX_MIB, _MAX_STREAM_MIB = 16, 256
_MOST_TIMEOUTS = 12
_NEAR_SECONDS, _FAR_SECONDS = 2, 10
"""To connect, without and with TLS or a proxy."""
_SHORTEST_SECRET = 8
"""A shorter key is a placeholder such as "none", and to hide it would garble the server's words."""
_KEPT = ("Accept", "Content-Type", "User-Agent", "Anthropic-Version")
"""An SDK takes other headers from variables that are meant for its maker alone."""
_certificates = functools.cache(ssl.create_default_context)

Headers = Mapping[str, str]
Heard = Callable[[], None]


class Transport:
    def __init__(self, url: str, secrets: list[str]) -> None:
        self._url = URL(url)
        self._proxy = proxy_for(self._url)
        self._secrets = [*secrets, (self._proxy and self._proxy.password) or ""]
        self._may_go_direct = bool(self._proxy) and _is_loopback(self._url)
        self._clients: dict[tuple[str, URL | None], tuple[Any, Any, Json]] = {}
        self._silence = Silence(url)
        self.has_streamed = False

    async def aclose(self) -> None:
        for _, client, _ in self._clients.values():
            await client.close()

    async def send(self, api: Api, headers: Headers, route: str, body: Json | None, timeout: float) -> Any:
        """The answer's JSON, or None if it has none. Raises `Refusal` for anything but a success."""
        maker = "anthropic" if api == "messages" else "openai"
        if (maker, self._proxy) not in self._clients:
            await asyncio.to_thread(importlib.import_module, maker)  # Up to a second, which other calls need.
        try:
            async with asyncio.timeout(timeout) as deadline:
                with self._silence.awaited(timeout):
                    answer = await self._send(
                        maker, api, headers, route, body, self._heard(deadline, timeout)
                    )
        except TimeoutError:
            raise Refusal(
                Kind.SILENT, f"gave no answer in {timeout:g} s; check it, or raise model.timeout"
            ) from None
        except Refusal as refused:
            if not self._may_go_direct or refused.status in (401, 404, 429):
                raise
            # A proxy on this machine often passes everything on to one that cannot reach this machine.
            self._proxy, self._may_go_direct = None, False
            return await self.send(api, headers, route, body, timeout)
        self._may_go_direct = False
        return answer

    def without_secrets(self, text: str) -> str:
        """Servers like to quote a key that they refuse."""
        for secret in self._secrets:
            text = text.replace(secret, "***") if len(secret) >= _SHORTEST_SECRET else text
        return text

    def _heard(self, deadline: asyncio.Timeout, seconds: float) -> Heard:
        """A reply that is still coming in may take longer, though not for ever."""
        now = asyncio.get_running_loop().time
        end = now() + _MOST_TIMEOUTS * seconds

        def heard() -> None:
            self._silence.heard()
            if not deadline.expired():
                deadline.reschedule(min(now() + seconds, end))

        return heard

    async def _send(
        self, maker: str, api: Api, headers: Headers, route: str, body: Json | None, heard: Heard
    ) -> Any:
        sdk, client, unwanted = self._clients.get((maker, self._proxy)) or self._connect(maker)
        if route.startswith("/"):  # It lies beside /v1.
            url = (self._url / "..").join(URL(route[1:])).update_query(self._url.query)
        else:
            url = (self._url / route).with_query(self._url.query)
        options = {"headers": {**unwanted, **headers, **telemetry.outgoing()}}
        # The standard library takes three times as long over a long conversation.
        content = to_json(body, inf_nan_mode="strings")
        call = functools.partial(client.post, content=content) if body else client.get
        try:
            response = await call(str(url), cast_to=httpx2.Response, options=options, stream=True)
            async with contextlib.aclosing(response):
                if "text/event-stream" not in response.headers.get("content-type", ""):
                    data = b"".join([chunk async for chunk in _at_most(_MAX_MIB, response, heard)])
                    return json.loads(data.decode("utf-8-sig", "replace"))  # A limit can cut a character.
                self.has_streamed, chunks = True, _at_most(_MAX_STREAM_MIB, response, heard)
                bounded = httpx2.Response(200, content=chunks, request=response.request)
                async with sdk.AsyncStream(cast_to=object, response=bounded, client=client) as events:
                    return await streams.gathered(events, APIS[api].piece)
        except (sdk.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
            raise self._unreached(error) from None
        except sdk.APIError as error:
            heard()
            refused = getattr(error, "response", None) or httpx2.Response(200)  # Or it came inside a stream.
            text = json.dumps(error.body) if refused.is_success else refused.text
            raise refusal(refused.status_code, self.without_secrets(text), refused.headers) from None
        except GARBLED:
            return None

    def _connect(self, maker: str) -> tuple[Any, Any, Json]:
        sdk, far = importlib.import_module(maker), self._proxy or self._url.scheme == "https"
        kind, own = (
            (sdk.AsyncOpenAI, {}) if maker == "openai" else (sdk.AsyncAnthropic, {"open_telemetry": False})
        )
        http = sdk.DefaultAioHttpClient(  # With 256 calls at once, the usual one takes twice as long.
            verify=_certificates(),
            limits=httpx2.Limits(max_connections=0, keepalive_expiry=15),  # For aiohttp, 0 is no limit.
            timeout=httpx2.Timeout(None, connect=_FAR_SECONDS if far else _NEAR_SECONDS),
            proxy=str(self._proxy) if self._proxy else None,
            trust_env=False,
            follow_redirects=False,  # The key would go with it.
        )
        client = kind(api_key="-", base_url=str(self._url.origin()), http_client=http, max_retries=0, **own)
        unwanted = {name.title(): sdk.omit for name in ("Authorization", *client.default_headers)}
        found = sdk, client, {name: omit for name, omit in unwanted.items() if name not in _KEPT}
        return self._clients.setdefault((maker, self._proxy), found)

    def _unreached(self, error: BaseException) -> Exception:
        if lack := resources.shortage(error):
            return Exhausted(f"waystate {lack}")
        while error.__cause__ and not isinstance(error, aiohttp.ClientError):
            error = error.__cause__
        way = f" through the proxy {self._proxy.host}:{self._proxy.port}" if self._proxy else ""
        said = one_line(self.without_secrets(str(error)), 120)
        if isinstance(error, aiohttp.ClientConnectorError | aiohttp.ClientHttpProxyError | TimeoutError):
            return Refusal(Kind.DOWN, f"cannot be reached{way} ({said})")
        return Refusal(Kind.BROKEN, f"broke off its answer{way} ({said})")


async def _at_most(mebibytes: int, response: httpx2.Response, heard: Heard) -> AsyncIterator[bytes]:
    left = mebibytes * 2**20
    async for chunk in response.aiter_bytes():
        if (left := left - len(chunk)) < 0:
            raise Refusal(Kind.INVALID, f"sent more than {mebibytes} MiB in one reply")
        heard()
        yield chunk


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
