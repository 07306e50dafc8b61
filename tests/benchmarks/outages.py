"""A long run through bad replies, a rate limit, an outage and a SIGKILL, and then one resume. All of it is on loopback.

python tests/benchmarks/outages.py embedded|bus [SCALE]

It takes about ten minutes. A SCALE below 1 shrinks the run and both waits.
"""

import contextlib
import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from pathlib import Path

sys.path += [str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "plugin")]
import waystate
from fakes.model import FakeModel, completion
from fakes.providers import error, sensible
from harness.support import COMMAND, Cluster, until
from waystate.system import processes

EPISODES, LIMITED_SECONDS, OUTAGE_SECONDS, BAD_SHARE = 2000, 300, 120, 0.01
SERVICES = ("runner", "proposer", "realizer", "validator", "replanner", "prober")
FILTERED = [error(400, "Blocked.", code="content_filter"), completion(None, finish_reason="content_filter")]
BAD = [
    *FILTERED,
    error(500, "The server had an error."),
    (200, b"<html>"),
    (200, b'{"choices": [{"mess', {"Content-Length": 500}),
    (200, {"choices": []}),
    (200, {"error": {"code": 502, "message": "Provider returned error"}}),
    completion("wait", finish_reason="abort"),
]


class Provider:
    """It knows nothing of the kill or the resume. Each reply is bad by chance, from the first to the last."""

    def __init__(self):
        self.paid, self.replies, self.filtered = Counter(), Counter(), set()
        self.limited = False
        self._dice, self._turn = random.Random(0), threading.Lock()
        self.listen(0)

    def listen(self, port):
        self.server = FakeModel(port)
        self.server.owner, self.server.answer = "someone", self._answer

    def go_down(self):
        self.server.shutdown()
        self.server.server_close()

    def _answer(self, body):
        """The notes that it writes for the prober put the episode's number into every prompt."""
        found = re.search(r"[Ff]ield:? (\d+)", body["messages"][-1]["content"])
        episode = int(found[1]) if found else None
        with self._turn:
            kind = "limited" if self.limited else "bad" if self._dice.random() < BAD_SHARE else "good"
            self.replies[kind] += 1
            if kind == "limited":
                return *error(429, "Rate limit reached."), {"Retry-After": 10}
            if kind == "bad":
                if (reply := self._dice.choice(BAD)) in FILTERED:
                    self.filtered.add(episode)
                return reply
            self.paid[episode] += 1
        return completion(f"field: {episode}" if "keep notes" in str(body) else sensible(body))


def trial(folder, cluster, scale):
    provider, episodes, log = Provider(), round(EPISODES * scale), folder / "run.log"
    where, flags = cluster.url if cluster else None, [f"--base-url={provider.server.url}"]
    services = cluster.serve(*SERVICES, flags=flags) if cluster else []
    run = [*COMMAND, "run", "--json", *([f"--server={where}"] if cluster else [])]
    first = [*run, "--env=gate", f"--episodes={episodes}", "--set=concurrency=16", *flags]

    with processes.launch(first, log) as client:

        def reach(share):
            until(lambda: client.poll() is not None or len(provider.paid) >= share * episodes, 1800)
            assert client.poll() is None, log.read_text()

        try:
            reach(0.2)
            provider.limited = True
            time.sleep(LIMITED_SECONDS * scale)
            provider.limited = False
            reach(0.45)
            provider.go_down()
            time.sleep(OUTAGE_SECONDS * scale)
            provider.listen(provider.server.server_port)
            reach(0.7)
        finally:
            for process in (client, *services, *([cluster.nats] if cluster else [])):
                process.kill()
    if cluster:
        cluster.nats.wait()
        cluster.start_nats()
    (listed,), killed = waystate.runs(server=where), waystate.load(server=where)
    failed = {e.index for e in killed.episodes if e.success is None and e.stop_reason != "interrupted"}

    if cluster:
        cluster.serve(*SERVICES, flags=flags)
    resume = subprocess.run(
        [*run, "--resume", killed.run], env=processes.python_environment(), capture_output=True, timeout=1800
    )
    result, said = json.loads(resume.stdout), " ".join(log.read_text().split())
    provider.go_down()
    usual = statistics.mode(provider.paid.values())
    figures = {
        "scored": result["scored"],
        "won": sum(episode["success"] is True for episode in result["episodes"]),
        "scored_at_the_kill": len(killed.scored),
        "failed_at_the_kill": len(failed),
        "finished_and_paid_again": sum(provider.paid[e.index] != usual for e in killed.scored),
        "calls_per_episode": usual,
        "extra_calls": provider.paid.total() - usual * episodes,
        "replies": provider.replies,
    }
    checks = {
        "the resume succeeded": resume.returncode == 0,
        "every episode was scored, and won": figures["scored"] == figures["won"] == episodes,
        "no finished episode was paid for twice": not figures["finished_and_paid_again"],
        "only a content filter failed an episode": failed <= provider.filtered,
        "the run showed as interrupted": listed.state == "interrupted",
        "the run told of both pauses": "is limiting the rate" in said and "does not answer" in said,
    }
    return figures | {"broken": [name for name, holds in checks.items() if not holds]}


if __name__ == "__main__":
    mode, began = sys.argv[1], time.monotonic()
    with contextlib.ExitStack() as stack:
        os.environ["WAYSTATE_HOME"] = home = stack.enter_context(tempfile.TemporaryDirectory())
        bus = stack.enter_context(contextlib.closing(Cluster(Path(home)))) if mode == "bus" else None
        outcome = trial(Path(home), bus, float(sys.argv[2]) if sys.argv[2:] else 1)
    print(json.dumps({"mode": mode, **outcome, "seconds": round(time.monotonic() - began)}))
    sys.exit(bool(outcome["broken"]))
