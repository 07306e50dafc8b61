"""The model calls of somebody's own agent: what each one asked, and which conversation it continues.

An agent sends a whole conversation with every call, and says nothing of how its calls hang together. A call is taken
to continue the one whose reply it quotes last. The first to do so stays in that thread, and any other begins a new one,
as does a call that quotes none. The journal keeps only the messages that the earlier call did not have.
"""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import regex

from waystate import copies
from waystate.errors import BadInput, one_line
from waystate.spec import Spec
from waystate.v1.origin_pb2 import Answered, Asked, Attachment, ChatMessage, ToolCall
from waystate.v1.trajectory_pb2 import Called, Event
from waystate.v1.world_pb2 import Tool

_PATTERN_SECONDS = 5


class Call(NamedTuple):
    step: int
    event: Called
    messages: tuple[ChatMessage, ...]
    tools: tuple[Tool, ...]

    @property
    def asked(self) -> Asked:
        given = self.event.asked
        return Asked(model=given.model, messages=self.messages, tools=self.tools, controls=given.controls)

    @property
    def reply(self) -> ChatMessage:
        return self.event.answered.reply


def calls_of(journal: Iterable[Event]) -> list[Call]:
    """In the order of their steps."""
    calls: list[Call] = []
    for event in journal:
        if event.HasField("called"):
            calls.append(whole(event.called, calls))
    return calls


def whole(called: Called, earlier: Sequence[Call]) -> Call:
    messages, tools = tuple(called.asked.messages), tuple(called.asked.tools)
    if called.follows:
        before = earlier[called.follows - 1]
        messages = before.messages[: called.shared] + messages
        tools = before.tools if called.same_tools else tools
    return Call(len(earlier) + 1, called, messages, tools)


def is_trained(asked: Asked, spec: Spec) -> bool:
    if not (patterns := spec.agent_options.trained):
        return True
    texts = [asked.model, *(message.content for message in asked.messages if message.role == "system")]
    return any(_without(pattern, text)[1] for pattern in patterns for text in texts)


def masked(text: str, ignored: Sequence[str]) -> str:
    for pattern in ignored:
        text = _without(pattern, text)[0]
    return text


def _without(pattern: str, text: str) -> tuple[str, int]:
    try:
        return regex.subn(pattern, "…", text, timeout=_PATTERN_SECONDS)
    except (TimeoutError, regex.error):
        raise BadInput(
            f"the pattern {one_line(pattern, 60)!r} in agent_options is too slow; simplify it"
        ) from None


class Question:
    """A request as two are compared: without the ignored text, the ids of calls, or how it is to be sampled."""

    def __init__(self, asked: Asked, ignored: Sequence[str]) -> None:
        self.asked, self._ignored = asked, ignored
        self.messages = asked.messages[:]
        self.prefixes = [(digest := hashlib.sha256()).digest()]
        """The hashes of the first 0, 1, 2 and more messages."""
        for count, (_, text) in enumerate(self.parts()):
            digest.update(b"%d:%s" % (len(text), text.encode()))
            if count < len(self.messages):
                self.prefixes.append(digest.digest())
        self.key = digest.hexdigest()

    def parts(self) -> Iterator[tuple[str, str]]:
        """Each with the name of its place."""
        for number, text in enumerate(self._texts(), 1):
            yield f"message {number}", text
        for tool in self.asked.tools:
            text = f"tool {tool.name}: {tool.description} {tool.parameters}"
            yield "the list of tools", masked(text, self._ignored)
        controls = self.asked.controls
        if text := f"{controls.tool_choice} {controls.tool} {controls.response_format}".strip():
            yield "the form of reply", masked(text, self._ignored)

    def _texts(self) -> Iterator[str]:
        """MCP carries no id, so calls that are alike and made at once get their results in any order."""
        calls: Sequence[ToolCall] = ()
        for are_results, group in itertools.groupby(self.messages, lambda message: message.role == "tool"):
            if are_results:
                first: dict[tuple[str, str], int] = {}
                ranks = {call.id: first.setdefault((call.name, call.arguments), len(first)) for call in calls}
                ranked = sorted((ranks.get(each.tool_call_id, 0), self._text(each)) for each in group)
                yield from (text for _, text in ranked)
            else:
                for message in group:
                    calls = message.tool_calls
                    yield self._text(message)

    def _text(self, message: ChatMessage) -> str:
        text = f"{message.role}: {message.content}"
        for call in message.tool_calls:
            text += f" {call.name}({call.arguments})"
        for image in message.images:
            text += f" [image {image.sha256}]"
        return masked(text, self._ignored)


class Threads:
    """An episode's calls so far."""

    def __init__(self, journal: Iterable[Event], ignored: Sequence[str]) -> None:
        self.calls: list[Call] = []
        self.keys: list[str] = []
        """That of each call's `Question`."""
        self._count = 0
        self._continued: set[int] = set()
        self._by_prompt = defaultdict[bytes, list[Call]](list)
        self._by_start: dict[bytes, Call] = {}
        """By all but the last message."""
        self._by_id: dict[str, Call] = {}
        self._counters = defaultdict[str, Iterator[int]](itertools.count)
        self._drawn: set[tuple[str, int]] = set()
        self._attachments: dict[object, Attachment] = {}
        for call in calls_of(journal):
            self._add(call, Question(call.asked, ignored))

    def draw(self, question: Question) -> int:
        """The lowest that no call which asks the same has had."""
        return next(draw for draw in self._counters[question.key] if (question.key, draw) not in self._drawn)

    def attach(self, asked: Asked) -> None:
        """Put back on the model's turns what its provider attached to them. The agent is never given that."""
        for position, message in enumerate(asked.messages if self._attachments else ()):
            if message.role == "assistant" and (found := self._attachments.get(_turn(message, position))):
                message.attachment.CopyFrom(found)

    def add(self, question: Question, answered: Answered, draw: int, *, frozen: bool) -> Event:
        """The next step's event."""
        asked, event = question.asked, Event(called=Called(draw=draw, frozen=frozen))
        called, earlier = event.called, self._quoted(question)
        is_next = earlier and earlier.step not in self._continued
        called.thread = earlier.event.thread if earlier and is_next else self._count
        if before := earlier or (self.calls[-1] if self.calls else None):
            pairs = zip(before.messages, question.messages, strict=False)
            shared = next((n for n, (was, now) in enumerate(pairs) if was != now), None)
            called.shared = min(len(before.messages), len(question.messages)) if shared is None else shared
            called.follows, called.same_tools = before.step, before.tools == tuple(asked.tools)
        called.asked.model = asked.model
        called.asked.controls.CopyFrom(asked.controls)
        copies.extend(called.asked.messages, question.messages[called.shared :])
        copies.extend(called.asked.tools, () if called.same_tools else asked.tools)
        called.answered.CopyFrom(answered)
        taken = {""}
        for index, call in enumerate(called.answered.reply.tool_calls):
            if (
                call.id in taken or call.id in self._by_id
            ):  # Some servers give none, or count from 0 each time.
                call.id = hashlib.sha256(f"{question.key}/{draw}/{index}".encode()).hexdigest()[:9]
            taken.add(call.id)
        (kept := Called()).CopyFrom(called)  # The event will be given the whole prompt too.
        self._add(whole(kept, self.calls), question)
        return event

    def _add(self, call: Call, question: Question) -> None:
        called = call.event
        if called.thread < self._count:
            self._continued.add(called.follows)
        self._count = max(self._count, called.thread + 1)
        self.calls.append(call)
        self.keys.append(question.key)
        self._drawn.add((question.key, called.draw))
        self._by_prompt[question.prefixes[-1]].append(call)
        self._by_start[question.prefixes[-2]] = call
        self._by_id |= {each.id: call for each in call.reply.tool_calls}
        if call.reply.HasField("attachment"):
            self._attachments[_turn(call.reply, len(call.messages))] = call.reply.attachment

    def _quoted(self, question: Question) -> Call | None:
        for position in reversed(range(len(question.messages))):
            if (message := question.messages[position]).role != "assistant":
                continue
            if message.tool_calls and (call := self._by_id.get(message.tool_calls[0].id)):
                return call
            if alike := self._by_prompt.get(question.prefixes[position]):
                said = message.content.strip()
                return min(alike, key=lambda c: (c.reply.content.strip() != said, c.step in self._continued))
        # Some agents write the whole history into their last message.
        call, text = self._by_start.get(question.prefixes[-2]), question.messages[-1].content
        is_longer = call and text != (was := call.messages[-1].content) and text.startswith(was)
        return call if is_longer and call and call.reply.content.strip() in text else None


def _turn(message: ChatMessage, position: int) -> object:
    return message.content.strip(), tuple((call.id, call.name) for call in message.tool_calls) or position
