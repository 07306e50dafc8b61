"""One run for each combination of settings, all on the same tasks."""

import asyncio
import contextlib
import itertools
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from waystate.environments.hosting.hosts import Hosts
from waystate.errors import BadInput, WaystateError
from waystate.journal.run_summary import Run
from waystate.running import embedded, launch
from waystate.running.progress import Progress
from waystate.spec import Spec
from waystate.spec.files import spec_from
from waystate.system import telemetry

MAX_RUNS = 1000


def combinations(
    base: Mapping[str, Any], settings: Sequence[Mapping[str, Any]], vary: object, *below: Mapping[str, Any]
) -> list[Spec]:
    """`settings` override even what is varied, which overrides `below`. Runs that come out the same are made once."""
    if not vary or not isinstance(vary, Mapping) or not all(isinstance(v, list) and v for v in vary.values()):
        raise BadInput("give each key to vary a list of values, such as --vary probe.policy=none,value")
    if (count := math.prod(map(len, vary.values()))) > MAX_RUNS:
        raise BadInput(f"this sweep has {count:,} runs, and the limit is {MAX_RUNS:,}")
    varied = [list(map(_layer, vary, values)) for values in itertools.product(*vary.values())]
    specs = [spec_from(base, *below, *layers, *settings) for layers in varied]
    return list({spec.model_dump_json(): spec for spec in specs}.values())


def _layer(key: str, value: object) -> Mapping[str, Any]:
    """Under the key `spec`, each value is a mapping that may change several keys together."""
    return value if key == "spec" and isinstance(value, Mapping) else {key: value}


async def sweep(
    specs: Sequence[Spec],
    server: str | None,
    jobs: int,
    progress: Progress,
    done: Callable[[Spec, Run], None],
) -> None:
    """Runs that need no model go to `jobs` processes. The others take turns, and share their model."""
    if not server:
        async with contextlib.aclosing(Hosts()) as hosts:
            for spec in specs:
                await embedded.check(spec, hosts)
    if jobs > 1 and not server and not any(spec.uses_model for spec in specs):
        with multiprocessing.get_context("spawn").Pool(min(jobs, len(specs)), _follow_parent) as pool:
            workers = multiprocessing.active_children()
            for spec, result in [(spec, pool.apply_async(_run_here, (spec,))) for spec in specs]:
                while not result.ready():
                    if not all(worker.is_alive() for worker in workers):
                        raise WaystateError(
                            "a process of the sweep was killed; if memory ran out, lower --jobs"
                        )
                    await asyncio.sleep(0.05)
                done(spec, _whole(result.get()))
        return
    async with contextlib.AsyncExitStack() as stack:
        urls: dict[str | None, str] = {}
        firsts: dict[object, Spec] = {}  # By tasks, the first run that had a model for its user.
        for spec in specs:
            if not server and spec.model.name in embedded.local_names(spec) and spec.model.name not in urls:
                await stack.aclose()
                urls = {
                    spec.model.name: await stack.enter_async_context(embedded.local_model(spec, progress))
                }
            first = firsts.get(tasks := (spec.env, spec.data, spec.split))
            played = spec.with_user_of(first) if first and first.user.model == spec.user.model else spec
            await launch.execute(played, one := Progress(), server, urls.get(spec.model.name))
            done(spec, _whole(one.run))
            if one.entry.settings.plays_user:
                firsts.setdefault(tasks, spec)


def _whole(run: Run) -> Run:
    if error := launch.fatal(run):
        raise error
    if not run.scored:
        raise launch.failure(run) or WaystateError(run.run)
    return run


def _run_here(spec: Spec) -> Run:
    asyncio.run(launch.execute(spec, progress := Progress(), None))
    telemetry.flush()
    return progress.run


def _follow_parent() -> None:
    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    telemetry.configure_command("sweep")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
