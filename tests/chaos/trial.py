"""Episodes on a bus that is being broken, against the same episodes undisturbed. All of it is on loopback."""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path

sys.path.pop(0)  # This folder.
sys.path.extend([str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "plugin")])
from chaos.partitions import ThreeNodes
from chaos.vandal import ROLES, Vandal
from harness import warm_start
from harness.support import Cluster, of_kind, without_origin
from waystate import journal
from waystate.bus.connection import connect
from waystate.bus.layout import BACKLOG, LEASE_SECONDS, WORKERS
from waystate.journal.files import FileJournal
from waystate.journal.jetstream import StreamJournal
from waystate.running import launch
from waystate.running.progress import Progress
from waystate.spec import Spec

RESUME_SECONDS = 3
CLEAN_SECONDS = 60


def spec_of(episodes, pause, horizon=16, concurrency=32):
    operators = {role: {"implementation": "dice"} for role in ROLES}
    operators["realizer"]["options"] = {"pause": pause}
    settings = {"env": "objects:S2", "agent": "sdp-probe", "probe": {"policy": "envprobe"}}
    return Spec.of(
        settings | operators | {"episodes": episodes, "horizon": horizon, "concurrency": concurrency}
    )


async def trial(cluster, episodes, seed, pause=0.05, horizon=16, concurrency=32, training=None):
    await launch.execute(spec_of(episodes, 0, horizon), calm := Progress(), None)
    async with connect(cluster.url, "chaos", 180) as bus:
        vandal = await asyncio.to_thread(Vandal, cluster, bus, seed, training.flags if training else ())
        began = time.monotonic()
        print(f"playing from {time.strftime('%X')}", file=sys.stderr)
        async with asyncio.timeout(300 + episodes), asyncio.TaskGroup() as tasks:
            harassing = tasks.create_task(vandal.harass())
            learning = tasks.create_task(training.under_blows(vandal) if training else asyncio.sleep(0, {}))
            await launch.execute(
                spec_of(episodes, pause, horizon, concurrency), rough := Progress(), cluster.url
            )
            figures = await learning
            harassing.cancel()
        figures |= {"blows": vandal.blows, "seconds": round(time.monotonic() - began)}
        print(f"played until {time.strftime('%X')}", file=sys.stderr)
        figures |= await what_is_left(bus) | {"nats": bus.nats._server_info["version"], "nodes": bus.replicas}
        return (
            await compare(StreamJournal(bus), calm.run, rough.run, vandal.deaths, vandal.departures) | figures
        )


async def what_is_left(bus):
    """Once the services have had time to clean up."""
    give_up = time.monotonic() + CLEAN_SECONDS
    while True:
        left = {"entries_left": 0, "leases_left": 0}
        for stream in (BACKLOG, *LEASE_SECONDS):
            left["entries_left"] += (await bus.persist(lambda s=stream: bus.js.stream_info(s))).state.messages
        for stream in LEASE_SECONDS:
            workers = await bus.persist(lambda s=stream: bus.js.consumer_info(s, WORKERS))
            left["leases_left"] += workers.num_ack_pending
        if not any(left.values()) or time.monotonic() > give_up:
            return left
        await asyncio.sleep(0.2)


async def compare(store, calm, rough, deaths=(), departures=()):
    differing, takeovers, room = [], [], asyncio.Semaphore(32)

    async def check(expected, episode):
        async with room:
            records = await store.records(episode.id)
        events, undisturbed = map(journal.events_of, (records, await FileJournal().records(expected.id)))
        if without_origin(events) != without_origin(undisturbed) or len(of_kind(events, "stopped")) != 1:
            differing.append(f"{episode.id}: {episode.stop_reason} {episode.detail}")
        for count, (before, after) in enumerate(itertools.pairwise(records), 1):
            if after.epoch > before.epoch and not of_kind(journal.events_of(records[:count]), "stopped"):
                takeovers.append((int(before.runner.rpartition("/")[2]), after.time))

    await asyncio.gather(*itertools.starmap(check, zip(calm.episodes, rough.episodes, strict=True)))
    after_death, after_sigterm = (
        [when - ends[pid] for pid, when in takeovers if when > ends.get(pid, when)]
        for ends in (dict(deaths), dict(departures))
    )
    return {
        "episodes": (await store.tally(rough.run)).episodes,
        "differing": differing,
        "resumptions": len(takeovers),
        "after_a_death": len(after_death),
        "slowest_resumption": round(max(after_death, default=0), 2),
        "after_sigterm": len(after_sigterm),
        "slowest_handover": round(max(after_sigterm, default=0), 2),
        "fallbacks": sum(episode.fallbacks for episode in rough.episodes),
    }


def faults(found, episodes):
    """Those that do not depend on the machine's speed."""
    broken = {
        "episodes were lost or doubled": found["episodes"] != episodes,
        "episodes were changed": found["differing"],
        "the queues were not emptied": found["entries_left"] or found["leases_left"],
        "no runner died with an episode in hand": not found["after_a_death"],
        "training did not consume each group once": not found.get("each_group_once", True),
    }
    return [fault for fault, happened in broken.items() if happened]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=int, nargs="?", default=1000)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--horizon", type=int, default=16)
    parser.add_argument("--concurrency", type=int, default=32)
    parser.add_argument("--nodes", type=int, choices=(1, 3), default=1)
    parser.add_argument(
        "--updates", type=int, default=0, help="of a training run that goes on beside the episodes"
    )
    given, folder = parser.parse_args(), Path(tempfile.mkdtemp(prefix="waystate-chaos-"))
    os.environ["WAYSTATE_HOME"] = str(folder)
    print(f"the logs and stores are in {folder}, which is kept if the run fails", file=sys.stderr)
    kind = ThreeNodes if given.nodes == 3 else Cluster
    with warm_start.installed(), contextlib.closing(kind(folder)) as cluster:
        training = None
        if given.updates:
            from chaos.training import Training

            training = Training(cluster, given.updates)
        found = asyncio.run(
            trial(
                cluster,
                given.episodes,
                given.seed,
                horizon=given.horizon,
                concurrency=given.concurrency,
                training=training,
            )
        )
    print(json.dumps(found))
    failed = faults(found, given.episodes)
    if max(found["slowest_resumption"], found["slowest_handover"]) > RESUME_SECONDS:
        failed.append(f"an episode took more than {RESUME_SECONDS} s to resume")
    if failed:
        sys.exit("; ".join(failed))
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()
