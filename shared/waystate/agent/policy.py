"""Which methods an agent uses, in which order they are heard, and who chooses its actions."""

import functools
import random
from collections.abc import Callable

from waystate import kernel
from waystate.agent import answers, forks, requests
from waystate.agent.state import State
from waystate.aids import plans as worked_plans
from waystate.kernel import Command, Method, Methods
from waystate.kernel.commands import Act, Ask, Listen, Note, Query
from waystate.methods import advice, beliefs, planning, probing, strategy
from waystate.v1.operators_pb2 import REPLAN_CAUSE_REVOKED
from waystate.v1.trajectory_pb2 import Event, Proposed, Replanned


def next_command(state: State) -> Command | None:
    """None once the episode has stopped."""
    return policy_of(state)(state, None)


def policy_of(state: State) -> Callable[[State, Event | None], Command | None]:
    """`next_command` for the states of one episode, which all have the same methods."""
    spec = state.spec
    methods = _methods(
        plans=spec.plans,
        has_strategy=spec.strategy.enabled or spec.strategy.judge,
        is_advised=spec.expert.advises,
        is_given_action=bool(state.started.fork.action),
        is_own=state.is_own,
    )
    return functools.partial(kernel.next_command, methods, _actor)


@functools.cache
def _methods(
    *, plans: bool, has_strategy: bool, is_advised: bool, is_given_action: bool, is_own: bool
) -> Methods[State]:
    methods = [
        Method[State](settle=lambda s: beliefs.settle(s.memory)),
        is_advised and Method[State](settle=lambda s: advice.settle(s.advice, s)),
        plans and Method[State](settle=lambda s: planning.revoke(s.planning)),
        has_strategy
        and Method[State](
            settle=lambda s: strategy.settle(s.strategy, s),
            close=lambda s: strategy.close(s.strategy, s),
            prepare=lambda s: (
                strategy.revise(s.strategy, s, s.plans_made) if planning.will_replan(s.planning, s) else None
            ),
        ),
        plans
        and Method[State](
            settle=_plan,
            is_done=lambda s: planning.is_done(s.planning, s),
            prepare=_replan,
        ),
        is_own and Method[State](prepare=lambda _: Listen()),
        is_given_action and Method[State](prepare=_given),
        Method[State](intercept=lambda s: probing.intercept(s.probing, s)),
    ]
    return Methods([method for method in methods if method])


def _plan(state: State) -> Command | None:
    """A conversation with no tools leaves nothing to plan. An own agent's first call shows whether it has any."""
    if state.planning.plan is None and state.converses and not (state.tools or state.own_tools):
        is_early = state.is_own and not state.steps
        return None if is_early else Note(Event(proposed=Proposed(targets=[requests.SERVED], complete=True)))
    return planning.settle(state.planning, state, state.memory)


def _replan(state: State) -> Command | None:
    own = state.planning
    if (
        own.cause == REPLAN_CAUSE_REVOKED
        and state.converses
        and worked_plans.is_dropped_on_a_change(state.spec)
    ):
        return Note(Event(replanned=Replanned(cause=own.cause, targets=[own.goal])))
    return planning.prepare(own, state)


def _given(state: State) -> Command | None:
    """A fork's action is taken as it is, with no probe before it."""
    if not (given := forks.given_action(state)):
        return None
    action, intended = answers.from_text(state, given), state.intended
    if intended and (intended.action, intended.calls) == (action.action, action.calls):
        return Act(intended)
    return Note(Event(realized=action))


def _actor(state: State) -> Command:
    if action := experts_action(state):
        return Note(Event(realized=answers.from_text(state, action)))
    if state.spec.built_in in ("expert", "scripted"):
        return Query(state.spec.built_in)
    return Ask("realize" if state.spec.is_guided else "react")


def experts_action(state: State) -> str:
    """If the expert takes this step in the agent's place."""
    return advised.action if (advised := state.advice.given) and _expert_acts(state) else ""


def _expert_acts(state: State) -> bool:
    """Without a list of actions to draw from, a random agent cannot wander."""
    helpless = state.spec.realizer.implementation == "random" and not state.observation.actions
    return helpless or random.Random(requests.seed_of(state, "expert")).random() < state.spec.expert.share
