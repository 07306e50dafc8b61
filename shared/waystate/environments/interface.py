"""What an environment offers. Only `reset` and `step` are required."""

import abc
from collections.abc import Awaitable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Protocol, TypeVar, runtime_checkable

from pydantic import BaseModel, ValidationError

from waystate import plugins
from waystate.errors import BadInput
from waystate.spec import confinement
from waystate.spec.checking import explain
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import Realized
from waystate.v1.world_pb2 import Belief, Field, Observation, Task

_Options = TypeVar("_Options", bound=BaseModel)


@dataclass(frozen=True)
class Setup:
    """The part of a spec that concerns the environment."""

    task: str = ""
    """What follows the colon in NAME:TASK."""
    split: str | None = None
    data: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    allowed_urls: Sequence[str] | None = None
    """On a service, the only servers that a spec may name. None where the spec is the user's own."""
    allowed_commands: Sequence[str] | None = None
    """The same, for the commands that a spec may name."""
    data_root: str | None = None
    """On a service, the folder outside which `data` may name no other file."""

    def reachable(self, url: str) -> str:
        """`url`, or `BadInput` if it is malformed or a spec may not name it. Call it before connecting."""
        return confinement.server_url(url, self.allowed_urls)

    def runnable(self, command: str) -> str:
        """`command`, or `BadInput` if it is malformed or a spec may not name it. Call it before starting one."""
        return confinement.command(command, self.allowed_commands)

    def check(self, *, splits: Sequence[str] = (), options: Sequence[str] = (), data: bool = False) -> None:
        """Refuse a split or an option that is not among these, and a data path unless `data`."""
        if self.data and not data:
            raise BadInput(
                "this environment makes its own tasks; leave out --data, or play your file with --env tasks"
            )
        if self.split and not splits:
            raise BadInput("this environment has no splits; leave out --split, and choose tasks by --seed")
        if self.split and self.split not in splits:
            raise plugins.unknown("split", self.split, list(splits))
        for name in self.options:
            if not options:
                raise BadInput(f"this environment has no options; leave out env_options.{name}")
            if name not in options:
                raise plugins.unknown("environment option", name, list(options))

    def parsed(self, model: type[_Options]) -> _Options:
        """The options as `model`, or `BadInput` with the first thing that is wrong with them."""
        Setup(options=self.options).check(options=list(model.model_fields))
        try:
            return model.model_validate(self.options)
        except ValidationError as error:
            raise BadInput(explain(error, model, "env_options.")) from None


class Environment(abc.ABC):
    """A world with tasks. Install it under the entry point group `waystate.environments`.

    An instance serves one episode at a time, and may be reset for another. Any method but `__init__` may be async.
    """

    isolated: ClassVar[bool] = True
    """Run in a supervised child process. Turn it off only if no call can block or crash."""
    replay: ClassVar[Literal["exact", "score", "never"]] = "never"
    """What is the same when an episode's actions are taken again: the text, only the score, or nothing."""
    reports_done: ClassVar[bool] = True
    """Whether `done` and `success` can be trusted. If not, a certified goal ends the episode."""
    expert_recovers: ClassVar[bool] = True
    """Whether `expert` is right in any state. If it only reads out a list, it labels no state off that path."""
    open_timeout: ClassVar[float] = 120
    """Seconds for `__init__`. Raise it if the first start builds an index."""
    _preloaded: ClassVar[Sequence[str]] = ()
    """Modules of ours that every instance imports, so that its children can share them."""

    def __init__(self, setup: Setup) -> None:
        """Raise `BadInput` for a setup that cannot work."""
        self.setup = setup

    @abc.abstractmethod
    def reset(self, seed: int) -> tuple[Task, Observation] | Awaitable[tuple[Task, Observation]]: ...

    @abc.abstractmethod
    def step(self, action: str) -> Observation | Awaitable[Observation]: ...

    def close(self) -> Awaitable[None] | None:  # noqa: B027
        """Release what the instance holds."""


@runtime_checkable
class HasTasks(Protocol):
    def task_ids(self) -> Sequence[str]:
        """The ids of the split's tasks, in the order of the seeds that play them, from 0."""


@runtime_checkable
class HasTools(Protocol):
    def call_tools(self, calls: Sequence[ToolCall]) -> Observation:
        """One step, with one of `results` for each call. `step` is then given only what the agent says to the user."""


@runtime_checkable
class Probeable(Protocol):
    def probe(self, field: str) -> str:
        """The true value of a field that was declared with a `kind`. A step passes; nothing else happens."""


@runtime_checkable
class ScoresReplies(Protocol):
    def score_reply(self, messages: list[dict[str, Any]]) -> float:
        """A reward for one step, which only training uses. `messages` are a prompt, and last the model's reply."""


@runtime_checkable
class HasUses(Protocol):
    def uses(self, action: str) -> list[str]:
        """The fields that the action depends on, as far as the agent can know."""


@runtime_checkable
class HasGold(Protocol):
    def gold(self) -> list[tuple[Field, str]]:
        """Every scored field with its true value. Only the scorer and the `oracle` policy see it."""


@runtime_checkable
class HasTruths(Protocol):
    def holds(self, predicate: str) -> bool | None:
        """Whether it is true now, or None if gold cannot tell. Only the validator's audit sees it."""


@runtime_checkable
class HasExpert(Protocol):
    def expert(self) -> str:
        """The next action of the environment's own solution, or "" if it has none."""


@runtime_checkable
class HasExpertPlan(Protocol):
    def expert_plan(self) -> Sequence[str]:
        """The predicates that are left on the expert's way, for `distill` to teach planning and validating."""


@runtime_checkable
class HasExpertStrategy(Protocol):
    def expert_strategy(self) -> str:
        """The expert's strategy, for `distill` to teach the strategist."""


@runtime_checkable
class HasScript(Protocol):
    @staticmethod
    def script(beliefs: Mapping[str, Belief], actions: Sequence[str]) -> Realized:
        """The `scripted` agent. Being static, it has nothing to go on but beliefs and the offered actions."""


@runtime_checkable
class Releases(Protocol):
    def release(self) -> None:
        """The episode is over. Let go of what others may be waiting for; `reset` may still follow."""
