"""A stored run, scored again by today's scorer. It makes a new run, and asks nothing of the agent."""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from waystate import images, journal
from waystate.agent import State, apply, fold, next_command
from waystate.calls import each_probe
from waystate.environments.hosting.finding import find
from waystate.environments.hosting.hosts import Host, Hosts
from waystate.environments.hosting.session import Session, features, is_inside
from waystate.environments.hosting.survey import survey
from waystate.environments.sandbox.environment import SandboxEnvironment
from waystate.environments.tools import results
from waystate.environments.tools.effects import lasting_call
from waystate.environments.tools.environment import ToolEnvironment
from waystate.errors import BadInput, ReplayMismatch, WaystateError, one_line
from waystate.journal.attempts import seconds_of
from waystate.journal.files import FileJournal
from waystate.journal.stores import Stores
from waystate.journal.summarizing import summarize
from waystate.kernel import commands
from waystate.running import starting
from waystate.running.episode import stop_for
from waystate.running.limits import BROKEN_SCORER
from waystate.running.progress import Progress
from waystate.running.stages import first_error
from waystate.spec import Spec, merged
from waystate.spec.checking import differing
from waystate.spec.runs import RunEntry
from waystate.v1 import trajectory_pb2 as events
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import Event
from waystate.v1.world_pb2 import Observation

_CHANGEABLE = ("env", "env_options", "data", "name", "tags", "concurrency", "step_timeout")
_SCORER_FAILED = (
    events.STOP_REASON_SCORER_ERROR,
    events.STOP_REASON_ENVIRONMENT_FAILURE,
    events.STOP_REASON_ENVIRONMENT_TIMEOUT,
    events.STOP_REASON_MODEL_FAILURE,
    events.STOP_REASON_CALL_FAILURE,
)
_EVENT_FOR: dict[commands.Command, str] = {
    commands.Ask("validate"): "validated",
    commands.Ask("read"): "beliefs_read",
    commands.Ask("judge"): "judged",
    commands.Query("gold"): "scored",
}


async def rescore(stores: Stores, name: str, changes: Mapping[str, Any], progress: Progress) -> None:
    """The new run is stored in files. `changes` are nested settings."""
    run_id, index = journal.parse_id(await stores.resolve(name))
    if index is not None:
        raise BadInput(f"only a whole run can be rescored; give {run_id}")
    spec = _changed(run_id, was := await stores.entry(run_id), changes)
    stopped = [episode.id for episode in (await stores.run(run_id)).episodes]
    if _needs_the_state(spec) and is_inside(spec):
        raise BadInput(
            "the agent worked in its sandbox by itself, so there is no state to score again; start a new run"
        )
    may_reach_out = not features(spec.env_name).replay or issubclass(find(spec.env_name), SandboxEnvironment)
    for episode in stopped if _needs_the_state(spec) and may_reach_out else ():
        _require_no_effects(spec, journal.outline_of(await stores.records(episode)))

    async def work(queue: Iterator[str]) -> None:
        for episode in queue:
            first, *rest = journal.outline_of(records := await stores.records(episode))
            first.started.run_id, first.started.spec = progress.run_id, spec.for_episode
            scored = await _rescored([first, *rest], hosts, start.data_sha256)
            await (writer := files.create(first.started)).append(scored)
            await writer.finish(summary := summarize(fold(scored), scored, seconds_of(records)))
            progress.finished(summary)

    files, queue = FileJournal(), iter(stopped)
    async with contextlib.aclosing(Hosts(spec.concurrency)) as hosts:
        start = starting.start_of(await survey(hosts, spec.model_copy(update={"tasks": None})))
        progress.entry = RunEntry(
            spec=spec.model_dump_json(),
            seeds=was.seeds,
            starts=[*was.starts, start],
            fork=was.fork,
            rescores=run_id,
            came_from_bus=was.came_from_bus or await stores.is_on_bus(run_id),
        )
        if was.cancelled and not was.stopped.startswith(BROKEN_SCORER):
            progress.entry = progress.entry.halted(was.stopped)
        with first_error():
            async with files.holding(progress.run_id), asyncio.TaskGroup() as workers:
                files.save(progress.run_id, progress.entry)
                progress.began()
                for _ in range(spec.concurrency):
                    workers.create_task(work(queue))


def _changed(run_id: str, was: RunEntry, changes: Mapping[str, Any]) -> Spec:
    if not was.spec:
        raise BadInput(f"run {run_id} is part of a training or a blame, and holds no spec of its own")
    spec = Spec.of(merged(was.settings.model_dump() | {"name": f"rescore of {run_id}"}, changes))
    if fixed := [key for key in differing(was.settings, spec) if key.partition(".")[0] not in _CHANGEABLE]:
        raise BadInput(f"the agent does not play again, so `{fixed[0]}` cannot be set; start a new run")
    return spec


def _needs_the_state(spec: Spec) -> bool:
    """A ready scorer looks only at the answer. Any other, or a user, may look at what the actions left behind."""
    kind = find(spec.env_name)
    return any(
        getattr(kind, name, None) is not getattr(ToolEnvironment, name) for name in ("score", "user_reply")
    )


def _require_no_effects(spec: Spec, stored: Sequence[Event]) -> None:
    if features(spec.env_name).replay and not any(event.reset.task.reaches_out for event in stored):
        return
    if not issubclass(find(spec.env_name), ToolEnvironment) or lasting_call(stored):
        raise BadInput(
            f"the score of {spec.env_name} may depend on what the agent did, and doing that again may have side "
            'effects; if it is safe to repeat, declare replay = "exact"'
        )


async def _rescored(stored: list[Event], hosts: Hosts, data_sha256: str) -> list[Event]:
    """The same episode with a new verdict. One that never reached its scorer stays as it was."""
    end = fold(stored)
    has_answered = end.intended and end.intended.kind == events.ACTION_KIND_ANSWER
    if has_answered and end.stopped and end.stopped.reason in _SCORER_FAILED:
        stored = [*stored[:-1], Event(acted=events.Acted(observation={"done": True}))]
    elif not end.actions or (
        issubclass(find(end.spec.env_name), ToolEnvironment) and not end.observation.done
    ):
        return stored
    last = max(at for at, event in enumerate(stored) if event.HasField("acted"))
    kept, state = list[Event](), State()
    async with hosts.lend(end.spec, data_sha256) as host:
        try:
            for at, event in enumerate(stored[: last + 1]):
                kept.append(await _again(event, state, host, is_last=at == last))
                state = apply(state, kept[-1])
        except WaystateError as error:
            if error.ends_run:
                raise
            return [*kept, stop_for(error)]
    return [*kept, *(_ending(state, stored[last + 1 :]) if state.observation.done else stored[last + 1 :])]


async def _again(event: Event, state: State, host: Host, *, is_last: bool) -> Event:
    """The event, with what the environment now says of the task and the score."""
    session, now = Session(host), Event.FromString(event.SerializeToString())
    if event.HasField("reset"):
        was, task = event.reset.task, (await session.reset_to(state, event.reset.task)).task
        if not was.images:  # The model saw none, even if a field of the task is now read as one.
            task.ClearField("images")
        if (task.instance, task.goal, images.named(task.images)) != (
            was.instance,
            was.goal,
            images.named(was.images),
        ):
            name = one_line(was.instance or was.goal, 80)
            raise ReplayMismatch(f"the task {name!r} is gone, or now asks something else")
        now.reset.task.CopyFrom(task)
    elif event.probed.HasField("call") and _recalls(state.spec):
        for probed in each_probe(event.probed):
            seen = Observation(results=[probed.result], images=[{"image": i} for i in probed.images])
            await _recall(host, [probed.call], seen, state)
    elif event.HasField("probed"):
        for probed in each_probe(event.probed):
            await host.call("probe", probed.field)
    elif event.acted.elsewhere:
        await session.recall(event.acted, state)
        now.acted.observation.score = state.observation.score
    elif event.acted.calls and _recalls(state.spec):
        was_seen = event.acted.observation
        await _recall(
            host, event.acted.calls, Observation(results=was_seen.results, images=was_seen.images), state
        )
    elif event.HasField("acted"):
        assert state.intended
        acted = await session.carry_out(commands.Act(state.intended), state)
        saw, sees = event.acted.observation, acted.acted.observation
        await session.restore(event.acted, sees, state)
        may_differ = saw.done or features(state.spec.env_name).replay != events.REPLAY_EXACT
        if (sees.done, sees.goal) != (saw.done, saw.goal) or not (may_differ or results.agree(saw, sees)):
            raise ReplayMismatch(f"{state.spec.env} now answers step {state.step_of(event)} in another way")
        if is_last:
            return acted
        # The rest of the journal rests on what the agent saw then.
        now.acted.observation.score, now.acted.observation.reward = sees.score, sees.reward
    return now


async def _recall(host: Host, calls: Sequence[ToolCall], seen: Observation, state: State) -> None:
    images.fill(seen, state.images)
    await host.call("_recall", list(calls), seen)


def _recalls(spec: Spec) -> bool:
    """Whether calls are given the results that they had, and are not made again."""
    return not (_needs_the_state(spec) and features(spec.env_name).replay)


def _ending(state: State, stored: Sequence[Event]) -> Iterator[Event]:
    """What follows the last action. An operator's part in that is taken from the journal, and never asked for."""
    for event in stored:
        if event.HasField("called"):  # Another thread's, which was under way when the task ended.
            yield event
            state = apply(state, event)
    left = {event.WhichOneof("kind"): event for event in reversed(stored)}
    while command := next_command(state):
        if isinstance(command, commands.Note):
            event = command.event
        else:
            event = left.pop(_EVENT_FOR.get(command), commands.stop(events.STOP_REASON_ENVIRONMENT_DONE))
        yield event
        state = apply(state, event)
