"""The parts of a conversation as a page shows them: a tool call with its result, and who asked what of a model."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from waystate.agent import State
from waystate.analysis.replies import Reply
from waystate.calls import arguments_of, call_text, failures, values_in
from waystate.v1.origin_pb2 import ChatMessage, ToolCall
from waystate.v1.trajectory_pb2 import Acted
from waystate.v1.world_pb2 import Belief, Image

_LINE_CHARS, _VALUE_CHARS = 160, 40
_HANDED_CHARS = 12
"""A shorter argument may stand in a request by chance."""
_STATUS = re.compile(r"\[Exit status (\d+)\]\Z")


class Use(NamedTuple):
    """A tool call. It has no result if none was recorded."""

    call: ToolCall
    result: str | None = None
    failed: bool = False
    images: Sequence[Image] = ()
    elsewhere: bool = False
    """An own agent made it with a tool of its own, so the record does not say whether it failed."""

    @property
    def text(self) -> str:
        return call_text(self.call)

    @property
    def command(self) -> str:
        """Empty unless it is a call to a shell."""
        given = arguments_of(self.call)
        is_shell = self.call.name == "bash" and isinstance(given, dict) and given.keys() == {"command"}
        return given["command"] if is_shell and isinstance(given["command"], str) else ""

    @property
    def status(self) -> int:
        """A sandbox ends a command's output with its exit status, unless that is 0."""
        found = self.command and _STATUS.search((self.result or "")[-40:])
        return int(found[1]) if found else 0

    @property
    def apart(self) -> dict[str, str]:
        """The arguments that do not fit in a line. Each is shown below it as it was meant, with no escapes."""
        given, is_long = arguments_of(self.call), len(self.command or self.text) > _LINE_CHARS
        found = {}
        for name, value in given.items() if isinstance(given, dict) else [("arguments", given)]:
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if "\n" in text.strip() or (is_long and len(text) > _VALUE_CHARS):
                found[name] = text
        return found

    @property
    def line(self) -> str:
        given, apart = arguments_of(self.call), self.apart
        if command := self.command.strip():
            return f"$ {command.splitlines()[0][:_LINE_CHARS]}{' …' * bool(apart)}"
        if not isinstance(given, dict):
            return f"{self.call.name}(…)" if apart else self.text
        parts = (f"{k}={'…' if k in apart else json.dumps(v, ensure_ascii=False)}" for k, v in given.items())
        return f"{self.call.name}({', '.join(parts)})"


def uses(acted: Acted) -> list[Use]:
    seen = acted.observation
    if len(acted.calls) != len(seen.results):
        return []
    return [
        Use(
            call,
            result,
            failed,
            [each.image for each in seen.images if each.result == position],
            acted.elsewhere,
        )
        for position, (call, result, failed) in enumerate(
            zip(acted.calls, seen.results, failures(seen), strict=True)
        )
    ]


def is_result(state: State, belief: Belief) -> bool:
    """Whether the belief is only what a read-only call returned, which stands in that call's step."""
    return state.converses and belief.field.id.startswith(f"{belief.field.kind}(")


def added(state: State, reply: Reply) -> Iterator[ChatMessage]:
    """What an own agent itself put before its model for this reply. The user's words and results have their places."""
    newest = itertools.takewhile(lambda message: message.role != "assistant", reversed(reply.call.messages))
    shown = {"", state.request.strip(), state.observation.text.strip()}
    return (m for m in reversed(list(newest)) if m.role != "tool" and m.content.strip() not in shown)


def caller(first: Reply, waiting: Iterable[Reply]) -> Reply | None:
    """If `first` begins a sub-agent, the reply whose call awaits its result and handed it its request."""
    request = next((m.content for m in reversed(first.call.messages) if m.role == "user"), "")
    for reply in waiting:
        handed = (value.strip() for call in reply.waiting for value in values_in(call))
        if any(len(value) >= _HANDED_CHARS and value in request for value in handed):
            return reply
    return None
