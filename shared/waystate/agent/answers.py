"""From an operator's answer to an event. Nothing that an operator says is trusted to be in range."""

from collections.abc import Iterable, Sequence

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
MAX_STRATEGY_CHARS = 8192
MAX_THOUGHT_CHARS = 8192
MAX_EVIDENCE_CHARS = 80

Response = (
    operators.ProposeResponse
    | operators.RealizeResponse
    | operators.ReactResponse
    | operators.ValidateResponse
    | operators.ReplanResponse
    | operators.ReadResponse
    | operators.DecideResponse
    | operators.StrategizeResponse
    | operators.JudgeResponse
)


def event_for(state: State, response: Response) -> events.Event:
    origin = response.origin
    match response:
        case operators.ProposeResponse():
            return events.Event(origin=origin, proposed=_proposed(state, response))
        case operators.RealizeResponse() | operators.ReactResponse():
            return events.Event(origin=origin, realized=_realized(state, response))
        case operators.ValidateResponse():
            return events.Event(origin=origin, validated=_validated(state, response))
        case operators.ReplanResponse():
            return events.Event(origin=origin, replanned=_replanned(state, response))
        case operators.StrategizeResponse():
            strategy = next(iter(response.strategies), operators.Strategy())
            text = strategy.text[:MAX_STRATEGY_CHARS]
            event = events.Event(origin=origin, strategized=events.Strategized(strategy=text))
            event.origin.calls.extend([strategy.call] if strategy.HasField("call") else [])
            return event
        case operators.JudgeResponse():
            flagged = sorted({number for number in response.flagged if 1 <= number <= state.actions})
            return events.Event(origin=origin, judged=events.Judged(flagged=flagged))
        case operators.ReadResponse():
            return events.Event(origin=origin, beliefs_read=notes.taken(state.memory, state, response.facts))
        case operators.DecideResponse():
            allowed = any(b.field.id == response.field for b in probing.probeable(state.memory.table))
            return events.Event(
                origin=origin, decided=events.Decided(field=response.field if allowed else "")
            )


def from_text(state: State, text: str) -> events.Realized:
    """An action as an expert or a person writes one. With tools, calls are JSON, and other text is an answer."""
    return _typed(state, text, calls_in(text) if state.converses else ()) if text else events.Realized()


def chain(targets: Iterable[str], goal: str, limit: int) -> list[str]:
    """The usable targets that come before the goal, then the goal: at most `limit` predicates."""
    kept: dict[str, str] = {}
    for target in targets:
        if (key := gist(target)) == gist(goal) or len(kept) == limit - 1:
            break
        if key and len(target) <= MAX_PREDICATE_CHARS:
            kept.setdefault(key, " ".join(target.split()))
    return [*kept.values(), goal]


def _typed(state: State, text: str, calls: Sequence[ToolCall]) -> events.Realized:
    if state.converses and calls:
        return events.Realized(kind=events.ACTION_KIND_CALLS, calls=identified(calls, state.steps))
    if state.converses:
        return events.Realized(kind=events.ACTION_KIND_ANSWER, action=text)
    kind = events.ACTION_KIND_CHOICE if text in state.observation.actions else events.ACTION_KIND_TEXT
    return events.Realized(kind=kind, action=text) if text else events.Realized()


def _realized(state: State, response: operators.RealizeResponse | operators.ReactResponse) -> events.Realized:
    size = len(response.action) + len(response.thought) + sum(len(call.arguments) for call in response.calls)
    if response.limit or size > MAX_ACTION_CHARS:
        return events.Realized(
            limit=response.limit[:1000] or f"the limit of {MAX_ACTION_CHARS:,} characters for one action"
        )
    realized = _typed(state, response.action if state.converses else response.action.strip(), response.calls)
    realized.thought, realized.actions_cut = response.thought, response.actions_cut
    realized.shortened.extend(response.shortened)
    realized.told = response.told if isinstance(response, operators.RealizeResponse) else ""
    return realized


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


def _validated(state: State, response: operators.ValidateResponse) -> events.Validated:
    asked = len(requests.to_validate(state))
    if not response.HasField("k") or not 0 <= response.k <= asked:
        return events.Validated(unreadable=True, asked=asked)
    evidence = [*response.evidence, *[""] * response.k][: response.k]
    # Evidence reaches Realize, so it must not be a way for the observation to get there.
    whole = gist(state.observation.text) if any(evidence) else ""
    evidence = [
        "" if len(words) > MAX_EVIDENCE_CHARS or whole in gist(words) else words for words in evidence
    ]
    return events.Validated(
        k=response.k,
        asked=asked,
        evidence=evidence,
        rests_on=planning.bases(state.planning, state.memory, response.k),
        log_odds=response.log_odds[:asked],
        thought=response.thought[:MAX_THOUGHT_CHARS],
    )


def _replanned(state: State, response: operators.ReplanResponse) -> events.Replanned:
    own = state.planning
    plan = chain(response.targets, own.goal, state.spec.sdp.max_plan)
    rejected = any(list(map(gist, plan)) == list(map(gist, failed)) for failed in own.failed_plans)
    return events.Replanned(cause=own.cause, targets=plan, rejected=rejected)
