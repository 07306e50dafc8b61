"""An agent on the OpenAI Agents SDK, which speaks the Responses API."""

import asyncio
import os
import sys

from agents import Agent, RunConfig, Runner
from agents.mcp import MCPServerStreamableHttp

INSTRUCTIONS = "You are a helpful assistant. Use your tools to look things up and to act."
TOOL_SECONDS = 300


async def main(goal: str) -> str:
    params = {"url": os.environ["WAYSTATE_MCP_URL"], "timeout": TOOL_SECONDS}
    async with MCPServerStreamableHttp(
        params, cache_tools_list=True, client_session_timeout_seconds=TOOL_SECONDS
    ) as server:
        agent = Agent(name="Assistant", instructions=INSTRUCTIONS, mcp_servers=[server])
        # By default the SDK uploads traces to OpenAI, and gives up when the model names an unknown tool.
        config = RunConfig(tracing_disabled=True, tool_not_found_behavior="return_error_to_model")
        return (await Runner.run(agent, goal, run_config=config)).final_output


if __name__ == "__main__":
    print(asyncio.run(main(sys.stdin.read())))
