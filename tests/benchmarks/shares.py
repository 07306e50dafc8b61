"""How runs share a runner: behind a run of 10,000 slow episodes come single episodes, and then two equal runs."""

import asyncio
import contextlib
import json
import sys
import tempfile
import time
from pathlib import Path

from instant import ROLES, SPEC

from harness.support import Cluster
from waystate.bus import queue
from waystate.bus.connection import connect
from waystate.journal import new_run_id
from waystate.journal.jetstream import StreamJournal
from waystate.spec.files import spec_from
from waystate.spec.runs import RunEntry

SLOTS, SECONDS, SINGLES, EQUAL_EPISODES = (2, 0.5, 1, 2) if "--tiny" in sys.argv else (8, 4, 20, 40)
SLOW = SPEC | {"horizon": 1, "realizer.implementation": "dice", "realizer.options.pause": SECONDS}


async def submit(bus, **settings):
    spec = spec_from({}, SLOW, settings)
    await queue.submit(bus, RunEntry(spec=spec.model_dump_json()), run_id := new_run_id())
    return run_id, time.time()


async def spans(store, run_id, count=0):
    """When each finished episode began and ended, once there are `count` of them."""
    while (await store.tally(run_id)).episodes < count:
        await asyncio.sleep(0.2)
    episodes = (await store.run(run_id)).scored
    assert len(episodes) >= count
    records = [await store.records(episode.id) for episode in episodes]
    return [(each[0].time, each[-1].time) for each in records]


async def measure(url):
    async with connect(url, "shares") as bus:
        store, singles = StreamJournal(bus), []
        for _ in range(SLOTS):  # So that the slots become free one at a time.
            await submit(bus)
            await asyncio.sleep(SECONDS / SLOTS)
        large, _ = await submit(bus, episodes=1250 * SLOTS, concurrency=4096)
        await spans(store, large, SLOTS)
        for _ in range(SINGLES):
            run_id, submitted = await submit(bus, **{"realizer.options.pause": 0})
            ((began, _),) = await spans(store, run_id, 1)
            singles.append((submitted, began))
        first, since = await submit(bus, episodes=EQUAL_EPISODES, concurrency=EQUAL_EPISODES)
        second, _ = await submit(bus, episodes=EQUAL_EPISODES, concurrency=EQUAL_EPISODES)
        took = [
            max(end for _, end in await spans(store, run, EQUAL_EPISODES)) - since for run in (first, second)
        ]
        others = await spans(store, large)
    passed = [sum(submitted < other < began for other, _ in others) for submitted, began in singles]
    freed = [began - min(end for _, end in others if end > submitted) for submitted, began in singles]
    return {
        "episodes_that_began_ahead_of_a_single": passed,
        "seconds_from_a_free_slot": sorted(round(seconds, 3) for seconds in freed),
        "seconds_of_equal_runs": [round(seconds, 1) for seconds in took],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as cluster:
        cluster.serve(*ROLES)
        cluster.serve("runner", flags=[f"--concurrency={SLOTS}"])
        print(json.dumps(asyncio.run(measure(cluster.url))))
