"""An agent on the OpenAI Agents SDK whose gateway and runner are killed in turn, against the same undisturbed."""

import argparse
import asyncio
import contextlib
import itertools
import json
import os
import random
import sys
import tempfile
import time
from pathlib import Path

sys.path.pop(0)  # This folder.
sys.path.extend([str(Path(__file__).parents[1]), str(Path(__file__).parents[1] / "plugin")])
from testing_tally import write_tasks

from fakes.model import FakeModel, calling, completion
from harness.support import Cluster, of_kind
from waystate import journal
from waystate.bus.connection import connect
from waystate.journal.files import FileJournal
from waystate.journal.jetstream import StreamJournal
from waystate.running import launch
from waystate.running.progress import Progress
from waystate.spec import Spec

AGENT = f"{Path(__file__).parents[2]}/deploy/examples/agents/with_openai_agents.py:main"


class Model(FakeModel):
    """It draws from the request's seed, miscounts now and then, and names each reply after that seed."""

    def __init__(self):
        super().__init__()
        self.pause, self.asked = 0, {}
        self.answer = self.count

    def count(self, body):
        self.asked.setdefault(seed := body["seed"], []).append(time.time())
        time.sleep(self.pause)
        goal = int(
            next(m["content"] for m in body["messages"] if m["role"] == "user").split()[-1].rstrip(".")
        )
        made = sum(message["role"] == "tool" for message in body["messages"])
        if made < goal:
            return calling(("add", {"n": 1 + (random.Random(seed).random() < 0.1)}), text=f"{seed}")
        return completion(f"{seed} {goal}")


def story(events):
    """Less timings."""
    called = [(str(each.asked), str(each.answered), each.thread) for each in of_kind(events, "called")]
    return called, [str(each) for kind in ("acted", "stopped") for each in of_kind(events, kind)]


async def kill_in_turn(cluster, flags, blows, seconds):
    """Each has two replicas, so that one takes over at once, and the older is killed."""
    living = {name: await asyncio.to_thread(cluster.serve, name, name, flags=flags) for name in blows}
    await asyncio.to_thread(cluster.serve, "realizer", flags=flags)
    yield
    for name in itertools.cycle(blows):
        await asyncio.sleep(seconds)
        living[name].pop(0).kill()
        blows[name] += 1
        living[name] += await asyncio.to_thread(cluster.serve, name, flags=flags)


async def trial(cluster, model, episodes, seconds):
    os.environ["WAYSTATE_ALLOWED_COMMANDS"] = AGENT
    data = write_tasks(cluster.folder / "tasks.jsonl", *(2 + n % 5 for n in range(episodes)))
    settings = {"env": "tally", "data": str(data), "agent": AGENT, "agent_options": {"replay": "exact"}}
    spec = Spec.of(settings | {"model": {"base_url": model.url}, "concurrency": 8})
    await launch.execute(spec, calm := Progress(), None)
    model.pause, model.asked, blows = 0.3, {}, {"gateway": 0, "runner": 0}
    await anext(killer := kill_in_turn(cluster, [f"--data-root={cluster.folder}"], blows, seconds))
    killing = asyncio.ensure_future(anext(killer))
    async with asyncio.timeout(120 + 5 * episodes):
        await launch.execute(spec, rough := Progress(), cluster.url)
    killing.cancel()
    changed, twice, takeovers = [], 0, 0
    async with connect(cluster.url, "chaos") as bus:
        for was, now in zip(calm.run.episodes, rough.run.episodes, strict=True):
            records = await StreamJournal(bus).records(now.id)
            if story(journal.events_of(records)) != story(
                journal.events_of(await FileJournal().records(was.id))
            ):
                changed.append(f"{now.id}: {now.stop_reason} {now.detail}")
            takeovers += records[-1].epoch - 1
            for record in records:
                for called in of_kind(record.events, "called"):
                    twice += model.asked[int(called.answered.reply.content.split()[0])][-1] > record.time
    return {
        "episodes": len(rough.run.episodes),
        "scored": len(rough.run.scored),
        "won": sum(bool(episode.success) for episode in rough.run.episodes),
        "changed": changed,
        "killed": blows,
        "takeovers": takeovers,
        "calls": sum(episode.steps for episode in rough.run.episodes),
        "stored_calls_asked_again": twice,
        "unstored_calls_asked_again": sum(len(times) - 1 for times in model.asked.values()) - twice,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("episodes", type=int, nargs="?", default=200)
    parser.add_argument(
        "--seconds", type=float, default=6, help="Between one service's start and the next kill."
    )
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Model() as model:
        os.environ["WAYSTATE_HOME"] = folder
        with contextlib.closing(Cluster(Path(folder))) as cluster:
            found = asyncio.run(trial(cluster, model, asked.episodes, asked.seconds))
    print(json.dumps(found))
    sys.exit(bool(found["changed"] or found["stored_calls_asked_again"] or found["scored"] != asked.episodes))
