"""A fork is an episode whose journal begins with the first steps of another, its parent.

    parent   started  reset  plan  step 1  step 2  step 3  ...  stopped
    fork     started  reset  plan  step 1  step 2  |  whatever its own spec and draws make of that state

Nothing else sets it apart. The kept events are folded as any others are, and the environment is brought to the same
place by the replay that follows a lost runner. A step ends with its verdict and with any replan that follows from it.
"""

from collections.abc import Iterable, Iterator, Sequence

from waystate.agent.state import State, moments
from waystate.aids import notes
from waystate.methods import planning
from waystate.spec import Spec, stored_spec
from waystate.v1.trajectory_pb2 import Event, Strategized

_ENDING = ("judged", "stopped")
_PLANNING = ("proposed", "validated", "revoked", "replanned")


def first_steps(journal: Sequence[Event], step: int) -> Iterator[Event]:
    """The events of steps 0 to `step`. Of step 0 alone only the task is kept, so that a fork can plan anew."""
    for before, event, _ in moments(journal):
        if before.step_of(event) > step or event.WhichOneof("kind") in _ENDING or (before.task and not step):
            return
        yield event


def kept(parent: Sequence[Event], step: int, spec: Spec) -> Iterator[Event]:
    """What follows a fork's own `started` event. The model calls stay with the parent, which paid for them."""
    was = stored_spec(parent[0].started.spec)
    is_told_alike = (spec.is_guided, spec.model_of("realizer").name) == (
        was.is_guided,
        was.model_of("realizer").name,
    )
    for event in without_calls(first_steps(parent, step)):
        kind = event.WhichOneof("kind")
        if kind == "started" or (kind in _PLANNING and not spec.plans):
            continue
        if kind == "reset":
            same = step and was.beliefs == spec.beliefs and spec.uses_model
            event.reset.reads_text = bool(same and event.reset.reads_text) or notes.are_taken(
                spec, event.reset
            )
        if kind == "realized" and was.is_guided and not spec.is_guided:
            event.realized.ClearField("told")
        if kind == "realized" and not is_told_alike:  # It is shortened again if it has to be.
            event.realized.ClearField("shortened")
        yield event
        if kind == "reset" and parent[0].started.HasField("strategy"):
            yield Event(strategized=Strategized(strategy=parent[0].started.strategy.text))


def without_calls(events: Iterable[Event]) -> Iterator[Event]:
    for event in events:
        (copy := Event()).CopyFrom(event)
        if copy.origin.calls:
            del copy.origin.calls[:]
        yield copy


def given_action(state: State) -> str:
    """The action that takes the agent's place in the first step that is not kept."""
    fork = state.started.fork
    return fork.action if state.steps == fork.step else ""


def not_replayed(spec: Spec) -> str:
    return (
        f'{spec.env_name} cannot be forked: it has replay = "never", so taking its actions again may have side '
        'effects, or lead elsewhere; if they are safe to repeat, declare replay = "exact" and run it again'
    )


NOT_STARTED_AGAIN = (
    "your agent is started again to bring it back to a step, so its own tools run again; "
    "if that is safe, say so with --set agent_options.replay=exact"
)


def is_decided(state: State) -> bool:
    """Whether the episode must stop here, whatever its agent would do next."""
    is_believed = state.observation.success or not state.features.reports_done
    claimed = planning.is_done(state.planning, state) and is_believed
    return state.observation.done or claimed or state.steps >= state.horizon
