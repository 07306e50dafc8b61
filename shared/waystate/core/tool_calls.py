"""Tool calls as an action. An action is text, so calls are written as JSON, and any other text is an answer."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple


class ToolCall(NamedTuple):
    name: str
    arguments: Any
    """A dictionary, unless the model wrote something else. The environment tells it so."""


def action_for(calls: Iterable[ToolCall]) -> str:
    return json.dumps([call._asdict() for call in calls], ensure_ascii=False)


def calls_in(action: str) -> list[ToolCall]:
    """The calls that an action makes, written as one object or as a list. An answer makes none."""
    try:
        written = json.loads(action)
    except (ValueError, RecursionError):
        return []
    items = written if isinstance(written, list) else [written]
    if all(isinstance(i, dict) and isinstance(i.get("name"), str) and "arguments" in i for i in items):
        return [ToolCall(item["name"], item["arguments"]) for item in items]
    return []


def call_text(call: ToolCall) -> str:
    """As `name(key=value)`."""
    if not isinstance(call.arguments, dict):
        return f"{call.name}({_literal(call.arguments)})"
    return f"{call.name}({', '.join(f'{key}={_literal(value)}' for key, value in call.arguments.items())})"


def same_action(one: str, other: str) -> bool:
    """The same calls can be written in many ways."""
    return (calls_in(one) or one) == (calls_in(other) or other)


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, and no message can hold one."""
    return text.encode(errors="replace").decode()


def _literal(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
