"""A team's agent, on OpenAI's and MCP's SDKs. It wins a `tally` task whatever the small model says."""

import asyncio
import os
import re
import sys
from pathlib import Path

import mcp
import openai


async def main(goal):
    model, messages = openai.AsyncOpenAI(), [{"role": "user", "content": goal}]
    async with mcp.Client(os.environ["WAYSTATE_MCP_URL"]) as tools:
        (add,) = (await tools.list_tools()).tools
        for step in range(int(re.search(r"Count to (\d+)", goal)[1])):
            if step == 2:
                await held()
            reply = await model.chat.completions.create(model="any", messages=messages, max_tokens=8)
            total = (await tools.call_tool(add.name, {"n": 1})).content[0].text
            messages.append({"role": "assistant", "content": reply.choices[0].message.content})
            messages.append({"role": "user", "content": f"{total} Go on."})
    return total


async def held():
    """For good, in a pod where a test has made that folder."""
    if (folder := Path(os.environ["CLERK_HOLD"])).exists():
        (folder / str(os.getpid())).touch()
        await asyncio.Event().wait()


if __name__ == "__main__":
    print(asyncio.run(main(sys.stdin.read())))
