"""How often `blame` names a planted mistake, and how often the first failed predicate does.

    python tests/benchmarks/blame.py [EPISODES] [SLIPS]... [--own] [--tiny]

tests/samples/planted.py says how the episodes are made. With --own they are an own agent's, from
tests/plugin/testing_parcels.py.
"""

import argparse
import itertools
import json
import operator
import os
import random
import statistics
import sys
import tempfile
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))
import waystate
from fakes.model import FakeModel
from plugin import testing_parcels
from samples.planted import WALKER, planted, search


def measure(count, slips):
    found = [
        (waystate.blame(lost, **WALKER).episodes[0], step)
        for lost, step in itertools.islice(planted(slips), count)
    ]
    return {"slips": slips} | figures_of(found)


def measure_own(count, folder):
    agent = f"{Path(__file__).parents[1] / 'plugin' / 'testing_agents.py'}:loop"
    found = []
    with FakeModel() as model:
        for lost, step in testing_parcels.planted(model, folder, agent, count):
            found.append((waystate.blame(lost).episodes[0], step))
            model.bodies.clear()
            print(f"{len(found)}: planted at {step}, and named {found[-1][0].step}", file=sys.stderr)
        model.shutdown()
    return {"agent": "own", "not scored": sum(each.left_out for each, _ in found)} | figures_of(found)


def figures_of(found):
    return {
        "episodes": len(found),
        "planted at": [min(steps := [step for _, step in found]), max(steps)],
        "named it": sum(each.step == step for each, step in found),
        "named another": sum(each.step not in (step, None) for each, step in found),
        "named none": sum(each.step is None for each, _ in found),
        "with a better action": sum(each.step == step and bool(each.better) for each, step in found),
        "median forks": statistics.median(each.forks for each, _ in found),
        "all forks": sum(each.forks for each, _ in found),
        "first failed predicate named it": sum(each.failure.step == step for each, step in found),
        "its median distance": statistics.median(abs(each.failure.step - step) for each, step in found),
    }


def simulate(count, steps=20):
    """With forks that are coins: a sudden fall to 0 from several heights, and a steady one, which has no culprit."""
    dice, figures = random.Random(0), {}
    for height in (0.5, 0.3, 0.15):
        falls = [dice.randint(1, steps) for _ in range(count)]
        named = [search([height * (at < fall) for at in range(steps)], dice) for fall in falls]
        figures[f"from {height}"] = {
            "named it": sum(map(operator.eq, named, falls)),
            "named none": named.count(None),
        }
    steady = [search([1 - at / steps for at in range(steps)], dice) for _ in range(count)]
    return figures | {"steady": {"named one": count - steady.count(None)}, "each of": count}


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("episodes", nargs="?", type=int, default=100)
    parser.add_argument("slips", nargs="*", type=float)
    parser.add_argument("--tiny", action="store_true")
    parser.add_argument("--own", action="store_true")
    asked = parser.parse_args()
    count = 1 if asked.tiny else asked.episodes
    if not (asked.slips or asked.own):
        print(json.dumps(simulate(2 if asked.tiny else 500)), flush=True)
    with tempfile.TemporaryDirectory() as os.environ["WAYSTATE_HOME"]:
        if asked.own:
            print(json.dumps(measure_own(count, Path(os.environ["WAYSTATE_HOME"]))))
        else:
            for share in asked.slips or ((0.0,) if asked.tiny else (0.0, 0.15, 0.3)):
                print(json.dumps(measure(count, share)), flush=True)
