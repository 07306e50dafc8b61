"""What the runner must do next."""

import itertools
import random
from dataclasses import dataclass

from waystate.core import forks, memory, requests
from waystate.core.state import State
from waystate.v1 import trajectory_pb2 as events


@dataclass(frozen=True)
class Ask:
    """Call the operator that takes this request."""

    request: requests.Request


@dataclass(frozen=True)
class Note:
    """Journal a decision that needs nobody's answer."""

    event: events.Event


@dataclass(frozen=True)
class Reset:
    pass


@dataclass(frozen=True)
class Act:
    action: str


@dataclass(frozen=True)
class Probe:
    field: str


@dataclass(frozen=True)
class Score:
    """Compare the belief table with gold."""


@dataclass(frozen=True)
class AskExpert:
    pass


@dataclass(frozen=True)
class AskAdvice:
    """Journal what the expert would do."""


@dataclass(frozen=True)
class AskScript:
    pass


Command = Ask | Note | Reset | Act | Probe | Score | AskExpert | AskAdvice | AskScript


def next_command(state: State) -> Command | None:
    """None once the episode has stopped."""
    if state.stopped:
        return None
    if state.task is None:
        return Reset()
    return _settle(state) or _judged(state, _ending(state)) or _replan(state) or _step(state)


def stop(reason: events.StopReason | str, detail: str = "") -> events.Event:
    return events.Event(stopped=events.Stopped(reason=reason, detail=detail))


def _settle(state: State) -> Command | None:
    """Take in the last observation or probe."""
    if state.unread:
        return Ask(requests.read(state))
    if state.unnoted:
        return _take_notes(state)
    if state.unscored:
        return Score()
    if state.awaits_advice:
        return AskAdvice()
    if state.contradicted:
        fields = sorted(state.contradicted)
        resting = sorted({index for field in fields for index in state.supports.get(field, ())})
        return Note(events.Event(revoked=events.Revoked(states=resting, fields=fields)))
    if state.spec.strategy.enabled and state.strategy_for < 0:
        return Ask(requests.strategize(state))
    if (state.spec.plans and state.plan is None) or (state.unnamed and not state.observation.done):
        return Ask(requests.propose(state))
    if state.unvalidated and state.tools and not requests.to_validate(state):
        # To answer the user is to claim the goal, and the environment's score checks that claim.
        k = int(state.answered and state.plan == (state.goal,))
        return Note(events.Event(validated=events.Validated(k=k, evidence=[""] * k)))
    if state.unvalidated and state.spec.sdp.check:
        return Ask(requests.validate(state))
    if state.unvalidated:
        return Note(events.Event(validated=events.Validated(k=1, evidence=[""])))
    if state.plan == () and state.features.reports_done and not state.observation.success:
        return Note(events.Event(revoked=events.Revoked(states=[len(state.certified) - 1])))
    return None


def _take_notes(state: State) -> Command:
    settings, has_model = state.spec.memory, state.spec.uses_model
    plain = itertools.takewhile(
        lambda item: not (has_model and memory.needs_reading(item, settings)), state.unnoted
    )
    if notes := [(item.name, item.text) for item in plain]:
        return Note(events.Event(beliefs_read=memory.noted(state.beliefs, notes, state.goal, settings)))
    return Ask(requests.read(state))


def _ending(state: State) -> Command | None:
    if state.observation.done:
        return Note(stop(events.STOP_REASON_ENVIRONMENT_DONE))
    if state.plan == ():
        return Note(stop(events.STOP_REASON_GOAL_CERTIFIED))
    if state.steps >= state.horizon:
        return Note(stop(events.STOP_REASON_HORIZON))
    if state.intended and not state.intended.action:
        return Note(stop(events.STOP_REASON_NO_ACTION, "the agent gave no readable action"))
    return None


def _judged(state: State, ending: Command | None) -> Command | None:
    if ending and state.spec.strategy.judge and state.actions and not state.judged:
        return Ask(requests.judge(state))
    return ending


def _replan(state: State) -> Command | None:
    if state.plan and state.drops_head:
        return Note(
            events.Event(replanned=events.Replanned(cause=state.replan_cause, targets=state.plan[1:]))
        )
    if not state.replan_cause or state.replans >= state.spec.sdp.replans:
        return None
    if state.spec.strategy.enabled and state.spec.strategy.revise and state.strategy_for <= state.replans:
        return Ask(requests.strategize(state))
    return Ask(requests.replan(state))


def _step(state: State) -> Command:
    if given := forks.given_action(state):
        intends = state.intended and state.intended.action == given
        return Act(given) if intends else Note(events.Event(realized=events.Realized(action=given)))
    if state.intended is None:
        return _realize(state)
    if state.decided is None and state.probes < state.probe_budget:
        return Ask(requests.decide(state))
    if state.decided and state.decided.field:
        return Probe(state.decided.field)
    return Act(state.intended.action)


def _realize(state: State) -> Command:
    if state.advice and state.advice.action and _expert_acts(state):
        return Note(events.Event(realized=events.Realized(action=state.advice.action)))
    if state.spec.built_in == "expert":
        return AskExpert()
    if state.spec.built_in == "scripted":
        return AskScript()
    return Ask(requests.realize(state) if state.spec.plans else requests.react(state))


def _expert_acts(state: State) -> bool:
    """Without a list of actions to draw from, a random agent cannot wander."""
    helpless = state.spec.realizer.implementation == "random" and not state.observation.actions
    return helpless or random.Random(requests.seed_of(state, "expert")).random() < state.spec.expert.share
