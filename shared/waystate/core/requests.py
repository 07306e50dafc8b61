"""What each operator is shown."""

import hashlib
import itertools

from waystate.core import beliefs, memory, notes, revisits
from waystate.core.state import State
from waystate.core.tool_calls import calls_in
from waystate.spec import TRAINED
from waystate.v1 import operators_pb2 as operators
from waystate.v1.world_pb2 import Aids, Belief

Request = (
    operators.ProposeRequest
    | operators.RealizeRequest
    | operators.ReactRequest
    | operators.ValidateRequest
    | operators.ReplanRequest
    | operators.ReadRequest
    | operators.DecideRequest
    | operators.StrategizeRequest
    | operators.JudgeRequest
)


def strategize(state: State) -> operators.StrategizeRequest:
    known = _known(state)
    opens = state.plan is None and not (state.spec.compact and known)
    return operators.StrategizeRequest(
        call=_call(state, "strategist"),
        goal=state.goal,
        observation=state.observation.text if opens else "",
        beliefs=known,
        aids=_aids(state),
        previous=state.strategy,
        tools=state.tools,
    )


def judge(state: State) -> operators.JudgeRequest:
    return operators.JudgeRequest(
        call=_call(state, "judge"),
        goal=state.goal,
        strategy=state.strategy,
        history=[_shortened(state, turn, state.spec.memory.note_chars) for turn in state.history],
    )


def propose(state: State) -> operators.ProposeRequest:
    last = state.draft[-1] if state.draft else beliefs.describe(state.shown_beliefs)
    return operators.ProposeRequest(
        call=_call(state, "proposer"),
        state=operators.CertifiedState(predicate=last),
        goal=state.goal,
        beliefs=_grounding(state),
        aids=_aids(state),
        strategy=state.strategy,
        single=_is_strict(state),
        tools=state.tools,
    )


def realize(state: State) -> operators.RealizeRequest:
    return operators.RealizeRequest(
        call=_call(state, "realizer"),
        state=state.current,
        target=_aim(state),
        beliefs=_grounding(state),
        aids=_aids(state),
        strategy=state.strategy,
        actions=() if _is_strict(state) else offered_actions(state),
        tools=state.tools,
        goal=state.goal if state.tools or not _is_strict(state) else "",
        tried=_in_vain(state),
        observation=state.observation.text if state.spec.focus and not _is_strict(state) else "",
    )


def _in_vain(state: State) -> list[str]:
    """What the realizer is told that it has tried, where no list of actions can be masked."""
    if state.observation.actions or _is_strict(state):
        return []
    if not state.tools:
        return sorted(_tried(state))
    calls = _calls_at_target(state)
    return [calls[-1].action] if calls and calls[-1].invalid and _is_mending(state) else []


def _aim(state: State) -> str:
    """The head of the plan, or the goal where the head would mislead."""
    assert state.plan
    if state.observation.actions or _is_strict(state):
        return state.plan[0]
    # A task of free text ends with an answer, and the last step is the last chance to give one.
    is_last = state.steps + 1 >= state.horizon
    # If a call worked and certified nothing, the plan or the verdict may be wrong. To insist brings needless calls.
    is_in_doubt = _calls_at_target(state) and not _is_mending(state)
    return state.goal if is_last or is_in_doubt else state.plan[0]


def _calls_at_target(state: State) -> list[operators.Attempt]:
    """The steps that have called tools since the head of the plan became the target."""
    assert state.plan
    head = state.plan[0]
    latest = reversed(state.trajectory if state.tools else ())
    return [*itertools.takewhile(lambda step: step.target == head and calls_in(step.action), latest)][::-1]


def _is_mending(state: State) -> bool:
    """Whether a call has just failed, or the one after it may have removed the cause."""
    failed = [step.invalid for step in _calls_at_target(state)]
    return any(failed[-2:]) and sum(failed) <= state.spec.sdp.attempts


def react(state: State) -> operators.ReactRequest:
    known, turns = _known(state), state.spec.history
    if turns is None and state.spec.compact and not state.tools:
        turns = 0 if known else 1
    first = 0 if turns is None else max(len(state.history) - turns, 0)
    if state.tools:
        first = max(first, memory.recent(state.history, state.spec.memory))
        known = [belief for belief in known if not notes.repeats_a_turn(belief, first)]
    return operators.ReactRequest(
        call=_call(state, "realizer"),
        history=[_shortened(state, turn, state.spec.memory.result_chars) for turn in state.history[first:]],
        goal=state.goal,
        beliefs=known,
        tools=state.tools,
        aids=_aids(state),
        strategy=state.strategy,
        actions=offered_actions(state),
    )


def validate(state: State) -> operators.ValidateRequest:
    return operators.ValidateRequest(
        call=_call(state, "validator"),
        targets=(targets := to_validate(state)),
        observation=_excerpt(state, state.observation.text, " ".join(targets)),
        action="" if _is_strict(state) else state.history[-1].action,
    )


def to_validate(state: State) -> tuple[str, ...]:
    """With tools, only the environment can judge the goal, and a call that failed has reached nothing."""
    assert state.plan
    failed = state.observation.invalid and len(state.observation.results) == 1 and state.spec.sdp.check
    plan = state.plan if not state.tools else () if state.answered or failed else state.plan[:-1]
    named = itertools.takewhile(lambda target: target == state.goal or not state.has_blank(target), plan[1:])
    return (*plan[:1], *named) if state.spec.sdp.cascade else plan[:1]


def replan(state: State) -> operators.ReplanRequest:
    return operators.ReplanRequest(
        call=_call(state, "replanner"),
        state=state.current,
        goal=state.goal,
        beliefs=_grounding(state),
        aids=_aids(state),
        strategy=state.strategy,
        cause=state.replan_cause,
        trajectory=state.trajectory,
        failed=[operators.Plan(targets=plan) for plan in state.failed_plans],
        revoked=[state.certified[index].predicate for index in sorted(state.revoked)],
        tools=state.tools,
    )


def read(state: State) -> operators.ReadRequest:
    request = operators.ReadRequest(call=_call(state, "prober"), goal=state.goal)
    if state.unnoted:
        request.action = state.unnoted[0].name.partition(" ")[2]
        request.observation = _excerpt(state, state.unnoted[0].text, state.goal)
    else:
        request.action, request.observation = state.history[-1].action, state.observation.text
        request.beliefs.extend(state.beliefs.values())
    return request


def decide(state: State) -> operators.DecideRequest:
    assert state.intended
    return operators.DecideRequest(
        call=_call(state, "prober"),
        beliefs=probeable(state),
        step=state.steps,
        horizon=state.horizon,
        budget=state.probe_budget,
        action=state.intended.action,
        uses=state.intended.uses,
        plan=state.plan,
        stakes=state.intended.stakes,
        steps_needed=state.intended.steps_needed or len(state.plan or ()),
        drift=[
            operators.Drift(kind=kind, changes=changes, exposure=exposure)
            for kind, (changes, exposure) in state.drift.items()
        ],
    )


def probeable(state: State) -> list[Belief]:
    """Only a field that the environment declared has a kind; one that a model made up has no probe."""
    return [belief for belief in state.beliefs.values() if belief.field.kind and not belief.field.note]


def offered_actions(state: State) -> list[str]:
    """The admissible actions, less those tried under the same beliefs. All of them if none would be left."""
    admissible, tried = list(state.observation.actions), _tried(state)
    if state.spec.focus and state.spec.mask:
        tried |= revisits.needless(state, state.plan[0] if state.plan else state.goal)
    return [action for action in admissible if action not in tried] or admissible


def _tried(state: State) -> frozenset[str]:
    return state.tried.get(beliefs.situation(state.beliefs), frozenset()) if state.spec.mask else frozenset()


def seed_of(state: State, operator: str) -> int:
    started = state.started
    draw = f"{started.seed}/{state.steps}/{operator}" + (f"/{started.rollout}" if started.rollout else "")
    return int.from_bytes(hashlib.sha256(draw.encode()).digest()[:4]) >> 1


def _call(state: State, operator: str) -> operators.Call:
    started = state.started
    return operators.Call(
        id=f"{state.id}/{state.event_count}",
        seed=seed_of(state, operator),
        spec=started.spec,
        policy=started.policy if started.policy.model and operator in TRAINED else None,
        reasoning=state.reasons(operator),
    )


def _excerpt(state: State, text: str, about: str) -> str:
    return memory.excerpt(text, about, state.spec.memory.result_chars) if state.tools else text


def _shortened(state: State, turn: operators.Turn, limit: int) -> operators.Turn:
    if not state.tools or len(turn.observation) <= limit:
        return turn
    observation, *results = (
        memory.excerpt(text, state.goal, limit) for text in (turn.observation, *turn.results)
    )
    return operators.Turn(
        action=turn.action, thought=turn.thought, goal=turn.goal, observation=observation, results=results
    )


def _is_strict(state: State) -> bool:
    return state.spec.sdp.mode == "strict"


def _grounding(state: State) -> list[Belief]:
    return [] if _is_strict(state) else _known(state)


def _known(state: State) -> list[Belief]:
    known = beliefs.known(state.shown_beliefs)
    return (
        memory.compacted(known, " ".join([state.goal, *(state.plan or ())[:1]]))
        if state.spec.is_focused
        else known
    )


def _aids(state: State) -> Aids | None:
    return state.task.aids if state.task and state.spec.shows_hints else None
