"""What the runner must do next."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic

from waystate.kernel.state import S
from waystate.v1 import trajectory_pb2 as events


@dataclass(frozen=True)
class Ask:
    """Call an operator."""

    call: str


@dataclass(frozen=True)
class Query:
    """Put a question to the environment, which costs no step."""

    topic: str


@dataclass(frozen=True)
class Note:
    """Journal a decision that needs nobody's answer."""

    event: events.Event


@dataclass(frozen=True)
class Reset:
    pass


@dataclass(frozen=True)
class Act:
    action: events.Realized


@dataclass(frozen=True)
class Probe:
    fields: tuple[str, ...]


@dataclass(frozen=True)
class Listen:
    """Wait for somebody's own agent, which makes its calls when it likes."""


Command = Ask | Query | Note | Reset | Act | Probe | Listen
Hook = Callable[[S], Command | None]


@dataclass(frozen=True)
class Method(Generic[S]):
    """What a method wants done at each place in the loop. It is asked again until it wants nothing more."""

    settle: Hook[S] | None = None
    """After each observation."""
    is_done: Callable[[S], bool] | None = None
    """Whether the agent holds that it has reached its goal."""
    close: Hook[S] | None = None
    """Before the episode stops."""
    prepare: Hook[S] | None = None
    """Before an action is chosen."""
    intercept: Hook[S] | None = None
    """Before the chosen action is taken."""


class Methods(Generic[S]):
    """The methods of one agent, by place. An earlier one goes before a later one."""

    def __init__(self, methods: Sequence[Method[S]]) -> None:
        self.settle = [method.settle for method in methods if method.settle]
        self.is_done = [method.is_done for method in methods if method.is_done]
        self.close = [method.close for method in methods if method.close]
        self.prepare = [method.prepare for method in methods if method.prepare]
        self.intercept = [method.intercept for method in methods if method.intercept]


def next_command(
    methods: Methods[S], actor: Callable[[S], Command], state: S, ending: events.Event | None = None
) -> Command | None:
    """None once the episode has stopped. `ending` is a stop that the state does not show, such as a crash."""
    if state.stopped:
        return None
    if state.task is None:
        return Reset()
    for hook in methods.settle:
        if command := hook(state):
            return command
    if ending := _ending(state, methods) or ending:
        return next(filter(None, (hook(state) for hook in methods.close)), Note(ending))
    for hook in methods.prepare:
        if command := hook(state):
            return command
    if state.intended is None:
        return actor(state)
    for hook in methods.intercept:
        if command := hook(state):
            return command
    return Act(state.intended)


def stop(reason: events.StopReason | str, detail: str = "") -> events.Event:
    return events.Event(stopped=events.Stopped(reason=reason, detail=detail))


def _ending(state: S, methods: Methods[S]) -> events.Event | None:
    if state.observation.done:
        return stop(events.STOP_REASON_ENVIRONMENT_DONE)
    for is_done in methods.is_done:
        if is_done(state):
            return stop(events.STOP_REASON_GOAL_CERTIFIED)
    if state.is_own:  # It may still answer after its last step, and is stopped when it asks for another.
        return None
    if state.steps >= state.horizon:
        return stop(events.STOP_REASON_HORIZON)
    if state.intended and state.intended.limit:
        return stop(events.STOP_REASON_REPLY_LIMIT, f"a reply was cut off by {state.intended.limit}")
    if state.intended and not state.intended.kind:
        return stop(events.STOP_REASON_NO_ACTION, "the agent gave no readable action")
    return None
