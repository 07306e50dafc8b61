"""One episode's connection to one MCP server, through the official SDK. No call is ever sent a second time."""

import asyncio
import contextlib
import json
import os
import shlex
import tempfile
from collections.abc import Coroutine
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TextIO, TypeVar

import httpx2
from mcp import Client, MCPError, StdioServerParameters, stdio_client, types
from mcp.client import InputRequiredRoundsExceededError, Transport
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from waystate.calls import storable
from waystate.environments.hosting import variables
from waystate.environments.hosting.strays import MARK
from waystate.environments.mcp import is_url
from waystate.environments.tools import content
from waystate.environments.tools.results import Result, failure
from waystate.errors import EnvironmentCrash, EnvironmentFailure, one_line
from waystate.model.keys import Keys
from waystate.v1.world_pb2 import Tool

T = TypeVar("T")

MAX_TOOLS = 1000

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 5
_EVENT_BYTES = 64 * 2**20
"""The SDK's own limit is less than one screenshot."""
_LOST = ("SSE stream failed", "Unexpected content type", "Failed to parse")
"""The SDK reports these as it does a server's own errors."""
_ABOUT_THE_CALL = (HTTPStatus.OK, HTTPStatus.BAD_REQUEST, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
"""An error with any other status is not the agent's to mend."""


@dataclass
class ServerTool:
    tool: Tool
    name: str
    """As its server knows it."""
    connection: "Connection"

    async def __call__(self, arguments: dict[str, Any]) -> Result:
        return await self.connection.call(self.name, arguments)


class Connection:
    """The SDK's contexts must be left by the task that entered them, so a task of their own holds them open."""

    def __init__(self, server: str) -> None:
        self._server = server
        self._log = tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace")  # noqa: SIM115
        self._client: asyncio.Future[Client] = asyncio.Future()
        self._tools: list[types.Tool] | None = None
        self._status: int = HTTPStatus.OK
        """Of the last request over HTTP, which the SDK does not pass on."""
        self._leave = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(self._log))

    @property
    def instructions(self) -> str:
        """Known once the tools have been listed."""
        return storable(self._client.result().instructions or "").strip()

    async def tools(self) -> list[ServerTool]:
        """As the server lists them now."""
        if self._tools is None:
            self._tools = await self._while_alive("did not start", self._listed())
        else:
            # The calls have been made, so their results must stand. If the server has gone, the next call says so.
            with contextlib.suppress(EnvironmentFailure):
                self._tools = await self._while_alive("did not list its tools", self._listed())
        if len(self._tools) > MAX_TOOLS:
            raise EnvironmentFailure(f"the MCP server {self._server} lists more than {MAX_TOOLS:,} tools")
        return [
            ServerTool(
                Tool(
                    name=listed.name,
                    description=(listed.description or "").strip(),
                    parameters=json.dumps(listed.input_schema, ensure_ascii=False),
                    read_only=bool(listed.annotations and listed.annotations.read_only_hint),
                ),
                listed.name,
                self,
            )
            for listed in self._tools
        ]

    async def call(self, name: str, arguments: dict[str, Any]) -> Result:
        return await self._while_alive(f"failed in {name}", self._called(name, arguments))

    async def aclose(self) -> None:
        self._leave.set()
        with (
            self._log,
            contextlib.suppress(Exception),
        ):  # Its failure has been reported, or no longer matters.
            await asyncio.wait_for(self._holder, _CLOSE_SECONDS)

    async def _hold(self, log: TextIO) -> None:
        try:
            await self._speak("auto", log)
        except* ConnectionClosedError:
            if self._client.done():
                raise
            # Some older servers end at the SDK's first request, which asks whether they need a handshake.
            await self._speak("legacy", log)

    async def _speak(self, mode: str, log: TextIO) -> None:
        async with contextlib.AsyncExitStack() as stack:
            # A result that misses its schema is still what the call returned.
            client = Client(
                await self._transport(stack, log), mode=mode, cache=None, validate_tool_results=False
            )
            self._client.set_result(await stack.enter_async_context(client))
            await self._leave.wait()

    async def _transport(self, stack: contextlib.AsyncExitStack, log: TextIO) -> Transport:
        if is_url(self._server):
            headers = {"Authorization": f"Bearer {key}"} if (key := Keys(None).of_tool(self._server)) else {}
            # For a call, step_timeout is the deadline.
            timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
            http = httpx2.AsyncClient(
                headers=headers, timeout=timeout, trust_env=False, event_hooks={"response": [self._heard]}
            )
            await stack.enter_async_context(http)
            return streamable_http_client(self._server, http_client=http, max_sse_event_size=_EVENT_BYTES)
        program, *arguments = shlex.split(self._server)
        # The SDK adds HOME, LOGNAME, PATH, SHELL, TERM and USER. By these two we clean up after the server.
        ours = {name: os.environ[name] for name in ("TMPDIR", MARK) if name in os.environ}
        started = StdioServerParameters(
            command=program, args=arguments, env=variables.listed() | ours, encoding_error_handler="replace"
        )
        return stdio_client(started, log)

    async def _heard(self, response: httpx2.Response) -> None:
        if response.request.method == "POST" and response.status_code != HTTPStatus.ACCEPTED:
            self._status = response.status_code

    async def _listed(self) -> list[types.Tool]:
        client = await asyncio.shield(self._client)
        found = (page := await client.list_tools()).tools
        while page.next_cursor and len(found) <= MAX_TOOLS:
            page = await client.list_tools(cursor=page.next_cursor)
            found += page.tools
        return found

    async def _called(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except ValueError as error:
            return failure(f"the arguments cannot be sent as JSON: {error}")
        try:
            result = await self._client.result().call_tool(name, arguments)
        except InputRequiredRoundsExceededError:
            return failure("the server went on asking for more input, and gave no result.")
        except MCPError as error:
            is_lost = isinstance(error, ConnectionClosedError) or error.message.startswith(_LOST)
            if is_lost or self._status not in _ABOUT_THE_CALL:
                raise
            return failure(one_line(error.message, 2000))
        said = content.result_of(result.model_dump(mode="json", by_alias=True, exclude_unset=True))
        return failure(said.text)._replace(images=said.images) if result.is_error else said

    async def _while_alive(self, failed: str, request: Coroutine[Any, Any, T]) -> T:
        """If the transport breaks, the SDK leaves a request waiting for ever."""
        asked = asyncio.create_task(request)
        try:
            await asyncio.wait([asked, self._holder], return_when=asyncio.FIRST_COMPLETED)
            if not asked.done():
                self._holder.result()
            return asked.result()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            problem = one_line(str(cause).partition("\n")[0], 200) or type(cause).__name__
            problem += f" (HTTP {self._status})" if self._status != HTTPStatus.OK else ""
            # A call can bring down a command of the episode's own. A server elsewhere fails for reasons of its own.
            raise (EnvironmentFailure if is_url(self._server) else EnvironmentCrash)(
                f"the MCP server {self._server} {failed}: {problem}{self._last_words()}"
            ) from None
        finally:
            asked.cancel()

    def _last_words(self) -> str:
        self._log.seek(0)
        last = ""
        for line in self._log:
            last = line.strip() or last
        return f"; it last wrote: {one_line(last, 200)}" if last else ""
