"""From a spec to a better one: the held-out tasks, the search, and the held-out tasks again."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from waystate import plugins
from waystate.analysis import comparison
from waystate.analysis.differences import Difference
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.survey import survey
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.optimizing import history, tasks, texts
from waystate.optimizing.budget import Budget
from waystate.optimizing.playing import Player
from waystate.optimizing.settings import Optimizing
from waystate.running import embedded, own_servers, remote, staging, starting
from waystate.running.progress import Progress
from waystate.running.stages import first_error
from waystate.spec import merged
from waystate.spec.runs import RunEntry
from waystate.training.results import write_spec
from waystate.training.tasks import naming
from waystate.v1.training_pb2 import SurveyResponse


class Optimized(BaseModel):
    id: str
    """Under which the console shows what was tried."""
    before: float
    after: float
    """Both are the success on the held-out tasks that were scored."""
    before_range: tuple[float, float] | None
    after_range: tuple[float, float] | None
    """If some were not, the success had they all been lost, and all won."""
    difference: Difference | None
    """Task by task. None if nothing was changed."""
    spec: Path
    """It plays the held-out tasks."""
    texts: dict[str, str]
    """Those that were changed, by key."""
    stopped: str
    """Why the search ended."""
    search: str
    """The id of its run."""
    episodes: int
    """Of the search, with its forks."""
    cost: float | None
    """Of everything together. None unless every model has a price."""
    report: comparison.Report
    """The held-out runs, side by side."""


def spec_path(progress: Progress) -> Path:
    """From the first improvement on, it holds the best so far."""
    return history.folder(progress.run_id) / "spec.yaml"


async def optimize(
    stores: Stores, values: Mapping[str, Any], progress: Progress, server: str | None
) -> Optimized:
    with plugins.needs_extra("optimize"):
        from waystate.optimizing.search import Search

    job, bus = Optimizing.of(values), stores.bus if server else None
    if bus and not job.rewriter.base_url:
        raise BadInput(
            "the rewriting model is called from here and not from the bus; set optimize.model.base_url"
        )
    async with contextlib.aclosing(Hosts()) as hosts:
        if bus:
            await remote.require(bus, ["runner"])
        else:
            await embedded.check(job.spec, hosts)
            own_servers.remember(job.spec)
        look = functools.partial(remote.survey, bus) if bus else functools.partial(survey, hosts)
        found: SurveyResponse = await look(job.spec)
        division = await tasks.divide(job.spec, look)
    for warning in found.warnings:
        progress.warn(warning)
    job = dataclasses.replace(job, spec=starting.with_user(job.spec, found))
    first = texts.first(job, found.instructions if found.HasField("instructions") else None)
    budget, path = Budget(job.settings), spec_path(progress)
    progress.waiting(str(division))

    def changed(candidate: texts.Texts) -> texts.Texts:
        return {key: text for key, text in candidate.items() if text != first[key]}

    def save(candidate: texts.Texts) -> None:
        held_out = naming(division.held_out.split, before.episodes)
        if isinstance(job.spec.tasks, list):
            held_out = naming(division.held_out.split, ()) | {"tasks": job.spec.tasks}
        whole = merged(job.values, texts.settings_for(changed(candidate)))
        write_spec(path, whole, held_out, for_bus=bool(bus))

    whole = history.Optimization(
        id=progress.run_id,
        name=job.spec.name,
        env=job.spec.env,
        agent=job.spec.agent,
        rewriter=job.rewriter.name
        or (f"the one at {url}" if (url := job.rewriter.base_url) else "the default one"),
        division=str(division),
    )
    async with (recorder := history.Recorder(whole)).recording():
        with first_error():
            async with staging.opened(bus, job.spec, progress, job.rewriter) as opened:
                spec = starting.with_aids(job.spec, opened.served)
                player = Player(opened.stage, spec, found.data_sha256, budget, progress, recorder)
                runs = [await player.held_out({}, division.held_out, "before")]
                before, whole.report = runs[0][1], comparison.compare(runs)
                budget.kept_back, unseen = before.asked, {each.task_digest for each in before.episodes} - {""}
                if budget.lacking(0):
                    raise BadInput(
                        "optimize.cost is too low, since the held-out tasks are played twice and cost "
                        f"{budget.cost:.3g} each time; raise it, or lower `episodes`"
                    )
                async with opened.stage.run(RunEntry(optimization=whole.id)) as run_id:
                    recorder.began("search", run_id)
                    part = division.training
                    search = Search(
                        job, opened, stores, player, budget, progress, recorder, run_id, part, unseen, save
                    )
                    best = await search.best(first)
                save(best)
                whole.detail, whole.episodes = search.stopped, budget.episodes
                if changed(best):
                    runs.append(await player.held_out(changed(best), division.held_out, "after"))
        report, after = comparison.compare(runs), runs[-1][1]
        whole.report, whole.cost = report, budget.whole_cost
    (rows,) = report.environments.values()
    return Optimized(
        id=whole.id,
        before=before.success_rate or 0,
        after=after.success_rate or 0,
        before_range=before.success_range,
        after_range=after.success_range,
        difference=rows[-1].differences.get("success"),
        spec=path,
        texts=changed(best),
        stopped=search.stopped,
        search=run_id,
        episodes=budget.episodes,
        cost=budget.whole_cost,
        report=report,
    )
