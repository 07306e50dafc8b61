"""An MCP server on the official SDK. It notes each payment in the file that it is given.

With `http` as a further argument, it listens on loopback and prints its port.
"""

import asyncio
import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.fastmcp import Context, FastMCP, Image
from mcp.types import ToolAnnotations

server = FastMCP("bank", log_level="CRITICAL", json_response=True)


@server.tool(annotations=ToolAnnotations(readOnlyHint=True))
def variable(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
def token(context: Context) -> str:
    return context.request_context.request.headers.get("authorization", "none")


@server.tool()
def chart() -> Image:
    return Image(data=b"png", format="png")


@server.tool()
async def pay(to: str, then: str = "return") -> str:
    with Path(sys.argv[1]).open("a") as payments:
        print(to, os.getpid(), file=payments)
    if then == "die":
        print("the vault is on fire", file=sys.stderr, flush=True)
        os._exit(1)
    if then == "hang":
        await asyncio.Event().wait()
    return f"Paid {to}."


if sys.argv[2:] == ["http"]:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    uvicorn.Server(uvicorn.Config(server.streamable_http_app(), log_level="critical")).run([listener])
else:
    server.run()
