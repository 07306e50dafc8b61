"""Steps a second on the bus, against LangGraph and against NATS with nothing on top.

LangGraph runs its nodes in its own process, and checkpoints to SQLite in its default, asynchronous way. Neither store
syncs to disk on a write. They take turns, and each figure is the median of three rounds. Then `long_episode` times
the steps of a tool episode. `--tiny` only shows that all of ours still runs.
"""

import argparse
import asyncio
import json
import multiprocessing
import os
import statistics
import tempfile
import time
from typing import TypedDict

import instant
import long_episode
import nats

os.environ["LANGSMITH_TRACING"] = "false"

AT_ONCE, STEPS, STEPS_ALONE, ROUNDS = 128, 50, 500, 3
TOOL_STEPS, TOOL_EPISODES = 100, 9
CALLS = ("realize", "decide", "validate")


class Loop(TypedDict):
    count: int
    observation: str
    beliefs: dict
    action: str
    probe: str
    k: int


async def realize(state):
    return {"action": "tick"}


async def decide(state):
    return {"probe": ""}


async def act(state):
    count = state["count"] + 1
    return {"count": count, "observation": f"The count is {count}.", "beliefs": {"count": str(count)}}


async def validate(state):
    return {"k": 0}


async def whole_step(state):
    return await realize(state) | await decide(state) | await act(state) | await validate(state)


async def rate(episode, at_once=AT_ONCE, steps=STEPS):
    began = time.perf_counter()
    await asyncio.gather(*map(episode, range(at_once)))
    return round(at_once * steps / (time.perf_counter() - began))


async def langgraph(*nodes):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import END, StateGraph

    first, last = nodes[0].__name__, nodes[-1].__name__
    graph = StateGraph(Loop).add_sequence(nodes).set_entry_point(first)
    graph.add_conditional_edges(last, until_done(first, END))
    with tempfile.TemporaryDirectory() as folder:
        async with AsyncSqliteSaver.from_conn_string(f"{folder}/checkpoints.db") as saver:
            await saver.setup()
            await saver.conn.execute("PRAGMA synchronous = OFF")
            loop = graph.compile(checkpointer=saver)

            async def episode(index):
                config = {"configurable": {"thread_id": str(index)}, "recursion_limit": 10 * STEPS}
                assert (await loop.ainvoke({"count": 0}, config))["count"] == STEPS

            return await rate(episode)


def until_done(again, end):
    async def choose(state):
        return again if state["count"] < STEPS else end

    return choose


def echo(url, name, ready):
    async def serve():
        async def answer(message):
            await client.publish(message.reply, message.data)

        client = await nats.connect(url)
        await client.subscribe(f"bare.call.{name}", "bare", answer)
        await client.flush()
        ready.release()
        await asyncio.Event().wait()

    asyncio.run(serve())


async def bare_bus(url, at_once, steps):
    client, body = await nats.connect(url), bytes(200)
    js = client.jetstream()
    await js.add_stream(name="BARE", subjects=["bare.journal.*"])

    async def episode(index):
        for _ in range(steps):
            for name in CALLS:
                await client.request(f"bare.call.{name}", body, timeout=5)
            await js.publish(f"bare.journal.{index}", body)

    try:
        return await rate(episode, at_once, steps)
    finally:
        await client.close()


def short_steps(tiny):
    at_once, steps, alone, rounds = (4, 5, 5, 1) if tiny else (AT_ONCE, STEPS, STEPS_ALONE, ROUNDS)
    context = multiprocessing.get_context("spawn")
    with instant.stack() as cluster:
        ready = context.Semaphore(0)
        for name in CALLS:
            context.Process(target=echo, args=(cluster.url, name, ready), daemon=True).start()
            assert ready.acquire(timeout=30)
        peers = {
            "langgraph": lambda: asyncio.run(langgraph(realize, decide, act, validate)),
            "langgraph_one_node": lambda: asyncio.run(langgraph(whole_step)),
        }
        contenders = {
            "waystate": lambda: instant.steps_per_second(cluster, at_once, at_once, steps),
            **({} if tiny else peers),
            "bare_bus": lambda: asyncio.run(bare_bus(cluster.url, at_once, steps)),
            "alone": lambda: instant.steps_per_second(cluster, 1, 1, alone),
            "bare_bus_alone": lambda: asyncio.run(bare_bus(cluster.url, 1, alone)),
        }
        found = [{name: measure() for name, measure in contenders.items()} for _ in range(rounds)]
        for child in multiprocessing.active_children():
            child.kill()
    rates = {name: statistics.median(each[name] for each in found) for name in contenders}
    ours_alone, bare_alone = (round(1000 / rates.pop(name), 2) for name in ("alone", "bare_bus_alone"))
    return {
        "steps_per_second": rates,
        "ms_per_step_alone": ours_alone,
        "bare_ms_alone": bare_alone,
        "share_of_bare_bus": round(rates["waystate"] / rates["bare_bus"], 3),
        "ratio": None if tiny else round(rates["waystate"] / max(rates[name] for name in peers), 2),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="a few steps, and no LangGraph")
    tiny = parser.parse_args().tiny
    figures = short_steps(tiny)
    steps, episodes = (10, 1) if tiny else (TOOL_STEPS, TOOL_EPISODES)
    tools = {"steps": steps, "result_bytes": long_episode.Pages.result_bytes} | long_episode.measure(
        steps, episodes
    )
    print(json.dumps({"tool_episode": tools} | figures))


if __name__ == "__main__":
    main()
