"""One episode's connection to one MCP server, through the official SDK. No call is ever sent a second time."""

import asyncio
import contextlib
import json
import os
import shlex
import tempfile
from collections.abc import Coroutine
from dataclasses import dataclass
from typing import Any, TextIO, TypeVar

from waystate import plugins
from waystate.environments.hosting import variables
from waystate.environments.hosting.strays import MARK
from waystate.environments.mcp import is_url
from waystate.environments.tools.results import Result, failure, text_of
from waystate.errors import EnvironmentCrash, EnvironmentFailure, one_line
from waystate.model.keys import Keys
from waystate.v1.world_pb2 import Tool

with plugins.needs_extra("mcp"):
    import httpx
    from mcp import ClientSession, McpError, StdioServerParameters, stdio_client, types
    from mcp.client.streamable_http import streamable_http_client

T = TypeVar("T")

MAX_TOOLS = 1000

_CONNECT_SECONDS = 10
_CLOSE_SECONDS = 5
_LOST = ("Connection closed", "Session terminated")
"""The SDK reports these as it does a server's own errors."""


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
        self._session: asyncio.Future[ClientSession] = asyncio.Future()
        self._leave = asyncio.Event()
        self._holder = asyncio.create_task(self._hold(self._log))

    async def tools(self) -> list[ServerTool]:
        return [
            ServerTool(
                Tool(
                    name=listed.name,
                    description=(listed.description or "").strip(),
                    parameters=json.dumps(listed.inputSchema, ensure_ascii=False),
                    read_only=bool(listed.annotations and listed.annotations.readOnlyHint),
                ),
                listed.name,
                self,
            )
            for listed in await self._while_alive("did not start", self._listed())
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
        async with contextlib.AsyncExitStack() as stack:
            reading, writing, *_ = await self._transport(stack, log)
            self._session.set_result(await stack.enter_async_context(ClientSession(reading, writing)))
            await self._leave.wait()

    async def _transport(self, stack: contextlib.AsyncExitStack, log: TextIO) -> Any:
        if is_url(self._server):
            headers = {"Authorization": f"Bearer {key}"} if (key := Keys(None).of_tool(self._server)) else {}
            timeout = httpx.Timeout(
                None, connect=_CONNECT_SECONDS
            )  # For a call, step_timeout is the deadline.
            http = await stack.enter_async_context(
                httpx.AsyncClient(headers=headers, timeout=timeout, trust_env=False)
            )
            return await stack.enter_async_context(streamable_http_client(self._server, http_client=http))
        program, *arguments = shlex.split(self._server)
        # The SDK adds HOME, LOGNAME, PATH, SHELL, TERM and USER. By these two we clean up after the server.
        ours = {name: os.environ[name] for name in ("TMPDIR", MARK) if name in os.environ}
        started = StdioServerParameters(
            command=program, args=arguments, env=variables.listed() | ours, encoding_error_handler="replace"
        )
        return await stack.enter_async_context(stdio_client(started, log))

    async def _listed(self) -> list[types.Tool]:
        await (session := await self._session).initialize()
        found = (page := await session.list_tools()).tools
        while page.nextCursor and len(found) <= MAX_TOOLS:
            page = await session.list_tools(params=types.PaginatedRequestParams(cursor=page.nextCursor))
            found += page.tools
        if len(found) > MAX_TOOLS:
            raise ValueError(f"it lists more than {MAX_TOOLS:,} tools")
        return found

    async def _called(self, name: str, arguments: dict[str, Any]) -> Result:
        try:
            json.dumps(arguments, ensure_ascii=False, allow_nan=False).encode()
        except ValueError as error:
            return failure(f"the arguments cannot be sent as JSON: {error}")
        try:
            result = await (await self._session).call_tool(name, arguments)
        except McpError as error:
            if error.error.message in _LOST:
                raise
            return failure(one_line(error.error.message, 2000))
        text = text_of(result.model_dump(mode="json"))
        return failure(text) if result.isError else Result(text)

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
