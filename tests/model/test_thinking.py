"""Thinking on the model service, read by the client. The test says which tokens the model favours."""

import contextlib

import pytest
import torch
import transformers
from aiohttp.test_utils import TestServer

from fakes import tiny_models
from waystate.errors import ReplyLimit
from waystate.model.client import ModelClient
from waystate.spec.sections import ModelSpec
from waystate.v1.origin_pb2 import ChatMessage
from waystate_model.api import Api
from waystate_model.engines import Engines

pytestmark = pytest.mark.slow

THOUGHT = "Which door?\nThe left one is locked, and has been for years, so it must be the other."


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    name = tiny_models.save("qwen3", tmp_path_factory.mktemp("thinker"))
    return Engines(name, 512, None, print), transformers.AutoTokenizer.from_pretrained(name)


async def ask(parts, monkeypatch, said, opening="", max_tokens=None, **options):
    engines, tokenizer = parts
    script = [*tokenizer.encode(said), *[tiny_models.END_OF_TURN] * 9]

    async def complete(generation):
        while not generation.finish_reason:
            done = tokenizer.decode(generation.prompt + generation.tokens).partition(f"Reply:{opening}")[2]
            favourite = torch.tensor(script[len(tokenizer.encode(done))])
            generation.advance({(): torch.nn.functional.one_hot(favourite, len(tokenizer)).float()})

    monkeypatch.setattr(engines.usual, "complete", complete)
    tokenizer.chat_template = "{{ messages[0].content }} Reply:" + opening
    settings = ModelSpec(
        max_tokens=max_tokens, extra_body={"chat_template_kwargs": {"enable_thinking": True}}
    )
    async with (
        TestServer(Api({"tiny": None}, engines, tokenizer).application()) as server,
        contextlib.aclosing(ModelClient(str(server.make_url("/v1")))) as client,
    ):
        question = [ChatMessage(role="user", content="Go.")]
        return (await client.chat(settings, question, seed=0, max_tokens=8, **options)).call


@pytest.mark.parametrize("opening", ["", "<think>"], ids=["by the model", "by the template"])
@pytest.mark.parametrize(
    ("options", "reply"), [({"choices": ["left", "right"]}, "right"), ({"stop": ["\n"]}, "right, I think")]
)
async def test_a_constraint_or_a_stop_string_binds_the_reply_alone(
    parts, monkeypatch, opening, options, reply
):
    said = f"<think>{THOUGHT}\n</think>\nright, I think\nso".removeprefix(opening)
    call = await ask(parts, monkeypatch, said, opening, **options)
    assert (call.thinking, call.reply) == (THOUGHT, reply)
    assert 20 < call.thinking_tokens < call.completion_tokens


async def test_a_model_that_does_not_think_is_constrained_from_its_first_token(parts, monkeypatch):
    call = await ask(parts, monkeypatch, "right, I think", choices=["left", "right"])
    assert (call.thinking, call.reply, call.completion_tokens) == ("", "right", 2)


async def test_thinking_that_uses_up_the_limit_gives_no_choice(parts, monkeypatch):
    with pytest.raises(ReplyLimit, match=r"raise model\.max_tokens"):
        await ask(parts, monkeypatch, f"<think>{THOUGHT}", max_tokens=9, choices=["left", "right"])
