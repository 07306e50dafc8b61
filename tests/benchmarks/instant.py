"""A stack whose operators and environment cost nothing, so that all that is measured is the runtime.

A step is three calls (realize, decide, validate), an action, and a record in the journal.
"""

import contextlib
import sys
import tempfile
import time
from pathlib import Path

TESTS = Path(__file__).parents[1]
sys.path += [str(TESTS), str(TESTS / "plugin")]

import waystate  # noqa: E402
from harness.support import Cluster  # noqa: E402

ROLES = ("proposer", "realizer", "prober", "validator")
SPEC = {f"{role}.implementation": "instant" for role in ROLES}
SPEC |= {"env": "clock", "agent": "sdp-probe", "sdp.replans": 0}


@contextlib.contextmanager
def stack(room=256):
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Cluster(Path(folder))) as cluster:
        cluster.serve(*ROLES, "runner", flags=[f"--concurrency={room}"])
        steps_per_second(cluster, episodes=8, at_once=8, steps=20)
        yield cluster


def steps_per_second(cluster, episodes, at_once, steps):
    """As a client sees it, from submitting the run to holding its summaries."""
    began = time.perf_counter()
    run = waystate.run(SPEC, episodes=episodes, concurrency=at_once, horizon=steps, server=cluster.url)
    seconds = time.perf_counter() - began
    assert sum(episode.steps for episode in run.episodes) == episodes * steps, run.episodes[0]
    return round(episodes * steps / seconds)
