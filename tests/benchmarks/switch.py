"""How long after a switch between the `llm` and `nli` validators an episode still starts with the old one.

Both have real models, and eight episodes run at once. The delay counts from the request to switch, and ends at the
first record of the last episode that has the old variant.
"""

import argparse
import asyncio
import contextlib
import itertools
import json
import sys
import tempfile
import time
from pathlib import Path

import instant

from harness.support import SMALL_MODEL, Cluster, eventually
from waystate.bus import routes
from waystate.bus.connection import connect
from waystate.journal.jetstream import StreamJournal
from waystate.running import launch
from waystate.running.progress import Progress
from waystate.spec.files import spec_from

SWITCHES, EPISODES_BETWEEN, AT_ONCE = (1, 2, 1) if "--tiny" in sys.argv else (6, 24, 8)
SPEC = instant.SPEC | {"validator.implementation": "llm", "horizon": 1}
SPEC |= {"episodes": 10**6, "concurrency": AT_ONCE}


async def measure(url):
    progress, switches = Progress(), []
    running = asyncio.create_task(launch.execute(spec_from({}, SPEC), progress, url))
    async with connect(url, "switch") as bus:
        for name in itertools.islice(itertools.cycle(["nli", "default"]), SWITCHES + 1):
            enough = len(progress.episodes) + EPISODES_BETWEEN
            await eventually(lambda enough=enough: len(progress.episodes) > enough, 300)
            switches.append((time.time(), name))
            await routes.change(bus, "validator", "switch", lambda route, name=name: route.switched(name))
        episodes = progress.run.episodes
        running.cancel()
        await asyncio.wait([running])
        starts = [
            ((await StreamJournal(bus).records(e.id))[0].time, e.variants.get("validator", ["default"]))
            for e in episodes
        ]
    late = [
        began - asked
        for (asked, name), (until, _) in itertools.pairwise(switches)
        for began, variants in starts
        if asked < began < until and variants != [name]
    ]
    failed = sum(episode.success is None or bool(episode.fallbacks) for episode in episodes)
    on_nli = sum(variants == ["nli"] for _, variants in starts)
    return {
        "episodes": len(episodes),
        "on_nli": on_nli,
        "failed": failed,
        "slowest": round(max(late, default=0), 3),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--model", default=SMALL_MODEL, help="of the llm validator")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as cluster:
        (model,) = cluster.serve("model", flags=[f"--model={asked.model}"])
        cluster.serve(*instant.ROLES, "runner", flags=[f"--base-url={model.address}"])
        cluster.serve("validator", flags=["--variant=nli", "--set=validator.implementation=nli"])
        print(json.dumps(asyncio.run(measure(cluster.url))))
