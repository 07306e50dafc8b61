"""Calls of somebody's own agent, put to a strict mock of each provider."""

import contextlib
import json

import openai
import pytest
from aiohttp.test_utils import TestServer

from fakes import providers as mocks
from fakes import tiny_models
from fakes.model import calling, completion, obeying
from fakes.providers import fixtures
from samples.templates import TOOLS, tokenizer_with
from waystate.errors import BadInput, CallFailure
from waystate.model import tool_use
from waystate.model.chat_template import ChatTemplate
from waystate.model.client import ModelClient
from waystate.model.providers import PROVIDERS
from waystate.operators.dispatch import Dispatcher
from waystate.v1.operators_pb2 import Call, Policy, RelayRequest
from waystate.v1.origin_pb2 import Asked, ChatMessage, Controls, ToolCall
from waystate.v1.world_pb2 import Tool
from waystate_model.api import Api
from waystate_model.engines import Engines

pytestmark = pytest.mark.slow
start_mock = fixtures.start

SYSTEM, ASK, SAID = (
    ChatMessage(role=role, content=text)
    for role, text in [("system", "Be brief."), ("user", "Go."), ("assistant", "Well,")]
)
CALLED = ChatMessage(role="assistant", tool_calls=[ToolCall(id="other:0/" * 9, name="a.b", arguments="{")])
RESULT = ChatMessage(role="tool", tool_call_id="other:0/" * 9, content="Done.")
SHAPE = {"type": "object", "properties": {"n": {}}, "required": ["n"], "additionalProperties": False}
DOTTED = Tool(name="shop.count", description="Count.", parameters=json.dumps(SHAPE))
FORMAT = json.dumps({"type": "json_schema", "json_schema": {"name": "n", "schema": SHAPE, "strict": True}})
POLICY = Policy(model="fake", version=3)


@pytest.fixture
def start(start_mock):
    def start(kind):
        (server := start_mock(kind)).mind = lambda _: "One. Two."
        return server

    return start


async def relay(server, messages=(ASK,), tools=(), spec=None, request=None, policy=None, **controls):
    """The answer and the call, which is None after an overflow."""
    url, spec = getattr(server, "url", server), spec or {}
    settings = {"name": server.model} if hasattr(server, "model") else {}
    settings |= {"provider": server.provider} if settings and PROVIDERS[server.provider].hosts else {}
    spec = json.dumps(spec | {"model": settings | spec.get("model", {})})
    asked = Asked(
        model=controls.pop("named", ""), messages=messages, tools=tools, controls=Controls(**controls)
    )
    async with contextlib.aclosing(ModelClient(url)) as client:
        response = await Dispatcher(client).call(
            RelayRequest(call=Call(spec=spec, seed=7, policy=policy), asked=asked, **request or {})
        )
    assert len(response.origin.calls) == (not response.answered.overflow)
    return response.answered, next(iter(response.origin.calls), None)


def noted(call, words):
    return any(words in note for note in call.adjustments)


@pytest.mark.parametrize("kind", mocks.MOCKS)
async def test_any_shape_of_conversation_is_taken(start, kind):
    server = start(kind)
    for chat in [
        [SYSTEM],
        [SYSTEM, SYSTEM, ASK],
        [ASK, SAID],
        [ASK, SAID, SYSTEM, ASK],
        [ASK, CALLED, RESULT],
        [ChatMessage(role="system"), ChatMessage(role="user")],
    ]:
        answered, call = await relay(server, chat)
        assert (answered.reply.content, answered.finish_reason) == ("One. Two.", "stop")
        if SYSTEM in chat[1:]:
            roles = [message["role"] for message in server.conversations[-1]["messages"]]
            assert noted(call, "system message") != ("system" in roles[1:])
        assert list(call.messages) == chat and answered.prompt_tokens == call.prompt_tokens > 0
    assert not server.refused


@pytest.mark.parametrize("kind", mocks.MOCKS)
async def test_each_control_is_sent_or_noted(start, kind):
    server, tools = start(kind), [*TOOLS, DOTTED]
    for controls, signs, note in [
        ({"tool_choice": "none"}, ['"none"'], "tool_choice"),
        ({"tool_choice": "required"}, ['"tool_choice": "required"', '"any"'], "tool_choice"),
        ({"one_call": True}, ["parallel_tool"], "one call"),
        ({"strict_tools": [DOTTED.name]}, ['"strict": true'], "strict"),
        ({"response_format": FORMAT}, ['"json_schema"'], "and not enforced"),
        ({"response_format": '{"type": "json_object"}'}, ['"json_object"'], "and not enforced"),
        ({"effort": "high"}, ['effort": "high"'], "effort"),
        ({"stop": ["Two"]}, ['["Two"]'], "stop strings"),
        ({"temperature": 1.7, "top_p": 0.5}, ['"temperature": 1.7'], "temperature"),
    ]:
        _, call = await relay(server, tools=tools, **controls)
        assert any(sign in json.dumps(server.bodies[-1]) for sign in signs) != noted(call, note), controls
        if note == "and not enforced":
            assert noted(call, note) == ("as JSON" in server.conversations[-1]["messages"][0]["content"])
    assert not server.refused


@pytest.mark.parametrize(
    ("kind", "choice", "offered"),
    [
        (mocks.OldOpenAi, {"type": "function", "function": {"name": "shop_count"}}, 3),
        (mocks.OpenAi, {"type": "function", "name": "shop_count"}, 3),
        (mocks.OldAnthropic, {"type": "tool", "name": "shop_count"}, 3),
        (mocks.LmStudio, "required", 1),
    ],
)
async def test_a_named_tool_is_called_by_its_fitted_name(start, kind, choice, offered):
    server = start(kind)
    server.mind = lambda _: [("shop_count", {"n": 1})]
    answered, _ = await relay(server, tools=[*TOOLS, DOTTED], tool_choice="required", tool=DOTTED.name)
    assert (server.bodies[-1]["tool_choice"], len(server.bodies[-1]["tools"])) == (choice, offered)
    assert (answered.reply.tool_calls[0].name, answered.finish_reason) == (DOTTED.name, "tool_calls")


@pytest.mark.parametrize("kind", [mocks.OpenAi, mocks.Anthropic, mocks.Gemini])
async def test_thinking_goes_back_with_its_turn_and_a_dropped_call_does_no_harm(start, kind):
    server = start(kind)
    server.mind = lambda _: [("wait", {}), ("wait", {})]
    turn = (await relay(server, tools=TOOLS))[0].reply
    results = [ChatMessage(role="tool", tool_call_id=call.id, content="Done.") for call in turn.tool_calls]
    await relay(server, [ASK, turn, *results], TOOLS)
    assert server.conversations[-1]["messages"][1]["thinking"] == mocks.THOUGHT
    del turn.tool_calls[1]
    await relay(server, [ASK, turn, results[0]], TOOLS)
    assert len(server.conversations[-1]["messages"][1]["tool_calls"]) == 1 and not server.refused


@pytest.mark.parametrize("kind", mocks.MOCKS)
async def test_limits_stop_strings_and_overflow(start, kind):
    server = start(kind)
    assert (await relay(server, stop=[*"vxyz", "\n", " Two"]))[0].reply.content == "One."
    server.mind = lambda _: "word " * 200
    server.conversations.clear()
    answered, _ = await relay(server, max_tokens=16)
    assert (
        answered.finish_reason == "length"
        and answered.completion_tokens <= 16
        and len(server.conversations) == 1
    )
    assert (await relay(server, max_tokens=500_000))[0].finish_reason == "stop"
    assert not server.refused
    if server.overflow:
        server.context = 1
        answered, _ = await relay(server, max_tokens=32_000)
        assert "context" in answered.overflow and not answered.HasField("reply")


async def test_a_limit_used_up_on_thinking_is_no_error_in_openais_chat_api(start):
    server = start(mocks.OpenAi)
    answered, _ = await relay(server, spec={"model": {"api": "chat"}}, max_tokens=2)
    assert (answered.finish_reason, len(server.bodies)) == ("length", 1)


@pytest.mark.parametrize("limits", [{"most_tokens": 16_000}, {"context_tokens": 32_000}])
async def test_a_limit_that_the_server_refuses_is_left_out(model, limits):
    model.answer = obeying(lambda _: completion("Fine."), default_tokens=100, **limits)
    answered, call = await relay(model, max_tokens=32_000)
    assert answered.reply.content == "Fine." and noted(call, "more than the model takes")


async def test_the_smaller_limit_counts_and_a_cut_reply_is_not_asked_for_again(model):
    model.answer = obeying(lambda _: completion("word " * 2000), default_tokens=100)
    for theirs, ours, policy in [(5, 9, None), (9, 5, None), (0, None, POLICY), (0, None, None)]:
        answered, call = await relay(
            model, spec={"model": {"max_tokens": ours}}, max_tokens=theirs, policy=policy
        )
        assert answered.finish_reason == "length" and noted(call, "lowered") == (theirs == 9)
        assert noted(call, "cut at 1,024 tokens") == bool(policy)
    assert [body.get("max_tokens") for body in model.bodies] == [5, 5, 1024, None]


async def test_only_what_is_refused_is_left_out(start):
    server = start(mocks.OpenAi)
    asked = {"strict_tools": ["paint"], "effort": "none", "response_format": FORMAT, "max_tokens": 900}
    _, call = await relay(server, tools=TOOLS, **asked)
    body = server.bodies[-1]
    assert (body["max_output_tokens"], body["text"]["format"]["schema"]) == (900, SHAPE)
    assert noted(call, "strict") and noted(call, "effort") and len(server.conversations) == 1
    with pytest.raises(CallFailure, match="No tool call found"):
        await relay(server, [ASK, ChatMessage(role="tool")], max_tokens=900)
    with pytest.raises(BadInput, match="no messages"):
        await relay(server, [])


@pytest.mark.parametrize(
    ("given", "sampling", "policy", "sent", "note"),
    [
        ({"temperature": 0.3, "top_p": 0.5, "seed": 0}, "agent", None, (0.3, 0.5, 0), ""),
        ({"temperature": 0}, None, None, (0, 0.9, 7), ""),
        ({"temperature": 9, "top_p": 0, "seed": -1}, "agent", None, (2, 1e-6, 2**31 - 1), "range"),
        ({"temperature": float("nan"), "seed": 2**62}, "agent", None, (0, 0.9, 0), "range"),
        ({"temperature": 0.3, "seed": 1}, "run", None, (0.8, 0.9, 7), "in place of the agent's"),
        ({"temperature": 0.8}, "run", None, (0.8, 0.9, 7), ""),
        ({"temperature": 0}, "agent", POLICY, (0.8, 0.9, 7), "in place of the agent's"),
    ],
)
async def test_whose_sampling_counts(model, given, sampling, policy, sent, note):
    spec = {"model": {"temperature": 0.8, "top_p": 0.9}, "agent_options": {"sampling": sampling}}
    _, call = await relay(model, spec=spec, policy=policy, **given)
    assert tuple(model.bodies[0][name] for name in ("temperature", "top_p", "seed")) == sent
    assert noted(call, note) == bool(note)


async def test_the_strategy_ends_the_system_prompt_in_words_that_a_user_can_replace(model):
    told, own = {"strategy": "Look first."}, {"realizer": {"prompts": {"strategy": "Hint: {{ strategy }}"}}}
    _, call = await relay(model, [SYSTEM, ASK], request=told, named="gpt-4o")
    assert call.messages[0].content == "Be brief.\n\nStrategy: Look first." and noted(call, "the run's model")
    _, call = await relay(model, request=told, spec=own, named="fake")
    assert [m.content for m in call.messages] == ["Hint: Look first.", "Go."] and not call.adjustments


async def test_a_frozen_call_gets_the_weights_that_training_began_with(model):
    cards = [{"id": "base", "owned_by": "waystate"}, {"id": "tuned", "frozen": "base"}, {"id": "fake"}]
    model.gate = lambda request: (200, {"data": cards}) if request.command == "GET" else None
    spec = {"realizer": {"model": {"name": "tuned", "temperature": 1, "record_tokens": True}}}
    answered, call = await relay(
        model, spec=spec, policy=POLICY, request={"frozen": True, "strategy": "Look."}
    )
    assert answered.model == "base" and not call.HasField("tokens") and list(call.messages) == [ASK]
    answered, call = await relay(model, spec=spec, policy=POLICY)
    assert answered.model == "fake" and call.tokens.policy_version == 3


async def test_other_fields_go_only_to_a_server_of_the_same_api_and_yield_to_ours(model):
    others = {
        "top_k": 3,
        "user": "a",
        "min_p": 0.1,
        "return_token_ids": True,
        "store": None,
        "messages[].name": ["a"],
    }
    asked = {"others": json.dumps(others), "api": "chat"}
    _, call = await relay(model, spec={"model": {"extra_body": {"user": None, "min_p": 0.2}}}, **asked)
    assert [model.bodies[0].get(name) for name in others] == [3, None, 0.2, False, None, None]
    assert call.adjustments == [
        "these fields of the agent's were not sent: messages[].name, min_p, return_token_ids, user"
    ]
    await relay(model, **asked | {"api": "responses"})
    await relay(model, spec={"model": {"record_tokens": True}}, **asked)
    _, call = await relay(model, spec={"model": {"provider": "waystate"}}, **asked)
    assert not any("top_k" in body for body in model.bodies[1:]) and noted(call, "top_k")


async def test_a_field_inside_an_object_that_is_not_sent_is_named_in_full(model):
    _, call = await relay(model, api="responses", others=json.dumps({"text": {"verbosity": "low"}}))
    assert call.adjustments == ["these fields of the agent's were not sent: text.verbosity"]


async def test_claude_is_sent_no_temperature_or_forced_call_beside_a_budget_for_thinking(start):
    server, thinking = start(mocks.OldAnthropic), {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    asked = {"api": "messages", "others": json.dumps(thinking), "max_tokens": 2000, "tool_choice": "required"}
    answered, call = await relay(server, tools=TOOLS, **asked)
    assert answered.thinking_tokens and noted(call, "tool_choice") and not server.refused


async def test_tools_that_are_described_in_the_prompt(model):
    spec = {"model": {"native_tools": False}}
    model.answer = lambda _: completion('[{"name": "wait", "arguments": {}}]')
    answered, call = await relay(model, tools=TOOLS, spec=spec, tool_choice="required")
    assert (
        answered.reply.tool_calls[0].id
        and noted(call, "tool_choice")
        and "tool_choice" not in model.bodies[0]
    )
    answered, _ = await relay(model, [ASK, CALLED, RESULT], TOOLS, spec, tool_choice="none")
    assert [message["role"] for message in model.bodies[1]["messages"]] == ["user", "assistant", "user"]
    assert answered.finish_reason == "stop"


async def test_what_follows_a_stop_string_is_dropped_with_it(model):
    model.answer = lambda _: calling(("wait", {}), text=" Hm.\nObservation: made up")
    answered, _ = await relay(model, tools=TOOLS, stop=["", "made", "\nObservation:"])
    assert answered.reply == ChatMessage(role="assistant", content=" Hm.")


@pytest.fixture(scope="module")
def engines(tmp_path_factory):
    return Engines(tiny_models.save("qwen3", tmp_path_factory.mktemp("tiny")), 1024, "float32", print)


@contextlib.asynccontextmanager
async def served(engines, template):
    async with TestServer(Api({"fake": None}, engines, tokenizer_with(template)).application()) as server:
        yield str(server.make_url("/v1"))


@pytest.mark.parametrize("template", ["tagged", "no tools"])
@pytest.mark.parametrize("chat", [[ASK], [SYSTEM, ASK, SAID, SYSTEM, ASK]])
@pytest.mark.parametrize("choice", ["required", "none"])
async def test_the_prompt_in_training_is_the_one_that_the_agent_later_gets_directly(
    engines, monkeypatch, template, chat, choice
):
    prompts, complete = [], engines.usual.complete
    monkeypatch.setattr(engines.usual, "complete", lambda g: prompts.append(list(g.prompt)) or complete(g))
    wanted = {"type": "json_schema", "json_schema": {"name": "n", "schema": SHAPE, "description": "A count."}}
    async with served(engines, template) as url, openai.AsyncOpenAI(base_url=url, api_key="-") as client:
        await client.chat.completions.create(
            model="fake",
            messages=[tool_use.sent(message) for message in chat],
            tools=tool_use.declared(TOOLS),
            tool_choice=choice,
            response_format=wanted,
            max_tokens=1,
        )
        asked = {
            "tool_choice": choice,
            "response_format": json.dumps(wanted),
            "one_call": True,
            "max_tokens": 1,
        }
        _, call = await relay(url, chat, TOOLS, {"model": {"temperature": 1}}, policy=POLICY, **asked)
    assert list(call.tokens.prompt_ids) == prompts[0] and noted(call, "drawn freely")
    # A lesson is rendered from these two.
    assert ChatTemplate(tokenizer_with(template)).prompt(call.messages, call.tools) == prompts[0]


async def test_the_local_server_enforces_a_call_of_a_model_that_has_no_tools(engines):
    async with served(engines, "no tools") as url:
        asked = {"tool_choice": "required", "tool": "wait", "one_call": True, "max_tokens": 60}
        answered, call = await relay(url, tools=TOOLS, **asked)
    assert [made.name for made in answered.reply.tool_calls] == ["wait"] and not call.adjustments
