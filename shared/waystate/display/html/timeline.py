"""An episode, cut into steps for a page."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from waystate import journal
from waystate.agent import State, moments
from waystate.analysis.findings import examine
from waystate.calls import call_text
from waystate.journal.attempts import attempts
from waystate.v1.trajectory_pb2 import Event, Realized, Record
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


@dataclass
class Step:
    number: int
    moments: list[Moment] = field(default_factory=list)
    flagged: bool = False
    """By the judge."""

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
        return list(map(call_text, self.intended.calls))

    @property
    def end(self) -> State:
        return self.moments[-1].after

    @property
    def changes(self) -> list[tuple[str, Belief]]:
        """Each belief whose value changed, after the value that it had."""
        was = {name: belief.value for name, belief in self.moments[0].before.memory.table.items()}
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
        flagged = {number for event in self.events for number in event.judged.flagged}
        steps: dict[int, Step] = {}
        for moment in map(Moment._make, moments(self.events)):
            number = moment.before.step_of(moment.event)
            if (
                moment.before.intended and moment.before.steps + 1 in steps
            ):  # The end, with an action untaken.
                number = moment.before.steps + 1
            if min(number, self.state.steps) in window:
                (current := steps.setdefault(number, Step(number))).moments.append(moment)
                current.flagged |= moment.kind == "acted" and moment.after.actions in flagged
        return list(steps.values())
