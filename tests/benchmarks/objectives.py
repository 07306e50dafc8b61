"""What reinforcement learning adds to a weak warm start in ALFWorld, by each objective at equal episodes.

    python tests/benchmarks/objectives.py FOLDER ADAPTER DATA [ROW]...

FOLDER keeps the runs, so the same command goes on where it stopped. Rows may be made side by side.
"""

import json
import os
import random
import sys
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


def last_training():
    return max(Path(os.environ["WAYSTATE_HOME"]).glob("training/*/final"), default=None)


def trained(objective, start, data):
    if begun := last_training():
        return waystate.train(resume=begun.parent).adapter
    settings = {"agent": AGENTS[objective], "train": {"objective": objective}}
    return waystate.train(TRAINING, model=start, data=data, **settings).adapter


def tested(row, adapter, data, **classes):
    if begun := [line.run for line in waystate.runs(tags=["test"])]:
        run = waystate.resume(begun[0], **classes)
    else:
        run = waystate.run(AGENT, model=adapter, data=data, agent=AGENTS[row], tags=["test"], **classes)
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


def measure(row, folder, start, data):
    os.environ["WAYSTATE_HOME"] = str(folder / row)
    if row == "swapped":
        own = json.loads((folder / "strata.json").read_text())
        return tested(row, own["adapter"], data, strategist=swapping(own["strategies"]))
    return tested(row, trained(row, start, data) if row in BASELINES else start, data)


def table(folder):
    found = {row: json.loads(path.read_text()) for row in AGENTS if (path := folder / f"{row}.json").exists()}
    for row, result in found.items():
        won, base = result["won"], found.get(BASELINES.get(row, "start"), result)["won"]
        seeds = [seed for seed in won if seed in base]
        change = paired([base[seed] for seed in seeds], [won[seed] for seed in seeds])
        figures = {"games": len(won), "success": sum(won.values()) / len(won), "interval": result["interval"]}
        yield row, figures | {"change": change.model_dump()}


if __name__ == "__main__":
    folder, start, data = (Path(each).absolute() for each in sys.argv[1:4])
    for row in sys.argv[4:] or AGENTS:
        if not (path := folder / f"{row}.json").exists():
            path.write_text(json.dumps(measure(row, folder, str(start), str(data))))
    print(json.dumps(dict(table(folder))))
