"""What it costs to have a call with side effects on disk before it is made. Each figure is a median."""

import asyncio
import contextlib
import json
import statistics
import sys
import tempfile
import time
from pathlib import Path

import instant

from harness.support import NEWEST_NATS, Cluster
from waystate.bus.connection import connect
from waystate.journal.files import FileJournal
from waystate.journal.jetstream import StreamJournal
from waystate.system import tokens
from waystate.v1.trajectory_pb2 import Event, Started, Strategized

TINY = "--tiny" in sys.argv
EPISODES, CALLS, ROUNDS = (2, 2, 1) if TINY else (40, 5, 3)
RECORD = [Event(strategized=Strategized(strategy="x" * 1000))]


async def waits(writers):
    """Milliseconds, for an episode's first call and for a later one."""
    first, later = [], []
    for writer in writers:
        for call in range(CALLS):
            await writer.append(RECORD)
            began = time.perf_counter()
            await writer.commit()
            (later if call else first).append(1000 * (time.perf_counter() - began))
    return [round(statistics.median(each), 1) for each in (first, later)]


async def on_local_bus(cluster):
    with tokens.published(f"127.0.0.1:{cluster.port}", tokens.Token("any", str(cluster.folder / "store"))):
        async with connect(cluster.url, "benchmark") as bus:
            return await waits([await StreamJournal(bus).claim(f"run-{n}", "me") for n in range(EPISODES)])


@contextlib.contextmanager
def started(program, interval=None):
    with tempfile.TemporaryDirectory() as folder:
        (config := Path(folder, "nats.conf")).write_text(f'jetstream {{ sync_interval: "{interval}" }}')
        with contextlib.closing(
            Cluster(Path(folder), ["-c", config] if interval else [], program=program)
        ) as one:
            yield one


def main():
    with tempfile.TemporaryDirectory() as folder:
        writers = [FileJournal(Path(folder)).create(Started(run_id="run", index=n)) for n in range(EPISODES)]
        found = {"files": asyncio.run(waits(writers))}
    for program in ("nats-server", NEWEST_NATS):
        with started(program) as cluster:
            found[program] = asyncio.run(on_local_bus(cluster))
    with started(NEWEST_NATS, "2m") as seldom, started(NEWEST_NATS, "always") as always:
        rates = {}
        for cluster in (seldom, always):
            cluster.serve(*instant.ROLES, "runner")
            instant.steps_per_second(cluster, episodes=8, at_once=8, steps=20)
        for _ in range(ROUNDS):
            for name, cluster in (("2m", seldom), ("always", always)):
                for at_once, steps in ((2, 2),) if TINY else ((128, 25), (1, 300)):
                    rate = instant.steps_per_second(cluster, at_once, at_once, steps)
                    rates.setdefault(f"steps a second, {at_once} at once, {name}", []).append(rate)
    print(json.dumps(found | {name: [statistics.median(each), each] for name, each in rates.items()}))


if __name__ == "__main__":
    main()
