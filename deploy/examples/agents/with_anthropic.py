"""A loop on Anthropic's SDK and the MCP client, which streams from the Messages API."""

import asyncio
import os
import sys

from anthropic import AsyncAnthropic
from mcp import Client

INSTRUCTIONS = "You are a helpful assistant. Use your tools to look things up and to act."
TOOL_SECONDS = 300


async def main(goal: str) -> str:
    async with (
        AsyncAnthropic() as claude,
        Client(os.environ["WAYSTATE_MCP_URL"], read_timeout_seconds=TOOL_SECONDS) as server,
    ):
        tools = [
            {"name": tool.name, "description": tool.description or "", "input_schema": tool.input_schema}
            for tool in (await server.list_tools()).tools
        ]
        messages = [{"role": "user", "content": goal}]
        while True:
            async with claude.messages.stream(
                model="claude-sonnet-5", max_tokens=4096, system=INSTRUCTIONS, tools=tools, messages=messages
            ) as stream:
                reply = await stream.get_final_message()
            if reply.stop_reason != "tool_use":
                return "".join(block.text for block in reply.content if block.type == "text")
            results = [await use(server, block) for block in reply.content if block.type == "tool_use"]
            messages.append({"role": "assistant", "content": reply.content})
            messages.append({"role": "user", "content": results})


async def use(server: Client, call) -> dict:
    result = await server.call_tool(call.name, call.input)
    text = "\n".join(part.text for part in result.content if part.type == "text")
    return {"type": "tool_result", "tool_use_id": call.id, "content": text, "is_error": result.is_error}


if __name__ == "__main__":
    print(asyncio.run(main(sys.stdin.read())))
