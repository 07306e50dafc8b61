"""What each event does to an episode's state. Nothing is changed in place, messages included."""

from collections.abc import Callable, Sequence
from typing import Any

from waystate import images
from waystate.calls import each_probe, spelled
from waystate.kernel import conversing
from waystate.kernel.state import Core, S, episode_id
from waystate.spec import stored_spec
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import Turn
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.world_pb2 import Image

Changes = dict[str, Any]


def apply(state: S, event: events.Event, kind: str | None) -> S:
    """It only records. Whatever had to be decided is in the event, which is of that `kind`."""
    # `dataclasses.replace` would take a sixth of the time of a step.
    after = object.__new__(type(state))
    object.__setattr__(after, "__dict__", fields := state.__dict__.copy())
    fields["event_count"] += 1
    if kind and kind in _CHANGES:
        fields |= _CHANGES[kind](state, getattr(event, kind))
    return after


def _started(_: Core, event: events.Started) -> Changes:
    name, spec = episode_id(event.run_id, event.index), stored_spec(event.spec)
    return {"started": event, "id": name, "spec": spec, "is_own": bool(spec.own_agent)}


def _reset(state: Core, event: events.Reset) -> Changes:
    shown = [*event.task.images, *(each.image for each in event.observation.images)]
    return _kept(state, shown) | {
        "task": event.task,
        "converses": event.task.conversation,
        "features": event.features,
        "tools": tuple(event.observation.tools),
        "request": event.task.goal,
        "conversation": (ChatMessage(role="user", content=event.task.goal, images=images.named(shown)),),
        "history": (Turn(observation=event.observation.text),),
        "observation": event.observation,
    }


def _realized(state: Core, event: events.Realized) -> Changes:
    if not state.converses:
        return {"intended": event}
    told = (ChatMessage(role="system", content=event.told),) if event.told else ()
    return {"intended": event, "conversation": tuple(event.shortened or state.conversation) + told}


def _acted(state: Core, event: events.Acted) -> Changes:
    seen, thought = event.observation, state.intended.thought if state.intended else ""
    goal = seen.goal
    turn = Turn(
        action=spelled(event), thought=thought, observation=seen.text, goal=goal, invalid=seen.invalid
    )
    changes = {
        "request": goal or state.request,
        "history": (*state.history, turn),
        "observation": seen,
        "intended": None,
        "replies": (),
        "actions": state.actions + 1,
        "steps": (steps := state.steps + (not state.is_own)),
        "reach": steps + seen.horizon if seen.horizon else state.reach,
    }
    return changes | _conversed(state, event) if state.converses else changes


def _conversed(state: Core, event: events.Acted) -> Changes:
    seen = event.observation
    return _kept(state, [each.image for each in seen.images]) | {
        "tools": conversing.tools_after(state.tools, seen),
        "conversation": (*state.conversation, *conversing.of_action(event, state.intended)),
    }


def _probed(state: Core, event: events.Probed) -> Changes:
    return _kept(state, list(images.within(event))) | {
        "probes": state.probes + 1,
        "steps": state.steps + 1,
        "conversation": (*state.conversation, *conversing.of_probe(event)),
        "intended": None if any(each.news for each in each_probe(event)) else state.intended,
    }


def _called(state: Core, event: events.Called) -> Changes:
    tools = {tool.name: tool for tool in (*state.own_tools, *event.asked.tools)}
    return _kept(state, event.images) | {"steps": state.steps + 1, "own_tools": tuple(tools.values())}


def _kept(state: Core, shown: Sequence[Image]) -> Changes:
    """An image that has been shown before comes without its data."""
    return {"images": {**{image.sha256: image for image in reversed(shown)}, **state.images}} if shown else {}


_CHANGES: dict[str | None, Callable[[Core, Any], Changes]] = {
    "started": _started,
    "reset": _reset,
    "realized": _realized,
    "acted": _acted,
    "probed": _probed,
    "replied": lambda state, event: {"replies": (*state.replies, event.message)},
    "called": _called,
    "stopped": lambda _, event: {"stopped": event},
}
