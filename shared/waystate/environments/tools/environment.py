"""An environment that is made of tools, a file of tasks and a score."""

import copy
import inspect
import typing
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import pydantic
from pydantic import Field, TypeAdapter

from waystate import images
from waystate.calls import arguments_of, calls_in, storable
from waystate.environments import relaying
from waystate.environments.datasets.records import valid
from waystate.environments.interface import Environment, Setup
from waystate.environments.tools import (
    grading,
    probes,
    results,
    scorers,
    task_images,
    task_index,
    tasks,
    users,
    values,
)
from waystate.environments.tools.functions import Function, Mark, mark_of, marked_methods, outcome
from waystate.environments.tools.score import Score, verdict_of
from waystate.errors import BadInput, EnvironmentFailure, Missing, WaystateError, one_line
from waystate.spec.sections import ModelSpec, Section
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.training_pb2 import SurveyResponse
from waystate.v1.trajectory_pb2 import Probed
from waystate.v1.world_pb2 import Image, Observation, Task, Tool

_RESERVED = """call_tools close expert expert_plan expert_strategy gold holds probe release reset score score_reply
script start step task_ids user_reply uses""".split()
"""The methods by which waystate drives an environment."""


class Options(Section):
    scorer: scorers.Scorer | None = None
    """How the answer is compared with the task's. Unset: as the class says."""
    tolerance: float = Field(default=1e-6, ge=0)
    """By what share of itself a number may be off."""
    grader: ModelSpec = ModelSpec()
    """The model of the `model` scorer."""
    instructions: str | None = None
    """What the model is told in every task. Unset: as the class says."""
    max_result: int = Field(default=results.ACTION_CHARS, ge=1, le=results.ACTION_CHARS)
    """The characters after which a tool's result is cut."""
    user_turns: int = Field(default=30, ge=0)
    """How often the user may reply, beyond the requests in `goal`. The episode is then scored as it stands."""


class Offered(Protocol):
    tool: Tool

    async def __call__(self, arguments: dict[str, Any]) -> results.Result: ...


@dataclass
class _Episode:
    row: tasks.Row
    offered: dict[str, Offered]
    shown: list[Image]
    """The task's images."""
    transcript: list[dict[str, Any]] = field(default_factory=list)
    lookups: dict[str, ToolCall] = field(default_factory=dict)
    """The read-only calls that have been made, by the id of their field."""
    turn: int = 0
    moves: int = 0
    """Calls and answers. An own agent makes one at a time the calls that ours make in one step."""

    def record(self, calls: Sequence[ToolCall], seen: Observation) -> None:
        made = [
            {"id": c.id, "type": "function", "function": {"name": c.name, "arguments": c.arguments}}
            for c in calls
        ]
        self.transcript.append({"role": "assistant", "content": "", "tool_calls": made})
        for position, (call, text) in enumerate(zip(calls, seen.results, strict=True)):
            shown = _with_images([each.image for each in seen.images if each.result == position])
            self.transcript.append({"role": "tool", "content": text, "tool_call_id": call.id} | shown)

    def offer(self, now: Sequence[Offered], seen: Observation) -> None:
        """From the next step on. `seen` is told what has changed."""
        was, self.offered = self.offered, {}
        for each in now:
            if self.offered.setdefault(name := each.tool.name, each) is not each:
                raise BadInput(f"two tools are named {name}; rename one")
            if name not in was or was[name].tool != each.tool:
                seen.tools.append(each.tool)
        seen.withdrawn_tools.extend(name for name in was if name not in self.offered)


def _with_images(shown: Sequence[Image]) -> dict[str, Any]:
    return {"images": list(map(images.data_url, shown))} if shown else {}


class _Transcript:
    """Unlike a property, it gives way to a subclass that has its own use for the name."""

    def __get__(self, owner: "ToolEnvironment | None", _: type) -> list[dict[str, Any]]:
        return list(owner._transcript()) if owner else []


class ToolEnvironment(Environment):
    """Mark methods with `@waystate.tool`, and write `start` and `score`. Any of them may be async.

    Each row of `--data` is a task. A reply that makes no call goes to the user, who may answer it.
    """

    tools: ClassVar[Sequence[Callable[..., Any]]] = ()
    """Plain functions to offer beside the marked methods. An empty list says that there are no tools on purpose."""
    instructions: ClassVar[str] = ""
    """What the model is told in every task."""
    scorer: ClassVar[scorers.Scorer] = "exact"
    """How the default `score` compares the answer with the row's `answer`."""
    task_columns: ClassVar[Mapping[str, str]] = {}
    """The task file's own names for our fields, such as {"goal": "question"}."""
    horizon: ClassVar[int] = 20
    """Steps for each of the user's requests."""
    expert_recovers = False
    transcript = _Transcript()
    """The conversation so far, as the chat API's messages. In `score` it ends with the answer."""

    # Our own attributes have two underscores, so that a subclass can use any name for its state.

    def __init_subclass__(cls) -> None:
        methods = dict(marked_methods(cls))
        for name in methods.keys() & _RESERVED:
            raise BadInput(f'waystate calls {name} itself; rename the method, and use @tool(name="{name}")')
        if "expert" in vars(cls) and "expert_recovers" not in vars(cls):
            cls.expert_recovers = True
        marks = [*methods.values(), *filter(None, map(mark_of, cls.tools))]
        if any(mark.read_only for mark in marks) and not hasattr(cls, "probe"):
            cls.probe = cls._call_again  # type: ignore[attr-defined]

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        kind, self.__setup = type(self), setup
        ours = {name: value for name, value in setup.options.items() if name in Options.model_fields}
        self.__options = Setup(options={"scorer": kind.scorer, **ours}).parsed(Options)
        if self.__options.scorer == "model":
            if not self.__options.grader.base_url:
                raise BadInput("the model scorer needs a server; set env_options.grader.base_url")
            setup.reachable(self.__options.grader.base_url.partition("?")[0])
        self.__functions = [Function(getattr(self, name), mark) for name, mark in marked_methods(kind)]
        self.__functions += [Function(function, mark_of(function) or Mark()) for function in kind.tools]
        self.__task = _task_type(self.start)
        self.__rows = task_index.of(
            setup, self._read_task_rows, self._check_task_row, [kind, self.__options.scorer]
        )

    def start(self, task: Any) -> Any:
        """Set up the state for one row. Text and images that it returns are shown to the model with the first request.

        If `task` is annotated with a dataclass or a pydantic model, every row is checked against that.
        """
        return None

    def score(self, answer: str) -> float | Score | Awaitable[float | Score]:
        """From 0 to 1, once the last request is answered. Only 1 is a success. This default is async."""
        return self.__compare(answer)

    def user_reply(self, message: str) -> str | Awaitable[str | None] | None:
        """What the user says to a reply with no call. None ends the talk, and `message` is then scored.

        This default is async. It gives the row's next request, and after those has a model play the row's `user`.
        """
        return self.__next_message(message)

    def expert(self) -> str:
        """The next action in the row's `expert` list."""
        episode = self.__episode
        if not episode.row.expert and not self.__rows.has_expert:
            raise Missing("no task has an `expert` field that lists its actions, so there is no expert agent")
        moves = 0
        for action in episode.row.expert:
            if moves >= episode.moves:
                return action
            moves += len(calls_in(action)) or 1
        return ""

    def task_ids(self) -> list[str]:
        return self.__rows.ids()

    async def reset(self, seed: int) -> tuple[Task, Observation]:
        kind, row = type(self), self.__rows[seed % len(self.__rows)]
        try:
            given = task_images.of(row, self.__setup)
        except BadInput as error:  # The first check reads only an image's header. The other tasks can go on.
            raise EnvironmentFailure(str(error)) from None
        self.__episode = episode = _Episode(row, {}, [image for some in given.values() for image in some])
        episode.transcript.append({"role": "user", "content": row.requests[0]} | _with_images(episode.shown))
        await self._prepare_task_row(row)
        opening = await outcome(self.start, valid(self.__task, copy.deepcopy(row.fields), row.place))
        episode.offer(await self._offered(), first := _opening(opening))
        if not episode.offered and kind.tools is ToolEnvironment.tools:
            raise BadInput(
                f"{kind.__name__} has no tools; mark a method with @waystate.tool, or set tools = []"
            )
        return Task(
            goal=row.requests[0],
            horizon=kind.horizon * len(row.requests),
            instructions="\n\n".join(filter(None, [self.__instructions, *self._instructions_of_tools()])),
            split=row.label("split").lower(),
            type=row.label("type"),
            instance=row.id,
            digest=row.digest(given),
            expected=row.answers,
            scorer=self.__options.scorer if kind.score is ToolEnvironment.score else f"{kind.__name__}.score",
            conversation=True,
            images=episode.shown,
        ), first

    async def call_tools(self, calls: Sequence[ToolCall]) -> Observation:
        """In order, since a later call may depend on an earlier one."""
        episode, made = self.__episode, []
        episode.moves += len(calls)
        for call in calls:
            refusal = results.refusal(call, episode.offered, calls)
            made.append(refusal or await episode.offered[call.name](arguments_of(call)))
        observation = results.observation_of(made, self.__options.max_result)
        episode.record(calls, observation)
        for call, result in zip(calls, made, strict=True):
            if not result.failed and episode.offered[call.name].tool.read_only:
                observation.fields.append(seen := probes.field_of(call))
                observation.facts.add(field=seen.id, value=probes.value_of(result))
                episode.lookups[seen.id] = ToolCall(name=call.name, arguments=call.arguments)
        if (now := await self._offered_now()) is not None:
            episode.offer(now, observation)
        return observation

    async def step(self, action: str) -> Observation:
        """The agent speaks to the user."""
        episode = self.__episode
        episode.moves += 1
        episode.turn += 1
        episode.transcript.append({"role": "assistant", "content": action})
        unplanned, most = episode.turn + 1 - len(episode.row.requests), self.__options.user_turns
        if (said := await self.__heard(action)) is not None and unplanned <= most:
            episode.transcript.append({"role": "user", "content": said})
            return Observation(text=said, goal=said, horizon=type(self).horizon if unplanned > 0 else 0)
        verdict = verdict_of(await outcome(self.score, action))
        if said is not None:
            cut = f"The talk was cut off after the user's {most} replies, which is env_options.user_turns."
            verdict.explanation = f"{cut} {verdict.explanation}".strip()
        return verdict

    def _recall(self, calls: Sequence[ToolCall], seen: Observation) -> None:
        """Calls that were made elsewhere, or before a `rescore`, enter the transcript with their results."""
        self.__episode.moves += len(calls)
        self.__episode.record(calls, seen)

    def _read_task_rows(self, setup: Setup, check: tasks.Check, claim: tasks.Claim) -> Iterator[tasks.Row]:
        return tasks.read(setup, check, claim, type(self).task_columns)

    def _every_task(self) -> Iterator[tasks.Row]:
        return map(self.__rows.__getitem__, range(len(self.__rows)))

    async def _prepare_task_row(self, row: tasks.Row) -> None:
        """Before `start`."""

    async def _surveyed(self) -> SurveyResponse:
        digest, warnings = task_images.surveyed(self.__rows.marks(), self.__rows.__getitem__)
        # A class that plays the user itself needs no model for that, unless it calls on ours.
        own = inspect.unwrap(type(self).user_reply)
        asks_a_model = own is ToolEnvironment.user_reply or "user_reply" in own.__code__.co_names
        return SurveyResponse(
            images_digest=digest,
            warnings=warnings,
            has_user=asks_a_model and self.__rows.has_user,
            instructions=self.__instructions,
        )

    @property
    def __instructions(self) -> str:
        return self.__options.instructions or inspect.cleandoc(type(self).instructions)

    def _transcript(self) -> list[dict[str, Any]]:
        return self.__episode.transcript

    async def _offered(self) -> Sequence[Offered]:
        """The tools of the episode that has just started."""
        return self.__functions

    async def _offered_now(self) -> Sequence[Offered] | None:
        """The tools after a step of calls, if they can have changed."""
        return None

    def _instructions_of_tools(self) -> Sequence[str]:
        """What comes with the tools, beside the task's own."""
        return ()

    async def _call_again(self, field: str) -> Probed:
        call = self.__episode.lookups[field]
        if (offered := self.__episode.offered.get(call.name)) and offered.tool.read_only:
            result = await offered(arguments_of(call))
        else:
            result = results.failure(f"{call.name} is no longer offered as a read-only tool.")
        shown = results.observation_of([result], self.__options.max_result)
        self.__episode.record([ToolCall(id="probe", name=call.name, arguments=call.arguments)], shown)
        return Probed(
            value=probes.value_of(result), call=call, result=shown.text, images=images.within(shown)
        )

    async def __heard(self, message: str) -> str | None:
        """Whatever the agent has said, it is not to blame for a user who cannot answer."""
        if is_own := type(self).user_reply is not ToolEnvironment.user_reply:
            await relaying.ask(users.Turn(is_users=True))
        try:
            said = await outcome(self.user_reply, message)
        except WaystateError:
            raise
        except Exception as error:
            raise EnvironmentFailure(
                f"user_reply failed: {type(error).__name__}: {one_line(error)}"
            ) from None
        if is_own:
            await relaying.ask(users.Turn(is_users=False))
        if said is not None and not (isinstance(said, str) and said.strip()):
            raise EnvironmentFailure(
                f"user_reply must return some text or None, not {one_line(repr(said), 60)}"
            )
        return said and storable(said)

    async def __next_message(self, message: str) -> str | None:
        episode = self.__episode
        if episode.turn < len(episode.row.requests):
            return episode.row.requests[episode.turn]
        if not (brief := users.brief_in(episode.row.fields)):
            return None
        spoken = (
            each for each in episode.transcript[:-1] if each["role"] != "tool" and "tool_calls" not in each
        )
        said = [*((each["role"], each["content"]) for each in spoken), ("assistant", message)]
        reply: str | None = await relaying.ask(users.Question(brief, said))
        return reply

    async def __compare(self, answer: str) -> float:
        row, options = self.__episode.row, self.__options
        scorers.check(options.scorer or "exact", row)
        match options.scorer:
            case "model":
                requests = [images.mentioned(row.requests[0], self.__episode.shown), *row.requests[1:]]
                return bool(
                    await relaying.ask(grading.Question(answer, row.answers, requests, options.grader))
                )
            case "number":
                return any(scorers.number(answer, wanted, options.tolerance) for wanted in row.answers)
            case "contains":
                return any(scorers.contains(answer, wanted) for wanted in row.answers)
        return any(scorers.exact(answer, wanted) for wanted in row.answers)

    def _check_task_row(self, row: tasks.Row) -> str:
        valid(self.__task, row.fields, row.place)
        if type(self).score is ToolEnvironment.score:
            scorers.check(self.__options.scorer or "exact", row)
        return task_images.mark(row, self.__setup)


class Tasks(ToolEnvironment):
    """This is `--env tasks`: a file of tasks and a ready scorer, with no tools."""

    tools = []  # noqa: RUF012
    replay = "exact"


def _opening(returned: object) -> Observation:
    """Of what `start` returned, which counts only if it is text or has images."""
    if isinstance(returned, str):
        return Observation(text=storable(returned))
    if not values.has_image(list(returned.values()) if isinstance(returned, dict) else returned):
        return Observation()
    shown = results.observation_of([values.result_of(returned)])
    return Observation(text=shown.text, images=shown.images)


def _task_type(start: Callable[..., Any]) -> TypeAdapter[Any]:
    try:
        (name,) = inspect.signature(start).parameters
        return TypeAdapter(typing.get_type_hints(start, include_extras=True).get(name, Any))
    except (ValueError, NameError, pydantic.PydanticUserError) as error:
        raise BadInput(f"start must take one argument, the task's row: {one_line(error, 200)}") from None
