"""Whether an unchanged agent on the OpenAI Agents SDK learns a tool task with the 135M model.

    python tests/benchmarks/own_agent_training.py FOLDER [--model MODEL] [--split validation] [--control] [--tiny]

It prints held-out success before, after `distill`, after `train`, and with the adapter served to the agent directly.
The agent is shop/agent.py. The tasks are made up here, and no two of them have the same order or the same customer.
The lessons show only the first wording of each kind of question, and the other tasks have all five.
"""

import argparse
import asyncio
import itertools
import json
import os
import random
import re
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

QUESTIONS = {
    "status": [
        "What is the status of order {id}?",
        "Has {id} been sent yet, or where does it stand?",
        "How far along is order {id}?",
        "Any news on {id}?",
        "Please track order {id} for me.",
    ],
    "price": [
        "What is the price of order {id}?",
        "How much did {id} cost?",
        "What was charged for order {id}?",
        "I need the amount on the bill for {id}.",
        "What does order {id} come to?",
    ],
    "item": [
        "What is the item of order {id}?",
        "What is in the parcel for {id}?",
        "What was bought in order {id}?",
        "Remind me what {id} was for.",
        "What should I pack for order {id}?",
    ],
    "customer": [
        "Who is the customer of order {id}?",
        "Who placed {id}?",
        "Whose order is {id}?",
        "Give me the name on order {id}.",
        "I need the buyer of {id}.",
    ],
    "city": [
        "What is the city of {name}?",
        "Where does {name} live?",
        "Which town is {name} from?",
        "Where is {name} based?",
        "I want to visit {name}. Where do I go?",
    ],
    "phone": [
        "What is the phone of {name}?",
        "How can I ring {name}?",
        "Which number do we have for {name}?",
        "I need to call {name}.",
        "What do I dial to reach {name}?",
    ],
    "membership": [
        "What is the membership of {name}?",
        "Which tier is {name} in?",
        "What loyalty level has {name} reached?",
        "Which card does {name} hold?",
        "Tell me the plan that {name} is on.",
    ],
    "destination": [
        "What is the city of the customer of order {id}?",
        "Where is order {id} going?",
        "Which town do we send {id} to?",
        "Where does the buyer of {id} live?",
        "I need the destination of order {id}.",
    ],
}
"""The last kind takes two calls, of which the second needs the result of the first."""
FIRST = """Maya Tom Ana Omar Lena Raj Sara Ivan Nora Ben Aiko Luis Emma Kofi Ruth Paul Mia Hugo Zoe Sam Ida Leo
Eva Max Amy Ali Joy Dan Kim Ian Liz Ted Ada Eli Fay Gus Ivy Jon Kay Lou""".split()
LAST = """Chen Diaz Khan Novak Smith Rossi Berg Costa Ford Gray Hill Ito Jones King Lopez Moore Nash Ortiz Park
Quinn Reed Silva Tran Vega Wood Young Adams Baker Clark Dunn Evans Fox Grant
Hayes Lane Mills Owens Perez Ross Shaw""".split()
ITEMS = "kettle, yoga mat, desk lamp, rain jacket, tent, toaster, backpack, clock, pillow, drill".split(", ")
CITIES = "Oslo Lima Cairo Leeds Porto Osaka Denver Lyon Perth Quito Turin Accra".split()
SPLITS = {"lessons": 96, "more": 288, "train": 800, "validation": 120, "test": 200}
"""`more` has further lessons of the same kind, for a control."""
SPEC = {
    "env": "tasks",
    "env_options": {"scorer": "exact"},
    "horizon": 4,
    "concurrency": 32,
    "train": {
        "distill": {"rounds": 1, "batch": 4, "learning_rate": 0.002},
        "objective": "rloo",
        "updates": 24,
        "tasks": 16,
        "strategies": 1,
        "rollouts": 6,
        "shuffle": False,
        "staleness": 1,
        "learner": {"learning_rate": 0.00005, "minibatches": 4},
        "evaluation": {"every": 1000},
    },
}
TINY = {"updates": 1, "tasks": 1, "rollouts": 2}
"""What `--tiny` changes in the section `train`."""


def write_tasks(folder, sizes):
    chance, rows, shop = random.Random(0), [], {"orders": {}, "customers": {}}
    count = sum(sizes.values())
    names = chance.sample([f"{first} {last}" for first in FIRST for last in LAST], count)
    fresh = zip((f"A{number}" for number in chance.sample(range(1000, 10_000), count)), names, strict=True)
    for split, size in sizes.items():
        wordings = range(1 if split in ("lessons", "more") else 5)
        asked = list(itertools.islice(itertools.cycle(itertools.product(wordings, QUESTIONS)), size))
        for (wording, kind), (id, name) in zip(chance.sample(asked, size), fresh, strict=False):
            order = shop["orders"][id] = {
                "customer": name,
                "item": chance.choice(ITEMS),
                "price": str(chance.randint(11, 99)),
                "status": chance.choice(["paid", "packed", "shipped", "delivered", "returned"]),
            }
            customer = shop["customers"][name] = {
                "city": chance.choice(CITIES),
                "phone": str(chance.randint(1000, 9999)),
                "membership": chance.choice(["basic", "bronze", "silver", "gold"]),
            }
            answer = (order | customer | {"destination": customer["city"]})[kind]
            calls = [{"name": "find_order", "arguments": {"id": id}}] * (kind not in customer)
            calls += [{"name": "find_customer", "arguments": {"name": name}}] * (kind not in order)
            goal = QUESTIONS[kind][wording].format(id=id, name=name)
            row = {"id": id, "split": split, "type": kind, "goal": goal, "answer": answer}
            rows.append(row | {"expert": [*calls, answer]})
    (folder / "shop.json").write_text(json.dumps(shop))
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return rows


def command(*arguments):
    return [sys.executable, "-m", "waystate", *map(str, arguments)]


def waystate(*arguments):
    return json.loads(
        subprocess.run(command(*arguments, "--json"), stdout=subprocess.PIPE, check=True).stdout
    )


def served_directly(adapter, agent, rows):
    """The share that the agent wins with nothing but the model server. It runs in this process."""

    async def wins(row, room):
        async with room:
            return await main(row["goal"]) == row["answer"]

    async def play():
        room = asyncio.Semaphore(SPEC["concurrency"])
        ends = await asyncio.gather(*(wins(row, room) for row in rows), return_exceptions=True)
        for end in ends:  # As in a run, the agent's own failures are losses, and the server's are not.
            if isinstance(end, Exception) and not isinstance(end, AgentsException):
                raise end
        return ends.count(True) / len(rows)

    with subprocess.Popen(command("serve", "model", "--model", adapter), stdout=subprocess.PIPE) as server:
        try:
            url = re.search(r"http:\S+", server.stdout.readline().decode())[0]
            os.environ.update(OPENAI_BASE_URL=url, OPENAI_API_KEY="none")
            from agents import AgentsException

            main = runpy.run_path(str(agent))["main"]
            return asyncio.run(play())
        finally:
            server.terminate()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("folder", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--control", action="store_true", help="then try more lessons in place of `train`")
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    (folder := asked.folder.absolute()).mkdir(parents=True, exist_ok=True)
    sizes = dict.fromkeys(SPLITS, 1) if asked.tiny else SPLITS
    held_out = [row for row in write_tasks(folder, sizes) if row["split"] == asked.split]
    agent = shutil.copy(Path(__file__).parent / "shop/agent.py", folder)
    SPEC |= {"agent": f"{agent}:main", "data": str(folder / "tasks.jsonl"), "model": {"name": asked.model}}
    SPEC["train"] |= TINY if asked.tiny else {}
    SPEC["train"]["evaluation"] |= {"split": asked.split, "episodes": len(held_out)}
    (spec := folder / "train.yaml").write_text(json.dumps(SPEC | {"split": "train"}))
    (playing := folder / "run.yaml").write_text(json.dumps({k: v for k, v in SPEC.items() if k != "train"}))

    def success(model):
        return waystate("run", playing, "--split", asked.split, "--model", model)["success_rate"]

    def distilled(split, count):
        changes = [f"--set=split={split}", f"--set=train.distill.episodes={count}"]
        return waystate("distill", "--spec", spec, *changes)["adapter"]

    began = time.monotonic()
    figures = {"tasks": len(held_out), "before": success(asked.model)}
    trained = waystate("train", spec, "--model", distilled("lessons", sizes["lessons"]))
    figures |= {"distilled": trained["before"], "trained": trained["after"]}
    figures["seconds"] = round(time.monotonic() - began)
    figures["served_directly"] = served_directly(trained["adapter"], agent, held_out)
    figures["seconds_with_serving"] = round(time.monotonic() - began)
    if asked.control:
        print(json.dumps(figures), flush=True)
        figures["more_lessons"] = success(distilled("more", sizes["more"]))
    print(json.dumps(figures | {"adapter": trained["adapter"]}))
