"""How often another server gives the verdicts and choices that some runs recorded.

    waystate serve model --dtype bfloat16 --port 8000 &
    python tests/benchmarks/agreement.py http://127.0.0.1:8000/v1 RUN...

A prompt that occurs more than once is counted once. If it is interrupted, it goes on where it stopped.
"""

import asyncio
import contextlib
import hashlib
import json
import statistics
import sys

from replaying import YES_OR_NO, Results, calls_of

import waystate
from waystate.aids import is_default_model
from waystate.model import replies
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage, ModelCall
from waystate_validator.calibration import THRESHOLD

AT_ONCE = 6


async def answers(url, cases):
    async with contextlib.aclosing(ModelClient(url)) as client:

        async def ask(messages, choices):
            settings = ModelSpec(timeout=3600)
            return await client.chat(
                settings, messages, seed=0, max_tokens=64, choices=choices, logprobs=True
            )

        server = (await ask([ChatMessage(role="system", content="Ready?")], YES_OR_NO)).call
        results = Results(f"agreement-{server.model}-{server.dtype}")
        waiting = iter([key for key in cases if key not in results])

        async def work():
            for key in waiting:
                reply = await ask(cases[key].call.messages, cases[key].choices)
                is_verdict = cases[key].log_odds is not None
                results[key] = replies.log_odds_of_yes(reply.tokens) if is_verdict else reply.call.reply

        await asyncio.gather(*(work() for _ in range(AT_ONCE)))
    return server.dtype, results


def main(url, *runs):
    cases = {
        hashlib.sha256(ModelCall(messages=case.call.messages).SerializeToString()).hexdigest(): case
        for run in runs
        for episode in waystate.load(run).episodes
        for case in calls_of(episode)
        if len(case.choices) > 1
    }
    dtype, again = asyncio.run(answers(url, cases))
    verdicts, choices, shifts = [], [], []
    for key, case in cases.items():
        if case.log_odds is None:
            choices.append(case.call.reply == again[key])
        else:
            threshold = THRESHOLD if is_default_model(case.call.model) else 0
            verdicts.append((case.log_odds > threshold) == (again[key] > threshold))
            shifts.append(case.log_odds - again[key])
    figures = {
        "recorded": sorted({case.call.dtype for case in cases.values()}),
        "replayed": dtype,
        "verdicts": f"{sum(verdicts)}/{len(verdicts)}",
        "choices": f"{sum(choices)}/{len(choices)}",
        "log_odds_shift": round(statistics.mean(shifts), 2),
        "log_odds_deviation": round(statistics.stdev(shifts), 2),
        "agreement": round(statistics.mean(verdicts + choices), 3),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main(*sys.argv[1:])
