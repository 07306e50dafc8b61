"""Whether `waystate train` learns new tasks with no setting but the environment, the model and the seed."""

import argparse
import json
import time
from pathlib import Path

import waystate
from waystate.spec.files import parse_settings

TASKS = Path(__file__).with_name("new_tasks.py")
TINY = {"train": {"updates": 1, "tasks": 1, "rollouts": 2, "evaluation": {"episodes": 1}}}


def trained(task, model, seed, settings):
    began = time.monotonic()
    seeds = {"seed": 10_000 * seed, "train.seed": seed}
    done = waystate.train(seeds | settings, env=f"{TASKS}::{task}", model=model)
    return {
        "task": task,
        "seed": seed,
        "before": done.before,
        "after": done.after,
        "seconds": round(time.monotonic() - began),
        "in_training": [round(share, 2) for share in done.curves["success"].values()],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tasks", nargs="+", default=["Helpdesk", "Voyage", "Greenhouse"])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    settings = (TINY if given.tiny else {}) | parse_settings(given.set)
    for seed in given.seeds[: 1 if given.tiny else None]:
        for task in given.tasks:
            print(json.dumps(trained(task, given.model, seed, settings)), flush=True)


if __name__ == "__main__":
    main()
