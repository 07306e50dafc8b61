"""Whether the model service, a LoRA update and a full update work on this machine's GPU, and how fast they are.

Each is compared with plain transformers on the same device. Without a GPU it checks the CPU, slowly.
"""

import argparse
import asyncio
import contextlib
import dataclasses
import json
import random
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import torch
import transformers

from samples import plain_learner
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.system import processes
from waystate.training import Nodes, Sample
from waystate.training.settings import LearnerSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate_learner import loading
from waystate_learner.launching import new_learner
from waystate_learner.learner import device_for, dtype_for
from waystate_learner.policy import Settings

MOST_GAP, LEAST_AGREEMENT = 0.15, 0.99
MOST_NORM_ERROR = {"float32": 0.01, "bfloat16": 0.1}
RATES = {"lora": 2e-4, "full": 1e-5}
RANKS = 2 if torch.cuda.device_count() > 1 else 1
WORDS = "kettle lamp garden river window ladder orange pencil harbour blanket".split()
DEVICE, DTYPE = device_for(LearnerSpec(weights="full")), dtype_for(LearnerSpec(weights="full"))


class Update(NamedTuple):
    norm: float
    moved: torch.Tensor
    """How each sampled token's log-probability has changed."""
    seconds: float


async def sampled(model, prompts, words, tokens):
    """Four replies to each prompt, all at once, and the seconds that they took on a warm server."""

    async def replies(seed):
        chance = random.Random(seed)
        lists = [" ".join(chance.choices(WORDS, k=words)) for _ in range(prompts)]
        chats = [
            [ChatMessage(role="user", content=f"{text}\nWrite a long story about these.")] for text in lists
        ]
        asked = (client.chat(settings, chat, seed=n, max_tokens=tokens) for chat in chats for n in range(4))
        return [reply.call.tokens for reply in await asyncio.gather(*asked)]

    settings = ModelSpec(name=model, temperature=1, record_tokens=True)
    with tempfile.TemporaryDirectory() as work:
        flags = ["model", f"--model={model}", f"--dtype={DTYPE}"]
        async with (
            processes.tied_service(flags, Path(work, "log")) as url,
            contextlib.aclosing(ModelClient(url)) as client,
        ):
            await replies(0)
            began = time.perf_counter()
            return await replies(1), time.perf_counter() - began


@torch.no_grad()
def plain_logprobs(model, records):
    found = []
    for record in records:
        ids = torch.tensor([[*record.prompt_ids, *record.sampled_ids]], device=DEVICE)
        logits = model(ids[:, :-1], logits_to_keep=len(record.sampled_ids)).logits[0].float()
        found.append(logits.log_softmax(-1).gather(1, ids[0, len(record.prompt_ids) :, None])[:, 0].cpu())
    return torch.cat(found)


def plain_model(name):
    return transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)


def service(name, records, seconds):
    ours = torch.tensor([value for record in records for value in record.logprobs])
    gap = float((ours - plain_logprobs(plain_model(name).to(DEVICE), records)).abs().mean())
    return {"tokens_per_second": round(len(ours) / seconds), "logprob_gap": gap, "passed": gap <= MOST_GAP}


def update(name, weights, records):
    """In float32 the learner must agree closely with plain transformers, which shows that its code is right.

    Any gradient is noisy in bfloat16, so there it may be off by twice as much as the plain one is.
    """
    samples = [Sample(record, advantage=(-1) ** number) for number, record in enumerate(records)]
    tokens = sum(len(record.prompt_ids) + len(record.sampled_ids) for record in records)
    found, exact = {}, None
    for dtype in dict.fromkeys(("float32", DTYPE)):
        settings = LearnerSpec(
            weights=weights, learning_rate=RATES[weights], minibatches=1, kl=0.01, devices=RANKS, dtype=dtype
        )
        ours, plain = our_update(name, settings, samples), plain_update(name, settings, samples)
        exact = exact or plain
        error, plain_error = (abs(each.norm / exact.norm - 1) for each in (ours, plain))
        found[dtype] = {
            "tokens_per_second": round(tokens / ours.seconds),
            "plain_tokens_per_second": round(tokens / plain.seconds),
            "gradient_norm_error": error,
            "plain_gradient_norm_error": plain_error,
            "passed": error <= max(MOST_NORM_ERROR[dtype], 2 * plain_error),
        }
        if plain is exact:  # In bfloat16, one step leaves most weights rounded to what they were.
            agreement = float(torch.cosine_similarity(ours.moved, plain.moved, 0))
            found[dtype] |= {"agreement": agreement}
            found[dtype]["passed"] &= agreement >= LEAST_AGREEMENT
    return found | {"passed": all(each["passed"] for each in found.values())}


def our_update(name, settings, samples):
    records = [sample.tokens for sample in samples]
    with contextlib.closing(new_learner(name, None, settings, 0, None, Nodes())) as learner:
        before, figures = torch.tensor(learner.logprobs(*records)), learner.update(samples)
        moved, began = torch.tensor(learner.logprobs(*records)) - before, time.perf_counter()
        learner.update(samples)
        seconds = time.perf_counter() - began
    torch.cuda.empty_cache()
    return Update(figures["gradient_norm"], moved, seconds)


def plain_update(name, spec, samples):
    torch.manual_seed(0)  # As the learner does, so that the adapter begins alike.
    model, frozen = plain_model(name), plain_model(name).to(DEVICE) if spec.weights == "full" else None
    model, records = (
        (model if frozen else loading.adapted(model, spec.rank)).to(DEVICE),
        [s.tokens for s in samples],
    )
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    optimiser = torch.optim.AdamW(weights, spec.learning_rate, weight_decay=spec.weight_decay)
    settings = Settings(**{field.name: getattr(spec, field.name) for field in dataclasses.fields(Settings)})
    responses = [
        (list(r.prompt_ids), list(r.sampled_ids), list(r.logprobs), [()] * len(r.logprobs), s.advantage, 1)
        for r, s in zip(records, samples, strict=True)
    ]
    before, began = plain_logprobs(model, records), time.perf_counter()
    with torch.autocast(DEVICE.type, torch.bfloat16, enabled=spec.dtype == "bfloat16"):
        plain_learner.plain_backward(model, responses, settings, frozen)
    norm = float(torch.nn.utils.clip_grad_norm_(weights, 1))
    optimiser.step()
    seconds = time.perf_counter() - began
    return Update(norm, plain_logprobs(model, records) - before, seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tiny", action="store_true")
    given = parser.parse_args()
    found = {
        "device": torch.cuda.get_device_name() if DEVICE.type == "cuda" else "cpu",
        "dtype": DTYPE,
        "ranks": RANKS,
    }
    print(f"checking {given.model} on {found['device']} in {DTYPE}", file=sys.stderr)
    records, seconds = asyncio.run(sampled(given.model, *((1, 10, 8) if given.tiny else (8, 1500, 64))))
    checks = {"service": lambda: service(given.model, records, seconds)}
    checks |= {
        weights: lambda weights=weights: update(given.model, weights, records[:16]) for weights in RATES
    }
    for name, check in checks.items():
        found[name] = check()
        torch.cuda.empty_cache()
        print(f"{name}: {found[name]}", file=sys.stderr)
    print(json.dumps(found | {"passed": (passed := all(found[name]["passed"] for name in checks))}))
    sys.exit(not passed)


if __name__ == "__main__":
    main()
