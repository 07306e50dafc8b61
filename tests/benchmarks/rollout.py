"""The model service against llama.cpp and batched `transformers.generate`, on a recorded group's calls.

    python tests/benchmarks/rollout.py [URL_OF_VLLM] [--model MODEL] [--tiny]

All sample under the same choice constraint, in the same precision, a wave at a time. Each server starts with
an empty cache, and its time includes HTTP and tokenising. The ratio is against the fastest peer.
"""

import argparse
import asyncio
import contextlib
import json
import time

import transformers
from recording import MODEL, record, training_of
from servers import LlamaCpp

from waystate.model.client import ModelClient
from waystate.running.embedded import local_model
from waystate.running.progress import Progress
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate_model.network import best_device
from waystate_model.weights import float_dtype


async def served(url, waves):
    settings = ModelSpec(temperature=1, record_tokens=True)
    async with contextlib.aclosing(ModelClient(url)) as client:
        warm_up = [ChatMessage(role="system", content="Warm up.")]
        await client.chat(settings, warm_up, seed=0, max_tokens=4, choices=["a", "b"])
        began = time.perf_counter()
        for wave in waves:
            await asyncio.gather(
                *(
                    client.chat(
                        settings, call.messages, seed=seed, max_tokens=64, choices=call.tokens.choices
                    )
                    for seed, call in enumerate(wave)
                )
            )
        return time.perf_counter() - began


async def served_by_llama_cpp(name, waves):
    options = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
    async with LlamaCpp.started(name, float_dtype(best_device())) as server:
        began = time.perf_counter()
        for wave in waves:
            await asyncio.gather(
                *(
                    server.replay(call, call.tokens.choices, seed=seed, **options)
                    for seed, call in enumerate(wave)
                )
            )
        return time.perf_counter() - began


def generated(name, waves):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    dtype = float_dtype(device := best_device())
    model, end = (
        transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype).to(device),
        tokenizer.eos_token_id,
    )

    def answer(wave):
        batch = tokenizer.pad(
            {"input_ids": [list(call.tokens.prompt_ids) for call in wave]}, return_tensors="pt"
        )
        paths = [[[*tokenizer.encode(choice), end] for choice in call.tokens.choices] for call in wave]

        def allowed(row, ids):
            said = ids[batch.input_ids.shape[1] :].tolist()
            return [p[len(said)] for p in paths[row] if p[: len(said)] == said and len(p) > len(said)] or [
                end
            ]

        model.generate(
            **batch.to(device), do_sample=True, top_k=0, max_new_tokens=64, prefix_allowed_tokens_fn=allowed
        )

    answer(waves[0][:1])
    began = time.perf_counter()
    for wave in waves:
        answer(wave)
    return time.perf_counter() - began


async def main(vllm, model, tiny):
    _, waves = await record(training := training_of(model, tiny))
    async with local_model(training.spec, Progress()) as url:
        ours, peers = await served(url, waves), {}
    if not tiny:
        peers = {"llama_cpp": await served_by_llama_cpp(model, waves), "generate": generated(model, waves)}
    if vllm:
        peers["vllm"] = await served(vllm, waves)
    calls = sum(map(len, waves))
    rates = {
        f"{name}_calls_per_second": round(calls / spent, 2) for name, spent in {"ours": ours, **peers}.items()
    }
    print(
        json.dumps(
            {"calls": calls, **rates, "ratio": round(min(peers.values()) / ours, 2) if peers else None}
        )
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("vllm", nargs="?")
    parser.add_argument("--model", default=MODEL)
    parser.add_argument("--tiny", action="store_true")
    asyncio.run(main(**vars(parser.parse_args())))
