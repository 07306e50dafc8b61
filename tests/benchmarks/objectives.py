"""What reinforcement learning adds to a weak warm start in ALFWorld, by each objective at equal episodes.

    python tests/benchmarks/objectives.py FOLDER ADAPTER DATA [ROW]... [--tiny]

FOLDER keeps the runs, so the same command goes on where it stopped. Rows may be made side by side.
"""

import argparse
import json
import os
import random
from pathlib import Path

import waystate
from waystate.analysis.differences import paired
from waystate.v1.operators_pb2 import StrategizeResponse, Strategy

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
AGENT, TRAINING = DEPLOY / "benchmarks/alfworld-small.yaml", DEPLOY / "training/reinforce-alfworld.yaml"
AGENTS = dict.fromkeys(("start", "strata", "swapped"), "strata")
AGENTS |= dict.fromkeys(("flat-start", "grpo", "gigpo"), "react")
"""For each row."""
BASELINES = {"strata": "start", "swapped": "strata", "grpo": "flat-start", "gigpo": "flat-start"}
TINY_TEST = {"episodes": 2, "horizon": 1, "concurrency": 1}
TINY_TRAINING = {"horizon": 1, "concurrency": 1}
TINY_TRAINING |= {"train.updates": 1, "train.tasks": 1, "train.rollouts": 2, "train.oversample": 1}


def where(model, asked):
    return {"model": str(model), "data": str(asked.data)}


def last_training():
    return max(Path(os.environ["WAYSTATE_HOME"]).glob("training/*/final"), default=None)


def trained(objective, asked):
    if begun := last_training():
        return waystate.train(resume=begun.parent).adapter
    settings = {"agent": AGENTS[objective], "train.objective": objective, **where(asked.start, asked)}
    return waystate.train(TRAINING, **settings, **TINY_TRAINING if asked.tiny else {}).adapter


def tested(row, adapter, asked, **classes):
    if begun := [line.run for line in waystate.runs(tags=["test"])]:
        run = waystate.resume(begun[0], **classes)
    else:
        settings = where(adapter, asked) | (TINY_TEST if asked.tiny else {})
        run = waystate.run(AGENT, agent=AGENTS[row], tags=["test"], **settings, **classes)
    strategies = {}
    for episode in run.episodes:
        events = waystate.events(episode.id)
        goal = next(event.reset.task.goal for event in events if event.HasField("reset"))
        strategies.setdefault(goal, []).extend(
            e.strategized.strategy for e in events if e.HasField("strategized")
        )
    won = {episode.seed: episode.success for episode in run.scored}
    return {"adapter": str(adapter), "won": won, "interval": run.success_interval, "strategies": strategies}


def swapping(strategies):
    class Swapped(waystate.Operator):
        async def strategize(self, request):
            """One that the agent wrote for another goal, and never for this one."""
            others = [
                text
                for texts in strategies.values()
                for text in texts
                if text not in strategies[request.goal]
            ]
            return StrategizeResponse(
                strategies=[Strategy(text=random.Random(request.call.seed).choice(others))]
            )

    return Swapped


def measure(row, asked):
    os.environ["WAYSTATE_HOME"] = str(asked.folder / row)
    if row == "swapped":
        own = json.loads((asked.folder / "strata.json").read_text())
        return tested(row, own["adapter"], asked, strategist=swapping(own["strategies"]))
    return tested(row, trained(row, asked) if row in BASELINES else asked.start, asked)


def table(folder):
    found = {row: json.loads(path.read_text()) for row in AGENTS if (path := folder / f"{row}.json").exists()}
    for row, result in found.items():
        won, base = result["won"], found.get(BASELINES.get(row, "start"), result)["won"]
        seeds = [seed for seed in won if seed in base]
        change = paired([base[seed] for seed in seeds], [won[seed] for seed in seeds])
        figures = {"games": len(won), "success": sum(won.values()) / len(won), "interval": result["interval"]}
        yield row, figures | {"change": change.model_dump()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("folder", "start", "data"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    for row in asked.rows or AGENTS:
        if not (path := asked.folder / f"{row}.json").exists():
            path.write_text(json.dumps(measure(row, asked)))
    print(json.dumps(dict(table(asked.folder))))
