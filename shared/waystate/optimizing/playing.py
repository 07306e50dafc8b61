"""Playing tasks with some texts in place of the spec's own."""

import asyncio
from collections.abc import Iterable, Iterator

from waystate.errors import BadInput, WaystateError
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode
from waystate.model import prompts
from waystate.optimizing.budget import Budget
from waystate.optimizing.history import Recorder
from waystate.optimizing.tasks import Part
from waystate.optimizing.texts import Texts, settings_for
from waystate.running import launch
from waystate.running.progress import Progress
from waystate.running.stages import Stage
from waystate.spec import Spec, merged
from waystate.spec.runs import RunEntry
from waystate.v1.trajectory_pb2 import Started


class Player:
    def __init__(
        self,
        stage: Stage,
        spec: Spec,
        data_sha256: str,
        budget: Budget,
        progress: Progress,
        recorder: Recorder,
    ) -> None:
        self._stage, self._spec, self._data = stage, spec, data_sha256
        self._budget, self._progress, self._recorder = budget, progress, recorder

    def spec_with(self, texts: Texts, part: Part, label: str) -> Spec:
        name = f"{self._spec.name or 'optimize'} ({label})"[-200:]
        own = {"name": name, "split": part.split, "tasks": None, "seed": 0, "episodes": 1}
        return Spec.of(merged(self._spec.model_dump(), settings_for(texts) | own))

    async def held_out(self, texts: Texts, part: Part, label: str) -> tuple[Spec, Run]:
        spec = self.spec_with(texts, part, label).model_copy(update={"episodes": len(part.seeds)})
        draws = ((seed, repeat) for seed in part.seeds for repeat in range(spec.repeats))
        async with self._stage.run(RunEntry(optimization=self._recorder.whole.id)) as run_id:
            self._recorder.began(label, run_id)
            self._progress.waiting(f"{label}: playing {spec.asked:,} held-out episodes as run {run_id}")
            played = await self.play(run_id, 0, spec, draws, held_out=True)
        run = Run(run=run_id, episodes=played, asked=spec.asked, repeats=spec.repeats, name=spec.name)
        if not played:
            raise BadInput("optimize.cost was spent before the held-out tasks could be played again")
        if not run.scored:
            raise launch.failure(run) or WaystateError(run_id)
        return spec, run

    async def play(
        self, run_id: str, first: int, spec: Spec, draws: Iterable[tuple[int, int]], *, held_out: bool = False
    ) -> list[Episode]:
        """Each seed and repeat, in order, from the index `first`. None starts once the money is spent."""
        played: list[Episode] = []

        async def work(queue: Iterator[tuple[int, tuple[int, int]]]) -> None:
            for index, (seed, repeat) in queue:
                if self._budget.is_overdrawn:
                    return
                started = Started(
                    run_id=run_id, index=index, seed=seed, rollout=repeat, spec=text, data_sha256=self._data
                )
                played.append(episode := await self._stage.play(started))
                self._progress.finished(episode)
                self._budget.count(episode, held_out=held_out)
                is_rewrites = not held_out and prompts.FAILED in episode.detail
                if episode.ends_run and not is_rewrites:
                    raise launch.fatal(Run(run=run_id, episodes=[episode])) or WaystateError(episode.detail)

        text, queue = spec.for_episode, enumerate(draws, first)
        async with asyncio.TaskGroup() as workers:
            for _ in range(spec.concurrency):
                workers.create_task(work(queue))
        if held_out and (error := launch.fatal(Run(run=run_id, episodes=played))):
            raise error
        return sorted(played, key=lambda episode: episode.index)
