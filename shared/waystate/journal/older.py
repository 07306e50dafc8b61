"""Reading journals of formats 1 and 2.

Their actions are untyped text, and they leave out some decisions, which their release worked out whenever it read
them. Those rules are frozen here, and shared with nothing that may be tuned. An event gains fields and loses none.
"""

import itertools
import re
from collections.abc import Iterable, Iterator

from waystate.agent.state import State, apply
from waystate.calls import call_text, calls_in, identified
from waystate.errors import BadInput, one_line
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import ToolCall

TYPED = 3
"""The first format that needs none of this."""

# These releases did not validate a predicate with such a blank until it came to the head.
_BLANK = re.compile(r"<[^\W\d][^<>]*>|\b(?:its|his|her|their)\b")
_PROBED_NAME_CHARS = 300


def upgraded(records: Iterable[events.Record]) -> Iterator[events.Event]:
    """The events of one attempt, whose later records may be of a later format."""
    state: State | None = State()
    lookups: dict[str, ToolCall] = {}
    for record in records:
        for event in record.events:
            try:
                if state and record.format_version < TYPED:
                    _complete(event := events.Event.FromString(event.SerializeToString()), state, lookups)
                state = state and apply(state, event)
            except (AssertionError, LookupError, ValueError, BadInput):
                state = None  # It is damaged, as whoever folds it will find.
            yield event


def _complete(event: events.Event, state: State, lookups: dict[str, ToolCall]) -> None:
    match event.WhichOneof("kind"):
        case "reset":
            _reset(event.reset, state)
        case "realized":
            _type(event.realized, state)
        case "acted":
            _type(acted := event.acted, state)
            if acted.calls and len(acted.calls) != len(acted.observation.results):
                acted.observation.results[:] = [acted.observation.text] * len(acted.calls)
            lookups |= {one_line(call_text(call), _PROBED_NAME_CHARS): call for call in acted.calls}
        case "probed" if (probed := event.probed).value:
            probed.news = probed.value != state.memory.table[probed.field].value
            if call := lookups.get(probed.field):
                again = ToolCall(name=call.name, arguments=call.arguments)
                probed.call.CopyFrom(identified([again], state.steps)[0])
                probed.result = probed.value
        case "validated":
            event.validated.asked = _asked(state)
            for predicate in (state.planning.plan or ())[: event.validated.k]:
                event.validated.rests_on.add(fields=_basis(state, predicate))


def _reset(event: events.Reset, state: State) -> None:
    seen, source = event.observation, state.spec.beliefs
    lacks_view = source == "view" and not (seen.facts or seen.fields) and state.spec.uses_model
    event.task.conversation = bool(seen.tools)
    event.reads_text = not seen.tools and (source == "text" or lacks_view)
    if seen.tools and state.spec.shows_hints:
        event.task.instructions = event.task.aids.hint


def _type(event: events.Realized | events.Acted, state: State) -> None:
    if state.converses and (calls := calls_in(event.action)):
        event.kind = events.ACTION_KIND_CALLS
        event.calls.extend(identified(calls, state.steps))
    elif event.action and state.converses:
        event.kind = events.ACTION_KIND_ANSWER
    elif event.action:
        is_listed = event.action in state.observation.actions
        event.kind = events.ACTION_KIND_CHOICE if is_listed else events.ACTION_KIND_TEXT


def _asked(state: State) -> int:
    plan, seen, settings = state.planning.plan or (), state.observation, state.spec.sdp
    if state.converses:
        failed = seen.invalid and len(seen.results) == 1 and settings.check
        plan = plan[:-1] if seen.results and not failed else ()
    elif settings.mode != "strict":
        plan = (*plan[:1], *itertools.takewhile(lambda p: p == state.goal or not _BLANK.search(p), plan[1:]))
    return len(plan if settings.cascade else plan[:1])


def _basis(state: State, predicate: str) -> list[str]:
    def words(text: str) -> str:
        return " ".join(["", *(re.findall(r"\w+", text.casefold()) or [""]), ""])

    memory = state.memory
    fields = memory.touched | {name for name in memory.sighted if words(name) in words(predicate)}
    return sorted(name for name in fields if name in memory.table and memory.table[name].value)
