"""The model service against llama.cpp and OpenVINO GenAI, all with 8-bit weights.

    python tests/benchmarks/model.py [MODEL] [--tiny]

Every measurement starts a server of its own, so its cache is empty. If it is interrupted, it goes on after the
last measurement that was finished. Each ratio is against the peer that is fastest on that measure.
"""

import argparse
import asyncio
import json
import random
import time
from typing import NamedTuple

from replaying import Results, calls_of
from servers import SLOTS, LlamaCpp, LlamaCppGuessing, OpenVino, OpenVinoGuessing, Ours

import waystate
from waystate.spec import DEFAULT_MODEL


class Size(NamedTuple):
    episodes: int = SLOTS
    episodes_alone: int = 3
    horizon: int = 8
    words: int = 256
    short_reply: int = 32
    orders: int = 46
    """About 2,000 tokens."""
    long_reply: int = 200


TINY = Size(episodes=2, episodes_alone=1, horizon=1, words=8, short_reply=2, orders=1, long_reply=4)
ESSAY = "Leave the orders aside. Write an essay of 600 words on how rivers have shaped the growth of cities."
COPY = "Write out all the orders again, exactly as they are, but with each status changed to closed."


async def timed(*requests):
    began = time.perf_counter()
    return await asyncio.gather(*requests), time.perf_counter() - began


async def prompt(server, *chat):
    (usage,), seconds = await timed(server.say(*chat, max_tokens=1))
    return round(usage["prompt_tokens"] / seconds, 1)


async def calls(server, episodes, at_once):
    """Each episode's calls are sent in their order."""
    waiting = iter(episodes)

    async def work():
        for episode in waiting:
            for call, choices, _ in episode:
                await server.replay(call, choices)

    _, seconds = await timed(*(work() for _ in range(at_once)))
    return round(sum(map(len, episodes)) / seconds, 4)


async def replies(server, chats, length):
    """Tokens a second after each reply's first, with the prompts in the cache."""

    def written(tokens):
        return timed(*(server.say(*chat, max_tokens=tokens) for chat in chats))

    await written(1)
    (_, first), (usages, seconds) = await written(1), await written(length)
    assert all(usage["completion_tokens"] >= length for usage in usages), f"a reply ended early: {usages}"
    return round(sum(usage["completion_tokens"] - 1 for usage in usages) / (seconds - first), 2)


async def short_requests(server, size):
    text = " ".join(
        random.Random(0).choices("the a of red key door room open take you".split(), k=size.words)
    )
    topics = "bread tides chess glaciers bees jazz bridges comets".split()

    essays = [("You write well.", f"Write an essay of 600 words on {topic}.") for topic in topics]
    return {
        "short_prompt": await prompt(server, text),
        "eight_replies": await replies(server, essays, size.short_reply),
    }


async def long_requests(server, size):
    """The first reply has nothing to copy from the prompt, and the second has much."""
    text = orders(size.orders)
    return {
        "long_prompt": await prompt(server, text, ESSAY),
        "long_reply": await replies(server, [(text, ESSAY)], size.long_reply),
        "copied_reply": await replies(server, [(text, COPY)], size.long_reply),
    }


def orders(count):
    chance = random.Random(0)
    things = "kettle lamp rug desk mirror blanket toaster shelf clock vase".split()
    cities = "Lisbon Oslo Nairobi Lima Osaka Perth Quebec Delhi".split()
    return "\n".join(
        json.dumps(
            {
                "order": chance.randrange(10_000, 99_999),
                "item": chance.choice(things),
                "price": chance.randrange(500, 30_000) / 100,
                "ship_to": chance.choice(cities),
                "status": chance.choice(["paid", "packed", "delayed"]),
            }
        )
        for _ in range(count)
    )


def measures(episodes, size):
    async def together(server):
        return {"calls_at_once": await calls(server, episodes, SLOTS)}

    async def alone(server):
        return {"calls_alone": await calls(server, episodes[: size.episodes_alone], 1)}

    return {
        "long": lambda server: long_requests(server, size),
        "short": lambda server: short_requests(server, size),
        "alone": alone,
        "together": together,
    }


async def measured(kind, model, measure):
    async with kind.started(model, "int8") as server:
        return await measure(server)


def main(model, tiny):
    size, results = TINY if tiny else Size(), Results(f"model-{model}{'-tiny' * tiny}")
    if "run" not in results:
        played = {"episodes": size.episodes, "seed": 1000, "horizon": size.horizon}
        brief = {"model.max_tokens": 4} if tiny else {}
        results["run"] = waystate.run(brief, env="twx:twc", model=model, **played).run
    episodes = [calls_of(episode) for episode in waystate.load(results["run"]).episodes]
    figures = {}
    for name, measure in measures(episodes, size).items():
        guessing = (LlamaCppGuessing, OpenVinoGuessing) if name == "long" else ()
        for kind in (Ours,) if tiny else (Ours, LlamaCpp, OpenVino, *guessing):
            if (key := f"{kind.__name__} {name}") not in results:
                results[key] = asyncio.run(measured(kind, model, measure))
            print(key, results[key], flush=True)
            for figure, value in results[key].items():
                figures.setdefault(figure, {})[kind.__name__] = value
    ratios = {
        figure: round(ours / max(peers), 2)
        for figure, (ours, *peers) in zip(figures, map(dict.values, figures.values()), strict=True)
        if peers
    }
    counted = {"calls": sum(map(len, episodes))}
    print(json.dumps(counted | figures | {"ratios": ratios, "ratio": ratios.get("calls_at_once")}))
    results.path.unlink()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    parser.add_argument("--tiny", action="store_true")
    main(**vars(parser.parse_args()))
