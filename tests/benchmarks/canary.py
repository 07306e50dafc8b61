"""How often `route canary --judge` is wrong: 20 seeded trials for each of three validators on a real bus,
and then many more of the rule alone, on simulated episodes. Both are run with and without repeats.
"""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

import instant  # noqa: F401 (it makes the plug-ins of the tests findable)
from testing_ladder import SPEC

from harness.support import Cluster, eventually
from samples.canaries import simulated
from waystate.bus import routes
from waystate.bus.connection import connect
from waystate.bus.verdicts import Rule
from waystate.running import launch
from waystate.running.progress import Progress
from waystate.spec.files import spec_from

TINY = "--tiny" in sys.argv
TRIALS, SIMULATED_TRIALS, REPEATS = (1, 1, (1,)) if TINY else (20, 400, (1, 4))
LAPSES = {"worse": 0.5} if TINY else {"worse": 0.5, "equal": 0, "subtle": 0.1}
"""How often each variant passes a step that failed."""


async def trial(bus, variant, seed, repeats):
    """The change that ended it, and the episodes that were played."""
    await routes.change(bus, "validator", "switch", lambda route: route.switched("default"))
    await routes.change(bus, "validator", "canary", lambda route: route.with_canary(variant, 50, Rule()))
    progress = Progress()
    progress.run_id = f"{variant}_{repeats}_{seed}"  # Which episodes the canary gets depends on it.
    spec = spec_from(
        {}, SPEC, {"episodes": 10_000, "repeats": repeats, "concurrency": 32, "seed": 10_000 * seed}
    )
    running = asyncio.create_task(launch.execute(spec, progress, bus.address))

    async def judged():
        return (last := (await routes.current(bus)).last).reason and last

    change = await eventually(judged, 600)
    running.cancel()
    await asyncio.wait([running])
    return change, progress.run.scored


async def measure(url, variant, repeats):
    async with connect(url, "canary") as bus:
        changes, played = zip(
            *[await trial(bus, variant, seed, repeats) for seed in range(TRIALS)], strict=True
        )
    arms = [[e.success for run in played for e in run if bool(e.variants) == is_] for is_ in (False, True)]
    counts = [int(change.reason.split()[2]) for change in changes]
    return {
        **Counter(change.action for change in changes),
        "success": [round(statistics.fmean(arm), 3) for arm in arms],
        "canary_tasks": [min(counts), statistics.median(counts), max(counts)],
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as cluster:
        cluster.serve("proposer", "realizer", "validator", "runner")
        for name, lapses in LAPSES.items():
            cluster.serve(
                "validator", flags=[f"--variant={name}", f"--set=validator.options.lapses={lapses}"]
            )
            for repeats in REPEATS:
                found = asyncio.run(measure(cluster.url, name, repeats))
                print(json.dumps({"variant": name, "repeats": repeats} | found), flush=True)
    for weight, repeats in ((50, 1), (50, 10), (10, 10)):
        for rates in ((0.5, 0.5), (0.9, 0.9), (0.5, 0.4), (0.9, 0.8), (0.5, 0.3)):
            trials = (simulated(seed, *rates, weight, repeats=repeats) for seed in range(SIMULATED_TRIALS))
            actions, counts = zip(*trials, strict=True)
            found = {"weight": weight, "repeats": repeats, "success": rates}
            print(
                json.dumps(found | {"canary_tasks": statistics.median(counts)} | Counter(actions)), flush=True
            )
