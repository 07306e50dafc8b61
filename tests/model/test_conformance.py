"""The model client against a real server: ours, and vLLM if WAYSTATE_TEST_VLLM_URL names one.

vLLM must serve the 135M model with a context of 2048; docs/contributing.md has the command.
"""

import asyncio
import contextlib
import math
import os
import statistics

import pytest
import torch
import transformers

import waystate
from harness.support import SMALL_MODEL
from waystate.errors import ContextOverflow
from waystate.model import replies
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.training import Sample
from waystate.training.settings import LearnerSpec
from waystate.v1 import origin_pb2 as origin
from waystate_learner.learner import TorchLearner

pytestmark = pytest.mark.slow

VLLM = os.environ.get("WAYSTATE_TEST_VLLM_URL")
QUESTION = "What is the capital of France?"


@pytest.fixture(params=["waystate", *(["vllm"] if VLLM else [])])
def url(request):
    return VLLM if request.param == "vllm" else request.getfixturevalue("small_model")


@pytest.fixture
async def ask(url):
    async def ask(text=QUESTION, settings=None, seed=0, max_tokens=8, **options):
        messages = [origin.ChatMessage(role="user", content=text)]
        return await client.chat(
            ModelSpec(**settings or {}), messages, seed=seed, max_tokens=max_tokens, **options
        )

    async with contextlib.aclosing(ModelClient(url)) as client:
        yield ask


@pytest.fixture(scope="module")
def reference():
    model = transformers.AutoModelForCausalLM.from_pretrained(SMALL_MODEL, dtype=torch.float32)
    return transformers.AutoTokenizer.from_pretrained(SMALL_MODEL), model


async def test_token_ids_and_log_probabilities_match_plain_transformers(ask, reference):
    tokenizer, model = reference
    call = (await ask(settings={"record_tokens": True, "temperature": 0.7})).call
    prompt, sampled = list(call.tokens.prompt_ids), list(call.tokens.sampled_ids)
    chat = [{"role": "user", "content": QUESTION}]
    assert prompt == tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert tokenizer.decode(sampled, skip_special_tokens=True) == call.reply
    assert (call.prompt_tokens, call.completion_tokens) == (len(prompt), len(sampled))
    with torch.no_grad():
        expected = model(torch.tensor([prompt + sampled])).logits[0, len(prompt) - 1 : -1].log_softmax(-1)
    assert list(call.tokens.logprobs) == pytest.approx(
        expected[range(len(sampled)), sampled].tolist(), abs=0.2
    )


async def test_a_choice_binds_the_reply_and_renormalises_it(ask, url):
    choices = ["move_to(hall)", "move_to(kitchen)", "pick_up(red key)"]
    call = (await ask(settings={"record_tokens": True}, choices=choices, max_tokens=32)).call
    assert call.reply in choices and call.finish_reason == "stop"
    assert call.tokens.constraint == (
        origin.CONSTRAINT_TEXT_PREFIX if url == VLLM else origin.CONSTRAINT_TOKEN_TREE
    )
    assert math.exp(call.tokens.logprobs[0]) > 0.1


async def test_a_verdict_has_log_odds_on_the_side_of_its_reply(ask):
    reply = await ask("Is Paris in France?", choices=["Yes", "No"], logprobs=True)
    assert (replies.log_odds_of_yes(reply.tokens) > 0) == (reply.call.reply == "Yes")


async def test_a_seed_repeats_a_sample_and_others_vary_it(ask):
    samples = [(await ask("Tell a story.", {"temperature": 1.2}, seed)).call.reply for seed in (1, 1, 2, 3)]
    assert samples[0] == samples[1] and len(set(samples)) > 1


async def test_limits_and_stop_strings(ask):
    cut = (await ask(max_tokens=2)).call
    assert (cut.finish_reason, cut.completion_tokens) == ("length", 2)
    stopped = (await ask(stop=[" of"], max_tokens=16)).call
    assert (stopped.reply, stopped.finish_reason) == ("The capital", "stop")


async def test_overflow_and_a_wrong_name_are_typed(ask):
    with pytest.raises(ContextOverflow):
        await ask("word " * 5000)
    with pytest.raises(waystate.BadInput, match=SMALL_MODEL):
        await ask(settings={"name": "other"})


async def test_a_training_cycle_keeps_the_server_and_the_learner_in_parity(ask, url, tmp_path):
    """Sample, update, load the adapter and sample again."""
    settings = LearnerSpec(learning_rate=0.001, dtype="float32", minibatches=1, kl=0.01)
    learner = TorchLearner(SMALL_MODEL, None, settings, seed=0)
    # At a high temperature vLLM also spells these in unusual tokens.
    choices, sampling = (
        ["take lantern", "take teapot", "open wardrobe"],
        {"record_tokens": True, "temperature": 2},
    )

    async def sample(model):
        asked = [(seed, bound) for seed in range(12 if url == VLLM else 4) for bound in (choices, ())]
        replies = await asyncio.gather(
            *(ask("Act.", sampling | {"name": model}, s, 16, choices=c) for s, c in asked)
        )
        return [reply.call.tokens for reply in replies]

    def gaps(records):
        pairs = {True: [], False: []}
        for record in records:
            pairs[bool(record.choices)] += zip(record.logprobs, learner.logprobs(record), strict=True)
        return [statistics.fmean(abs(a - b) for a, b in found if a or b) for found in pairs.values()]

    before = await sample(SMALL_MODEL)
    assert max(gaps(before)) < 0.15
    for _ in range(2):
        learner.update([Sample(record, 1 if index % 4 < 2 else -1) for index, record in enumerate(before)])
    assert min(gaps(before)) > 0.3
    learner.save(tmp_path)
    async with contextlib.aclosing(ModelClient(url)) as client:
        await client.load_adapter(ModelSpec(), "cycle", str(tmp_path))
        try:
            after = await sample("cycle")
        finally:
            await client.unload_adapter(ModelSpec(), "cycle")
    assert max(gaps(after)) < 0.15
    tokenizer = transformers.AutoTokenizer.from_pretrained(SMALL_MODEL)
    usual = [[*tokenizer.encode(choice), tokenizer.eos_token_id] for choice in choices]
    assert any(record.choices and list(record.sampled_ids) not in usual for record in after) == (url == VLLM)


@pytest.mark.parametrize("spec", [{"agent": "sdp"}, {"agent": "react"}, {"sdp.mode": "strict"}])
async def test_an_episode_runs_to_an_ending_of_its_own(url, spec):
    run = await waystate.run_async(spec | {"sdp.max_plan": 2}, base_url=url, horizon=2)
    assert run.episodes[0].success is not None and run.episodes[0].completion_tokens > 0
