"""The learner's memory over 250 updates of the 135M model, on batches that differ in shape.

    python tests/benchmarks/learner_memory.py [float32|bfloat16] [--model MODEL] [--tiny]

As in training, each update runs in a pool's thread. This needs Linux, whose /proc can reset a process's peak.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import time
from pathlib import Path

from waystate.training import Sample
from waystate.training.settings import LearnerSpec
from waystate.v1.origin_pb2 import TokenRecord
from waystate_learner.learner import TorchLearner

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
UPDATES, EARLY = (2, 1) if "--tiny" in sys.argv else (250, 25)


def batch(chance):
    """Two to four rows that fork from one prompt, with 6 to 68 distinct tokens in all."""

    def ids(least, most):
        return chance.choices(range(100, 40_000), k=chance.randint(least, most))

    common, replies = ids(4, 24), [ids(1, 4) for _ in range(chance.randint(2, 4))]
    return [
        Sample(
            TokenRecord(prompt_ids=common + ids(1, 8), sampled_ids=reply, logprobs=[-12.0] * len(reply)),
            chance.gauss(),
        )
        for reply in replies
    ]


def mib(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) // 1024


async def main(model, dtype):
    learner, chance, found = TorchLearner(model, None, LearnerSpec(dtype=dtype), seed=0), random.Random(0), {}
    for done in range(EARLY, UPDATES + 1, EARLY):
        Path("/proc/self/clear_refs").write_text("5")
        began, tokens = time.process_time(), 0
        for _ in range(EARLY):
            tokens += (await asyncio.to_thread(learner.update, batch(chance)))["evaluated_tokens"]
        found[done] = {
            "resident_mib": mib("VmRSS"),
            "peak_mib": mib("VmHWM"),
            "tokens_per_cpu_second": round(tokens / (time.process_time() - began), 1),
        }
        print(done, found[done], file=sys.stderr)
    print(json.dumps({"dtype": learner.setup.dtype, **{done: found[done] for done in (EARLY, UPDATES)}}))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("dtype", nargs="?")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tiny", action="store_true")
    asked = parser.parse_args()
    asyncio.run(main(asked.model, asked.dtype))
