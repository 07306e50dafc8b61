"""Actions, as people read them."""

from collections.abc import Iterable

from waystate.calls import call_text, calls_in
from waystate.v1 import origin_pb2


def spelled(action: str) -> str:
    """Tool calls as `name(key=value)`, and any other action as it is."""
    return "; ".join(map(call_text, calls_in(action))) or action


def with_calls(text: str, calls: Iterable[origin_pb2.ToolCall]) -> str:
    """A message of a model's, with its tool calls as it wrote them."""
    return "\n".join(filter(None, [text, *(f"→ {call.name} {call.arguments}" for call in calls)]))
