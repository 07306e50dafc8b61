"""An episode's tools as an MCP server. Importing the SDK takes long, so only those who need it import this."""

import base64
import json
from collections.abc import Iterable, MutableMapping
from typing import Any

from mcp import types
from mcp.server.lowlevel import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from waystate.gateway.apis.translation import NO_PARAMETERS, written
from waystate.gateway.served import Served
from waystate.v1.gateway_pb2 import CallToolResponse
from waystate.v1.origin_pb2 import ToolCall


class ToolServer:
    def __init__(self, episode: Served, *, has_tools: bool) -> None:
        self._episode = episode
        self._has_tools = has_tools
        self._server = Server[Any](
            "waystate",
            on_list_tools=self._list,
            on_call_tool=self._call,
            get_tool_input_schema=lambda _: None,  # Or the SDK would list the tools before each call.
        )
        self._server.middleware.clear()  # It would trace each call, as the runner does already.

    async def answer(
        self, method: str, headers: Iterable[tuple[bytes, bytes]], body: bytes
    ) -> tuple[int, bytes]:
        """A status and JSON. The SDK's server is an ASGI application, which here has no session and no stream."""
        scope = {"type": "http", "method": method, "path": "/", "query_string": b""}
        sent: list[MutableMapping[str, Any]] = []

        async def receive() -> dict[str, Any]:
            return {"type": "http.request", "body": body}

        async def send(message: MutableMapping[str, Any]) -> None:
            sent.append(message)

        manager = StreamableHTTPSessionManager(
            self._server, json_response=True, stateless=True, max_request_body_size=len(body) + 1
        )
        async with manager.run():
            await manager.handle_request(
                scope | {"headers": [(k.lower(), v) for k, v in headers]}, receive, send
            )
        return sent[0]["status"], b"".join(message.get("body", b"") for message in sent)

    async def _list(self, *_: object) -> types.ListToolsResult:
        return types.ListToolsResult(
            tools=[
                types.Tool(
                    name=tool.name,
                    description=tool.description,
                    # MCP demands the type, which a schema elsewhere may leave out.
                    input_schema=(json.loads(tool.parameters or "{}") or NO_PARAMETERS) | {"type": "object"},
                    annotations=types.ToolAnnotations(read_only_hint=tool.read_only),
                )
                for tool in (await self._episode.tools() if self._has_tools else ())
            ]
        )

    async def _call(self, _: object, asked: types.CallToolRequestParams) -> types.CallToolResult:
        result = CallToolResponse(text="This environment has no tools.", failed=True)
        if self._has_tools:
            result = await self._episode.call(
                ToolCall(name=asked.name, arguments=written(asked.arguments or {}))
            )
        images = [
            types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.media_type)
            for image in result.images
        ]
        text = [types.TextContent(text=result.text)] if result.text or not images else []
        return types.CallToolResult(content=[*text, *images], is_error=result.failed)
