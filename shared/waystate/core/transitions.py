"""Every change of state. Events carry decisions already made, so an old journal folds as it was written."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from waystate.core import beliefs, notes
from waystate.core.answers import names_it
from waystate.core.state import Certified, State
from waystate.core.tool_calls import same_action
from waystate.spec import stored_spec
from waystate.v1 import operators_pb2 as operators
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.world_pb2 import Fact, Field, Observation


def apply(state: State, event: events.Event) -> State:
    kind = event.WhichOneof("kind")
    if kind is not None:  # None is an event that a later release added.
        state = _TRANSITIONS[kind](state, getattr(event, kind))
    return state._replace(event_count=state.event_count + 1)


def fold(journal: Iterable[events.Event]) -> State:
    return functools.reduce(apply, journal, State())


def moments(journal: Iterable[events.Event]) -> Iterator[tuple[State, events.Event, State]]:
    """Each event, between the states before and after it."""
    state = State()
    for event in journal:
        yield state, event, (state := apply(state, event))


def _started(state: State, event: events.Started) -> State:
    if event.HasField("strategy"):
        state = state._replace(strategy=event.strategy.text, strategy_for=0)
    return state._replace(started=event, spec=stored_spec(event.spec))


def _reset(state: State, event: events.Reset) -> State:
    has_view = bool(event.observation.facts or event.observation.fields)
    source, tools = state.spec.beliefs, event.observation.tools
    reads_text = not tools and (
        source == "text" or (source == "view" and not has_view and state.spec.uses_model)
    )
    state = state._replace(task=event.task, features=event.features, reads_text=reads_text)
    return _observe(state, operators.Turn(goal=event.task.goal if tools else ""), event.observation)


def _acted(state: State, event: events.Acted) -> State:
    attempt = operators.Attempt(
        target=state.plan[0] if state.plan else "", action=event.action, invalid=event.observation.invalid
    )
    turn = operators.Turn(
        action=event.action,
        thought=state.intended.thought if state.intended else "",
        goal=event.observation.goal,
    )
    state = _mark_tried(state, event.action)._replace(
        actions=state.actions + 1,
        trajectory=(*state.trajectory, attempt),
        touched=frozenset(state.intended.uses if state.intended else ()),
        sighted=frozenset(),
        learned=False,
        advice=None,
        strayed=state.strayed or bool(state.advice and not same_action(event.action, state.advice.action)),
        intended=None,
        decided=None,
        unnamed=False,
        unvalidated=bool(state.plan),
        awaits_verdict=bool(state.plan),
    )
    state = _observe(state, turn, event.observation)
    if event.observation.goal:  # The old plan is over, whatever was left of it.
        state = state._replace(
            request=event.observation.goal,
            plan=None,
            failed_attempts=0,
            failed_plans=(),
            replan_cause=operators.REPLAN_CAUSE_UNSPECIFIED,
            unvalidated=False,
            awaits_verdict=False,
            supports={},
        )
    # A refusal may itself change a belief (the door is locked), which must not unmask the refused action.
    return _mark_tried(state, event.action) if event.observation.invalid else state


def _mark_tried(state: State, action: str) -> State:
    here = beliefs.situation(state.beliefs)
    return state._replace(tried={**state.tried, here: state.tried.get(here, frozenset()) | {action}})


def _observe(state: State, turn: operators.Turn, observation: Observation) -> State:
    turn.observation = observation.text
    if observation.results:
        turn.results.extend(observation.results)
    if observation.tools:
        by_name = {tool.name: tool for tool in (*state.tools, *observation.tools)}
        state = state._replace(tools=tuple(by_name.values()))
    takes_notes = state.tools and state.spec.beliefs != "none" and not observation.done
    state = state._replace(
        observation=observation,
        history=(*state.history, turn),
        unnoted=notes.heard(state.actions, turn) if takes_notes else (),
        unread=state.reads_text,
        unscored=state.features.gold,
    )
    return _learn(state, observation.fields, () if state.reads_text else observation.facts)


def _beliefs_read(state: State, event: events.BeliefsRead) -> State:
    noted = {field.id for field in event.fields}
    state = state._replace(
        unread=False, unnoted=tuple(item for item in state.unnoted if item.name not in noted)
    )
    state = _learn(state, event.fields, event.facts)
    if not event.forgotten:
        return state
    return state._replace(
        beliefs={name: belief for name, belief in state.beliefs.items() if name not in event.forgotten},
        forgotten=state.forgotten + len(event.forgotten),
    )


def _learn(state: State, fields: Iterable[Field], facts: Iterable[Fact]) -> State:
    table, sightings = beliefs.updated(state.beliefs, fields, facts, state.steps)
    drift = dict(state.drift)
    for sighting in sightings:
        if sighting.external and sighting.before.value:
            changes, exposure = drift.get(kind := sighting.before.field.kind, (0, 0))
            drift[kind] = (changes + sighting.changed, exposure + state.steps - sighting.before.verified_at)
    changed = {s.after.field.id: s for s in sightings if s.changed and not s.after.field.note}
    news = {(name, s.after.value) for name, s in changed.items()} - state.ever_believed
    contradicted = {name for name, s in changed.items() if s.contradicts and name in state.supports}
    # The agent's own progress releases a state from the field; it was true, and has been built upon.
    released = changed.keys() - contradicted
    return state._replace(
        beliefs=table,
        drift=drift,
        ever_believed=state.ever_believed | news if news else state.ever_believed,
        learned=state.learned or bool(news),
        touched=state.touched.union(name for name, s in changed.items() if state.actions and not s.external),
        sighted=state.sighted.union(changed),
        supports={name: states for name, states in state.supports.items() if name not in released},
        contradicted=state.contradicted | contradicted,
    )


def _probed(state: State, event: events.Probed) -> State:
    before = state.beliefs[event.field].value
    state = state._replace(probes=state.probes + 1, advice=None, decided=None, unscored=state.features.gold)
    if not event.value:
        return state
    state = _learn(state, (), [Fact(field=event.field, value=event.value, external=True)])
    if event.value == before:
        return state
    if state.tools:
        state = state._replace(
            unnoted=(notes.Heard(f"{state.actions}. {notes.RECHECKED} {event.field}", event.value),)
        )
    return state._replace(intended=None, useful_probes=state.useful_probes + 1)


def _proposed(state: State, event: events.Proposed) -> State:
    state = state._replace(opening=state.opening or beliefs.describe(state.shown_beliefs))
    if not event.complete:
        return state._replace(draft=tuple(event.targets))
    return state._replace(draft=(), plan=tuple(event.targets), unnamed=False, unvalidated=state.checks_plans)


def _validated(state: State, event: events.Validated) -> State:
    assert state.plan
    plan, judged_action, at_stake = state.plan, state.awaits_verdict, state.attempt_at_stake
    state = state._replace(unvalidated=False, awaits_verdict=False)
    if event.k == 0:
        failed = state.failed_attempts + at_stake
        if failed < state.spec.sdp.attempts and not state.out_of_patience:
            return state._replace(failed_attempts=failed)
        return state._replace(
            failed_attempts=0,
            failed_plans=tuple(dict.fromkeys((*state.failed_plans, plan))),
            replan_cause=operators.REPLAN_CAUSE_ATTEMPTS,
        )
    fresh = [
        Certified(plan[i], event.evidence[i], state.steps, _basis(state, plan[i])) for i in range(event.k)
    ]
    supports = dict(state.supports)
    for position, certified in enumerate(fresh, len(state.certified)):
        supports |= {name: supports.get(name, frozenset()) | {position} for name in certified.rests_on}
    if judged_action:
        last = state.trajectory[-1]
        credited = operators.Attempt(
            target=last.target, action=last.action, invalid=last.invalid, certified=event.k
        )
        state = state._replace(trajectory=(*state.trajectory[:-1], credited))
    return state._replace(
        plan=(rest := plan[event.k :]),
        unnamed=state.opens_with_blank(rest),
        certified=(*state.certified, *fresh),
        supports=supports,
        failed_attempts=0,
    )


def _basis(state: State, predicate: str) -> frozenset[str]:
    named = {name for name in state.sighted if names_it(predicate, name)}
    return frozenset(
        name for name in state.touched | named if name in state.beliefs and state.beliefs[name].value
    )


def _revoked(state: State, event: events.Revoked) -> State:
    gone = frozenset(event.states)
    return state._replace(
        revoked=state.revoked | gone,
        supports={name: left for name, states in state.supports.items() if (left := states - gone)},
        contradicted=frozenset(),
        false_claims=state.false_claims + (not event.fields),
        plan=state.plan or (state.goal,),
        replan_cause=operators.REPLAN_CAUSE_REVOKED if event.fields else operators.REPLAN_CAUSE_FALSE_CLAIM,
    )


def _replanned(state: State, event: events.Replanned) -> State:
    state = state._replace(
        replans=state.replans + (not state.drops_head),
        replan_cause=operators.REPLAN_CAUSE_UNSPECIFIED,
        unnamed=state.drops_head and state.opens_with_blank(event.targets),
    )
    if event.rejected:
        return state
    # The new head may hold already. After a revocation, though, the last observation is what misled us.
    unvalidated = state.checks_plans and event.cause == operators.REPLAN_CAUSE_ATTEMPTS
    return state._replace(
        plan=tuple(event.targets), failed_attempts=0, unvalidated=unvalidated, intended=None
    )


_TRANSITIONS: dict[str, Callable[[State, Any], State]] = {
    "started": _started,
    "reset": _reset,
    "beliefs_read": _beliefs_read,
    "strategized": lambda state, event: state._replace(
        strategy=event.strategy, strategy_for=state.replans + (state.plan is not None)
    ),
    "proposed": _proposed,
    "advised": lambda state, event: state._replace(advice=event),
    "realized": lambda state, event: state._replace(intended=event),
    "decided": lambda state, event: state._replace(decided=event),
    "acted": _acted,
    "probed": _probed,
    "validated": _validated,
    "revoked": _revoked,
    "replanned": _replanned,
    "scored": lambda state, _: state._replace(unscored=False),
    "judged": lambda state, _: state._replace(judged=True),
    "stopped": lambda state, event: state._replace(stopped=event),
}
