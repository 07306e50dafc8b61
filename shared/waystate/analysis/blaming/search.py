"""Playing forks of lost episodes, a round at a time, until a step is singled out or the budget is spent."""

import asyncio
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from waystate import journal
from waystate.agent import forks
from waystate.analysis.blaming import verdicts
from waystate.errors import BadInput, Missing
from waystate.journal.run_summary import Run
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.running import launch, own_servers, staging, starting
from waystate.running.forking import Parent, bus_for
from waystate.running.progress import Progress
from waystate.running.stages import Stage, first_error
from waystate.spec import Spec, merged
from waystate.spec.checking import flat
from waystate.spec.runs import RunEntry

BUDGET, EPISODES = 100, 20

_FIRST_DRAW = 2**16
"""Past those of the parent's repeats, and of forks that a user has made."""


async def blame(
    stores: Stores,
    name: str,
    changes: Mapping[str, Any],
    progress: Progress,
    server: str | None,
    *,
    budget: int = BUDGET,
    limit: int = EPISODES,
) -> verdicts.Blames:
    """Of one episode, or of a run's first `limit` lost ones. Given the forks of an earlier call, it only reads them."""
    run_id, index = journal.parse_id(name := await stores.resolve(name))
    if index is None and (await stores.entry(run_id)).blames:
        if changes:
            raise BadInput(
                f"{run_id} holds the forks of an earlier blame; name the episode or the run that lost"
            )
        return await verdicts.read(stores, run_id)
    if min(budget, limit) < 1:
        raise BadInput("the budget of forks and the number of episodes must each be at least 1")
    lost = [stored.summary.id async for stored in stores.episodes(name, ["lost"], limit, steps=False)]
    if not lost:
        raise BadInput(
            f"{name} {'has no lost episode' if index is None else 'was not lost'}; nothing is to blame"
        )
    first = await Parent.read(stores, lost[0])
    spec, bus = first.changed(changes), await bus_for(stores, name, server)
    if bool(spec.own_agent) != first.end.is_own:
        raise BadInput(
            "your own agent and waystate's cannot go on from each other's steps; leave `agent` as it is"
        )
    if spec.own_agent and spec.agent_options.replay != "exact":
        raise BadInput(f"blame plays forks, and {name} cannot be forked yet: {forks.NOT_STARTED_AGAIN}")
    if not bus:
        own_servers.require(spec, changes)
    with first_error():
        async with staging.opened(bus, spec, progress) as opened:
            progress.began()
            return await examine(opened, stores, name, lost, changes, progress, budget, shares=bool(bus))


async def examine(
    opened: staging.Opened,
    stores: Stores,
    name: str,
    lost: Sequence[str],
    changes: Mapping[str, Any],
    progress: Progress,
    budget: int,
    *,
    shares: bool = False,
) -> verdicts.Blames:
    """The episodes `lost` of `name`, on a stage that is open. With `shares`, it is a bus that may not have them."""
    first = await Parent.read(stores, lost[0])
    spec = first.changed(changes := merged({"name": f"blame of {name}"}, _sampled(first, changes)))
    async with opened.stage.run(RunEntry(blames=name)) as progress.run_id, asyncio.TaskGroup() as workers:
        search, names = _Search(opened.stage, opened.served, spec, progress, budget), iter(lost)
        for _ in range(spec.concurrency):
            workers.create_task(search.work(stores, names, changes, shares=shares))
    return await verdicts.read(stores, progress.run_id)


def _sampled(parent: Parent, changes: Mapping[str, Any]) -> Mapping[str, Any]:
    """A greedy model would only repeat the parent."""
    model = (spec := parent.changed(changes)).models.get("realizer")
    if (
        not model
        or _varies(parent, spec, model.temperature)
        or flat(changes).keys() & {"model.temperature", "realizer.model.temperature"}
    ):
        return changes
    return merged(changes, {"realizer": {"model": {"temperature": 1}}})


def _varies(parent: Parent, spec: Spec, temperature: float | None) -> bool:
    """An own agent may have a temperature of its own, or a seed that makes its forks all alike."""
    if spec.agent_options.sampling != "agent":
        return bool(temperature)
    asked = (event.called.asked.controls for event in parent.events if event.HasField("called"))
    return all(
        (each.temperature if each.HasField("temperature") else temperature) and not each.HasField("seed")
        for each in asked
    )


class _Search:
    def __init__(self, stage: Stage, served: list[str], spec: Spec, progress: Progress, budget: int) -> None:
        self._stage = stage
        self._served = served
        self._progress = progress
        self._budget = budget
        self._room = asyncio.Semaphore(spec.concurrency)
        self._indexes = itertools.count()

    async def work(
        self, stores: Stores, names: Iterator[str], changes: Mapping[str, Any], *, shares: bool
    ) -> None:
        for name in names:
            try:
                parent = await Parent.read(stores, name)
            except (Missing, journal.Damaged) as error:
                self._progress.waiting(str(error))
                continue
            if shares:
                await parent.share(stores)
            await self._examine(parent, starting.with_aids(parent.changed(changes), self._served))

    async def _examine(self, parent: Parent, spec: Spec) -> None:
        trials, played = verdicts.no_trials(parent, spec), 0
        while trials.won.size and played < self._budget and not trials.culprit():
            steps = trials.next_round(played)[: self._budget - played]
            async with asyncio.TaskGroup() as group:
                playing = [
                    group.create_task(self._play(parent, spec, step, draw))
                    for draw, step in enumerate(steps, _FIRST_DRAW + played)
                ]
            played += len(steps)
            if not (scored := [fork for task in playing if (fork := task.result()).success is not None]):
                return
            for fork in scored:
                trials.count(fork.forked_at or 0, bool(fork.success))
            # Forks at step 0 replay nothing, so they alone could use up the budget.
            if {fork.stop_reason for task in playing if (fork := task.result()).forked_at} == {
                verdicts.MISMATCH
            }:
                return

    async def _play(self, parent: Parent, spec: Spec, step: int, draw: int) -> Episode:
        run_id = self._progress.run_id
        async with self._room:
            started = parent.fork(step, spec).started(run_id, next(self._indexes), spec.for_episode, draw)
            fork = await self._stage.play(started)
        self._progress.finished(fork)
        if fork.ends_run and (error := launch.fatal(Run(run=run_id, episodes=[fork]))):
            raise error
        return fork
