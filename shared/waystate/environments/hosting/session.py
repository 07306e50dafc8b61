"""One episode's use of an environment: commands in, events out."""

import asyncio
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from waystate import images
from waystate.agent import State, answers, fold, requests
from waystate.aids import notes
from waystate.calls import each_probe, identified
from waystate.environments import interface
from waystate.environments.datasets import digests
from waystate.environments.hosting import showing
from waystate.environments.hosting.finding import find
from waystate.environments.hosting.hosts import Host, Hosts
from waystate.environments.hosting.scoring import Gold, score, wrong_fields
from waystate.environments.tools import grading, results, users
from waystate.errors import (
    ActionFailure,
    ActionTimeout,
    BadInput,
    EnvironmentCrash,
    EnvironmentFailure,
    EnvironmentTimeout,
    ReplayMismatch,
    ScorerError,
    WaystateError,
    one_line,
)
from waystate.kernel import commands
from waystate.methods import planning
from waystate.methods.beliefs import Table
from waystate.model import tool_use
from waystate.model.client import recorded
from waystate.spec import Spec
from waystate.system import telemetry
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import ChatMessage, Origin
from waystate.v1.world_pb2 import Field, Observation, Task

T = TypeVar("T")

MAX_OBSERVATION_CHARS = 2**20
MAX_OBSERVATION_BYTES = 12 * 2**20
MAX_ADMISSIBLE = 10_000
MAX_METRICS = 32

_REPLAY = {"exact": events.REPLAY_EXACT, "score": events.REPLAY_SCORE, "never": events.REPLAY_UNSPECIFIED}
_TRUTHS = {True: events.TRUTH_HOLDS, False: events.TRUTH_FAILS, None: events.TRUTH_UNSPECIFIED}


def features(name: str) -> events.Features:
    return _features(find(name))


@functools.cache
def _features(kind: type[interface.Environment]) -> events.Features:
    return events.Features(
        reports_done=kind.reports_done,
        replay=_REPLAY[kind.replay],
        probes=issubclass(kind, interface.Probeable),
        gold=issubclass(kind, interface.HasGold),
        truths=issubclass(kind, interface.HasTruths),
        uses=issubclass(kind, interface.HasUses),
        expert=issubclass(kind, interface.HasExpert),
        expert_recovers=issubclass(kind, interface.HasExpert) and kind.expert_recovers,
        script=issubclass(kind, interface.HasScript),
        scores_replies=issubclass(kind, interface.ScoresReplies),
    )


def is_inside(spec: Spec) -> bool:
    """Whether the agent is a command that runs in the episode's sandbox."""
    is_command = bool(spec.own_agent and spec.own_agent.kind == "command")
    return (
        is_command
        and spec.agent_options.sandbox is not False
        and hasattr(find(spec.env_name), "_start_agent")
    )


def check_agent(spec: Spec) -> None:
    """Refuse an agent that needs something which the environment lacks."""
    if spec.agent_options.sandbox and not is_inside(spec):
        raise BadInput(
            "agent_options.sandbox needs a SandboxEnvironment, and an agent that is 'command:PROGRAM ARGS'"
        )
    has = features(spec.env_name)
    if (spec.built_in == "expert" and not has.expert) or (spec.built_in == "scripted" and not has.script):
        raise BadInput(f"{spec.env_name} has no {spec.built_in} agent; choose another --agent")
    if spec.expert.advises and not has.expert:
        raise BadInput(f"{spec.env_name} has no `expert` method, which expert.labels and expert.share need")
    if spec.probe.policy == "oracle" and has.probes and not has.gold:
        raise BadInput(
            f"{spec.env_name} has no `gold` method, which the oracle policy needs to read the true state; "
            "choose another probe.policy"
        )


class _InTurn:
    def __init__(self, host: Host) -> None:
        self._host, self._turn = host, asyncio.Lock()

    async def call(self, method: str, *arguments: object) -> Any:
        async with self._turn:
            return await self._host.call(method, *arguments)


class Session:
    def __init__(self, host: Host, *, shared: bool = False) -> None:
        """If it is `shared`, several tasks may use it at once."""
        self._host: Host = _InTurn(host) if shared else host

    @property
    def host(self) -> Host:
        return self._host

    async def carry_out(
        self, command: commands.Command, state: State, user: users.Player | None = None
    ) -> events.Event:
        """`user` is asked for what the journal does not have."""
        match command:
            case commands.Act():
                with _user(state.spec, state.replies, user):
                    return await self._act(command.action, state)
            case commands.Reset():
                return events.Event(reset=await self._reset(state))
            case commands.Probe(fields):
                with _agents_doing(
                    events.ACTION_KIND_CALLS if state.converses else events.ACTION_KIND_CHOICE
                ):
                    return events.Event(probed=await self._probe(fields, state))
            case commands.Query("gold"):
                return events.Event(scored=await self._against_gold(score, state))
            case commands.Query("expert"):
                chosen = await self._host.call("expert")
                return events.Event(realized=_read("expert", lambda: answers.from_text(state, chosen)))
            case commands.Query("advice"):
                return events.Event(advised=await self._advice(find(state.spec.env_name)))
            case commands.Query("scripted"):
                realized = await self._host.call(
                    "script", state.memory.table, requests.offered_actions(state)
                )
                if not isinstance(realized, events.Realized):
                    raise EnvironmentFailure(f"script must return a Realized, not {type(realized).__name__}")
                realized.MergeFrom(answers.from_text(state, realized.action))
                return events.Event(realized=realized)
        raise AssertionError(command)

    async def uses(self, action: str) -> Sequence[str]:
        fields = await self._host.call("uses", action)
        return _read("uses", lambda: events.Realized(uses=list(fields)).uses)

    async def truths(self, state: State) -> list[events.Truth]:
        said = [
            await self._host.call("holds", target) for target in planning.checkable(state.planning, state)
        ]
        return _read("holds", lambda: [_TRUTHS[truth] for truth in said])

    async def reward(self, messages: Sequence[ChatMessage], reply: ChatMessage) -> float:
        given = await self._host.call("score_reply", list(map(tool_use.sent, [*messages, reply])))
        if not math.isfinite(reward := _read("score_reply", lambda: float(given))):
            raise EnvironmentFailure(f"score_reply must return a finite number, not {reward}")
        return reward

    async def recall(self, acted: events.Acted, state: State) -> None:
        """Let a scorer find in its transcript the calls that an agent made with tools of its own."""
        if hasattr(find(state.spec.env_name), "_recall"):
            await self._host.call("_recall", list(acted.calls), acted.observation)

    async def restore(self, acted: events.Acted, now: Observation, state: State) -> None:
        """After the calls have been made again, let a sandbox put back the files that they left the first time."""
        if acted.calls and hasattr(find(state.spec.env_name), "_restore_step"):
            await self._host.call("_restore_step", acted.observation, now)

    async def wrong_fields(self, state: State) -> list[str]:
        return await self._against_gold(wrong_fields, state)

    async def _act(self, action: events.Realized, state: State) -> events.Event:
        event = events.Event(
            acted={"action": action.action, "kind": action.kind, "calls": action.calls or None}
        )
        with recorded() as calls:
            try:
                with _agents_doing(action.kind):
                    event.acted.observation.CopyFrom(seen := await act(self._host, action))
            except WaystateError as error:
                if calls:
                    error.spent = Origin(operator=grading.OPERATOR, calls=calls).SerializeToString()
                raise
        if not state.converses and seen.tools:
            raise BadInput(
                f"{state.spec.env_name} offers its first tools after the start; set Task.conversation"
            )
        if seen.images:
            showing.admit(event.acted, state, converses=state.converses)
        if calls:
            event.origin.CopyFrom(Origin(operator=grading.OPERATOR, calls=calls))
        return event

    async def _probe(self, fields: Sequence[str], state: State) -> events.Probed:
        step, *others = [await self._probe_one(field, state) for field in fields]
        step.others.extend(others)
        if step.HasField("call"):
            made = each_probe(step)
            for probed, call in zip(made, identified([each.call for each in made], state.steps), strict=True):
                probed.call.CopyFrom(call)
        if any(images.within(step)):
            showing.complete(step)
            showing.admit(step, state, converses=state.converses)
        return step

    async def _probe_one(self, field: str, state: State) -> events.Probed:
        """An environment with tools also says which call it made, and what that returned."""
        found = await self._host.call("probe", field)
        if state.spec.probe.policy == "blind":
            return events.Probed(field=field)
        if not isinstance(probed := found, events.Probed):
            probed = _read("probe", lambda: events.Probed(value=str(found)[:MAX_OBSERVATION_CHARS]))
        probed.field, probed.news = field, probed.value not in ("", state.memory.table[field].value)
        return probed

    async def _advice(self, kind: type[interface.Environment]) -> events.Advised:
        action = await self._host.call("expert")
        plan = await self._host.call("expert_plan") if issubclass(kind, interface.HasExpertPlan) else ()
        has_strategy = issubclass(kind, interface.HasExpertStrategy)
        strategy = await self._host.call("expert_strategy") if has_strategy else ""
        return _read("expert", lambda: events.Advised(action=action, plan=plan, strategy=strategy))

    async def _against_gold(self, compare: Callable[[Table, Gold], T], state: State) -> T:
        gold = await self._host.call("gold")
        try:
            return compare(state.memory.table, gold)
        except Exception:
            if _read("gold", lambda: all(isinstance(field, Field) for field, _ in gold)):
                raise  # The fault is ours.
            raise EnvironmentFailure("gold must return pairs of a Field and its value") from None

    async def replay(self, journal: Sequence[events.Event], state: State) -> None:
        """Bring a fresh environment to where the journal left it, checking every step."""
        if state.converses and state.observation.done:  # The answer is not to be scored, or graded, again.
            return
        if state.is_own and is_inside(state.spec):
            _require_one_kind_of_step(journal)
        step, replies = 0, list[str]()
        for event in journal:
            match event.WhichOneof("kind"):
                case "reset":
                    was, now = (
                        event.reset.observation,
                        (await self._reset_as(state, event.reset.task)).observation,
                    )
                case "acted" if event.acted.elsewhere:
                    await self.recall(event.acted, state)
                    continue
                case "acted":
                    with _user(state.spec, replies):
                        was, now = event.acted.observation, await act(self._host, event.acted)
                    await self.restore(event.acted, now, state)
                    replies.clear()
                case "replied":
                    replies.append(event.replied.message)
                    continue
                case "probed":
                    for probed in each_probe(event.probed):
                        await self._host.call("probe", probed.field)
                    step += 1
                    continue
                case _:
                    continue
            is_exact = state.features.replay == events.REPLAY_EXACT
            if (was.score, was.done) != (now.score, now.done) or (is_exact and not results.agree(was, now)):
                differing = "score" if was.score != now.score else "text"
                raise ReplayMismatch(
                    f"replaying {state.spec.env} gave a different {differing} at step {step}"
                )
            step += 1

    async def reset_to(self, state: State, task: Task) -> events.Reset:
        """To the task with that id, wherever it stands in the data by now. Its content may have changed."""
        reset = await self._reset(state)
        if reset.task.instance != task.instance and issubclass(find(state.spec.env_name), interface.HasTasks):
            ids = list(map(str, await self._host.call("task_ids")))
            if task.instance in ids:
                return await self._reset(state, ids.index(task.instance))
        return reset

    async def _reset_as(self, state: State, task: Task) -> events.Reset:
        now = (reset := await self.reset_to(state, task)).task
        # An older journal has no digest, and an environment that replays only scores may word its goal anew.
        is_edited = task.digest not in ("", digests.of_value(task.goal), now.digest)
        is_reworded = now.goal != task.goal and state.features.replay == events.REPLAY_EXACT
        if now.instance != task.instance or is_edited or is_reworded:
            raise (BadInput if state.started.fork.parent else ReplayMismatch)(
                f"the task {one_line(task.instance or task.goal, 80)!r} has been changed or removed "
                "since the episode began; put it back, or start a new run"
            )
        return reset

    async def _reset(self, state: State, seed: int | None = None) -> events.Reset:
        check_agent(spec := state.spec)
        if spec.own_agent and is_inside(spec):
            await self._host.call("_expect_agent", spec.own_agent.target)
        match await self._host.call("reset", state.started.seed if seed is None else seed):
            case (Task() as task, observation) if task.goal:
                task.conversation |= bool(checked(observation).tools)
                showing.complete(task)
                shown = "".join(image.sha256 for image in task.images)
                task.name = task.name or state.spec.env
                task.digest = task.digest or digests.of_value(task.goal + shown)
                reset = events.Reset(
                    task=task,
                    observation=observation,
                    features=features(state.spec.env_name),
                    trace_id=telemetry.trace_id(),
                )
                if task.reaches_out:
                    reset.features.ClearField("replay")
                if reset.observation.tools and not issubclass(find(state.spec.env_name), interface.HasTools):
                    raise BadInput(
                        f"{state.spec.env_name} offers tools, so it needs a method call_tools(calls)"
                    )
                if task.images or observation.images:
                    showing.complete(reset)
                    showing.admit(reset, state, converses=task.conversation)
                reset.reads_text = notes.are_taken(state.spec, reset)
                return reset
        raise EnvironmentFailure("reset must return a Task that has a goal, and an Observation")


def _require_one_kind_of_step(journal: Sequence[events.Event]) -> None:
    """An agent in a sandbox does its own work again only for the present request, and only after we have done ours."""
    acts = [event.acted for event in journal if event.HasField("acted")]
    if not all(acted.calls for acted in acts) or len({acted.elsewhere for acted in acts}) > 1:
        raise ReplayMismatch(
            "an agent in a sandbox cannot be replayed past an answer, "
            "or if it uses both its own tools and the environment's"
        )


@contextlib.contextmanager
def _user(spec: Spec, stored: Sequence[str], live: users.Player | None = None) -> Iterator[None]:
    """No reply that is `stored` is asked for again."""
    left = iter(stored)

    async def play(question: users.Question) -> str | None:
        if not question.is_for_a_model(spec):
            return None
        if (reply := next(left, None)) is not None:
            return reply or None
        if not live:
            raise ReplayMismatch(
                "the environment asks for a reply of the user's that the journal does not have"
            )
        return await live(question)

    player, told = users.PLAYER.set(play), users.TURNS.set(turns := list[users.Turn]())
    try:
        yield
    except ScorerError as error:
        if turns and turns[-1].is_users:
            raise EnvironmentFailure(f"user_reply failed: {error}") from None
        raise
    finally:
        users.PLAYER.reset(player)
        users.TURNS.reset(told)


class _agents_doing:
    """An agent must not escape a loss by breaking its environment.

    A choice is one that the environment listed as admissible, so the agent cannot have been wrong to make it.
    """

    def __init__(self, kind: events.ActionKind) -> None:
        self._kind = kind

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if type(error) is WaystateError:  # The environment says that it was not the agent.
            raise EnvironmentFailure(str(error)) from error
        if isinstance(error, EnvironmentCrash) and self._kind != events.ACTION_KIND_CHOICE:
            if self._kind == events.ACTION_KIND_ANSWER:
                raise ScorerError(str(error)) from error
            raise (ActionTimeout if isinstance(error, EnvironmentTimeout) else ActionFailure)(
                str(error)
            ) from error


async def act(host: Host, action: events.Realized | events.Acted) -> Observation:
    if action.calls:
        seen = checked(await host.call("call_tools", list(action.calls)))
        if len(seen.results) != len(action.calls):
            raise EnvironmentCrash(
                f"call_tools gave {len(seen.results)} results for {len(action.calls)} calls"
            )
    else:
        seen = checked(await host.call("step", action.action))
    if seen.images:
        showing.require_places(seen, len(action.calls))
        showing.complete(seen)
    return seen


async def preview(hosts: Hosts, started: events.Started) -> events.Reset:
    """How an episode would begin."""
    state = fold([events.Event(started=started)])
    async with hosts.lend(state.spec) as host:
        return (await Session(host).carry_out(commands.Reset(), state)).reset


def _read(method: str, convert: Callable[[], T]) -> T:
    """Only a failure here, or in a call to the environment, is blamed on it."""
    try:
        return convert()
    except Exception as error:
        raise EnvironmentFailure(
            f"the environment's {method} failed in what it returned: {type(error).__name__}: {one_line(error)}"
        ) from None


def checked(observation: object) -> Observation:
    if not isinstance(observation, Observation):
        raise EnvironmentCrash(f"expected an Observation, not {type(observation).__name__}")
    shown = sum(each.ByteSize() for each in observation.images) if observation.images else 0
    for what, size, limit in (
        ("characters of text", len(observation.text), MAX_OBSERVATION_CHARS),
        ("admissible actions", len(observation.actions), MAX_ADMISSIBLE),
        ("metrics", len(observation.metrics), MAX_METRICS),
        ("bytes", observation.ByteSize() - shown, MAX_OBSERVATION_BYTES),
    ):
        if size > limit:
            raise EnvironmentCrash(f"an observation has {size:,} {what}, and the limit is {limit:,}")
    if not 0 <= observation.score <= 1:
        raise EnvironmentCrash(f"a score must be from 0 to 1, not {observation.score}")
    if not math.isfinite(observation.reward):
        raise EnvironmentCrash(f"a reward must be finite, not {observation.reward}")
    if observation.metrics or observation.metric_weights:
        _check_metrics(observation)
    return observation


def _check_metrics(observation: Observation) -> None:
    for name, value in observation.metrics.items():
        if not math.isfinite(value) or not 0 < observation.metric_weights.get(name, 1) < math.inf:
            raise EnvironmentCrash(f"the metric {name!r} must be finite, and its weight above 0")
    if not all(map(math.isfinite, observation.metric_weights.values())):
        raise EnvironmentCrash("the weight of a metric must be finite")
