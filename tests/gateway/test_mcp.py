"""An episode's tools, under the MCP SDK's own clients."""

import asyncio
import base64
import json
import subprocess
import sys

import mcp
import pytest

from fakes.served import Episode, admitted
from harness.support import eventually, openenv_python
from waystate.gateway import front
from waystate.v1.gateway_pb2 import CallToolResponse
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Image, Tool

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
CALL = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "add", "arguments": {"n": 1}}}
OLD_CLIENT = """
import asyncio, sys
from mcp import ClientSession
from mcp.client.streamable_http import streamable_http_client

async def main():
    async with streamable_http_client(sys.argv[1]) as (read, write, _), ClientSession(read, write) as session:
        await session.initialize()
        name = (await session.list_tools()).tools[0].name
        print(name, (await session.call_tool(name, {"n": 1})).content[0].text)

asyncio.run(main())
"""


@pytest.fixture
async def episode():
    async with admitted(has_tools=True) as episode:
        episode.offered = [
            Tool(name="add", description="Adds.", parameters=json.dumps(SCHEMA)),
            Tool(name="look", read_only=True),
        ]
        episode.result = CallToolResponse(text="2")
        yield episode


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_tools_are_listed_and_called(episode, mode):
    async with mcp.Client(episode.access.mcp_url, mode=mode) as client:
        add, look = (await client.list_tools()).tools
        assert (add.name, add.description, add.input_schema) == ("add", "Adds.", SCHEMA)
        assert (add.annotations.read_only_hint, look.annotations.read_only_hint) == (False, True)
        result = await client.call_tool("add", {"n": "é"})
        assert ([part.text for part in result.content], result.is_error) == (["2"], False)
        episode.result = CallToolResponse(failed=True, images=[Image(media_type="image/png", data=b"\x89")])
        result = await client.call_tool("unknown")
    (image,) = result.content
    assert (result.is_error, image.mime_type, base64.b64decode(image.data)) == (True, "image/png", b"\x89")
    assert episode.called == [
        ToolCall(name="add", arguments='{"n": "é"}'),
        ToolCall(name="unknown", arguments="{}"),
    ]


@pytest.mark.slow
async def test_a_client_of_version_1_works(episode):
    command = [openenv_python(), "-c", OLD_CLIENT, episode.access.mcp_url]
    assert await asyncio.to_thread(subprocess.check_output, command, text=True) == "add 2\n"


async def test_an_episode_without_tools_lists_none(episode):
    async with (
        episode.front.admitting(episode, has_tools=False) as access,
        mcp.Client(access.mcp_url) as client,
    ):
        assert (await client.list_tools()).tools == []
        assert (await client.call_tool("add")).is_error and not episode.called


async def test_a_slow_call_is_kept_alive(episode, monkeypatch):
    monkeypatch.setattr(front, "QUIET_SECONDS", 0.01)
    episode.gate.clear()
    async with episode.http.stream("POST", episode.access.mcp_url, json=CALL) as reply:
        episode.gate.set()
        assert json.loads(await reply.aread())["result"]["content"][0]["text"] == "2"


async def test_a_call_ends_with_its_episode(episode):
    (other := Episode()).gate.clear()
    async with episode.front.admitting(other, has_tools=True) as access:
        waiting = asyncio.create_task(episode.http.post(access.mcp_url, json=CALL))
        await eventually(lambda: other.called)
    assert other.cancelled == 1
    for reply in (await waiting, await episode.http.post(access.mcp_url, json=CALL)):
        assert reply.status_code == 401 and "has ended" in reply.json()["error"]["message"]


@pytest.mark.parametrize("version", ["2025-06-18", "2026-07-28"])
async def test_a_malformed_request_reaches_no_tool(episode, version):
    good, headers = json.dumps(CALL), {"content-type": "application/json", "mcp-protocol-version": version}
    bad = [good.replace('"n": 1', f'"n": {value}') for value in ("NaN", "1e999", '"\\ud800"', "[" * 999)]
    for body in ["", "[]", "{}", "1", good.replace('{"n": 1}', "[]"), *bad]:
        reply = await episode.http.post(episode.access.mcp_url, content=body, headers=headers)
        assert reply.status_code < 500 and reply.json()["error"]["message"]
    assert (await episode.http.get(episode.access.mcp_url)).status_code == 405
    assert not episode.called


def test_the_front_does_not_import_the_sdk():
    code = "import sys, waystate.gateway.front; print(*sys.modules)"
    assert "mcp" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
