"""Where an episode stands."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from waystate.spec import Spec, stored_spec
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.operators_pb2 import Turn
from waystate.v1.origin_pb2 import ChatMessage
from waystate.v1.world_pb2 import Image, Observation, Task, Tool

_DEFAULT_HORIZON = 30


@dataclass(frozen=True)
class Core:
    started: events.Started = field(default_factory=events.Started)
    id: str = ""
    spec: Spec = field(default_factory=lambda: stored_spec(""))
    is_own: bool = False
    """Whether somebody's own agent acts. A step is then a model call, with the actions that follow it."""
    task: Task | None = None
    converses: bool = False
    """Whether an action is calls or an answer, and not a choice or free text."""
    features: events.Features = field(default_factory=events.Features)
    tools: tuple[Tool, ...] = ()
    own_tools: tuple[Tool, ...] = ()
    """All that such an agent has offered its model."""
    request: str = ""
    """What the user said last. At first it is the task's goal."""
    conversation: tuple[ChatMessage, ...] = ()
    """If the task is one: as the acting model was last sent it, with all that has happened since."""
    images: Mapping[str, Image] = field(default_factory=dict)
    """All that have been shown, by hash. The conversation only names them."""
    history: tuple[Turn, ...] = ()
    """The start, and then each action with what came of it."""
    observation: Observation = field(default_factory=Observation)
    """The last one, which has the score."""
    intended: events.Realized | None = None
    replies: tuple[str, ...] = ()
    """What a model that plays the user has said to it so far."""
    reach: int = 0
    """The horizon, as the user's messages have moved it."""
    actions: int = 0
    probes: int = 0
    steps: int = 0
    """Those two together, or an own agent's model calls."""
    stopped: events.Stopped | None = None
    event_count: int = 0

    @property
    def horizon(self) -> int:
        return self.spec.horizon or max(
            self.reach, (self.task.horizon if self.task else 0) or _DEFAULT_HORIZON
        )

    @property
    def can_replay(self) -> bool:
        """Whether the episode can be brought back to where its journal ends."""
        needs_promise = self.is_own and not self.observation.done
        return bool(self.features.replay) and (not needs_promise or self.spec.agent_options.replay == "exact")

    def counts(self, event: events.Event) -> bool:
        """Whether the event adds one to `steps`."""
        return event.WhichOneof("kind") in (("called",) if self.is_own else ("acted", "probed"))

    def step_of(self, event: events.Event) -> int:
        """The step that the next event belongs to. All that comes before the first is step 0."""
        if self.is_own:
            return self.steps + event.HasField("called")
        return self.steps + (
            event.WhichOneof("kind") in ("realized", "decided", "replied", "acted", "probed")
        )


S = TypeVar("S", bound=Core)


def episode_id(run_id: str, index: int) -> str:
    return f"{run_id}-{index}"
