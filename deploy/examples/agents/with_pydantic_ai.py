"""An agent on Pydantic AI, which speaks the Responses API."""

import asyncio
import os
import sys

from pydantic_ai import Agent
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.openai import OpenAIResponsesModel

INSTRUCTIONS = "You are a helpful assistant. Use your tools to look things up and to act."
TOOL_SECONDS = 300


async def main(goal: str) -> str:
    server = MCPToolset(os.environ["WAYSTATE_MCP_URL"], init_timeout=TOOL_SECONDS, read_timeout=TOOL_SECONDS)
    model = OpenAIResponsesModel("gpt-5-mini")
    async with Agent(model, instructions=INSTRUCTIONS, toolsets=[server], retries=3) as agent:
        return (await agent.run(goal)).output


if __name__ == "__main__":
    print(asyncio.run(main(sys.stdin.read())))
