"""What to run. A value comes from the default, then the agent's preset, then the file, then the flags."""

import functools
from collections import Counter
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Final, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, field_validator, model_validator

from waystate.errors import BadInput
from waystate.spec import older, own_agents, presets
from waystate.spec.checking import checked, explain
from waystate.spec.own_agents import AgentOptions, OwnAgent
from waystate.spec.presets import PRESETS
from waystate.spec.sections import (
    AnyCase,
    EnvironmentSpec,
    ExpertSpec,
    LimitSpec,
    ModelSpec,
    OperatorSpec,
    ProberSpec,
    ProbeSpec,
    SdpSpec,
    StrategistSpec,
    StrategySpec,
    UserSpec,
    ValidatorSpec,
)

DEFAULT_MODEL = "ibm-granite/granite-3.3-2b-instruct"
MAX_SPEC_BYTES = 64 * 1024
MAX_TASK_BYTES = 512 * 1024
MAX_EPISODES = 1_000_000
ALL: Final = "all"
TRAINED = ("strategist", "realizer")
"""The roles that use trained weights. A trained validator or judge could learn to approve anything."""
NOT_FOR_THE_USER = ModelSpec().model_dump(include={"temperature", "top_p", "max_tokens", "frozen"})
"""These keys of `model` are the agent's, and a run that changes them must meet the same user."""


def _as_text(value: object) -> object:
    """YAML reads 17 as a number, and 2026-01-31 as a date."""
    return str(value) if type(value).__name__ in ("int", "date") else value


def _as_list(value: object) -> object:
    return [value] if isinstance(_as_text(value), str) else value


def _agent_name(value: object) -> object:
    """A command or a path keeps its case."""
    return str(own_agents.named(value) or value.strip().lower()) if isinstance(value, str) else value


_Label = Annotated[str, BeforeValidator(_as_text), Field(min_length=1, max_length=200)]


class Spec(EnvironmentSpec):
    agent: Annotated[str, BeforeValidator(_agent_name)] = "sdp"
    """A preset's name or file, or your own agent: `command:PROGRAM ARGS`, `FILE.py:FUNCTION` or `installed:NAME`."""
    agent_options: AgentOptions = AgentOptions()
    extends: Annotated[str | None, AnyCase] = None
    """For a preset of your own, the built-in one that it starts from."""
    episodes: int = Field(default=1, ge=1, le=MAX_EPISODES)
    """The number of tasks. Task i has seed + i. The word `all` stands for `tasks: all`."""
    tasks: Annotated[list[_Label], Field(min_length=1)] | Literal["all"] | None = None
    """The ids of the tasks to play, or `all` of the split. It takes the place of `episodes` and `seed`."""
    repeats: int = Field(default=1, ge=1, le=10_000)
    """How often each task is played. Above 1, `model.temperature` is 1 unless it is set."""
    name: _Label | None = None
    tags: Annotated[list[_Label], BeforeValidator(_as_list)] = []  # noqa: RUF012
    """With `name`, for finding the run again."""
    seed: int = Field(default=0, ge=0, lt=2**30)
    """The first episode's seed."""
    horizon: int | None = Field(default=None, ge=1, le=100_000)
    """Steps in an episode, actions and probes together. Unset: the environment's own."""
    concurrency: int = Field(default=4, ge=1, le=4096)
    """Episodes at once."""
    priority: int = Field(default=0, ge=-100, le=100)
    """On the bus, a free slot goes to the waiting run with the highest. Equal ones share evenly."""
    mask: bool = True
    """Withhold the actions that were already tried under the same beliefs."""
    history: int | None = Field(default=None, ge=0)
    """Where there are no tools, the turns that an agent with no plan or no beliefs is shown. Unset: all."""
    hints: bool = True
    """Show the model the environment's hint, predicate templates and examples."""
    aids: Annotated[Literal["none", "small"] | None, AnyCase] = None
    """Help for a small model. Unset: `small` for the default model and with `compact`, and otherwise `none`."""
    beliefs: Annotated[Literal["view", "text", "none"], AnyCase] = "view"
    """`view` takes them from the environment's facts, and `text` has a model read them. `none` shows a model none."""
    focus: bool = False
    """Show only the beliefs that bear on the goal, and hold a reply to the actions without listing them."""
    compact: bool = False
    """Short prompts for a small model that is trained: the goal, and the beliefs that bear on it."""
    reasoning: bool | None = None
    """Think before each action and verdict. Unset: no."""
    operator_timeout: float = Field(default=900, gt=0)
    """Seconds for one call to an operator, which may hold several model calls."""
    model: ModelSpec = ModelSpec()
    limits: LimitSpec = LimitSpec()
    expert: ExpertSpec = ExpertSpec()
    sdp: SdpSpec = SdpSpec()
    probe: ProbeSpec = ProbeSpec()
    strategy: StrategySpec = StrategySpec()
    proposer: OperatorSpec = OperatorSpec()
    realizer: OperatorSpec = OperatorSpec()
    validator: ValidatorSpec = ValidatorSpec()
    replanner: OperatorSpec = OperatorSpec()
    prober: ProberSpec = ProberSpec()
    strategist: StrategistSpec = StrategistSpec()
    judge: OperatorSpec = OperatorSpec()
    user: UserSpec = UserSpec()

    @model_validator(mode="before")
    @classmethod
    def _under_preset(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        if (agent := str(values.get("agent", "sdp")).strip().lower()) in PRESETS:
            return merged(PRESETS[agent], values) | {"extends": None}
        return merged(PRESETS.get(str(values.get("extends")).strip().lower(), {}), values)

    @model_validator(mode="before")
    @classmethod
    def _upgraded(cls, values: Any) -> Any:
        return older.upgraded(values) if isinstance(values, Mapping) else values

    @model_validator(mode="before")
    @classmethod
    def _whole_split(cls, values: Any) -> Any:
        if isinstance(values, Mapping) and str(values.get("episodes")).strip().lower() == ALL:
            return {**values, "episodes": 1, "tasks": values.get("tasks") or ALL}
        return values

    @field_validator("tasks", mode="wrap")
    @classmethod
    def _task_ids(cls, value: object, handler: Callable[[object], Any]) -> Any:
        try:
            tasks = handler(value if value == ALL else _as_list(value))
        except ValidationError:
            raise ValueError("give a list of task ids, such as [q1, q7], or the word all") from None
        if isinstance(tasks, list) and len(set(tasks)) < len(tasks):
            twice = Counter(tasks).most_common(1)[0][0]
            raise ValueError(f"{twice!r} is listed twice; to play a task again, set repeats")
        return tasks

    @model_validator(mode="after")
    def _known_preset(self) -> Self:
        if not self.own_agent:
            presets.check(self.agent, self.extends)
            return self
        own_agents.check(self.own_agent)
        ours = {
            "extends": self.extends,
            "probe.policy": self.probe.policy != "none",
            "sdp.mode=strict": self.sdp.mode == "strict",
            "history": self.history is not None,
            "focus": self.focus,
            "compact": self.compact,
        }
        if key := next((key for key, is_set in ours.items() if is_set), None):
            raise ValueError(f"{key} applies only to waystate's agents, since your own chooses its own steps")
        return self

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        """A spec from nested values, or `BadInput` with the first thing that is wrong with them."""
        spec = checked(cls, values)._whose_sampling()._sampling_repeats()
        if len(spec.for_episode.encode()) > MAX_SPEC_BYTES:
            raise BadInput(f"a spec, with its prompts, may hold at most {MAX_SPEC_BYTES // 1024} KiB")
        if len(spec.model_dump_json(include={"tasks"}).encode()) > MAX_TASK_BYTES:
            raise BadInput(f"the list of tasks may hold at most {MAX_TASK_BYTES // 1024} KiB")
        if spec.asked > MAX_EPISODES:
            raise BadInput(f"this run has {spec.asked:,} episodes, and the limit is {MAX_EPISODES:,}")
        return spec

    def _whose_sampling(self) -> Self:
        """Written out, since a stored spec no longer shows whether its temperature was set."""
        if not self.own_agent or self.agent_options.sampling:
            return self
        is_set = self.model_of("realizer").model_fields_set & {"temperature", "top_p"}
        options = self.agent_options.model_copy(update={"sampling": "run" if is_set else "agent"})
        return self.model_copy(update={"agent_options": options})

    def _sampling_repeats(self) -> Self:
        """Greedy repeats would all be alike. A stored spec has its temperature written out, and so keeps it."""
        acting = self.acting_model
        if self.repeats == 1 or not acting or "temperature" in acting.model_fields_set:
            return self
        return self.model_copy(update={"model": self.model.model_copy(update={"temperature": 1.0})})

    @property
    def asked(self) -> int:
        """The number of episodes. With `tasks`, it is known only once the run has started."""
        return self.episodes * self.repeats

    @property
    def for_episode(self) -> str:
        """As JSON. Every episode and every operator is given it, so a long list of tasks is left out."""
        return self.model_dump_json(exclude={"tasks"})

    @property
    def own_agent(self) -> OwnAgent | None:
        """None for waystate's agents."""
        return None if self.agent in PRESETS else own_agents.named(self.agent)

    @property
    def built_in(self) -> str:
        """The built-in preset that this agent is, or starts from. Somebody's own has no method, as `react` has none."""
        return self.extends or ("react" if self.own_agent else self.agent)

    @property
    def plans(self) -> bool:
        """Whether the agent works through certified states."""
        return "planning" in presets.METHODS[self.built_in] or self.sdp.mode == "watch"

    @property
    def is_guided(self) -> bool:
        """Whether whoever acts is told of the plan."""
        return self.plans and self.sdp.mode != "watch"

    @property
    def is_aided(self) -> bool:
        return self.aids == "small" or (self.aids is None and self.compact)

    @property
    def is_focused(self) -> bool:
        return self.focus or self.compact

    @property
    def shows_hints(self) -> bool:
        return self.hints and not self.compact

    @property
    def plays_user(self) -> bool:
        """Whether it is sure that a model does. If `user.enabled` is unset, the tasks may yet ask for one."""
        return bool(self.user.model.model_fields_set) if self.user.enabled is None else self.user.enabled

    @property
    def operators(self) -> dict[str, OperatorSpec]:
        """The operators that this agent is sure to need."""
        needed = {
            "proposer": self.plans,
            "realizer": self.built_in not in ("expert", "scripted"),
            "validator": self.plans and self.sdp.check,
            "replanner": self.plans and self.sdp.replans > 0,
            "prober": self.probe.policy != "none" or self.beliefs == "text",
            "strategist": self.strategy.enabled,
            "judge": self.strategy.judge,
            "user": self.plays_user,
        }
        return {name: getattr(self, name) for name, is_needed in needed.items() if is_needed}

    @property
    def services(self) -> list[str]:
        """All that a bus must have to play it."""
        return ["runner", *self.operators, *["gateway"] * bool(self.own_agent)]

    @property
    def uses_model(self) -> bool:
        return bool(self.models)

    @property
    def models(self) -> dict[str, ModelSpec]:
        """The model of each operator that is sure to call one, and of a prober that has its own."""
        asks = {"prober": self.probe.policy == "ask" or self.beliefs == "text"}
        names = [
            name
            for name, section in self.operators.items()
            if section.implementation == "llm" or section.model.model_fields_set or asks.get(name)
        ]
        if names and self.compact and self.prober.model.model_fields_set:  # For where there is no view.
            names.append("prober")
        return {name: self.model_of(name) for name in names}

    @property
    def acting_model(self) -> ModelSpec | None:
        """The realizer's or, if that calls none, that of another of the agent's operators."""
        own = {name: model for name, model in self.models.items() if name != "user"}
        return own.get("realizer") or next(iter(own.values()), None)

    def model_of(self, operator: str) -> ModelSpec:
        run = self.model.model_copy(update=NOT_FOR_THE_USER) if operator == "user" else self.model
        model = run.under(getattr(self, operator).model)
        if model.frozen is None and operator not in TRAINED:
            return model.model_copy(update={"frozen": True})
        return model

    def with_user_of(self, other: "Spec") -> Self:
        """With the model that plays the user in `other`, so that the two differ only in their agents."""
        spec, has, wanted = self, self.model_of("user"), other.model_of("user")
        if (has.name, has.base_url, has.extra_body) == (wanted.name, wanted.base_url, wanted.extra_body):
            return self
        while changes := {
            key: value for key, value in wanted if getattr(spec.model_of("user"), key) != value
        }:
            user = spec.user.model_copy(update={"model": spec.user.model.model_copy(update=changes)})
            spec = spec.model_copy(update={"user": user})  # Another name or server resets further keys.
        return spec


@functools.lru_cache(maxsize=256)
def stored_spec(text: str) -> Spec:
    """The spec in a journal or a request. Another release may have written it, so unknown keys are passed."""
    try:
        return Spec.model_validate_json(text or "{}", extra="ignore")
    except ValidationError as error:
        raise BadInput(explain(error, Spec)) from None


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both else value
    return result
