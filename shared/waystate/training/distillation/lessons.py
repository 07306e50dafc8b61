"""What an episode has to teach. A lesson is a model call: a prompt, and the reply that the student should give."""

import random
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from waystate.agent import State, answers, event_for, moments, next_command, requests
from waystate.kernel import commands
from waystate.methods import planning
from waystate.operators.dispatch import Operators
from waystate.spec import Spec
from waystate.training.distillation.own_calls import OwnCalls
from waystate.training.distillation.student import Asking, Student, under
from waystate.v1.origin_pb2 import ModelCall
from waystate.v1.trajectory_pb2 import TRUTH_HOLDS, Acted, Event, Realized

_ASKING: dict[str, Asking] = {
    "strategized": requests.strategize,
    "proposed": requests.propose,
    "validated": requests.validate,
    "replanned": requests.replan,
    "beliefs_read": requests.read,
}


async def of_success(events: Sequence[Event], student: Student) -> AsyncIterator[ModelCall]:
    """A model's calls are taken as they were. An agent without one teaches the student's reactive realizer."""
    intended: tuple[State, Event] | None = None
    calls = OwnCalls(events, student)
    for before, event, _ in moments(events):
        found: Sequence[ModelCall] = ()
        if event.HasField("called"):
            found = await calls.as_made(before)
        elif event.HasField("realized"):
            intended = None if student.spec.own_agent else (before, event)
        elif event.acted.elsewhere or event.HasField("replied"):
            continue
        elif event.HasField("acted") and intended and not event.acted.observation.invalid:
            state, realized = intended
            if student.spec.compact or not (found := _useful(realized)):
                asking = _realizing(state, student.spec) if student.spec.compact else requests.react
                found = await student.lessons(state, asking, _acting(event.acted))
        elif event.HasField("validated") and not event.validated.unreadable:
            found = event.origin.calls  # A question for each predicate.
        elif not event.replanned.rejected:
            found = _useful(event)
        for lesson in found:
            yield lesson


async def of_advice(
    events: Sequence[Event], student: Student, borrowed: str = ""
) -> AsyncIterator[ModelCall]:
    """The expert's answer for every role that it can fill, in each state that somebody else has reached.

    The expert's strategy is always right, so a student that saw no other would go on following a wrong one. It keeps
    the one that it played with. Without one, half of the episodes have a strategy `borrowed` from another task.
    """
    spec, strategy, last = student.spec, None, State()
    own = next((event.strategized.strategy for event in events if event.HasField("strategized")), "")
    is_told = not own and random.Random(events[0].started.seed).random() < 0.5
    calls, advised = OwnCalls(events, student), State()
    for before, event, after in moments(events):
        found: list[ModelCall] = []
        if spec.plans and spec.sdp.check and (event.HasField("advised") or event.acted.observation.success):
            found += await _verdict(last, after, student)
        if event.HasField("advised"):
            last, advice = after, event.advised
            if strategy is None:
                strategy = advice.strategy if spec.strategy.enabled else ""
                if strategy:
                    found += await student.lessons(after, requests.strategize, ModelCall(reply=strategy))
            told = after.strategy._replace(text=strategy if is_told else own or borrowed)
            state = replace(after, strategy=told) if strategy else after
            if spec.plans and advice.plan:
                if not state.actions or state.observation.goal:
                    found += await _planning(state, requests.propose, student)
                state = _with_plan(state, advice.plan)
            advised = state
            if advice.action and not spec.own_agent and (state.planning.plan or not spec.is_guided):
                asking = _realizing(state, spec)
                found += await student.lessons(
                    state, asking, _acting(answers.from_text(state, advice.action))
                )
        elif event.HasField("called"):
            found += await calls.by_expert(replace(before, strategy=advised.strategy) if strategy else before)
        elif event.HasField("replanned") and before.advice.given and before.advice.given.plan:
            found += await _planning(before, requests.replan, student)
        elif event.validated.truths and all(event.validated.truths):
            k = [*(truth == TRUTH_HOLDS for truth in event.validated.truths), False].index(False)
            found += await student.lessons(before, _validating, *_verdicts(before, k))
        for lesson in found:
            yield lesson


async def of_teacher(
    events: Sequence[Event], student: Student, teacher: Spec, operators: Operators
) -> AsyncIterator[ModelCall]:
    """A larger model's answer to each question that an operator was asked. It is asked with its own prompts."""
    calls = OwnCalls(events, student)
    for before, event, _ in moments(events):
        if event.HasField("called"):
            for lesson in await calls.by_teacher(before, teacher, operators):
                yield lesson
        if (kind := event.WhichOneof("kind")) not in (*_ASKING, "realized") or not event.origin.operator:
            continue
        if before.spec.model != teacher.model:
            if not isinstance(command := next_command(state := under(teacher, before)), commands.Ask):
                continue
            request = requests.BY_CALL[command.call](state)
            event = event_for(state, await operators.call(request, state.started.spec))
            if event.WhichOneof("kind") != kind:
                continue
        asking, replies = _ASKING.get(kind) or _realizing(before, student.spec), _useful(event)
        if kind == "validated":  # Its threshold may have overruled its word.
            thoughts = [call for call in event.origin.calls if call.thought_only]
            replies = [] if event.validated.unreadable else [*thoughts, *_verdicts(before, event.validated.k)]
        elif kind == "realized" and not event.realized.thought:
            replies = [_acting(event.realized)] if event.realized.kind else []
        if replies and not event.replanned.rejected:
            for lesson in await student.lessons(before, asking, *replies):
                yield lesson


def _useful(event: Event) -> list[ModelCall]:
    """Any other call was unreadable."""
    calls = event.origin.calls
    return [*(call for call in calls[:-1] if call.thought_only), *calls[-1:]]


def _realizing(state: State, student: Spec) -> Asking:
    return requests.realize if student.is_guided and state.planning.plan else requests.react


def _validating(state: State) -> requests.Request:
    """An expert has a verdict, and no thought to go before it."""
    request = requests.validate(state)
    request.call.reasoning = False
    return request


def _acting(action: Realized | Acted) -> ModelCall:
    return ModelCall(reply="" if action.calls else action.action, tool_calls=action.calls)


def _with_plan(state: State, targets: Sequence[str]) -> State:
    goal = requests.SERVED if state.converses else state.goal
    return replace(state, planning=state.planning._replace(goal=goal, plan=(*targets, goal)))


async def _planning(state: State, asking: Asking, student: Student) -> list[ModelCall]:
    advice = state.advice.given
    assert advice
    is_one_link = student.spec.sdp.mode == "strict" and asking is requests.propose
    plan = advice.plan[:1] if is_one_link else advice.plan
    return await student.lessons(state, asking, ModelCall(reply="\n".join(plan)))


async def _verdict(last: State, now: State, student: Student) -> list[ModelCall]:
    """The head of the expert's plan holds if one action has taken it off that plan."""
    was, left = (list(given.plan) if (given := state.advice.given) else [] for state in (last, now))
    if not was or now.actions != last.actions + 1 or left not in (was, was[1:]):
        return []
    state = _with_plan(now, was[:1])
    verdict = ModelCall(reply="No" if left == was else "Yes")
    return await student.lessons(state, _validating, verdict)


def _verdicts(state: State, k: int) -> list[ModelCall]:
    words = ["Yes"] * k + ["No"]
    return [ModelCall(reply=word) for word in words[: len(planning.checkable(state.planning, state))]]
