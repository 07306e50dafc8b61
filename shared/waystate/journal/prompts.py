"""Storing only what is new in a prompt.

An agent that is shown its history repeats each prompt at the start of the next, so whole prompts would make a journal
grow with the square of its steps. A call is therefore stored without the beginning that it shares with its
predecessor: the last call of the same operator and thread that had the same position among an event's calls.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from waystate.v1.origin_pb2 import ChatMessage, ModelCall
from waystate.v1.trajectory_pb2 import Event
from waystate.v1.world_pb2 import Tool


class _Prompt(NamedTuple):
    messages: list[ChatMessage]
    ids: list[int]
    tools: list[Tool]

    @classmethod
    def of(cls, call: ModelCall) -> "_Prompt":
        """A copy, which outlasts changes to the call."""
        (copy := ModelCall()).CopyFrom(call)
        return cls(copy.messages[:], call.tokens.prompt_ids[:], copy.tools[:])


class Trimmer:
    """For the events of one episode, in order. It may begin anywhere in it."""

    def __init__(self) -> None:
        self._last: dict[tuple[str, int, int], _Prompt] = {}

    def trim(self, event: Event) -> None:
        for position, call in enumerate(event.origin.calls):
            last = self._last.get(key := (event.origin.operator, event.called.thread, position))
            self._last[key] = now = _Prompt.of(call)
            call.ClearField("shared")  # It is not for an operator to set.
            if not last:
                continue
            if whole := _common(last.messages, now.messages):
                call.shared.messages = whole
                del call.messages[:whole]
            if call.messages and whole < len(last.messages):
                text = call.messages[0].content
                if characters := _common(last.messages[whole].content, text):
                    call.shared.characters, call.messages[0].content = characters, text[characters:]
            if ids := _common(last.ids, now.ids):
                call.shared.prompt_ids = ids
                del call.tokens.prompt_ids[:ids]
            if tools := _common(last.tools, now.tools):
                call.shared.tools = tools
                del call.tools[:tools]


def is_trimmed(event: Event) -> bool:
    return any(call.HasField("shared") for call in event.origin.calls)


def restored(events: Iterable[Event]) -> Iterator[Event]:
    """With whole prompts. Raises `LookupError` if a call's predecessor is missing."""
    last: dict[tuple[str, int, int], ModelCall] = {}
    for stored in events:
        event = Event.FromString(stored.SerializeToString()) if is_trimmed(stored) else stored
        for position, call in enumerate(event.origin.calls):
            key = event.origin.operator, event.called.thread, position
            if call.HasField("shared"):
                _restore(call, last[key])
            last[key] = call
        yield event


def _restore(call: ModelCall, before: ModelCall) -> None:
    shared = call.shared
    messages = [*before.messages[: shared.messages], *ModelCall(messages=call.messages).messages]
    if shared.characters:
        first = messages[shared.messages]
        first.content = before.messages[shared.messages].content[: shared.characters] + first.content
    del call.messages[:]
    call.messages.extend(messages)
    if shared.prompt_ids:
        call.tokens.prompt_ids[:] = [*before.tokens.prompt_ids[: shared.prompt_ids], *call.tokens.prompt_ids]
    if shared.tools:
        tools = [*before.tools[: shared.tools], *ModelCall(tools=call.tools).tools]
        del call.tools[:]
        call.tools.extend(tools)
    call.ClearField("shared")


def _common(one: Sequence[object], other: Sequence[object]) -> int:
    """The length of their common beginning. Comparing slices is far quicker than a loop over a long prompt."""
    low, high = 0, min(len(one), len(other))
    while low < high:
        middle = (low + high + 1) // 2
        if one[low:middle] == other[low:middle]:
            low = middle
        else:
            high = middle - 1
    return low
