"""Running episodes in this process, with the journal in files."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from waystate.environments.datasets import digests
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.session import check_agent, is_inside
from waystate.environments.hosting.survey import survey
from waystate.errors import BadInput, JournalFailure, one_line
from waystate.gateway import hosting
from waystate.journal.files import FileJournal
from waystate.model import hub
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher, check_operators
from waystate.running import own_servers, starting
from waystate.running.episode import Driver
from waystate.running.limits import RunLimits
from waystate.running.progress import Progress
from waystate.spec import DEFAULT_MODEL, Spec
from waystate.spec.runs import Forking, RunEntry
from waystate.spec.sections import ModelSpec
from waystate.system import pauses, processes
from waystate.system.home import home
from waystate.v1.trajectory_pb2 import STOP_REASON_CANCELLED, Started


async def check(spec: Spec, hosts: Hosts) -> None:
    """A bad setup should not have to wait for a model to load."""
    check_operators(spec)
    check_agent(spec)
    if spec.own_agent and not is_inside(spec):
        hosting.check(spec.own_agent)
    data = hosts.screen(spec)
    async with hosts.lend(spec, await digests.sha256(Path(data).expanduser()) if data else ""):
        pass


async def run_embedded(
    spec: Spec, progress: Progress, local_url: str | None = None, fork: Forking | None = None
) -> None:
    """`local_url` is a `local_model` that is already running."""
    if not fork:
        own_servers.remember(spec)
    async with contextlib.aclosing(Hosts()) as hosts:
        await check(spec, hosts)
        spec = starting.with_user(spec, found := await survey(hosts, spec))
        starting.first_entry(spec, found, fork)  # Nor should a run that is too large.
        for warning in found.warnings:
            progress.warn(warning)
        async with _models(spec, progress, local_url) as models, FileJournal().holding(progress.run_id):
            served = await models.names_of(acting) if (acting := spec.acting_model) else ()
            entry = starting.first_entry(starting.with_aids(spec, served), found, fork)
            await _play(entry, RunLimits(entry), Dispatcher(models), hosts, progress)


async def resume_embedded(changes: Mapping[str, Any], progress: Progress) -> None:
    files, run_id = FileJournal(), progress.run_id
    starting.changed_spec(run_id, await files.entry(run_id), changes)  # A refusal leaves the run as it is.
    async with files.holding(run_id), contextlib.aclosing(Hosts()) as hosts:
        progress.entry = await files.entry(run_id)
        spec = starting.changed_spec(run_id, progress.entry, changes)
        for episode in (await files.run(run_id)).episodes:
            progress.recalled(episode)
        if len(progress.settled) >= spec.asked and spec == progress.entry.settings:
            return
        own_servers.require(spec, changes)
        if progress.entry.came_from_bus and local_names(spec):
            raise BadInput(
                f"{run_id} was played by a bus's model; name it with --base-url and finish it here"
            )
        await check(spec, hosts)
        entry = starting.next_entry(progress.entry, spec, await survey(hosts, spec), progress)
        limits = starting.limits_left(entry, progress.episodes.values())
        async with _models(spec, progress, None) as models:
            await _play(entry, limits, Dispatcher(models), hosts, progress)


@contextlib.asynccontextmanager
async def _models(spec: Spec, progress: Progress, local_url: str | None) -> AsyncIterator[ModelClient]:
    async with model_client(spec, progress, local_url) as models:
        with pauses.watched(progress.paused):
            yield models


@contextlib.asynccontextmanager
async def model_client(
    spec: Spec,
    progress: Progress,
    local_url: str | None = None,
    threads: int | None = None,
    dtype: str | None = None,
    more: Sequence[ModelSpec] = (),
) -> AsyncIterator[ModelClient]:
    """A client whose servers have been checked. `local_url` already serves the spec's main model.

    If that model needs a server, `dtype` is the type of its weights. `more` are wanted beside the spec's.
    """
    async with contextlib.AsyncExitStack() as stack:
        urls = {spec.model.name: local_url} if local_url else {}
        wanted = [name for name in local_names(spec, *more) if name not in urls]
        for name in wanted:  # A wrong name should not have to wait for another model to load.
            hub.check_model(name or DEFAULT_MODEL)
        for name in wanted:
            one = spec.model_copy(update={"model": ModelSpec(name=name)})
            log = f"embedded-model{len(urls) or ''}"
            server = local_model(one, progress, threads, log, dtype if name == spec.model.name else None)
            urls[name] = await stack.enter_async_context(server)
        models = ModelClient(spec.model.base_url or urls.get(spec.model.name), local=urls)
        stack.push_async_callback(models.aclose)
        with pauses.watched(progress.paused):
            every = (*spec.models.values(), *more)
            for settings in {(m.base_url, m.name, m.key_name): m for m in every}.values():
                await models.check(settings)
        yield models


def local_names(spec: Spec, *more: ModelSpec) -> list[str | None]:
    """The models that the spec gives no server for. None is the default one."""
    return list(dict.fromkeys(model.name for model in (*spec.models.values(), *more) if not model.base_url))


def local_model(
    spec: Spec,
    progress: Progress,
    threads: int | None = None,
    log: str = "embedded-model",
    dtype: str | None = None,
) -> contextlib.AbstractAsyncContextManager[str]:
    name = spec.model.name or DEFAULT_MODEL
    hub.check_model(name)
    progress.waiting(f"starting a server for {name}")
    arguments = ["model", f"--model={name}", "--port=0", "--metrics-port=0"]
    arguments += [f"--threads={threads}"] if threads else []
    arguments += [f"--dtype={dtype}"] if dtype else []
    return processes.tied_service(arguments, home() / "logs" / f"{log}.log", progress.waiting)


async def _play(
    entry: RunEntry, limits: RunLimits, operators: Dispatcher, hosts: Hosts, progress: Progress
) -> None:
    """For whoever holds the run."""
    files, run_id, spec, agents = FileJournal(), progress.run_id, entry.settings, hosting.Gateway()

    def record(now: RunEntry) -> None:
        files.save(run_id, now)
        progress.entry = now

    async def work(queue: Iterator[Started]) -> None:
        for started in queue:
            watch = progress.saw if spec.asked == 1 else None
            writer = files.reopen(started, entry.resumes) if entry.resumes else files.create(started, watch)
            driver = Driver(started, writer, operators, hosts, agents, files)
            try:
                episode = await driver.run()
            except asyncio.CancelledError:
                progress.finished(await driver.abandon(STOP_REASON_CANCELLED))
                raise
            progress.finished(episode)
            limits.count(episode)
            if reason := (episode.detail or episode.stop_reason) if episode.ends_run else limits.reached():
                raise _Halt(reason)

    record(entry)
    progress.began()
    queue = (entry.started(run_id, index) for index in range(spec.asked) if index not in progress.settled)
    clock = asyncio.timeout(limits.seconds_left if spec.limits.run_seconds else None)
    try:
        async with contextlib.aclosing(agents), clock, asyncio.TaskGroup() as workers:
            for _ in range(min(spec.concurrency, spec.asked)):
                workers.create_task(work(queue))
    except asyncio.CancelledError:
        record(entry.halted())
        raise
    except TimeoutError:
        record(entry.halted(limits.out_of_time))
    except ExceptionGroup as errors:
        first = next((e for e in errors.exceptions if not isinstance(e, _Halt)), errors.exceptions[0])
        with contextlib.suppress(JournalFailure):  # That may be what stopped it.
            record(entry.halted(one_line(first, 4000)))
        if not isinstance(first, _Halt):
            raise first from None


class _Halt(Exception):
    """Ends the other workers."""
