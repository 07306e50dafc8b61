"""How well a validator tells true claims from false ones, and where its threshold should be.

    python tests/benchmarks/validators.py MODEL... [--tiny]

Give `nli` for the NLI validator, or the URL of a server that is running, such as one started with a `--dtype`.

The claims are about real observations of `objects` and `twx`, on seeds from 1000. Their labels come from
the environment's state.
"""

import asyncio
import contextlib
import json
import random
import sys
import time

from waystate.benchmarks.twx.environment import TextWorldExpress
from waystate.benchmarks.worlds.objects import Objects
from waystate.environments.interface import Setup
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.running.embedded import local_model
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.v1.operators_pb2 import Call, ValidateRequest

TINY = "--tiny" in sys.argv
SEEDS = range(1000, 1003 if TINY else 1030)
EACH = 1 if TINY else 25
"""Cases of each label from each environment."""


def objects_cases(chance):
    world = Objects(Setup("S1"))
    for seed in SEEDS:
        _, observation = world.reset(seed)
        for _ in range(chance.randint(1, 6)):
            observation = world.step(taken := chance.choice(observation.actions))
        for thing in world.things:
            held = world.values[thing] == "inventory"
            yield observation.text, f"You hold the {thing}.", held, taken
            if not held:
                yield (
                    observation.text,
                    f"You see the {thing}.",
                    world.values[thing] == world.values["your room"],
                    taken,
                )


def claim(action):
    verb, rest = action.split(" ", 1)
    return f"You {verb} the {rest.replace(' in ', ' in the ')}."


def twx_cases(chance):
    with contextlib.closing(TextWorldExpress(Setup("twc"))) as game:
        for seed in SEEDS:
            task, observation = game.reset(seed)
            (take,) = (a for a in observation.actions if a.startswith("take"))
            yield observation.text, claim(take), False, ""
            for _ in range(4):
                actions = [a for a in observation.actions if a.split()[0] in ("take", "open", "put")]
                taken = chance.choice(actions)
                observation = game.step(taken)
                later = [a for a in observation.actions if a.split()[0] in ("take", "open", "put")]
                if observation.done:
                    break
                yield observation.text, claim(taken), True, taken
                yield observation.text, chance.choice([task.goal, *map(claim, later[:2])]), False, taken


def cases():
    chance = random.Random(0)
    for source in (objects_cases, twx_cases):
        found = sorted({case[:3]: case for case in source(chance)}.values())
        for label in (True, False):
            yield from chance.sample([case for case in found if case[2] == label], EACH)


async def measure(name, claims):
    values = {"implementation": "nli"} if name == "nli" else {}
    url = name if "://" in name else None
    model = {"timeout": 3600} if url else {"name": name}
    spec = Spec.of({"model": model, "validator": values | {"evidence": False}})
    async with contextlib.AsyncExitStack() as stack:
        if name != "nli" and not url:
            url = await stack.enter_async_context(local_model(spec, Progress()))
        operators = Dispatcher(await stack.enter_async_context(contextlib.aclosing(ModelClient(url))))

        async def judge(observation, claim, _, action):
            call = Call(spec=spec.model_dump_json())
            request = ValidateRequest(call=call, targets=[claim], observation=observation, action=action)
            return await operators.call(request)

        await judge(*claims[0])
        began = time.monotonic()
        verdicts = [await judge(*case) for case in claims]
        seconds = (time.monotonic() - began) / len(claims)
    scores = [(verdict.log_odds[0], case[2]) for verdict, case in zip(verdicts, claims, strict=True)]
    true, false = ([score for score, label in scores if label == wanted] for wanted in (True, False))
    auc = sum(t > f for t in true for f in false) / len(true) / len(false)
    right, threshold = max((sum((s > cut) == label for s, label in scores), cut) for cut, _ in scores)
    above = min((score for score, _ in scores if score > threshold), default=threshold)
    as_set = sum(verdict.k == case[2] for verdict, case in zip(verdicts, claims, strict=True))
    return {
        "validator": name,
        "claims": len(claims),
        "auc": round(auc, 2),
        "right": as_set,
        "right_at_best_threshold": right,
        "best_threshold": round((threshold + above) / 2, 1),
        "best_thresholds": [round(threshold, 1), round(above, 1)],
        "seconds_per_claim": round(seconds, 2),
    }


if __name__ == "__main__":
    claims = list(cases())
    for name in sys.argv[1:]:
        if name != "--tiny":
            print(json.dumps(asyncio.run(measure(name, claims))), flush=True)
