"""Tools and their calls: in the chat API's shapes, and written out as text for a model that has no such shapes."""

import copy
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from waystate.calls import as_json, call_text, storable
from waystate.v1.origin_pb2 import ChatMessage, ToolCall
from waystate.v1.world_pb2 import Tool

_HOW_TO_CALL = """These tools are available:
{tools}
To call tools, write a JSON list such as [{{"name": "a_tool", "arguments": {{"a_parameter": "its value"}}}}], \
and then wait for the results."""
_CALL_BEGINS = re.compile(r'(?:\[\s*)?\{\s*"name"\s*:')
_MARKUP = re.compile(r"</?\|?tool_call\|?>|\[TOOL_CALLS\]|```\w*")
_MAX_TRIES = 64
_JSON = json.JSONDecoder()
_SPEAKERS = {"system": "System", "user": "User", "assistant": "Agent", "tool": "Result"}
CACHE_MARK = {"type": "ephemeral"}
ASIDE = "[A note from the system, and not from the user: {}]"


def declared(tools: Sequence[Tool]) -> list[dict[str, Any]]:
    return [
        {
            "type": "function",
            "function": {"name": tool.name, "description": tool.description, "parameters": _parameters(tool)},
        }
        for tool in tools
    ]


def signature(tool: Tool) -> str:
    """One line, for an operator that plans with tools and does not call them."""
    summary = re.split(r"(?<=[.!?])\s|\n", tool.description.strip(), maxsplit=1)[0]
    names = _parameters(tool).get("properties")
    return f"{tool.name}({', '.join(names if isinstance(names, dict) else ())}): {summary}"


def transcript(messages: Sequence[ChatMessage]) -> str:
    """A conversation as text, for an operator that takes no part in it."""
    lines = []
    for message in messages:
        lines += (
            [f"{_SPEAKERS[message.role]}: {message.content}"]
            if message.content or message.role == "tool"
            else []
        )
        lines += [f"Call: {call_text(call)}" for call in message.tool_calls]
    return "\n".join(lines)


def sent(message: ChatMessage) -> dict[str, Any]:
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if calls := message.tool_calls[:]:
        fields["content"] = fields["content"] or None  # Some servers refuse an empty text.
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": _function(call)} for call in calls
        ]
    if (answered := message.tool_call_id) or fields["role"] == "tool":
        fields["tool_call_id"] = answered
    return fields


def written_out(messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> list[ChatMessage]:
    """The same conversation in the roles system, user and assistant, with nothing but text."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in declared(tools))
    plain = [ChatMessage(role="system", content=_HOW_TO_CALL.format(tools=listed))] if tools else []
    for message in without_asides(messages):
        role, text = message.role, reply_as_text(message.content, message.tool_calls)
        if role == "tool":
            role, text = "user", f"Result: {text}"
        plain.append(ChatMessage(role=role, content=text, images=message.images))
    return _alternating(plain)


def without_system(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    return _alternating(
        [ChatMessage(role="user", content=m.content) if m.role == "system" else m for m in messages]
    )


def _alternating(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """With one message in place of several in a row that have the same role, which some templates refuse."""
    turns: list[ChatMessage] = []
    for message in messages:
        if turns and turns[-1].role == message.role != "tool":
            text, images = f"{turns[-1].content}\n\n{message.content}", [*turns[-1].images, *message.images]
            turns[-1] = ChatMessage(
                role=message.role, content=text, images=images, tool_calls=message.tool_calls
            )
        else:
            turns.append(message)
    return turns


def without_asides(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """Where only the first message may be the system's, a later one is added to the message before it."""
    kept: list[ChatMessage] = []
    for message in messages:
        if message.role != "system" or all(earlier.role == "system" for earlier in kept):
            kept.append(message)
        else:
            kept[-1] = copy.copy(kept[-1])
            kept[-1].content += f"\n\n{ASIDE.format(message.content)}"
    return kept


def reply_as_text(text: str, calls: Sequence[ToolCall]) -> str:
    return f"{text}\n{as_json(calls)}".lstrip() if calls else text


def found_in(text: str) -> tuple[str, list[ToolCall]]:
    """The calls that a reply writes as JSON, and what it says before the first.

    One that stands in the middle of a sentence is only quoted.
    """

    def stands_alone(start: int, end: int) -> bool:
        before = text[text.rfind("\n", 0, start) + 1 : start]
        return not before.strip() or bool(_MARKUP.search(before)) or not _MARKUP.sub("", text[end:]).strip()

    found = list(itertools.dropwhile(lambda each: not stands_alone(*each[:2]), _json_calls(text)))
    if not found:
        return text, []
    return _MARKUP.sub("", text[: found[0][0]]).strip(), [call for *_, calls in found for call in calls]


def _json_calls(text: str) -> Iterator[tuple[int, int, list[ToolCall]]]:
    at = 0
    for _ in range(_MAX_TRIES):
        if not (begun := _CALL_BEGINS.search(text, at)):
            return
        try:
            value, at = json.JSONDecoder(strict=False).raw_decode(text, begun.start())
        except (ValueError, RecursionError):
            at = begun.start() + 1
            continue
        items = value if isinstance(value, list) else [value]
        if all(isinstance(item, dict) and item.keys() & {"arguments", "parameters"} for item in items):
            yield begun.start(), at, [_call(item) for item in items]


def _call(item: dict[str, Any]) -> ToolCall:
    arguments = item.get("arguments", item.get("parameters"))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name=storable(str(item.get("name"))), arguments=storable(text))


def _parameters(tool: Tool) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(tool.parameters or '{"type": "object", "properties": {}}')
    return schema


def _function(call: ToolCall) -> dict[str, str]:
    """A server refuses a history whose arguments are not an object. The call's result says what was wrong."""
    arguments = call.arguments
    try:
        value, end = _JSON.raw_decode(text := arguments.strip())  # `json.loads` takes twice as long.
        is_object = isinstance(value, dict) and end == len(text)
    except (ValueError, RecursionError):
        is_object = False
    return {"name": call.name, "arguments": arguments if is_object else "{}"}
