"""What makes a reply quick must not change it: groups that last, guesses, repeats and the lean int8 layers."""

import random

import pytest
import torch

from fakes import tiny_models
from waystate_model import few_queries, groups, int8
from waystate_model.adapters import Adapter
from waystate_model.engine import Engine
from waystate_model.generation import Generation, Sampling
from waystate_model.guessing import guess
from waystate_model.network import best_device

pytestmark = pytest.mark.slow

needs_int8 = pytest.mark.skipif(not int8.is_supported(best_device()), reason="int8 needs an x86 CPU")


@pytest.fixture(autouse=True)
def divided(two_threads):
    """A race between threads would change a reply too."""


def reply(prompt, length, temperature=0, seed=0, **more):
    return Generation(prompt, Sampling(length, temperature, 1, seed, 0), lambda _: False, **more)


def finish(engine, *generations):
    while waiting := [generation for generation in generations if not generation.finish_reason]:
        engine.step(waiting)


def errors(model, generation):
    """In the log-probability of each token, against transformers."""
    logits = model(torch.tensor([generation.prompt + generation.tokens[:-1]])).logits[
        0, len(generation.prompt) - 1 :
    ]
    expected = logits.log_softmax(1).gather(1, torch.tensor(generation.tokens)[:, None])[:, 0]
    return (expected - torch.tensor([draw.logprob for draw in generation.draws])).abs()


def spied(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **more: calls.append(given) or real(*given, **more))
    return calls


def tiny(family, folder, dtype="float32", **changes):
    changes = {"vocab_size": 16} | changes  # So few tokens that guesses are made, and most are wrong.
    engine = Engine(tiny_models.save(family, folder, **changes), 1024, dtype)
    return engine, tiny_models.build(family, **changes).requires_grad_(False)


@pytest.mark.parametrize("family", ["llama3", "gemma2"])
def test_long_replies_that_come_and_go_through_a_full_cache_are_those_of_transformers(family, tmp_path):
    (engine, model), chance = tiny(family, tmp_path), random.Random(0)
    starts = [chance.choices(range(16), k=length) for length in (1, 30, 400)]
    waiting, every = [], []
    while len(every) < 40 or waiting:
        if len(every) < 40 and (not waiting or chance.random() < 0.03):
            prompt = chance.choice(starts) + chance.choices(range(16), k=chance.choice([0, 2, 500]))
            waiting.append(reply(prompt, chance.choice([3, 40, 200]), chance.choice([0, 1]), len(every)))
            every.append(waiting[-1])
        engine.step(waiting)
        waiting = [generation for generation in waiting if not generation.finish_reason]
    assert sum(len(g.prompt) - g.cached_tokens + len(g.tokens) for g in every) > engine._cache.capacity
    assert max(errors(model, generation).max() for generation in every) < 1e-3


def test_a_long_reply_does_not_gather_its_keys_at_every_pass(tmp_path, monkeypatch):
    engine, _ = tiny("llama3", tmp_path)
    passes, gathers = (
        spied(monkeypatch, engine.network, "evaluate"),
        spied(monkeypatch, torch.Tensor, "index_select"),
    )
    regroupings = spied(monkeypatch, groups, "grouped")
    finish(engine, reply([3] * 100, 300, temperature=2))
    assert len(passes) > 200
    assert len(regroupings) == 1
    assert 0 < len(gathers) <= 12  # Two layers, at the start and whenever 64 or more columns are used up.


def test_a_greedy_request_is_computed_once_whether_it_comes_meanwhile_or_later(tmp_path, monkeypatch):
    monkeypatch.setattr("waystate_model.engine._LOGIT_BYTES", 0)
    engine, model = tiny("llama3", tmp_path)
    passes = spied(monkeypatch, engine.network, "evaluate")
    first, meanwhile, later, longer = (reply([4, 5, 6], length) for length in (30, 30, 20, 40))
    for _ in range(3):
        engine.step([first])
    finish(engine, first, meanwhile)
    evaluated = [node for nodes, *_ in passes for node in nodes]
    assert len(evaluated) == len(set(evaluated))
    passes.clear()
    finish(engine, later)
    assert not passes
    assert (later.finish_reason, later.cached_tokens) == ("length", 2)
    finish(engine, longer)
    assert longer.draws[:30] == first.draws == meanwhile.draws
    assert later.draws == first.draws[:20]
    assert errors(model, longer).max() < 1e-3


def test_a_request_that_differs_in_more_than_its_end_is_not_a_repeat(tmp_path):
    engine, _ = tiny("llama3", tmp_path)
    torch.manual_seed(0)
    adapter = Adapter({"model.layers.0.mlp.down_proj": (torch.randn(64, 2), torch.randn(2, 32))})
    finish(engine, plain := reply([4, 5, 6], 8))
    banned = [(token, 2) for token in range(16) if token != plain.tokens[0]]
    others = [
        reply([4, 5, 6], 8, adapter=adapter),
        reply([4, 5, 6], 8, 5),
        reply([4, 5, 6], 2, choices=banned),
    ]
    odds = Generation([4, 5, 6], Sampling(8, 0, 1, 0, 3), lambda _: False)
    finish(engine, *others, odds)
    assert all(other.tokens != plain.tokens[: len(other.tokens)] for other in others)
    assert [len(draw.alternatives) for draw in odds.draws] == [3] * 8


def test_a_guess_follows_the_longest_match_and_goes_further_where_tokens_are_cheap():
    record = [*range(100, 140)]
    text = [*record, 7, 119, 8, 9, *record[:20]]
    assert guess(text, 12, 0.08) == record[20:32]
    assert guess(text, 3, 0.08) == record[20:23]
    assert (
        0
        < len(guess([1, 2, 3, 4, 5, 6, 7, 8, 1, 2], 12, 0.2))
        < len(guess([1, 2, 3, 4, 5, 6, 7, 8, 1, 2], 12, 0.02))
    )
    assert guess([1, 2, 1, 3, 1, 4, 1, 5, 1], 12, 0.2) == []
    assert guess([1], 12, 0.08) == guess([1, 2, 3], 12, 0.08) == []


@needs_int8
@pytest.mark.parametrize(("tokens", "heads", "dim"), [(1, 8, 64), (3, 6, 80), (2, 14, 128)])
def test_the_attention_of_a_few_queries_is_that_of_torch(tokens, heads, dim):
    torch.manual_seed(0)
    query, columns = 5 * torch.randn(tokens, heads, dim), torch.randn(4, 104, dim).bfloat16()
    visible = torch.rand(tokens, 104) < 0.5
    ours = few_queries.attended(query.numpy(), columns.view(torch.uint16).numpy(), visible.numpy(), 0.3)
    expected = torch.nn.functional.scaled_dot_product_attention(
        query.transpose(0, 1), *columns.float().chunk(2), visible, scale=0.3, enable_gqa=True
    )
    assert torch.allclose(torch.from_numpy(ours), expected.transpose(0, 1), atol=1e-4)


@needs_int8
def test_a_setting_that_transformers_ignores_is_ignored_by_the_lean_layers(tmp_path):
    replies = [reply([4, 5, 6], 40, 1) for _ in range(2)]
    for drawn, ignored in zip(replies, ({}, {"residual_multiplier": 0.2, "logits_scaling": 8}), strict=True):
        finish(tiny("llama3", tmp_path / str(len(ignored)), "int8", hidden_size=64, **ignored)[0], drawn)
    assert replies[0].draws == replies[1].draws


@needs_int8
@pytest.mark.parametrize("broken", [torch.nan, torch.inf])
def test_a_row_that_is_not_finite_does_not_come_out_as_numbers(broken):
    x = torch.ones(2, 64)
    x[0, 5] = broken
    y = torch.from_numpy(int8.Joined([torch.nn.Linear(64, 8)])(x.numpy()))
    assert y.isfinite().tolist() == [[False] * 8, [True] * 8]


@needs_int8
def test_the_large_scores_of_keys_with_a_bias_are_not_narrowed(tmp_path):
    engine, _ = tiny("qwen2", tmp_path, "int8")
    assert engine.network._store.multiplied_as == torch.float32


@needs_int8
@pytest.mark.parametrize(
    "family", [family for family in tiny_models.FAMILIES if family not in ("qwen3.5", "gpt-oss")]
)
def test_each_family_in_int8_is_close_to_transformers_with_the_lean_layers_and_without(family, tmp_path):
    engine, model = tiny(family, tmp_path, "int8", hidden_size=64)
    assert (engine.network._lean is None) == family.startswith("gemma")
    prompt = random.Random(0).choices(range(16), k=40)
    lean, usual = reply(prompt, 80, 1), reply(prompt, 80, 1, adapter=Adapter({}))
    finish(engine, lean, usual)
    assert max(errors(model, lean).mean(), errors(model, usual).mean()) < 0.05
