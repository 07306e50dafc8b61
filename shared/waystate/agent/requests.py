"""What each operator is shown. The spec is the same at every step, so it goes beside a request and not in it."""

import hashlib
from collections.abc import Callable, Sequence
from typing import Any

from waystate import copies, images
from waystate.agent.state import State
from waystate.aids import focus, revisits
from waystate.calls import spelled, written
from waystate.methods import beliefs, planning, probing
from waystate.spec import TRAINED
from waystate.v1 import operators_pb2 as operators
from waystate.v1.origin_pb2 import Asked, ChatMessage
from waystate.v1.world_pb2 import Aids, Belief, Tool

Request = (
    operators.ProposeRequest
    | operators.RealizeRequest
    | operators.ReactRequest
    | operators.RelayRequest
    | operators.ValidateRequest
    | operators.ReplanRequest
    | operators.ReadRequest
    | operators.DecideRequest
    | operators.StrategizeRequest
    | operators.JudgeRequest
    | operators.ReplyRequest
)

SERVED = "The user has what they asked for."
"""The goal of a conversation. A line of the user's, such as "Yes, go ahead.", is no predicate."""


def strategize(state: State) -> operators.StrategizeRequest:
    known = _known(state)
    opens = state.planning.plan is None and not (state.spec.compact and known)
    return operators.StrategizeRequest(
        call=_call(state, "strategist"),
        goal=_request(state),
        observation=state.observation.text if opens else "",
        beliefs=known,
        aids=hints(state),
        instructions=_instructions(state),
        previous=state.strategy.text,
        tools=_tools(state),
    )


def judge(state: State) -> operators.JudgeRequest:
    goal = images.mentioned(state.task.goal, state.task.images) if state.task else ""
    return operators.JudgeRequest(
        call=_call(state, "judge"), goal=goal, strategy=state.strategy.text, history=state.history
    )


def propose(state: State) -> operators.ProposeRequest:
    own = state.planning
    shown = {} if state.spec.beliefs == "none" or state.converses else state.memory.table
    return operators.ProposeRequest(
        call=_call(state, "proposer"),
        state=operators.CertifiedState(predicate=own.draft[-1] if own.draft else beliefs.describe(shown)),
        goal=_request(state),
        beliefs=_grounding(state),
        history=_unbelieved(state),
        conversation=_as_text(_dialogue(state)),
        reached=[certified.predicate for certified in own.standing] if state.converses else (),
        aids=hints(state),
        instructions=_instructions(state),
        strategy=state.strategy.text,
        single=_is_strict(state),
        tools=_tools(state),
    )


def realize(state: State) -> operators.RealizeRequest:
    plan, strict = state.planning.plan, _is_strict(state)
    assert plan
    request = operators.RealizeRequest(
        call=_call(state, "realizer"),
        state=state.planning.current,
        target=plan[0],
        goal=state.goal if state.converses or not strict else "",
        aids=hints(state),
        instructions=_instructions(state),
        strategy=state.strategy.text,
    )
    if state.converses:
        request.tools.extend(state.tools)
        copies.extend(request.conversation, _dialogue(state) if strict else state.conversation)
        request.opening = state.history[0].observation
        _add_images(request, state)
        request.call_failed = state.observation.invalid
        request.held_back.extend(state.probing.held_back)
        request.plan.extend(plan[:1] if strict and plan[1:] else plan[:-1])
    elif not strict:
        copies.extend(request.beliefs, _known(state))
        if history := _unbelieved(state):
            copies.extend(request.history, history)
        elif state.spec.focus:
            request.observation = state.observation.text
        if actions := offered_actions(state):
            request.actions.extend(actions)
        else:
            request.tried.extend(sorted(_tried(state)))
            if (
                state.steps + 1 >= state.horizon
            ):  # Such a task ends with an answer, and this is the last chance.
                request.target = state.goal
    return request


def react(state: State) -> operators.ReactRequest:
    request = operators.ReactRequest(
        call=_call(state, "realizer"),
        goal=state.request,
        aids=hints(state),
        instructions=_instructions(state),
        strategy=state.strategy.text,
    )
    if state.converses:
        request.tools.extend(state.tools)
        copies.extend(request.conversation, state.conversation)
        request.opening = state.history[0].observation
        _add_images(request, state)
        request.held_back.extend(state.probing.held_back)
        return request
    request.beliefs.extend(_known(state))
    copies.extend(request.history, _shown_turns(state, has_beliefs=bool(request.beliefs)))
    request.actions.extend(offered_actions(state))
    return request


def relay(state: State, asked: Asked, draw: str = "", *, frozen: bool = False) -> operators.RelayRequest:
    """A call of somebody's own agent. Calls that differ in `draw` are sampled independently."""
    call = _call(state, "realizer")
    call |= {"id": f"{call['id']}/{draw}", "seed": _seed(state, draw)}
    request = operators.RelayRequest(call=call, strategy=state.strategy.text, frozen=frozen)
    request.asked.CopyFrom(asked)
    _add_images(request, state)
    return request


def validate(state: State) -> operators.ValidateRequest:
    seen, unchecked = planning.observed(state.planning, state), state.planning.unchecked
    request = operators.ValidateRequest(
        call=_call(state, "validator"),
        targets=planning.checkable(state.planning, state),
        observation=seen.text,
    )
    if state.images:
        request.images.extend(images.named(images.within(seen)))
        _add_images(request, state)
    if unchecked:
        request.action = "; ".join(map(spelled, unchecked))
        request.calls.extend(call for acted in unchecked for call in acted.calls)
    elif not _is_strict(state):
        request.action = state.history[-1].action
        if state.converses and seen.results:
            request.calls.extend(next(m.tool_calls for m in reversed(state.conversation) if m.tool_calls))
    return request


def replan(state: State) -> operators.ReplanRequest:
    own = state.planning
    return operators.ReplanRequest(
        call=_call(state, "replanner"),
        state=own.current,
        goal=_request(state),
        beliefs=_grounding(state),
        history=_unbelieved(state),
        conversation=_as_text(_dialogue(state) if _is_strict(state) else _without_asides(state)),
        aids=hints(state),
        instructions=_instructions(state),
        strategy=state.strategy.text,
        cause=own.cause,
        trajectory=own.trajectory,
        failed=[operators.Plan(targets=plan) for plan in own.failed_plans],
        revoked=[own.certified[index].predicate for index in sorted(own.revoked)],
        tools=_tools(state),
    )


def read(state: State) -> operators.ReadRequest:
    return operators.ReadRequest(
        call=_call(state, "prober"),
        goal=state.request,
        action=state.history[-1].action,
        observation=state.observation.text,
        beliefs=state.memory.table.values(),
    )


def decide(state: State) -> operators.DecideRequest:
    intended = state.intended
    assert intended
    plan = (state.planning.plan or ()) if state.spec.is_guided else ()
    changing = {tool.name for tool in state.tools if not tool.read_only}
    return operators.DecideRequest(
        call=_call(state, "prober"),
        beliefs=probing.probeable(state.memory.table),
        step=state.steps,
        horizon=state.horizon,
        budget=probing.budget(state),
        action=written(intended),
        uses=intended.uses[:] or None,
        plan=plan,
        stakes=intended.stakes[:] or None,
        steps_needed=intended.steps_needed or len(plan),
        drift=[
            operators.Drift(kind=kind, changes=changes, exposure=exposure)
            for kind, (changes, exposure) in state.probing.drift.items()
        ],
        has_tools=state.converses,
        changing=[call for call in intended.calls if call.name in changing],
    )


def reply(state: State, brief: str, said: Sequence[ChatMessage]) -> operators.ReplyRequest:
    return operators.ReplyRequest(call=_call(state, "user"), brief=brief, conversation=said)


BY_CALL: dict[str, Callable[[State], Request]] = {
    build.__name__: build
    for build in (strategize, judge, propose, realize, react, validate, replan, read, decide)
}


def offered_actions(state: State) -> list[str]:
    """The admissible actions, less those tried under the same beliefs. All of them if none would be left."""
    admissible, tried = state.observation.actions[:], _tried(state)
    if state.spec.focus and state.spec.mask:
        plan = state.planning.plan if state.spec.is_guided else None
        tried |= revisits.needless(state.memory, admissible, plan[0] if plan else state.request)
    return [action for action in admissible if action not in tried] or admissible


def seed_of(state: State, operator: str) -> int:
    return _seed(state, f"{state.steps}/{operator}")


def _seed(state: State, place: str) -> int:
    started = state.started
    draw = f"{started.seed}/{place}" + (f"/{started.rollout}" if started.rollout else "")
    return int.from_bytes(hashlib.sha256(draw.encode()).digest()[:4]) >> 1


def _call(state: State, operator: str) -> dict[str, Any]:
    """The fields of a `Call`. A message would be built only to be copied."""
    call: dict[str, Any] = {"id": f"{state.id}/{state.event_count}", "seed": seed_of(state, operator)}
    if operator in TRAINED and (policy := state.started.policy).model:
        call["policy"] = policy
    if state.spec.reasoning:
        call["reasoning"] = True
    return call


def _add_images(request: Request, state: State) -> None:
    """The data of each image that the request names, once."""
    if state.images:
        names = dict.fromkeys(image.sha256 for image in images.within(request))
        copies.extend(request.call.images, (state.images[name] for name in names if name in state.images))


def _tools(state: State) -> Sequence[Tool]:
    """For an operator that plans. An own agent may have some that the environment knows nothing of."""
    if not state.own_tools:
        return state.tools
    return list({tool.name: tool for tool in (*state.own_tools, *state.tools)}.values())


def _request(state: State) -> str:
    """For an operator that is given only text."""
    if not state.task or not state.task.images or any(turn.goal for turn in state.history):
        return state.request
    return images.mentioned(state.request, state.task.images)


def _as_text(messages: Sequence[ChatMessage]) -> list[ChatMessage]:
    """For an operator that takes no part in the conversation. A result's text mentions its images already."""
    return [
        ChatMessage(
            role=m.role,
            content=m.content if m.role == "tool" else images.mentioned(m.content, m.images),
            tool_calls=m.tool_calls,
            tool_call_id=m.tool_call_id,
        )
        if m.images or m.HasField("attachment")
        else m
        for m in messages
    ]


def _tried(state: State) -> frozenset[str]:
    if not state.spec.mask:
        return frozenset()
    return state.memory.tried.get(beliefs.situation(state.memory.table), frozenset())


def _is_strict(state: State) -> bool:
    return state.spec.sdp.mode == "strict"


def _shown_turns(state: State, *, has_beliefs: bool) -> Sequence[operators.Turn]:
    turns = state.spec.history
    if turns is None and state.spec.compact:
        turns = 0 if has_beliefs else 1
    if turns == 0:
        return () if has_beliefs else [operators.Turn(observation=state.observation.text)]
    return state.history if turns is None else state.history[-turns:]


def _unbelieved(state: State) -> Sequence[operators.Turn]:
    """An agent that has no beliefs to plan from would be blind without its history."""
    if state.converses:  # The conversation has all but the opening.
        return [
            turn for turn in state.history[:1] if turn.observation not in ("", state.conversation[0].content)
        ]
    has_beliefs = state.spec.beliefs != "none" and (state.memory.table or state.memory.reads_text)
    return () if has_beliefs or _is_strict(state) else _shown_turns(state, has_beliefs=False)


def _without_asides(state: State) -> list[ChatMessage]:
    return [message for message in state.conversation if message.role != "system"] if state.converses else []


def _dialogue(state: State) -> list[ChatMessage]:
    return [m for m in _without_asides(state) if m.role != "tool" and not m.tool_calls]


def _grounding(state: State) -> list[Belief]:
    return [] if _is_strict(state) else _known(state)


def _known(state: State) -> list[Belief]:
    """Under `beliefs: none` a view is still kept, for the action mask and for scoring, but no model sees it."""
    known = [] if state.spec.beliefs == "none" or state.converses else beliefs.known(state.memory.table)
    if not state.spec.is_focused:
        return known
    head = (state.planning.plan or ())[:1] if state.spec.is_guided else ()
    return focus.bearing_on(" ".join([state.request, *head]), known)


def _instructions(state: State) -> str:
    return state.task.instructions if state.task else ""


def hints(state: State) -> Aids | None:
    if not state.task or not state.spec.shows_hints:
        return None
    # A journal of format 2 has the instructions of a task with tools as its hint too.
    aids = state.task.aids
    return None if "" != aids.hint == state.task.instructions else aids
