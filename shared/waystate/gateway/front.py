"""The gateway's HTTP server. A key opens one episode's model and tools, for as long as that is admitted."""

import asyncio
import contextlib
import importlib
import json
import secrets
import sys
import time
from collections.abc import AsyncIterator, Coroutine
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from aiohttp import hdrs, web
from aiohttp.http import HttpProcessingError
from prometheus_client import Counter, Histogram

from waystate.gateway import apis
from waystate.gateway.apis.memory import Memory
from waystate.gateway.apis.messages import Messages
from waystate.gateway.apis.translation import Json, Lacking, Refusal, Translation, parsed, written
from waystate.gateway.retries import Calls
from waystate.gateway.served import Served

if TYPE_CHECKING:
    from waystate.gateway.tool_server import ToolServer

__all__ = ["Access", "Front", "Served"]

T = TypeVar("T")

MAX_BODY_BYTES = 24 * 2**20
QUIET_SECONDS = 2.0
"""The longest that a waiting client goes without a sign of life."""

_MCP = "/mcp/"
_MODELS = "/v1/models"
_JSON, _EVENTS = "application/json", "text/event-stream"
_REQUESTS = Counter(
    "waystate_gateway_requests", "Agents' requests. Status 499 is a lost connection.", ["api", "status"]
)
_SECONDS = Histogram(
    "waystate_gateway_request_seconds",
    "Agents' requests, with the wait for the model or the tool.",
    ["api"],
    buckets=(0.003, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100, 300),
)


class Access(NamedTuple):
    origin: str
    """Anthropic's base URL. OpenAI's has /v1 after it."""
    key: str
    mcp_url: str
    """It has the key in its path, since an agent is given only the URL."""


def _no_episode() -> Refusal:
    return Refusal("This key opens no episode, or its episode has ended.", status=401, code="invalid_api_key")


class _Episode:
    def __init__(self, served: Served, has_tools: bool) -> None:
        self.served = served
        self.memory = Memory()
        self.calls = Calls()
        self._has_tools = has_tools
        self._tool_server: ToolServer | None = None
        self._tasks: set[asyncio.Task[Any]] = set()
        self._has_ended = False

    async def tool_server(self) -> "ToolServer":
        if not self._tool_server:
            name = "waystate.gateway.tool_server"
            if not hasattr(sys.modules.get(name), "ToolServer"):
                await asyncio.to_thread(importlib.import_module, name)
            self._tool_server = sys.modules[name].ToolServer(self.served, has_tools=self._has_tools)
        return self._tool_server

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        """It goes on if its client leaves, and stops when the episode ends."""
        if self._has_ended:
            work.close()
            raise _no_episode()
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
        return task

    async def end(self) -> None:
        self._has_ended = True
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)


class _Reply:
    """The reply to one request, which may have to begin before its status is known."""

    def __init__(self, http: web.Request) -> None:
        self.http = http
        self.response = web.StreamResponse()
        self.status = 499

    async def wait(self, task: asyncio.Task[T], content_type: str) -> T:
        """Keeps the client from timing out."""
        while not task.done() and not (await asyncio.wait([task], timeout=QUIET_SECONDS))[0]:
            if self.http.headers.get("x-stainless-lang") == "python" and self.http.transport:
                # The official SDKs pass over interim responses, so an error can still have its status. Some
                # other clients would take one for the reply.
                self.http.transport.write(b"HTTP/1.1 102 Processing\r\n\r\n")
                continue
            if not self.response.prepared:
                self.response.content_type = content_type
                await self.response.prepare(self.http)
            await self.response.write(b": waiting\n\n" if content_type == _EVENTS else b" ")
        if task.cancelled():
            raise _no_episode()
        return task.result()

    async def send(self, status: int, body: bytes, content_type: str = _JSON) -> None:
        if not self.response.prepared:
            self.response = web.Response(status=status, body=body, content_type=content_type)
            await self.response.prepare(self.http)
            await self.response.write_eof()
        elif status == 200 or content_type == _EVENTS:
            await self.response.write_eof(body)
        else:  # A client would take the error for a reply. If it tries again, it gets the right status at once.
            if self.http.transport:
                self.http.transport.abort()
            raise ConnectionAbortedError
        self.status = status

    async def send_json(self, status: int, body: Json) -> None:
        await self.send(status, json.dumps(body).encode())


class Front:
    def __init__(self) -> None:
        self._episodes: dict[str, _Episode] = {}
        self._server: web.AppRunner | None = None
        self._starting = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def admitting(self, episode: Served, *, has_tools: bool) -> AsyncIterator[Access]:
        """The key works only inside. Leaving cancels the episode's calls that are under way."""
        origin, admitted = await self._origin(), _Episode(episode, has_tools)
        if has_tools:
            await admitted.tool_server()
        key = f"waystate-{secrets.token_hex(24)}"
        self._episodes[key] = admitted
        try:
            yield Access(origin, key, f"{origin}{_MCP}{key}")
        finally:
            del self._episodes[key]
            await admitted.end()

    async def aclose(self) -> None:
        await asyncio.gather(*(episode.end() for episode in self._episodes.values()))
        async with self._starting:
            if server := self._server:
                self._server = None
                await server.cleanup()

    async def _origin(self) -> str:
        async with self._starting:
            if not self._server:
                app = web.Application(client_max_size=MAX_BODY_BYTES + 1)
                app.router.add_route("*", "/{path:.*}", self._handle)
                server = web.AppRunner(app, handler_cancellation=True, access_log=None, shutdown_timeout=1)
                await server.setup()
                await web.TCPSite(server, "127.0.0.1", 0, backlog=1024).start()
                self._server = server
            return f"http://127.0.0.1:{self._server.addresses[0][1]}"

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        began, reply, kind = time.perf_counter(), _Reply(http), apis.BY_PATH.get(http.path)
        is_mcp = http.path.startswith(_MCP)
        try:
            with contextlib.suppress(ConnectionError):
                await (self._serve_tools(reply) if is_mcp else self._serve_model(reply, kind))
            return reply.response
        finally:
            api = "mcp" if is_mcp else kind.API if kind else "other"
            _REQUESTS.labels(api, reply.status).inc()
            _SECONDS.labels(api).observe(time.perf_counter() - began)

    def _opened_by(self, *keys: str) -> _Episode:
        for key in keys:
            if episode := self._episodes.get(key):
                return episode
        raise _no_episode()

    async def _serve_model(self, reply: _Reply, kind: type[Translation] | None) -> None:
        http, headers = reply.http, reply.http.headers
        try:
            bearer = headers.get(hdrs.AUTHORIZATION, "").rpartition(" ")[2]
            episode = self._opened_by(bearer, headers.get("x-api-key", ""), headers.get("api-key", ""))
            if kind and http.method == hdrs.METH_POST:
                await _ask(reply, episode, kind)
            elif http.method == hdrs.METH_GET and f"{http.path}/".startswith(f"{_MODELS}/"):
                await reply.send_json(200, _models(http.path[len(_MODELS) + 1 :]))
            else:
                raise Lacking(f"`{http.method} {http.path}`", status=404)
        except Refusal as refusal:
            if isinstance(refusal, Lacking):
                episode.served.lacks(str(refusal))
            is_anthropic = http.path.startswith("/v1/messages") or "anthropic-version" in headers
            form = kind or (Messages if is_anthropic else Translation)
            await reply.send_json(refusal.status, form.error(refusal))

    async def _serve_tools(self, reply: _Reply) -> None:
        http = reply.http
        try:
            episode = self._opened_by(http.path.removeprefix(_MCP).removesuffix("/"))
            if body := await _body(http):
                written(parsed(body))  # The SDK's parser lets through what no journal can hold.
            server = await episode.tool_server()
            answer = await reply.wait(
                episode.start(server.answer(http.method, http.raw_headers, body)), _JSON
            )
            await reply.send(*answer)
        except Refusal as refusal:
            error = {"code": -32700 if refusal.status == 400 else -32600, "message": str(refusal)}
            await reply.send_json(refusal.status, {"jsonrpc": "2.0", "id": None, "error": error})


async def _ask(reply: _Reply, episode: _Episode, kind: type[Translation]) -> None:
    body = await _body(reply.http)
    request = kind(body, episode.memory)
    attempt = 0
    with contextlib.suppress(ValueError):
        attempt = int(reply.http.headers.get("x-stainless-retry-count", 0))
    with episode.calls.joined(
        kind.API.encode() + body, attempt, lambda: episode.start(episode.served.ask(request.asked))
    ) as call:
        answered = await reply.wait(call, _EVENTS if request.is_stream else _JSON)
        if answered.overflow:
            refusal = kind.overflow(answered.overflow)
            if request.is_stream and reply.response.prepared:
                await reply.send(refusal.status, request.error_event(refusal), _EVENTS)
            else:
                await reply.send_json(refusal.status, kind.error(refusal))
        elif request.is_stream:
            await reply.send(200, request.events(answered), _EVENTS)
        else:
            await reply.send_json(200, request.whole(answered))


async def _body(http: web.Request) -> bytes:
    try:
        if (http.content_length or 0) <= MAX_BODY_BYTES:
            return await http.read()
    except web.HTTPRequestEntityTooLarge:
        pass
    except (web.RequestPayloadError, HttpProcessingError):
        raise Refusal("The request's body is not encoded as its headers say.") from None
    raise Refusal(f"The request is larger than the limit of {MAX_BODY_BYTES // 2**20} MiB.", status=413)


def _models(name: str) -> Json:
    """In OpenAI's and Anthropic's shape at once. The run's model answers to any name."""
    card = {"id": name or "default", "object": "model", "created": 0, "owned_by": "waystate"}
    card |= {"type": "model", "display_name": "The run's model", "created_at": "1970-01-01T00:00:00Z"}
    return card if name else {"object": "list", "data": [card], "has_more": False}
