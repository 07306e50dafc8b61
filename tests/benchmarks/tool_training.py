"""Whether the 135M model learns a tool task: held-out success before, after `distill`, and after `train`.

    python tests/benchmarks/tool_training.py FOLDER [--model MODEL] [--base-url URL] [--tiny]

The tools are those of deploy/examples/desk.py. The tasks are made up here, and no order id is in both splits.
"""

import argparse
import json
import random
import subprocess
import sys
from pathlib import Path

DESK = Path(__file__).resolve().parents[2] / "deploy/examples/desk.py"
ITEMS = "kettle, yoga mat, desk lamp, rain jacket, tent, toaster, backpack, clock, pillow, drill".split(", ")
QUESTIONS = {
    "status": ["What is the status of order {}?", "Where does order {} stand?"],
    "price": ["How much did order {} cost?", "What was the price of order {}?"],
    "item": ["What is in order {}?", "Which item did I buy in order {}?"],
    "cancel": ["Please cancel order {}.", "I no longer want order {}."],
}
SPEC = {
    "env": str(DESK),
    "split": "train",
    "agent": "react",
    "reasoning": False,
    "horizon": 3,
    "concurrency": 16,
    "model": {"max_tokens": 48},
    "train": {
        "distill": {"rounds": 1, "episodes": 80, "batch": 6, "learning_rate": 0.002},
        "updates": 4,
        "tasks": 4,
        "strategies": 1,
        "rollouts": 6,
        "evaluation": {"split": "test", "episodes": 40},
    },
}
TINY = {
    "distill": {"rounds": 1, "episodes": 1},
    "updates": 1,
    "tasks": 1,
    "rollouts": 2,
    "oversample": 1,
    "evaluation": {"split": "test", "episodes": 1},
}
"""What `--tiny` changes in the section `train`."""


def task(number, split, chance):
    id, kind = f"A{number}", chance.choice(list(QUESTIONS))
    status = "paid" if kind == "cancel" else chance.choice(["paid", "shipped", "delivered"])
    order = {
        "customer": "Maya Chen",
        "item": chance.choice(ITEMS),
        "price": chance.randint(11, 99),
        "status": status,
    }
    says = "cancelled" if kind == "cancel" else str(order[kind])
    call = {"name": "cancel_order" if kind == "cancel" else "find_order", "arguments": {"id": id}}
    row = {"id": id, "split": split, "type": kind, "goal": chance.choice(QUESTIONS[kind]).format(id)}
    answer = f"The order is {says}." if kind == "cancel" else f"The {kind} is {says}."
    return row | {
        "orders": {id: order},
        "says": says,
        "cancels": [id] * (kind == "cancel"),
        "expert": [call, answer],
    }


def waystate(*arguments):
    command = [sys.executable, "-m", "waystate", *map(str, arguments), "--json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--base-url")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    SPEC["model"] |= {"name": asked.model, "base_url": asked.base_url}
    SPEC["train"] |= TINY if asked.tiny else {}
    held_out = SPEC["train"]["evaluation"]["episodes"]
    (folder := asked.folder).mkdir(parents=True, exist_ok=True)
    chance = random.Random(0)
    numbers = enumerate(chance.sample(range(100, 1000), 200))
    rows = [task(number, "test" if index < held_out else "train", chance) for index, number in numbers]
    (data := folder.absolute() / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    SPEC["data"] = str(data)
    (spec := folder / "train.yaml").write_text(json.dumps(SPEC))
    (agent := folder / "agent.yaml").write_text(json.dumps({k: v for k, v in SPEC.items() if k != "train"}))
    before = waystate("run", agent, "--split=test")["success_rate"]
    trained = waystate("train", spec, "--model", waystate("distill", "--spec", spec)["adapter"])
    print(json.dumps({"before": before, "distilled": trained["before"], "trained": trained["after"]}))
