"""Tools and their calls: in the chat API's shapes, and written out as text for a model that has no such shapes."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from waystate.core import tool_calls
from waystate.v1.origin_pb2 import ChatMessage, ToolCall
from waystate.v1.world_pb2 import Tool

_HOW_TO_CALL = """These tools are available:
{tools}
To call tools, write a JSON list such as [{{"name": "a_tool", "arguments": {{"a_parameter": "its value"}}}}], \
and then wait for the results."""
_CALL_BEGINS = re.compile(r'(?:\[\s*)?\{\s*"name"\s*:')
_MARKUP = re.compile(r"</?\|?tool_call\|?>|\[TOOL_CALLS\]|```\w*")
_MAX_TRIES = 64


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
    return f"{tool.name}({', '.join(_parameters(tool).get('properties', ()))}): {summary}"


def sent(message: ChatMessage, call_fields: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """`call_fields` are added to each of the message's calls."""
    fields: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.tool_calls:
        fields["content"] = message.content or None  # Some servers refuse an empty text.
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            | dict(call_fields or {})
            for call in message.tool_calls
        ]
    if message.tool_call_id:
        fields["tool_call_id"] = message.tool_call_id
    return fields


def written_out(messages: Sequence[ChatMessage], tools: Sequence[Tool]) -> list[ChatMessage]:
    """The same conversation in the roles system, user and assistant, with nothing but text."""
    listed = "\n".join(json.dumps(tool["function"], ensure_ascii=False) for tool in declared(tools))
    plain = [ChatMessage(role="system", content=_HOW_TO_CALL.format(tools=listed))]
    for message in messages:
        role, text = message.role, reply_as_text(message.content, message.tool_calls)
        if role == "tool":
            role, text = "user", f"Result: {text}"
        if plain[-1].role == role:
            plain[-1].content += f"\n\n{text}"
        else:
            plain.append(ChatMessage(role=role, content=text))
    return plain


def reply_as_text(text: str, calls: Sequence[ToolCall]) -> str:
    return f"{text}\n{action_of(calls)}".lstrip() if calls else text


def found_in(text: str) -> tuple[str, list[ToolCall]]:
    """The calls that a reply writes as JSON, and what it says before the first."""
    found = list(_json_calls(text))
    if not found:
        return text, []
    return _MARKUP.sub("", text[: found[0][0]]).strip(), [call for _, calls in found for call in calls]


def is_unfinished(text: str) -> bool:
    """Whether a text with no whole call in it was meant as one."""
    return bool(
        re.search(r"<\|?tool_call\|?>|\[TOOL_CALLS\]", text)
        or (_CALL_BEGINS.search(text) and "arguments" in text)
    )


def action_of(calls: Sequence[ToolCall]) -> str:
    return tool_calls.action_for(tool_calls.ToolCall(call.name, arguments_of(call)) for call in calls)


def of_action(action: str, turn: int = 0) -> list[ToolCall]:
    """An id is nine letters and digits, which is all that Mistral takes."""
    return [
        ToolCall(
            id=f"c{turn:05}{index:03}",
            name=call.name,
            # A server refuses a history in which they are not an object. The result says what was wrong.
            arguments=json.dumps(
                call.arguments if isinstance(call.arguments, dict) else {}, ensure_ascii=False
            ),
        )
        for index, call in enumerate(tool_calls.calls_in(action))
    ]


def arguments_of(call: ToolCall) -> Any:
    """What is not JSON stays as it was written."""
    try:
        return json.loads(_whole(call.arguments) or "{}")
    except (ValueError, RecursionError):
        return call.arguments


def _json_calls(text: str) -> Iterator[tuple[int, list[ToolCall]]]:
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
            yield begun.start(), [_call(item) for item in items]


def _call(item: dict[str, Any]) -> ToolCall:
    arguments = item.get("arguments", item.get("parameters"))
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return ToolCall(name=tool_calls.storable(str(item.get("name"))), arguments=tool_calls.storable(text))


def _parameters(tool: Tool) -> dict[str, Any]:
    schema: dict[str, Any] = json.loads(tool.parameters or '{"type": "object", "properties": {}}')
    return schema


def _whole(arguments: str) -> str:
    """JSON can spell half of a surrogate pair, and no message can hold one."""
    return (
        tool_calls.storable(json.dumps(json.loads(arguments), ensure_ascii=False))
        if arguments.strip()
        else ""
    )
