"""How often `blame` names a planted mistake, and how often the first failed predicate does.

    python tests/benchmarks/blame.py [EPISODES] [SLIPS]... [--tiny]

tests/samples/planted.py says how the episodes are made.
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
from samples.planted import WALKER, planted, search


def measure(count, slips):
    found = [
        (waystate.blame(lost, **WALKER).episodes[0], step)
        for lost, step in itertools.islice(planted(slips), count)
    ]
    return {
        "slips": slips,
        "episodes": count,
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
    asked = parser.parse_args()
    if not asked.slips:
        print(json.dumps(simulate(2 if asked.tiny else 500)), flush=True)
    with tempfile.TemporaryDirectory() as os.environ["WAYSTATE_HOME"]:
        for share in asked.slips or ((0.0,) if asked.tiny else (0.0, 0.15, 0.3)):
            print(json.dumps(measure(1 if asked.tiny else asked.episodes, share)), flush=True)
