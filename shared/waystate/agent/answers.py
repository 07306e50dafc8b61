"""From an operator's answer to an event. Nothing that an operator says is trusted to be in range."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from waystate.agent import requests
from waystate.agent.state import State
from waystate.aids import notes
from waystate.calls import calls_in, identified
from waystate.methods import planning, probing
from waystate.v1 import operators_pb2 as operators
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import ToolCall
from waystate.words import gist

MAX_PREDICATE_CHARS = 300
MAX_ACTION_CHARS = 1_000_000
MAX_ATTACHMENT_CHARS = 4_000_000
"""It may hold the whole reply again, with its thinking both plain and encrypted."""
MAX_STRATEGY_CHARS = 8192
MAX_THOUGHT_CHARS = 8192
MAX_EVIDENCE_CHARS = 80
MAX_PROBES = 16
"""In one step."""

Response = (
    operators.ProposeResponse
    | operators.RealizeResponse
    | operators.ReactResponse
    | operators.RelayResponse
    | operators.ValidateResponse
    | operators.ReplanResponse
    | operators.ReadResponse
    | operators.DecideResponse
    | operators.StrategizeResponse
    | operators.JudgeResponse
    | operators.ReplyResponse
)


Fields = dict[str, Any]
"""Of a message that is part of an event. Building it there is quicker than copying it in."""


def event_for(state: State, response: Response) -> events.Event:
    kind, read = _READINGS[type(response)]
    event = events.Event(**{kind: read(state, response)})
    event.origin.CopyFrom(
        response.origin
    )  # The constructor would serialise its prompts, and parse them again.
    if type(response) is operators.StrategizeResponse:
        event.origin.calls.extend(each.call for each in response.strategies[:1] if each.HasField("call"))
    return event


def from_text(state: State, text: str) -> events.Realized:
    """An action as an expert or a person writes one. With tools, calls are JSON, and other text is an answer."""
    return events.Realized(**_typed(state, text, calls_in(text) if state.converses else ()) if text else {})


def chain(targets: Iterable[str], goal: str, limit: int) -> list[str]:
    """The usable targets that come before the goal, then the goal: at most `limit` predicates."""
    kept: dict[str, str] = {}
    for target in targets:
        if (key := gist(target)) == gist(goal) or len(kept) == limit - 1:
            break
        if key and len(target) <= MAX_PREDICATE_CHARS:
            kept.setdefault(key, " ".join(target.split()))
    return [*kept.values(), goal]


def _typed(state: State, text: str, calls: Sequence[ToolCall]) -> Fields:
    if state.converses and calls:
        return {"kind": events.ACTION_KIND_CALLS, "calls": identified(calls, state.steps)}
    if state.converses:
        return {"kind": events.ACTION_KIND_ANSWER, "action": text}
    kind = events.ACTION_KIND_CHOICE if text in state.observation.actions[:] else events.ACTION_KIND_TEXT
    return {"kind": kind, "action": text} if text else {}


def _reacted(state: State, response: operators.RealizeResponse | operators.ReactResponse) -> Fields:
    action, thought, calls = response.action, response.thought, response.calls[:]
    size = len(action) + len(thought) + (sum(len(call.arguments) for call in calls) if calls else 0)
    if response.limit or size > MAX_ACTION_CHARS:
        return {
            "limit": response.limit[:1000] or f"the limit of {MAX_ACTION_CHARS:,} characters for one action"
        }
    attached = response.attachment if response.HasField("attachment") else None
    if attached and len(attached.source) + len(attached.content) > MAX_ATTACHMENT_CHARS:
        return {
            "limit": f"the limit of {MAX_ATTACHMENT_CHARS:,} characters for what a provider attaches to it"
        }
    fields = _typed(state, action if state.converses else action.strip(), calls)
    fields["thought"], fields["actions_cut"] = thought, response.actions_cut
    if response.shortened:
        fields["shortened"] = response.shortened
    if attached:
        fields["attachment"] = attached
    if response.told:
        fields["told"] = response.told
    return fields


def _goal(state: State) -> str:
    return requests.SERVED if state.converses else state.request


def _proposed(state: State, response: operators.ProposeResponse) -> events.Proposed:
    settings, own, goal = state.spec.sdp, state.planning, _goal(state)
    targets = [
        target for target in response.targets if not state.converses or gist(target) != gist(state.request)
    ]
    if settings.mode != "strict":
        return events.Proposed(targets=chain(targets, goal, settings.max_plan), complete=True)
    plan = chain([*own.draft, *targets[:1]], goal, settings.max_plan)
    if len(plan) == len(own.draft) + 1 or len(plan) == settings.max_plan:
        return events.Proposed(targets=plan, complete=True)
    return events.Proposed(targets=plan[:-1])


def _validated(state: State, response: operators.ValidateResponse) -> Fields:
    asked, k = len(planning.checkable(state.planning, state)), response.k
    if not response.HasField("k") or not 0 <= k <= asked:
        return {"unreadable": True, "asked": asked}
    fields: Fields = {
        "asked": asked,
        "log_odds": response.log_odds[:asked] or None,
        "thought": response.thought[:MAX_THOUGHT_CHARS],
    }
    if not k:
        return fields
    evidence = [*response.evidence, *[""] * k][:k]
    # Evidence reaches Realize, so it must not be a way for the observation to get there.
    whole = gist(state.observation.text) if any(evidence) else ""
    evidence = [
        "" if len(words) > MAX_EVIDENCE_CHARS or whole in gist(words) else words for words in evidence
    ]
    return fields | {
        "k": k,
        "evidence": evidence,
        "rests_on": planning.bases(state.planning, state.memory, k),
    }


def _replanned(state: State, response: operators.ReplanResponse) -> events.Replanned:
    own = state.planning
    plan = chain(response.targets, own.goal, state.spec.sdp.max_plan)
    rejected = any(list(map(gist, plan)) == list(map(gist, failed)) for failed in own.failed_plans)
    return events.Replanned(cause=own.cause, targets=plan, rejected=rejected)


def _strategized(_: State, response: operators.StrategizeResponse) -> events.Strategized:
    strategy = next(iter(response.strategies), operators.Strategy())
    return events.Strategized(strategy=strategy.text[:MAX_STRATEGY_CHARS])


def _judged(state: State, response: operators.JudgeResponse) -> events.Judged:
    return events.Judged(flagged=sorted({step for step in response.flagged if 1 <= step <= state.actions}))


def _decided(state: State, response: operators.DecideResponse) -> Fields:
    if not response.field:
        return {"field": ""}
    known = {belief.field.id for belief in probing.probeable(state.memory.table)}
    named = dict.fromkeys([response.field, *(response.others if state.converses else ())])
    field, *others = [name for name in named if name in known][:MAX_PROBES] or [""]
    return {"field": field, "others": others}


_READINGS: dict[type, tuple[str, Callable[[State, Any], Any]]] = {
    operators.ProposeResponse: ("proposed", _proposed),
    operators.RealizeResponse: ("realized", _reacted),
    operators.ReactResponse: ("realized", _reacted),
    operators.ValidateResponse: ("validated", _validated),
    operators.ReplanResponse: ("replanned", _replanned),
    operators.StrategizeResponse: ("strategized", _strategized),
    operators.JudgeResponse: ("judged", _judged),
    operators.ReadResponse: (
        "beliefs_read",
        lambda state, read: notes.taken(state.memory, state, read.facts),
    ),
    operators.DecideResponse: ("decided", _decided),
    operators.ReplyResponse: ("replied", lambda _, reply: {"message": reply.message.strip()}),
}
