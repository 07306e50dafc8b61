"""An episode, cut into steps for a page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from waystate import journal
from waystate.agent import State, moments
from waystate.analysis.findings import examine
from waystate.analysis.replies import Replies, Reply, spelled_call
from waystate.calls import call_text
from waystate.journal.attempts import attempts
from waystate.v1.trajectory_pb2 import ACTION_KIND_ANSWER, Event, Realized, Record
from waystate.v1.world_pb2 import Belief

PAGE = 100
"""Steps."""

_AFTER_FAILURE = 10


class Moment(NamedTuple):
    before: State
    event: Event
    after: State

    @property
    def kind(self) -> str:
        return self.event.WhichOneof("kind") or ""

    @property
    def calls(self) -> list[str]:
        return list(map(call_text, self.event.acted.calls))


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

    @property
    def actions(self) -> list[Moment]:
        return [moment for moment in self.moments if moment.kind == "acted"]

    @property
    def answers(self) -> bool:
        """Whether an own agent gave its model's reply as its answer."""
        said = self.reply.call.reply.content.strip() if self.reply else None
        taken = (moment.event.acted for moment in self.actions)
        return any(acted.kind == ACTION_KIND_ANSWER and acted.action.strip() == said for acted in taken)

    @property
    def waiting(self) -> list[str]:
        return [spelled_call(self.end, call) for call in self.reply.waiting] if self.reply else []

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
        """Each belief whose value changed, after the value that it had."""
        first = self.actions[0] if self.reply and self.actions else self.moments[0]
        was = {name: belief.value for name, belief in first.before.memory.table.items()}
        now = self.end.memory.table.items()
        return [(was.get(name, ""), belief) for name, belief in now if belief.value != was.get(name, "")]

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
        self.takeovers = sum(not record.events and not record.retry for record in records[1:])

    @property
    def around_failure(self) -> range:
        """A page's worth of steps, most of which lead up to the first failure."""
        step = self.findings.failure.step if self.findings.failure else 0
        end = max(PAGE, min(step + _AFTER_FAILURE, self.state.steps))
        return range(end - PAGE, end + 1)

    def steps(self, window: range) -> list[Step]:
        """An own agent's are given thread by thread."""
        flagged = {number for event in self.events for number in event.judged.flagged}
        steps: dict[int, Step] = {}
        replies = Replies()
        for moment in map(Moment._make, moments(self.events)):
            number = replies.see(moment.before, moment.event)
            # The end, with an action untaken.
            if moment.before.intended and not self.state.is_own and moment.before.steps + 1 in steps:
                number = moment.before.steps + 1
            if min(number, self.state.steps) in window:
                (
                    current := steps.setdefault(number, Step(number, reply=replies.steps.get(number)))
                ).moments.append(moment)
                current.flagged |= moment.kind == "acted" and moment.after.actions in flagged
        found = sorted(steps.values(), key=lambda step: step.reply.thread if step.reply else 0)
        openings = dict(replies.openings) if len(replies.openings) > 1 else {}
        for step in found:
            step.opening = openings.pop(step.reply.thread, None) if step.reply else None
        return found
