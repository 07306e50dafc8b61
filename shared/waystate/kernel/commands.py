"""What the runner must do next."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Generic

from waystate.kernel.state import Core, S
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
    field: str


Command = Ask | Query | Note | Reset | Act | Probe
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


def next_command(state: S, methods: Sequence[Method[S]], actor: Callable[[S], Command]) -> Command | None:
    """None once the episode has stopped. An earlier method goes before a later one."""

    def first(hooks: Iterable[Hook[S] | None]) -> Command | None:
        return next((command for hook in hooks if hook and (command := hook(state))), None)

    if state.stopped:
        return None
    if state.task is None:
        return Reset()
    if command := first(method.settle for method in methods):
        return command
    if ending := _ending(state, any(method.is_done and method.is_done(state) for method in methods)):
        return first(method.close for method in methods) or Note(ending)
    if command := first(method.prepare for method in methods):
        return command
    if state.intended is None:
        return actor(state)
    return first(method.intercept for method in methods) or Act(state.intended)


def stop(reason: events.StopReason | str, detail: str = "") -> events.Event:
    return events.Event(stopped=events.Stopped(reason=reason, detail=detail))


def _ending(state: Core, agent_is_done: bool) -> events.Event | None:
    if state.observation.done:
        return stop(events.STOP_REASON_ENVIRONMENT_DONE)
    if agent_is_done:
        return stop(events.STOP_REASON_GOAL_CERTIFIED)
    if state.steps >= state.horizon:
        return stop(events.STOP_REASON_HORIZON)
    if state.intended and state.intended.limit:
        return stop(events.STOP_REASON_REPLY_LIMIT, f"a reply was cut off by {state.intended.limit}")
    if state.intended and not state.intended.kind:
        return stop(events.STOP_REASON_NO_ACTION, "the agent gave no readable action")
    return None
