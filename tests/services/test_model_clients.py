"""The model service under the official clients. The weights are random, so only a grammar can make a reply right."""

import asyncio
import contextlib
import dataclasses
import json

import anthropic
import jsonschema
import openai
import pydantic
import pytest
import torch
from aiohttp.test_utils import TestServer

from fakes import tiny_models
from samples.templates import SCHEMAS, TOOLS, tokenizer_with
from waystate.model import tool_use
from waystate_model.api import Api
from waystate_model.calling import Grammars
from waystate_model.engines import Engines
from waystate_model.generation import Draw

pytestmark = pytest.mark.slow

GO = {"model": "tiny", "messages": [{"role": "user", "content": "Go."}]}
DECLARED = tool_use.declared(TOOLS)
ODD = {"name": "odd", "parameters": {"type": "dict"}}


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return Engines(tiny_models.save("qwen3", tmp_path_factory.mktemp("tiny")), 1024, "float32", print)


@contextlib.asynccontextmanager
async def chats(engines, template="tagged"):
    async with (
        TestServer(Api({"tiny": None}, engines, tokenizer_with(template)).application()) as server,
        openai.AsyncOpenAI(base_url=str(server.make_url("/v1")), api_key="none", max_retries=0) as client,
    ):
        yield client.chat.completions


def writing(engines, monkeypatch, text):
    """Has the model write that, a token at a time."""

    async def write(generation):
        for token in [*tokenizer_with("tagged").encode(text), tiny_models.END_OF_TURN]:
            generation.draws.append(Draw(token, 0, []))
            if generation.is_complete(generation.tokens):
                break
            await asyncio.sleep(0.02)
        generation.finish_reason = "stop"

    monkeypatch.setattr(engines.usual, "complete", write)


async def test_other_spellings_of_a_request_give_the_same_reply(engines):
    plain = [{"role": "system", "content": "Be\nbrief."}, *GO["messages"]]
    parts = [{"type": "text", "text": text} for text in ("Be", "brief.")]
    spelt = [{"role": "developer", "content": parts}, *GO["messages"]]
    async with chats(engines) as chat:
        first = await chat.create(model="tiny", messages=plain, seed=1, max_tokens=9, stop=["zz"])
        second = await chat.create(
            model="tiny", messages=spelt, seed=1, max_completion_tokens=9, stop="zz", user="a", top_p=None
        )
    assert first.choices == second.choices and second.usage.completion_tokens == 9


@pytest.mark.parametrize(
    ("field", "more"),
    [
        ("logit_bias", {"logit_bias": {"5": 1}}),
        ("frequency_penalty", {"frequency_penalty": 0.5}),
        ("top_logprobs", {"top_logprobs": 3}),
        ("strict tool odd", {"tools": [{"type": "function", "function": ODD | {"strict": True}}]}),
        ("top_k", {"extra_body": {"top_k": 5}}),
        ("messages.0.content.0", {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}),
        ("tool_choice", {"tool_choice": "required"}),
        ("tool_choice", {"tools": DECLARED, "tool_choice": {"type": "function", "function": {"name": "x"}}}),
        (
            "response_format",
            {"response_format": {"type": "json_object"}, "extra_body": {"return_token_ids": True}},
        ),
        (
            "response_format",
            {
                "response_format": {
                    "type": "json_schema",
                    "json_schema": {"name": "a", "schema": {"type": "dict"}},
                }
            },
        ),
    ],
)
async def test_what_it_cannot_do_is_refused_by_name(engines, field, more):
    async with chats(engines) as chat:
        with pytest.raises(openai.BadRequestError, match=field):
            await chat.create(**GO | more)


@pytest.mark.parametrize("template", ["tagged", "listed", "no tools"])
async def test_a_call_can_be_required_or_named_or_forbidden(engines, template):
    asked = GO | {"tools": DECLARED, "seed": 0, "n": 3, "max_tokens": 120, "parallel_tool_calls": False}
    async with chats(engines, template) as chat:
        required = await chat.create(**asked, tool_choice="required")
        named = await chat.create(
            **asked | {"top_p": 1e-50}, tool_choice={"type": "function", "function": {"name": "paint"}}
        )
        forbidden = await chat.create(**asked | {"max_tokens": 1}, tool_choice="none")
        turn = named.choices[0].message
        result = {"role": "tool", "tool_call_id": turn.tool_calls[0].id, "content": "Done."}
        later = await chat.create(model="tiny", messages=[*GO["messages"], turn, result], max_tokens=1)
    for choice in required.choices + named.choices:
        (call,) = choice.message.tool_calls
        assert choice.finish_reason == "tool_calls" and (
            choice not in named.choices or call.function.name == "paint"
        )
        jsonschema.validate(json.loads(call.function.arguments), SCHEMAS[call.function.name])
    assert forbidden.usage.prompt_tokens + 20 < later.usage.prompt_tokens < named.usage.prompt_tokens


async def test_a_tool_that_cannot_be_held_to_its_schema_leaves_the_others_held(engines):
    tools = [DECLARED[0], {"type": "function", "function": ODD}]
    async with chats(engines) as chat:
        reply = await chat.create(
            **GO, tools=tools, tool_choice="required", parallel_tool_calls=False, seed=0, n=8, max_tokens=80
        )
    calls = [call.function for choice in reply.choices for call in choice.message.tool_calls or ()]
    assert {"colour" in json.loads(call.arguments) for call in calls if call.name == "paint"} == {True}


@pytest.mark.parametrize("answer", [[7], {"name": "wait", "parameters": {}}])
async def test_an_answer_that_looks_like_a_call_is_an_answer(engines, monkeypatch, answer):
    async def complete(generation):
        for token in tokenizer.encode(json.dumps(answer)):
            generation.advance(
                {(): 50 * torch.nn.functional.one_hot(torch.tensor(token), len(tokenizer)).float()}
            )
        await real(generation)

    tokenizer, real = tokenizer_with("no tools"), engines.usual.complete
    monkeypatch.setattr(engines.usual, "complete", complete)
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"const": answer}}}
    async with chats(engines, "no tools") as chat:
        (choice,) = (
            await chat.create(**GO, tools=DECLARED, response_format=shape, seed=0, max_tokens=60)
        ).choices
    assert json.loads(choice.message.content) == answer and not choice.message.tool_calls


def test_a_schema_that_forces_thousands_of_tokens_gives_few_at_once():
    grammars = Grammars(tokenizer_with("tagged"), None, tiny_models.END_OF_TURN)
    assert len(grammars.answering({"const": "ab " * 300}, strict=True).forced()) == 64


class Verdict(pydantic.BaseModel):
    right: bool


async def test_a_reply_has_the_format_that_was_asked_for(engines):
    async with chats(engines) as chat:
        parsed = await chat.parse(**GO, response_format=Verdict, seed=0, max_tokens=60)
        free = await chat.create(**GO, max_tokens=1)
    assert parsed.usage.prompt_tokens > free.usage.prompt_tokens + 20  # It is told the schema.
    assert isinstance(parsed.choices[0].message.parsed, Verdict)


@pytest.mark.parametrize("template", ["tagged", "listed", "no tools"])
@pytest.mark.parametrize("wants_to_call", [True, False])
async def test_with_tools_and_a_format_prose_becomes_an_answer_and_not_a_call(
    engines, monkeypatch, template, wants_to_call
):
    async def complete(generation):
        logits = torch.zeros(len(tokenizer))
        logits[tokenizer.encode("[" if template == "no tools" else "<")[0]] = 20
        logits[tokenizer.encode("The")[0]] = 0 if wants_to_call else 25
        generation.advance({(): logits})
        await real(generation)

    tokenizer, real = tokenizer_with(template), engines.usual.complete
    monkeypatch.setattr(engines.usual, "complete", complete)
    shape = {"type": "json_schema", "json_schema": {"name": "a", "schema": {"enum": [{"right": True}]}}}
    async with chats(engines, template) as chat:
        asked = {"tools": DECLARED, "response_format": shape, "parallel_tool_calls": False}
        (choice,) = (await chat.create(**GO, **asked, seed=0, max_tokens=120)).choices
    assert (choice.message.content or choice.finish_reason) == (
        "tool_calls" if wants_to_call else '{"right": true}'
    )


SAID = "The café 🙂 is shut today, and so is the one beside it. " * 2
WAIT = '{"name": "wait", "arguments": {}}'


@pytest.mark.parametrize(
    ("template", "written", "more", "content", "calls"),
    [
        ("tagged", f"{SAID}END and more", {"stop": "END and"}, SAID, 0),
        (
            "tagged",
            f"{SAID}\n<tool_call>{WAIT}</tool_call><tool_call>{WAIT}</tool_call>",
            {"tools": DECLARED},
            SAID.strip(),
            2,
        ),
        ("tagged", f"{SAID}The internationalization", {"stop": " int"}, f"{SAID}The", 0),
        ("no tools", f"{SAID}\n[{WAIT}]", {"tools": DECLARED}, SAID.strip(), 1),
        ("tagged", f"{SAID}a < b", {"tools": DECLARED}, f"{SAID}a < b", 0),
    ],
)
async def test_a_stream_comes_in_pieces_that_add_up_to_the_whole_reply(
    engines, monkeypatch, template, written, more, content, calls
):
    writing(engines, monkeypatch, written)
    async with chats(engines, template) as chat:
        stream = await chat.create(**GO, **more, n=2, stream=True, stream_options={"include_usage": True})
        chunks = [chunk async for chunk in stream]
    for index in range(2):
        deltas = [choice.delta for chunk in chunks for choice in chunk.choices if choice.index == index]
        pieces = [delta.content for delta in deltas if delta.content]
        assert "".join(pieces) == content and len(pieces) > 1
        assert [call.index for delta in deltas for call in delta.tool_calls or ()] == list(range(calls))
    assert chunks[-1].usage.completion_tokens and chunks[-2].choices[0].finish_reason == (
        "tool_calls" if calls else "stop"
    )


async def test_a_stream_that_is_left_stops_its_reply(engines, monkeypatch):
    ended = asyncio.Event()

    async def endless(generation):
        try:
            await asyncio.Future()
        finally:
            ended.set()

    monkeypatch.setattr(engines.usual, "complete", endless)
    async with chats(engines) as chat:
        async with await chat.create(**GO, stream=True) as stream:
            await anext(stream)
        assert await asyncio.wait_for(ended.wait(), 30)


@contextlib.asynccontextmanager
async def clients(engines):
    """The model's name has a capital, which they leave out as the Agents SDK does."""
    async with (
        TestServer(Api({"Tiny": None}, engines, tokenizer_with("tagged")).application()) as server,
        openai.AsyncOpenAI(base_url=str(server.make_url("/v1")), api_key="none", max_retries=0) as first,
        anthropic.AsyncAnthropic(base_url=str(server.make_url("")), api_key="none", max_retries=0) as second,
    ):
        yield first, second


async def test_the_three_apis_give_one_conversation_the_same_prompt_and_sampling(engines, monkeypatch):
    seen = []

    async def note(generation):
        seen.append(
            (generation.prompt, dataclasses.replace(generation.sampling, seed=0), type(generation.guide))
        )
        generation.finish_reason = "stop"

    monkeypatch.setattr(engines.usual, "complete", note)
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    about, shape = {"name": "add", "description": "Adds é."}, {"name": "sum", "schema": schema}
    call, shared = {"name": "add", "arguments": '{"n":1}'}, {"model": "tiny", "top_p": 0.5}
    async with clients(engines) as (first, second):
        await first.chat.completions.create(
            messages=[
                {"role": "system", "content": "Be brief."},
                *GO["messages"],
                {"role": "assistant", "content": "Well.", "tool_calls": [{"id": "c", "function": call}]},
                {"role": "tool", "tool_call_id": "c", "content": "2"},
            ],
            tools=[{"type": "function", "function": about | {"parameters": schema}}],
            response_format={"type": "json_schema", "json_schema": shape},
            max_tokens=7,
            **shared,
        )
        await first.responses.create(
            instructions="Be brief.",
            input=[
                *GO["messages"],
                {"role": "assistant", "content": "Well."},
                {"type": "function_call", "call_id": "c", **call},
                {"type": "function_call_output", "call_id": "c", "output": "2"},
            ],
            tools=[{"type": "function", "parameters": schema, **about}],
            text={"format": {"type": "json_schema", **shape}},
            max_output_tokens=7,
            **shared,
        )
        used = {"type": "tool_use", "id": "c", "name": "add", "input": {"n": 1}}
        await second.messages.create(
            model="tiny",
            system="Be brief.",
            messages=[
                *GO["messages"],
                {"role": "assistant", "content": [{"type": "text", "text": "Well."}, used]},
                {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": "2"}]},
            ],
            tools=[about | {"input_schema": schema}],
            output_config={"format": {"type": "json_schema", "schema": schema}},
            thinking={"type": "disabled"},
            max_tokens=7,
            extra_body=shared,
        )
    assert seen == [seen[0]] * 3


async def test_responses_and_messages_stream_text_as_it_is_drawn_and_then_calls(engines, monkeypatch):
    said, call = "I will add these two numbers for you.", '{"name": "add", "arguments": {"n": 1}}'
    writing(engines, monkeypatch, f"{said}\n<tool_call>\n{call}\n</tool_call>")
    async with clients(engines) as (first, second):
        tools = [{"type": "function", "name": "add"}]
        async with first.responses.stream(model="tiny", input="Go.", tools=tools) as events:
            pieces = [event.delta async for event in events if event.type == "response.output_text.delta"]
            response = await events.get_final_response()
        assert len(pieces) > 1 and "".join(pieces) == response.output_text == said
        assert json.loads(response.output[1].arguments) == {"n": 1}
        tools = [{"name": "add", "input_schema": {"type": "object"}}]
        async with second.messages.stream(**GO, max_tokens=99, tools=tools) as events:
            pieces = [text async for text in events.text_stream]
            message = await events.get_final_message()
        assert len(pieces) > 1 and "".join(pieces) == said
        assert (message.content[1].input, message.stop_reason) == ({"n": 1}, "tool_use")
        assert message.usage.input_tokens > 0
        writing(engines, monkeypatch, "Yes.")
        alone = await first.responses.create(model="tiny", input="And?")
        after = await first.responses.create(model="tiny", input="And?", previous_response_id=response.id)
        assert after.usage.input_tokens > alone.usage.input_tokens


async def test_responses_and_messages_refuse_by_name_in_their_own_form(engines):
    async with clients(engines) as (first, second):
        for fields, name in [
            ({"reasoning": {"effort": "low"}}, "effort"),
            ({"text": {"verbosity": "low"}}, "text.verbosity"),
            ({"tools": [{"type": "web_search"}]}, "web_search"),
            ({"input": "Go. " * 2000}, "context_length_exceeded"),
        ]:
            with pytest.raises(openai.BadRequestError, match=name):
                await first.responses.create(**{"model": "tiny", "input": "Go."} | fields)
        with pytest.raises(anthropic.BadRequestError, match="top_k") as raised:
            await second.messages.create(**GO, max_tokens=9, extra_body={"top_k": 3})
        assert raised.value.body["error"]["type"] == "invalid_request_error"
