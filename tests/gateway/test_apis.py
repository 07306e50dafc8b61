"""The three model APIs, under their makers' SDKs."""

import base64
import copy
import io
import json
import tracemalloc

import anthropic
import openai
import PIL.Image
import pydantic
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fakes.served import BODIES, GO, admitted, answer
from waystate.environments import imaging
from waystate.gateway.apis import BY_PATH
from waystate.gateway.apis.memory import Memory
from waystate.gateway.apis.translation import Refusal
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, Controls, ToolCall
from waystate.v1.world_pb2 import Tool

CHAT, RESPONSES, MESSAGES = BODIES
PIL.Image.new("RGB", (3, 2)).save(_file := io.BytesIO(), "PNG")
PNG = base64.b64encode(_file.getvalue()).decode()
URL = f"data:image/png;base64,{PNG}"
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "default": None}}}
FUNCTION = {"name": "add", "description": "Adds.", "parameters": SCHEMA, "strict": True}
SHAPE = {"name": "response", "strict": True, "schema": SCHEMA}
CALLS = [ToolCall(id="c1", name="add", arguments='{"n": 1}'), ToolCall(id="c2", name="add", arguments="{}")]
SHARED = {"model": "m", "temperature": 0, "top_p": 0.5, "top_k": 3, "metadata": {"a": "b"}, "odd": None}
FULL = {
    CHAT: SHARED
    | {
        "messages": [
            {"role": "developer", "content": [{"type": "text", "text": t} for t in ("Be", "brief.")]},
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Go."},
                    {"type": "image_url", "image_url": {"url": URL}},
                ],
            },
            {
                "role": "assistant",
                "content": "Well.",
                "refusal": None,
                "reasoning_content": "Hm.",
                "tool_calls": [
                    {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
                    for c in CALLS
                ],
            },
            {"role": "tool", "tool_call_id": "c1", "name": "add", "content": "2"},
            {"role": "tool", "tool_call_id": "c2", "content": "Error: no n"},
            {"role": "user", "content": "And?"},
        ],
        "tools": [{"type": "function", "function": FUNCTION}],
        "tool_choice": {"type": "function", "function": {"name": "add"}},
        "parallel_tool_calls": False,
        "response_format": {"type": "json_schema", "json_schema": SHAPE},
        "max_completion_tokens": 9,
        "reasoning_effort": "low",
        "n": 1,
    },
    RESPONSES: SHARED
    | {
        "instructions": "Be\nbrief.",
        "input": [
            {
                "role": "user",
                "content": [{"type": "input_text", "text": "Go."}, {"type": "input_image", "image_url": URL}],
            },
            {"role": "assistant", "id": "msg_1", "content": [{"type": "output_text", "text": "Well."}]},
            {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "Hm."},
            *(
                {"type": "function_call", "call_id": c.id, "name": c.name, "arguments": c.arguments}
                for c in CALLS
            ),
            {"type": "function_call_output", "call_id": "c1", "output": "2"},
            {"type": "function_call_output", "call_id": "c2", "output": "Error: no n"},
            {"role": "user", "content": "And?"},
        ],
        "tools": [{"type": "function", **FUNCTION}],
        "tool_choice": {"type": "function", "name": "add"},
        "parallel_tool_calls": False,
        "text": {"format": {"type": "json_schema", **SHAPE}},
        "max_output_tokens": 9,
        "reasoning": {"effort": "low"},
        "include": ["reasoning.encrypted_content"],
    },
    MESSAGES: SHARED
    | {
        "system": [{"type": "text", "text": "Be\nbrief.", "cache_control": {"type": "ephemeral"}}],
        "messages": [
            {
                "role": "user",
                "content": [
                    {"type": "text", "text": "Go."},
                    {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PNG}},
                ],
            },
            {
                "role": "assistant",
                "content": [
                    {"type": "thinking", "thinking": "Hm.", "signature": "s"},
                    {"type": "text", "text": "Well."},
                    *(
                        {"type": "tool_use", "id": c.id, "name": c.name, "input": json.loads(c.arguments)}
                        for c in CALLS
                    ),
                ],
            },
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "tool_use_id": "c1", "content": [{"type": "text", "text": "2"}]},
                    {"type": "tool_result", "tool_use_id": "c2", "content": "no n", "is_error": True},
                    {"type": "text", "text": "And?"},
                ],
            },
        ],
        "tools": [{"name": "add", "description": "Adds.", "input_schema": SCHEMA, "strict": True}],
        "tool_choice": {"type": "tool", "name": "add", "disable_parallel_tool_use": True},
        "output_config": {"effort": "low", "format": {"type": "json_schema", "schema": SCHEMA}},
        "max_tokens": 9,
    },
}


@pytest.fixture
async def episode():
    async with admitted() as episode:
        yield episode


def read(path, memory=None, **fields):
    return BY_PATH[path](json.dumps(BODIES[path] | fields).encode(), memory or Memory())


async def turn(episode, path, stream, history=GO, **more):
    """The whole reply, and the history with it as that SDK's users append it."""
    if path == CHAT:
        api, asked = episode.openai.chat.completions, {"model": "m", "messages": history, **more}
        if stream:
            async with api.stream(**asked, stream_options={"include_usage": True}) as events:
                reply = await events.get_final_completion()
        else:
            reply = await api.create(**asked)
        return reply, [*history, reply.choices[0].message]
    if path == RESPONSES:
        api, asked = episode.openai.responses, {"model": "m", "input": history, **more}
        if stream:
            async with api.stream(**asked) as events:
                reply = await events.get_final_response()
        else:
            reply = await api.create(**asked)
        return reply, [*history, *reply.output]
    api, asked = episode.anthropic.messages, {"model": "m", "messages": history, "max_tokens": 9, **more}
    if stream:
        async with api.stream(**asked) as events:
            reply = await events.get_final_message()
    else:
        reply = await api.create(**asked)
    return reply, [*history, {"role": "assistant", "content": reply.content}]


@pytest.mark.parametrize("path", BODIES)
def test_one_conversation_reads_the_same_in_each_api(path):
    assert read(path, **FULL[path]).asked == Asked(
        model="m",
        messages=[
            ChatMessage(role="system", content="Be\nbrief."),
            ChatMessage(role="user", content="Go.", images=[imaging.read(base64.b64decode(PNG))]),
            ChatMessage(role="assistant", content="Well.", tool_calls=CALLS),
            ChatMessage(role="tool", content="2", tool_call_id="c1"),
            ChatMessage(role="tool", content="Error: no n", tool_call_id="c2"),
            ChatMessage(role="user", content="And?"),
        ],
        tools=[Tool(name="add", description="Adds.", parameters=json.dumps(SCHEMA))],
        controls=Controls(
            temperature=0,
            top_p=0.5,
            max_tokens=9,
            tool_choice="required",
            tool="add",
            one_call=True,
            strict_tools=["add"],
            response_format=json.dumps({"type": "json_schema", "json_schema": SHAPE}),
            effort="low",
            api=BY_PATH[path].API,
            others='{"top_k": 3}',
        ),
    )


@pytest.mark.parametrize(
    ("path", "fields", "others"),
    [
        (CHAT, {"presence_penalty": 1, "verbosity": "low"}, None),
        (CHAT, {"messages": [GO[0] | {"name": "ann"}]}, {"messages[].name": ["ann"]}),
        (RESPONSES, {"text": {"verbosity": "low"}, "reasoning": {"summary": "auto"}}, None),
        (MESSAGES, {"thinking": {"type": "adaptive"}}, None),
    ],
)
def test_what_has_no_place_of_its_own_is_kept(path, fields, others):
    assert json.loads(read(path, **fields).asked.controls.others) == (others or fields)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
async def test_a_reply_that_the_agent_sends_back_is_what_the_model_said(episode, path, stream):
    broken = [ToolCall(id=f"b{n}", name="add", arguments=text) for n, text in enumerate(['{"n": ', "[1]"])]
    for said in (answer("é\u2028\n\ndata: x", CALLS), answer("", broken), answer("Done."), answer("")):
        episode.answered = said
        reply, history = await turn(episode, path, stream)
        await turn(episode, path, stream, [*history, *GO])
        assert episode.asked[-1].messages[1] == said.reply
        assert reply.model == "real"
        if path == MESSAGES:
            usage = reply.usage
            assert (usage.input_tokens, usage.cache_read_input_tokens, usage.output_tokens) == (6, 4, 3)
            assert reply.stop_reason == ("tool_use" if said.reply.tool_calls else "end_turn")
        else:
            assert reply.usage.total_tokens == 13


async def test_a_reply_that_was_cut_says_so(episode):
    episode.answered = answer("Wel", finish_reason="length")
    chat, response, message = [(await turn(episode, path, False))[0] for path in BODIES]
    assert (chat.choices[0].finish_reason, message.stop_reason) == ("length", "max_tokens")
    assert (response.status, response.incomplete_details.reason) == ("incomplete", "max_output_tokens")


async def test_the_sdks_parse_a_typed_reply(episode):
    class Sum(pydantic.BaseModel):
        n: int

    episode.answered = answer('{"n": 2}')
    chat = await episode.openai.chat.completions.parse(**BODIES[CHAT], response_format=Sum)
    response = await episode.openai.responses.parse(**BODIES[RESPONSES], text_format=Sum)
    message = await episode.anthropic.beta.messages.parse(**BODIES[MESSAGES], output_format=Sum)
    assert chat.choices[0].message.parsed == response.output_parsed == message.parsed_output == Sum(n=2)
    for asked in episode.asked:
        assert json.loads(asked.controls.response_format)["json_schema"]["schema"]["required"] == ["n"]


async def test_a_response_and_its_items_can_be_named_by_id_in_their_own_episode(episode):
    episode.answered = answer("Well.", CALLS)
    first, history = await turn(episode, RESPONSES, True, instructions="Only now.")
    await turn(episode, RESPONSES, False, [*history, *GO])
    await turn(episode, RESPONSES, False, previous_response_id=first.id)
    named = [{"type": "item_reference", "id": item.id} for item in first.output]
    unkept, _ = await turn(episode, RESPONSES, False, [*GO, *named, *GO], store=False)
    assert episode.asked[1] == episode.asked[2] == episode.asked[3]
    with pytest.raises(openai.BadRequestError, match="Nothing is stored"):
        await turn(episode, RESPONSES, False, previous_response_id=unkept.id)
    async with episode.front.admitting(episode, has_tools=False) as other:
        with pytest.raises(openai.BadRequestError, match="Nothing is stored"):
            await turn(
                episode,
                RESPONSES,
                False,
                previous_response_id=first.id,
                extra_headers={"Authorization": f"Bearer {other.key}"},
            )


def test_a_conversation_that_is_sent_whole_each_time_is_remembered_once():
    memory, history = Memory(), []
    read(RESPONSES)
    tracemalloc.start()
    for n in range(60):
        history.append({"role": "user", "content": f"{n:10000}"})
        read(RESPONSES, memory, input=history).whole(answer("Yes."))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 4 * 60 * 10000


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("path", BODIES)
async def test_an_overflow_is_the_apis_own_error(episode, path, stream):
    episode.answered = Answered(overflow="9 > 8")
    kind, phrase = (
        (anthropic, "prompt is too long") if path == MESSAGES else (openai, "context_length_exceeded")
    )
    with pytest.raises(kind.BadRequestError, match=phrase) as raised:
        await turn(episode, path, stream)
    assert "9 > 8" in raised.value.message


def saying(**part):
    return [{"role": "user", "content": [part]}]


async def test_what_we_lack_is_refused_by_name_and_reported(episode):
    for path, fields, name in [
        (CHAT, {"n": 2}, "`n` = 2"),
        (CHAT, {"logprobs": True}, "logprobs"),
        (CHAT, {"tools": [{"type": "custom", "custom": {"name": "x"}}]}, "`custom` in `tools.0`"),
        (CHAT, {"tool_choice": {"type": "allowed_tools"}}, "allowed_tools"),
        (CHAT, {"messages": saying(type="input_audio")}, "`input_audio` in `messages.0.content.0`"),
        (CHAT, {"messages": saying(type="image_url", image_url={"url": "http://127.0.0.1/a.png"})}, "by URL"),
        (RESPONSES, {"tools": [{"type": "web_search"}]}, "web_search"),
        (RESPONSES, {"background": True}, "background"),
        (RESPONSES, {"conversation": "conv_1"}, "conversation"),
        (RESPONSES, {"input": saying(type="input_file", file_id="f")}, "input_file"),
        (RESPONSES, {"input": saying(type="input_image", file_id="f")}, "`input.0.content.0.file_id`"),
        (MESSAGES, {"tools": [{"type": "bash_20250124", "name": "bash"}]}, "bash_20250124"),
        (MESSAGES, {"messages": saying(type="document")}, "document"),
        (MESSAGES, {"messages": saying(type="image", source={"type": "url", "url": "x"})}, "`url`"),
        (MESSAGES, {"messages": [*GO, {"role": "assistant", "content": "{"}]}, "prefilling"),
        ("/v1/embeddings", {}, "POST /v1/embeddings"),
        ("/v1/messages/count_tokens", {}, "count_tokens"),
    ]:
        reply = await episode.http.post(path, json=BODIES.get(path, {}) | fields)
        assert reply.status_code == (400 if fields else 404)
        assert name in reply.json()["error"]["message"] == episode.lacked.pop()
        assert (reply.json().get("type") == "error") == ("messages" in path)
    assert not episode.asked


def places(value, at=()):
    yield at
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*at, key))


ODD = st.recursive(
    st.sampled_from(
        [None, True, 0, -1, 2**32, 2**63, 10**400, 0.5, float("nan"), "1e999", "", "\ud800", URL[:60]]
    )
    | st.sampled_from("text tool user assistant function required tool_use item_reference data:,".split()),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["type", "role", "content", "text", "name", "x"]), inner, max_size=3
        )
    ),
    max_leaves=4,
)


@pytest.mark.parametrize("path", BODIES)
@settings(max_examples=300)
@given(data=st.data())
def test_a_damaged_request_is_refused_or_can_be_stored_and_answered(path, data):
    body = {"": copy.deepcopy(FULL[path] | dict.fromkeys(["seed", "stop", "stream", "previous_response_id"]))}
    *way, last = "", *data.draw(st.sampled_from(list(places(body[""]))))
    holder = body
    for step in way:
        holder = holder[step]
    holder[last] = data.draw(ODD)
    try:
        request = BY_PATH[path](json.dumps(body[""]).replace('"1e999"', "1e999").encode(), Memory())
    except Refusal as refusal:
        assert refusal.status == 400 and len(str(refusal).encode()) < 400
        return
    for text in (request.asked.controls.others or "{}", *(tool.parameters for tool in request.asked.tools)):
        assert isinstance(json.loads(text, parse_constant=pytest.fail), dict)
    json.dumps(request.whole(answer("Yes.", CALLS)), allow_nan=False)
