"""What the first and the last step of a long tool episode cost, with the `llm` operators and the real model client.

The model is a server that answers at once. It keeps the clock: a step lasts from one request for an action to the next,
less the time that the model itself spent in between. One episode runs at a time, so no step waits for another.
"""

import contextlib
import json
import socketserver
import statistics
import tempfile
import threading
import time
from pathlib import Path

import instant  # noqa: F401  It puts the tests' packages on the path.
import pytest
from testing_environments import Pages

import waystate
from fakes.model import calling, completion
from harness.support import Cluster

_FIRST_STEPS = 3


class Model(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, steps):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.url = f"http://127.0.0.1:{self.server_address[1]}/v1"
        self.steps = steps
        self.own_seconds = 0.0
        self.asked = []
        """When each action was asked for, on a clock that stands still while the model works."""

    def answer(self, data):
        began = time.perf_counter()
        body = json.loads(data) if data else None
        if body and "tools" in body:
            self.asked.append(began - self.own_seconds)
        reply = json.dumps(self._reply(body) if body else {"data": [{"id": "instant"}]}).encode()
        del body
        head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(reply)}\r\n\r\n"
        self.own_seconds += time.perf_counter() - began
        return head.encode() + reply

    def _reply(self, body):
        if "tools" not in body:
            is_planner = "You plan for" in body["messages"][0]["content"]
            return completion("The last page is read." if is_planner else "No")[1]
        results = [message["content"] for message in body["messages"] if message["role"] == "tool"]
        assert all(len(result) == Pages.result_bytes for result in results)
        if len(results) == self.steps:
            return completion("Done.")[1]
        return calling(("read_page", {"number": len(results)}, f"call_{len(results)}"))[1]


class _Connection(socketserver.StreamRequestHandler):
    """No more of HTTP than our client needs, since the time spent here would count as ours."""

    disable_nagle_algorithm = True

    def handle(self):
        length = 0
        with contextlib.suppress(ConnectionError):
            for line in self.rfile:
                if line.lower().startswith(b"content-length:"):
                    length = int(line.partition(b":")[2])
                elif line == b"\r\n":
                    self.wfile.write(self.server.answer(self.rfile.read(length)))
                    length = 0


@contextlib.contextmanager
def stage(steps):
    """The model, a cluster, and the settings of a run."""
    with tempfile.TemporaryDirectory() as name, Model(steps) as model, contextlib.ExitStack() as stack:
        threading.Thread(target=model.serve_forever, daemon=True).start()
        stack.callback(model.shutdown)
        cluster = stack.enter_context(contextlib.closing(Cluster(folder := Path(name))))
        flags = [f"--base-url={model.url}", f"--data-root={folder}"]
        cluster.serve("proposer", "realizer", "validator", "runner", flags=flags)
        (data := folder / "tasks.jsonl").write_text('{"id": "all", "goal": "Read the whole ledger."}\n')
        spec = {"env": "pages", "data": str(data), "horizon": steps + 1}
        yield model, cluster, spec | {"concurrency": 1, "sdp.replans": 0}


def step_seconds(model, spec, episodes, **options):
    """For each step, the median over the episodes."""
    model.asked.clear()
    run = waystate.run(spec, episodes=1, repeats=episodes, **options)
    assert all(episode.success and episode.steps == model.steps + 1 for episode in run.episodes), (
        run.episodes[0]
    )
    assert len(model.asked) == episodes * (model.steps + 1)
    times = [model.asked[step :: model.steps + 1] for step in range(model.steps + 1)]
    return [
        statistics.median(end - start for start, end in zip(times[step], times[step + 1], strict=True))
        for step in range(model.steps)
    ]


def figures(seconds):
    """The very first step also pays for whatever is cold, which would flatter the last."""
    first, last = 1000 * min(seconds[:_FIRST_STEPS]), 1000 * seconds[-1]
    return {"first_ms": round(first, 2), "last_ms": round(last, 2), "growth": round(last / first, 2)}


def measure(steps, episodes):
    with stage(steps) as (model, cluster, spec), pytest.MonkeyPatch.context() as patch:
        patch.setenv("WAYSTATE_HOME", str(cluster.folder / "home"))
        places = {"bus": {"server": cluster.url}, "embedded": {"base_url": model.url}}
        return {
            f"{agent}_{place}": figures(step_seconds(model, spec, episodes, agent=agent, **options))
            for agent in ("react", "sdp")
            for place, options in places.items()
        }
