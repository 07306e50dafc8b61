"""A read-only call that the agent has made is a belief, and making it again is a probe."""

import hashlib

from waystate.calls import call_text, values_in
from waystate.environments.tools.results import Result
from waystate.errors import one_line
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.world_pb2 import Field

_NAME_CHARS = 300
_VALUE_CHARS = 1000
_ARGUMENTS = 16


def field_of(call: ToolCall) -> Field:
    about = [value[:_NAME_CHARS] for value in values_in(call)[:_ARGUMENTS]]
    return Field(id=_short(call_text(call), _NAME_CHARS), kind=call.name, criticality=0.5, about=about)


def value_of(result: Result) -> str:
    hashes = (f"#{image.sha256[:8]}" for image in result.images)
    return _short(" ".join([result.text, *hashes]), _VALUE_CHARS) or "(nothing)"


def _short(text: str, limit: int) -> str:
    """Texts that differ past the limit still differ."""
    whole = one_line(text, 6 * len(text) + 1)
    return (
        whole
        if len(whole) <= limit
        else f"{whole[:limit]}… #{hashlib.sha256(whole.encode()).hexdigest()[:8]}"
    )
