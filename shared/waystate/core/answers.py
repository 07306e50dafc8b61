"""From an operator's answer to an event. Nothing that an operator says is trusted to be in range."""

import re
from collections.abc import Iterable

from waystate.core import memory, requests
from waystate.core.state import State
from waystate.v1 import operators_pb2 as operators
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Fact, Field

MAX_PREDICATE_CHARS = 300
MAX_ACTION_CHARS = 8192
MAX_STRATEGY_CHARS = 8192
MAX_THOUGHT_CHARS = 8192
MAX_EVIDENCE_CHARS = 80
MAX_READ_FIELDS = 64
MAX_READ_CHARS = 80

_TRIED = "last actions"
_TRIED_ACTIONS = 5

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
            action = response.action.strip() if len(response.action) <= MAX_ACTION_CHARS else ""
            thought = response.thought[:MAX_THOUGHT_CHARS]
            realized = events.Realized(action=action, thought=thought, actions_cut=response.actions_cut)
            return events.Event(origin=origin, realized=realized)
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
            return events.Event(
                origin=origin, beliefs_read=(_noted if state.unnoted else _read)(state, response)
            )
        case operators.DecideResponse():
            allowed = any(belief.field.id == response.field for belief in requests.probeable(state))
            return events.Event(
                origin=origin, decided=events.Decided(field=response.field if allowed else "")
            )


def gist(text: str) -> str:
    """`text` without case, spacing or punctuation, for telling whether two predicates are the same."""
    return " ".join(re.findall(r"\w+", text.casefold()))


def names_it(text: str, name: str) -> bool:
    """Whether `name` stands in `text` as whole words: "red key" is not in "the sacred keyhole"."""
    return f" {gist(name)} " in f" {gist(text)} "


def chain(targets: Iterable[str], goal: str, limit: int) -> list[str]:
    """The usable targets that come before the goal, then the goal: at most `limit` predicates."""
    kept: dict[str, str] = {}
    for target in targets:
        if (key := gist(target)) == gist(goal) or len(kept) == limit - 1:
            break
        if key and len(target) <= MAX_PREDICATE_CHARS:
            kept.setdefault(key, " ".join(target.split()))
    return [*kept.values(), goal]


def _proposed(state: State, response: operators.ProposeResponse) -> events.Proposed:
    settings = state.spec.sdp
    if state.plan:  # A blank is to be filled. The plan may not grow, or it might never reach the goal.
        reached = {gist(certified.predicate) for certified in state.standing}
        ahead = (target for target in response.targets if gist(target) not in reached)
        return events.Proposed(targets=chain(ahead, state.goal, len(state.plan)), complete=True)
    if settings.mode != "strict":
        return events.Proposed(targets=chain(response.targets, state.goal, settings.max_plan), complete=True)
    plan = chain([*state.draft, *response.targets[:1]], state.goal, settings.max_plan)
    if len(plan) == len(state.draft) + 1 or len(plan) == settings.max_plan:
        return events.Proposed(targets=plan, complete=True)
    return events.Proposed(targets=plan[:-1])


def _validated(state: State, response: operators.ValidateResponse) -> events.Validated:
    asked = len(requests.to_validate(state))
    if not response.HasField("k") or not 0 <= response.k <= asked:
        return events.Validated(unreadable=True)
    evidence = [*response.evidence, *[""] * response.k][: response.k]
    # Evidence reaches Realize, so it must not be a way for the observation to get there.
    whole = gist(state.observation.text)
    evidence = [
        "" if len(words) > MAX_EVIDENCE_CHARS or whole in gist(words) else words for words in evidence
    ]
    return events.Validated(
        k=response.k,
        evidence=evidence,
        log_odds=response.log_odds[:asked],
        thought=response.thought[:MAX_THOUGHT_CHARS],
    )


def _replanned(state: State, response: operators.ReplanResponse) -> events.Replanned:
    plan = chain(response.targets, state.goal, state.spec.sdp.max_plan)
    rejected = any(list(map(gist, plan)) == list(map(gist, failed)) for failed in state.failed_plans)
    return events.Replanned(cause=state.replan_cause, targets=plan, rejected=rejected)


def _noted(state: State, response: operators.ReadResponse) -> events.BeliefsRead:
    text = "; ".join(f"{fact.field}: {fact.value}" for fact in response.facts) or memory.NOTHING_NOTED
    return memory.noted(state.beliefs, [(state.unnoted[0].name, text)], state.goal, state.spec.memory)


def _read(state: State, response: operators.ReadResponse) -> events.BeliefsRead:
    """A bounded table of short entries, so that prompts neither grow nor come to hold the observation."""
    facts = []
    for fact in response.facts[:MAX_READ_FIELDS]:
        if not fact.field or max(len(fact.field), len(fact.value)) > MAX_READ_CHARS:
            continue
        if gist(state.observation.text) in gist(f"{fact.field} {fact.value}"):
            continue
        confidence = min(1.0, max(0.0, fact.confidence)) if fact.HasField("confidence") else 1.0
        external = state.features.uses and fact.field not in state.touched
        facts.append(Fact(field=fact.field, value=fact.value, confidence=confidence, external=external))
    event = events.BeliefsRead(facts=facts, forgotten=_crowded_out(state, {fact.field for fact in facts}))
    if state.actions and not state.observation.actions:  # With a list of actions, the mask keeps track.
        tried = [
            " ".join(attempt.action.split())[:MAX_READ_CHARS] + " (refused)" * attempt.invalid
            for attempt in state.trajectory[-_TRIED_ACTIONS:]
        ]
        event.fields.append(Field(id=_TRIED, note=True))
        event.facts.append(Fact(field=_TRIED, value=" | ".join(tried)))
    return event


def _crowded_out(state: State, fresh: set[str]) -> list[str]:
    """Of the fields that a model made up, those that have least to do with the goal, and then the oldest."""
    invented = [b for name, b in state.beliefs.items() if not (b.field.kind or b.field.note or name in fresh)]
    if (excess := len(invented) + len(fresh) - MAX_READ_FIELDS) <= 0:
        return []
    worth = memory.relevance([f"{belief.field.id} {belief.value}" for belief in invented], state.goal)
    ranked = sorted(zip(worth, invented, strict=True), key=lambda pair: (pair[0], pair[1].verified_at))
    return [belief.field.id for _, belief in ranked[:excess]]
