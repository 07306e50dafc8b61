"""The client of `gateway.py`. It is also an own agent, whose goal is its settings as JSON."""

import asyncio
import itertools
import json
import os
import secrets
import statistics
import time

import aiohttp

MODEL, LAST_WORD = "instant", "tomorrow."
WARM_UP_CALLS = 32
SYSTEM = "You work at the service desk of a shop. Look an order up before you say anything about it. " * 8
TOOLS = [
    {
        "type": "function",
        "function": {
            "name": f"{verb}_order",
            "description": f"Use this to {verb} one order. It returns the order as it then stands, as JSON.",
            "parameters": {
                "type": "object",
                "properties": {"id": {"type": "string"}, "note": {"type": "string", "description": "Why."}},
                "required": ["id"],
            },
        },
    }
    for verb in ("find", "cancel", "refund", "ship")
]


def body(mark, is_stream):
    """Ten messages and four tools. Only the tools and the system prompt are in any other call."""
    messages = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"Where is order {mark}?"}]
    for name in (f"{mark}-{turn}" for turn in range(4)):
        function = {"name": "find_order", "arguments": json.dumps({"id": name})}
        found = f"Parcel {name} holds a desk lamp and a kettle, and has left the depot. " * 5
        messages += [
            {"role": "assistant", "tool_calls": [{"id": name, "type": "function", "function": function}]},
            {"role": "tool", "tool_call_id": name, "content": found},
        ]
    return json.dumps({"model": MODEL, "messages": messages, "tools": TOOLS, "stream": is_stream}).encode()


async def measure(url, key, at_once, seconds, is_stream):
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    numbers, mark, waits = itertools.count(), secrets.token_hex(4), []

    async def call():
        data, began = body(f"{mark}{next(numbers)}", is_stream), time.perf_counter()
        async with http.post(f"{url}/chat/completions", data=data) as reply:
            text = await reply.text()
        assert reply.status == 200 and LAST_WORD in text and ("[DONE]" in text) == is_stream, text
        return 1000 * (time.perf_counter() - began)

    async def keep_calling():
        while time.perf_counter() < began + seconds:
            waits.append(await call())

    async with aiohttp.ClientSession(headers=headers) as http:
        await asyncio.gather(*(call() for _ in range(WARM_UP_CALLS)))
        began = time.perf_counter()
        await asyncio.gather(*(keep_calling() for _ in range(at_once)))
        rate, tenth = len(waits) / (time.perf_counter() - began), len(waits) // 10 + 1
    parts = {"ms": waits, "first_ms": waits[:tenth], "last_ms": waits[-tenth:]}
    return {"calls": len(waits), "rate": rate} | {k: statistics.median(v) for k, v in parts.items()}


async def main(goal):
    return await measure(os.environ["OPENAI_BASE_URL"], os.environ["OPENAI_API_KEY"], **json.loads(goal))
