"""The runtime at ten times the size: more episodes at once, longer ones, and many stored."""

import json
import sys
import time

import instant
import psutil

import waystate
from harness.support import cli

SHAPES = {  # Episodes, how many at once, and steps in each.
    "base": (128, 128, 100),
    "wide": (1280, 1280, 100),
    "long": (128, 128, 1000),
}
STORED, ROUNDS = 100_000, 5
if "--tiny" in sys.argv:
    SHAPES, STORED, ROUNDS = {"base": (2, 2, 2)}, 4, 1


def memory(cluster):
    """In MiB."""
    nats, *operators, runner = (
        psutil.Process(child.pid).memory_info().rss >> 20 for child in cluster.children
    )
    return {"nats": nats, "operator": max(operators), "runner": runner}


def seconds(cluster, *command):
    began = time.perf_counter()
    result = cli(*command, "--server", cluster.url)
    assert result.returncode == 0, result.stderr
    return round(time.perf_counter() - began, 2)


def report(name, **figures):
    print(json.dumps({name: figures}), flush=True)


def main():
    for name, shape in SHAPES.items():
        with instant.stack(room=2048) as cluster:
            report(name, steps_per_second=instant.steps_per_second(cluster, *shape), memory=memory(cluster))
    with instant.stack() as cluster:
        for done in range(1, ROUNDS + 1):
            rate = instant.steps_per_second(cluster, STORED // ROUNDS, 128, 1)
            report(
                "filling", stored=done * STORED // ROUNDS, episodes_per_second=rate, memory=memory(cluster)
            )
        run = waystate.status(server=cluster.url).runs[-1].run
        report(
            "stored",
            status=seconds(cluster, "status"),
            show_run=seconds(cluster, "show", run),
            show_episode=seconds(cluster, "show", f"{run}-0"),
            steps_per_second=instant.steps_per_second(cluster, *SHAPES["base"]),
        )


if __name__ == "__main__":
    main()
