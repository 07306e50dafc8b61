"""What reinforcement learning adds to a weak warm start, by each objective at equal episodes.

    python tests/benchmarks/objectives.py FOLDER ADAPTER DATA [ROW]... [--env webshop] [--tiny]

FOLDER keeps the runs, so the same command goes on where it stopped. Rows may be made side by side.
"""

import argparse
import json
import os
import random
import statistics
from pathlib import Path

import yaml

import waystate
from waystate.analysis.differences import paired
from waystate.v1.operators_pb2 import StrategizeResponse, Strategy

DEPLOY = Path(__file__).resolve().parents[2] / "deploy"
TRAININGS = {"alfworld": "reinforce-alfworld.yaml", "webshop": "train-webshop.yaml"}
FLAT, GUIDED = {"agent": "react"}, {"agent": "strata"}
ROWS = {
    "start": GUIDED,
    "strata": GUIDED | {"train.objective": "strata"},
    "strata-gigpo": GUIDED | {"train.objective": "strata-gigpo"},
    "swapped": GUIDED,
    "flat-start": FLAT,
    "grpo": FLAT | {"train.objective": "grpo"},
    "gigpo": FLAT | {"train.objective": "gigpo"},
}
TINY_TEST = {"episodes": 2, "horizon": 1, "concurrency": 1}
TINY_TRAINING = {"horizon": 1, "concurrency": 1}
TINY_TRAINING |= {"train.updates": 1, "train.tasks": 1, "train.rollouts": 2, "train.oversample": 1}


def where(model, asked):
    return {"model": str(model), "data": str(asked.data)}


def trained(row, asked):
    if begun := max(Path(os.environ["WAYSTATE_HOME"]).glob("training/*/final"), default=None):
        return waystate.train(resume=begun.parent)
    settings = ROWS[row] | where(asked.start, asked) | dict(asked.set)
    return waystate.train(
        DEPLOY / "training" / TRAININGS[asked.env], **settings | (TINY_TRAINING if asked.tiny else {})
    )


def tested(row, adapter, asked, **classes):
    if begun := [line.run for line in waystate.runs(tags=["test"])]:
        run = waystate.resume(begun[0], **classes)
    else:
        settings = {key: value for key, value in asked.set if not key.startswith("train.")}
        settings |= where(adapter, asked) | (TINY_TEST if asked.tiny else {})
        spec = DEPLOY / f"benchmarks/{asked.env}-small.yaml"
        run = waystate.run(spec, agent=ROWS[row]["agent"], tags=["test"], **settings, **classes)
    strategies = {}
    for episode in run.episodes if ROWS[row]["agent"] == "strata" else ():
        events = waystate.events(episode.id)
        goal = next(event.reset.task.goal for event in events if event.HasField("reset"))
        strategies.setdefault(goal, []).extend(
            e.strategized.strategy for e in events if e.HasField("strategized")
        )
    return {
        "adapter": str(adapter),
        "won": {episode.seed: episode.success for episode in run.scored},
        "score": statistics.fmean(episode.score for episode in run.scored),
        "interval": run.success_interval,
        "strategies": strategies,
    }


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
    if "train.objective" not in ROWS[row]:
        return tested(row, asked.start, asked)
    training = trained(row, asked)
    return tested(row, training.adapter, asked) | {"curves": training.curves}


def table(folder):
    """A row's change is from its agent's start, and that of `swapped` is from `strata`."""
    found = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    for name, result in found.items():
        start = "start" if ROWS[name]["agent"] == "strata" else "flat-start"
        won, base = result["won"], found.get("strata" if name == "swapped" else start, result)["won"]
        seeds = [seed for seed in won if seed in base]
        change = paired([base[seed] for seed in seeds], [won[seed] for seed in seeds])
        figures = {"tasks": len(won), "success": sum(won.values()) / len(won), "interval": result["interval"]}
        yield name, figures | {"score": result["score"], "change": change.model_dump()}


def setting(text):
    key, _, value = text.partition("=")
    return key, yaml.safe_load(value)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    for name in ("folder", "start", "data"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--env", choices=TRAININGS, default="alfworld")
    parser.add_argument("--set", type=setting, action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    for row in asked.rows or ROWS:
        if not (path := asked.folder / f"{row}.json").exists():
            path.write_text(json.dumps(measure(row, asked)))
    print(json.dumps(dict(table(asked.folder))))
