"""An episode, cut into steps for a page."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from waystate import journal
from waystate.agent import State, moments
from waystate.analysis.findings import examine
from waystate.analysis.replies import Replies, Reply, spelled_call
from waystate.calls import call_text
from waystate.display.html import chat
from waystate.journal.attempts import attempts
from waystate.v1.trajectory_pb2 import ACTION_KIND_ANSWER, Event, Realized, Record
from waystate.v1.world_pb2 import Belief

PAGE = 100
"""Steps."""

_AFTER_FAILURE = 10
_DEEPEST = 3
"""Of sub-agents within each other. A deeper one would have no room."""


class Moment(NamedTuple):
    before: State
    event: Event
    after: State

    @property
    def kind(self) -> str:
        return self.event.WhichOneof("kind") or ""

    @property
    def uses(self) -> list[chat.Use]:
        return chat.uses(self.event.acted)


@dataclass
class Step:
    number: int
    moments: list[Moment] = field(default_factory=list)
    flagged: bool = False
    """By the judge."""
    reply: Reply | None = None
    """With an own agent, the model call that the step is."""
    opening: str | None = None
    """What began its thread, if the episode has several and the page's steps of this one begin here."""
    is_first: bool = False
    """In its thread."""
    within: list["Step"] = field(default_factory=list)
    """The steps of the sub-agents that its calls started."""

    @property
    def actions(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.kind == "acted"]

    @property
    def answers(self) -> bool:
        """Whether an own agent gave its model's reply as its answer."""
        said = self.reply.call.reply.content.strip() if self.reply else None
        given = (moment.event.realized for moment in self.moments)
        return any(each.kind == ACTION_KIND_ANSWER and each.action.strip() == said for each in given)

    @property
    def asked_for(self) -> list[chat.Use]:
        """Its tool calls as the model wrote them, in a conversation."""
        calls = self.reply.call.reply.tool_calls if self.reply else self.intended.calls
        return list(map(chat.Use, calls)) if self.end.converses else []

    @property
    def uses(self) -> list[chat.Use]:
        return [use for moment in self.actions for use in moment.uses]

    @property
    def waiting(self) -> list[chat.Use]:
        """Its tool calls that have no result."""
        return list(
            map(chat.Use, self.reply.waiting if self.reply else () if self.taken else self.intended.calls)
        )

    @property
    def trouble(self) -> str:
        """What went wrong with its actions, in a few words."""
        uses = self.uses
        if failed := sum(use.failed for use in uses):
            return f"{failed} of {len(uses)} failed" if uses[1:] else "failed"
        if any(moment.event.acted.observation.invalid for moment in self.actions):
            return "a call failed" if uses else "refused"
        return f"exit status {uses[0].status}" if len(uses) == 1 and uses[0].status else ""

    @property
    def user(self) -> str:
        """Who answered the agent."""
        played = [moment.event.origin for moment in self.moments if moment.kind == "replied"]
        model = next((call.model for origin in played for call in origin.calls), "a model")
        return f"user, played by {model}" if played else "user"

    @property
    def gained(self) -> bool:
        return any(moment.event.validated.k for moment in self.moments)

    @property
    def taken(self) -> Moment | None:
        """Its action or probe. The step in hand has none yet, and nor has step 0."""
        return next((moment for moment in self.moments if moment.kind in ("acted", "probed")), None)

    @property
    def intended(self) -> Realized:
        """The action, with the thought that led to it. A probe may have come in between."""
        return (self.taken.before.intended if self.taken else self.end.intended) or Realized()

    @property
    def calls(self) -> list[str]:
        if self.reply:
            return [spelled_call(self.end, call) for call in self.reply.call.reply.tool_calls]
        return list(map(call_text, self.intended.calls))

    @property
    def end(self) -> State:
        return self.moments[-1].after

    @property
    def changes(self) -> list[tuple[str, Belief]]:
        """Each belief whose value changed, after the value that it had. A call's result is not given again."""
        first = self.actions[0] if self.reply and self.actions else self.moments[0]
        was = {name: belief.value for name, belief in first.before.memory.table.items()}
        now = ((was.get(name, ""), belief) for name, belief in self.end.memory.table.items())
        return [(old, new) for old, new in now if new.value != old and not chat.is_result(self.end, new)]

    @property
    def asked(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.event.origin.calls]


def page_of(step: int, last: int, since: int = 0) -> range:
    """The steps of the page that has `step`. The first page also has `since`, so that steps 0 to 100 make one page."""
    number = max(0, min(step, last) - since - 1) // PAGE
    return range(since + number * PAGE + bool(number), since + (number + 1) * PAGE + 1)


def pages(last: int, since: int = 0) -> list[range]:
    return [page_of(step, last, since) for step in range(since + 1, max(last, since + 1) + 1, PAGE)]


class Timeline:
    def __init__(self, history: Sequence[Record], *, died: bool = False) -> None:
        """Of the last attempt in `history`. `died` says that the process which played the run is gone."""
        records = attempts(history)[-1]
        self.events = journal.outline_of(records)
        self.findings, self.state = examine(self.events)
        summary = journal.summary_of(history)
        self.summary = summary.interrupted() if died else summary
        self.written = records[-1].time if records else 0
        self._steps: dict[range, list[Step]] = {}
        self.takeovers = sum(not record.events and not record.retry for record in records[1:])

    @property
    def has_beliefs(self) -> bool:
        """The results of read-only calls count only for an agent that checks them."""
        state = self.state
        checks = state.spec.plans or state.spec.probe.policy != "none"
        return any(checks or not chat.is_result(state, belief) for belief in state.memory.table.values())

    @property
    def around_failure(self) -> range:
        """A page's worth of steps, most of which lead up to the first failure."""
        step = self.findings.failure.step if self.findings.failure else 0
        end = max(PAGE, min(step + _AFTER_FAILURE, self.state.steps))
        return range(end - PAGE, end + 1)

    def steps(self, window: range) -> list[Step]:
        """An own agent's are given thread by thread, and a sub-agent's within the step that started it."""
        if window not in self._steps:
            self._steps[window] = self._cut(window)
        return self._steps[window]

    def commands(self, window: range) -> list[tuple[int, chat.Use]]:
        """What was run in a shell, with its step."""
        steps = sorted(_flat(self.steps(window)), key=lambda step: step.number)
        return [(step.number, use) for step in steps for use in step.uses if use.command]

    def _cut(self, window: range) -> list[Step]:
        flagged = {number for event in self.events for number in event.judged.flagged}
        steps: dict[int, Step] = {}
        replies, threads = Replies(), _Threads()
        for moment in map(Moment._make, moments(self.events)):
            number = replies.see(moment.before, moment.event)
            if moment.kind == "called":
                threads.see(replies.steps[number])
            # The end, with an action untaken.
            if moment.before.intended and not self.state.is_own and moment.before.steps + 1 in steps:
                number = moment.before.steps + 1
            if min(number, self.state.steps) in window:
                (
                    current := steps.setdefault(number, Step(number, reply=replies.steps.get(number)))
                ).moments.append(moment)
                current.flagged |= moment.kind == "acted" and moment.after.actions in flagged
        return threads.arranged(steps, replies.openings)


class _Threads:
    """It is shown an own agent's replies in order, and knows which step started each sub-agent."""

    def __init__(self) -> None:
        self._firsts: dict[int, int] = {}
        self._callers: dict[int, int] = {}
        self._depths: dict[int, int] = {}
        """All three are by thread."""
        self._waiting: list[Reply] = []

    def see(self, reply: Reply) -> None:
        if reply.thread not in self._firsts:
            self._firsts[reply.thread] = reply.call.step
            self._waiting = [each for each in self._waiting if each.waiting]
            caller = chat.caller(reply, reversed(self._waiting))
            if caller and (depth := self._depths.get(caller.thread, 0)) < _DEEPEST:
                self._callers[reply.thread], self._depths[reply.thread] = caller.call.step, depth + 1
        self._waiting.append(reply)

    def arranged(self, steps: dict[int, Step], openings: dict[int, str]) -> list[Step]:
        found: list[Step] = []
        # One conversation needs no heading, whatever sub-agents it has.
        only = (
            0
            if len(openings) - len(self._callers) == 1 and all(map(steps.get, self._callers.values()))
            else None
        )
        headings = {thread: text for thread, text in openings.items() if thread != only}
        for step in sorted(steps.values(), key=lambda step: step.reply.thread if step.reply else 0):
            caller = None
            if step.reply:
                step.opening = headings.pop(thread := step.reply.thread, None)
                step.is_first = self._firsts[thread] == step.number
                caller = steps.get(self._callers.get(thread, -1))
            (caller.within if caller else found).append(step)
        return found


def _flat(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        yield from _flat(step.within)
