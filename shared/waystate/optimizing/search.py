"""gepa keeps the prompts that are best at some task, and chooses which to rewrite. This plays and rewrites for it."""

import math
import random
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gepa.api import optimize
from gepa.core.adapter import EvaluationBatch, GEPAAdapter
from gepa.core.state import GEPAState

from waystate import journal
from waystate.analysis.blaming import search as blaming
from waystate.errors import BadInput, WaystateError
from waystate.journal.run_summary import Run
from waystate.journal.stores import Stores
from waystate.journal.summary import Episode
from waystate.model import prompts
from waystate.optimizing import bridge, texts
from waystate.optimizing.budget import Budget
from waystate.optimizing.history import Candidate, Recorder, Result, Trial
from waystate.optimizing.playing import Player
from waystate.optimizing.rewriting import Attempt, NoRewrite, Rewriter, prompt_in, words_before
from waystate.optimizing.settings import Optimizing
from waystate.optimizing.tasks import Part
from waystate.optimizing.texts import Texts
from waystate.running import launch
from waystate.running.forking import Parent
from waystate.running.progress import Progress
from waystate.running.staging import Opened

_RANKING_SHARE = 10
"""Ranking one candidate takes a tenth of the budget."""
_LEAST_RANKED = 6
_FRUITLESS = 12
"""The rewrites in a row that are not kept, after which the search ends."""


class _Spent(Exception):
    """The money ran out sooner than was expected."""


@dataclass
class Search:
    job: Optimizing
    opened: Opened
    stores: Stores
    player: Player
    budget: Budget
    progress: Progress
    recorder: Recorder
    run_id: str
    part: Part
    unseen: Collection[str]
    """The digests of the held-out tasks, since another row or seed may be the very same task."""
    improved: Callable[[Texts], None]
    """Told of each candidate that is the best so far."""
    stopped: str = field(default="", init=False)

    def __post_init__(self) -> None:
        settings, seeds = self.job.settings, list(self.part.seeds)
        random.Random(0).shuffle(seeds)
        self._ranking = seeds[: (size := max(_LEAST_RANKED, settings.episodes // _RANKING_SHARE))]
        # With few tasks, a rewrite is ranked on those that it learned from.
        self._learning = seeds[size:] if len(seeds) >= 2 * size else seeds
        self._batch = min(settings.batch, len(self._learning))
        self._rewriter = Rewriter(self.opened.models, self.job.rewriter, self.budget)
        self._known: dict[tuple[tuple[str, ...], int], Episode] = {}
        self._kept: list[Texts] = []
        self._numbers: list[int] = []
        """Those of the kept candidates."""
        self._tried: Candidate | None = None
        """The one whose fate is open."""
        self._indexes = self._leader = self._last_kept = self._without_loss = 0

    async def best(self, first: Texts) -> Texts:
        self._best, self._tried = first, Candidate(number=0, texts=first)
        self._record(self._tried)

        def search(wait: bridge.Wait) -> None:
            optimize(
                first,
                self._learning,
                self._ranking,
                adapter=_Adapter(self, wait),
                reflection_minibatch_size=self._batch,
                stop_callbacks=lambda state: wait(lambda: self._is_over(state)),
                logger=_Silent(),
                track_best_outputs=False,
            )

        try:
            await bridge.drive(search)
        except _Spent:
            self.stopped = "optimize.cost is spent"
        return self._best

    async def play(self, candidate: Texts, seeds: Sequence[int]) -> list[Episode]:
        """A task is played only once with each candidate, unless it could not be scored."""
        key, spec = tuple(candidate.values()), self.player.spec_with(candidate, self.part, "search")
        new = [s for s in dict.fromkeys(seeds) if not (e := self._known.get((key, s))) or e.success is None]
        first, self._indexes = self._indexes, self._indexes + len(new)
        played = await self.player.play(self.run_id, first, spec, ((seed, 0) for seed in new))
        if len(played) < len(new):
            raise _Spent
        self._known |= {(key, episode.seed): episode for episode in played}
        found = [self._known[key, seed] for seed in seeds]
        if len(found) > 1 and all(e.success is None and prompts.FAILED not in e.detail for e in found):
            raise launch.failure(Run(run=self.run_id, episodes=found)) or WaystateError(self.run_id)
        if tried := self._tried:
            is_ranked = tried.parent is None or bool(tried.batch.results)
            setattr(tried, "ranking" if is_ranked else "batch", self._trial(found))
        self._record(tried)
        return found

    def score(self, episode: Episode) -> float:
        if episode.task_digest in self.unseen:  # Or the held-out tasks would choose the text.
            return 0
        return 1.0 if episode.success else min(episode.score or 0, 0.99)

    def _trial(self, played: Sequence[Episode]) -> Trial:
        return Trial(
            results=[
                Result(
                    episode=e.id, task=e.instance or f"seed {e.seed}", score=self.score(e), outcome=e.outcome
                )
                for e in played
            ]
        )

    def _record(self, changed: Candidate | None) -> None:
        self.recorder.whole.episodes, self.recorder.whole.cost = self.budget.episodes, self.budget.whole_cost
        self.recorder.save(changed)

    async def rewrite(self, candidate: Texts, key: str, played: Sequence[Episode]) -> Texts:
        fair = {e.id: e for e in played if e.success is not None and e.task_digest not in self.unseen}
        losses = [episode for episode in fair.values() if not episode.success]
        if not losses:
            return {}
        self._without_loss = 0
        shown = [*[episode for episode in fair.values() if episode.success][:1], *losses]
        attempts = [Attempt(e, journal.outline_of(await self.stores.records(e.id))) for e in shown]
        await self._blame(attempts[-len(losses) :])
        parent = self._numbers[self._kept.index(candidate)]
        tried = Candidate(
            number=self._rewriter.calls + 1, parent=parent, key=key, parent_batch=self._trial(played)
        )
        try:
            tried.reply = await self._rewriter.rewrite(key, candidate[key], attempts)
            new = prompt_in(tried.reply)
            tried.texts, tried.reply = candidate | {key: new}, words_before(new, tried.reply)
            self._check(candidate, key, new)
        except NoRewrite as error:
            self.progress.waiting(f"rewrite {tried.number} cannot be used: {error}")
            tried.verdict, tried.problem = "unusable", str(error)
        self._record(tried)
        self._tried = None if tried.problem else tried
        return {} if tried.problem else {key: new}

    def _check(self, candidate: Texts, key: str, new: str) -> None:
        try:
            texts.check(key, new, candidate, self.job.spec)
        except BadInput as error:
            raise NoRewrite(str(error)) from None
        # Its episodes are all known, so it would be kept again and again at no cost to the budget.
        if candidate | {key: new} in self._kept:
            raise NoRewrite("an earlier one was the same")

    async def _blame(self, losses: Sequence[Attempt]) -> None:
        """Of the one loss that is least clear as it stands. In an episode of one step there is nothing to find."""
        lost = max(losses, key=lambda each: (not each.episode.explanation, each.episode.steps))
        spec, name = self.job.spec, lost.episode.id
        if lost.episode.steps < 2 or not self.budget.allows_forks(self._batch + len(self._ranking)):
            return
        if spec.own_agent and spec.agent_options.replay != "exact":
            return
        try:
            await Parent.read(self.stores, name)
        except BadInput:  # Its environment cannot be replayed.
            return
        forks, most = Progress(), self.job.settings.forks
        found = await blaming.examine(self.opened, self.stores, name, [name], {}, forks, most)
        for fork in forks.episodes.values():
            self.progress.finished(fork)
            self.budget.count(fork)
        lost.blame = next(iter(found.episodes), None)

    async def _is_over(self, state: GEPAState[Episode, int]) -> bool:
        """Asked before each round."""
        scores, rewrites = state.program_full_scores_val_set, self._rewriter.calls
        tried, self._tried = self._tried, None
        if tried:
            tried.verdict = "kept" if len(scores) > len(self._kept) else "dropped"
        if tried and tried.verdict == "kept":
            self._numbers.append(tried.number)
            self._kept, self._last_kept = list(state.program_candidates), rewrites
            which = f"rewrite {rewrites}" if rewrites else "the spec as it is"
            self.progress.waiting(f"{which} scores {scores[-1]:.0%} on {len(self._ranking)} training tasks")
            # It has beaten its parent on a batch, which settles a tie. An agent that seldom loses gains only so.
            lead, parent = scores[-1] - scores[self._leader], state.parent_program_for_candidate[-1][0]
            if lead > 0 or (lead == 0 and parent == self._leader):
                self._leader, self._best = len(scores) - 1, dict(state.program_candidates[-1])
                self.improved(self._best)
                self.recorder.whole.best = tried.number
        self._record(tried)
        self._without_loss += 1
        if setting := self.budget.lacking(2 * self._batch + len(self._ranking)):
            self.stopped = f"{setting} has no room for another rewrite"
        elif rewrites - self._last_kept >= _FRUITLESS:
            self.stopped = f"{_FRUITLESS} rewrites in a row did not help"
        elif self._without_loss > 2 * math.ceil(len(self._learning) / self._batch):
            self.stopped = "no loss is left to learn from"
        return bool(self.stopped)


class _Adapter(GEPAAdapter[int, Episode, Episode]):
    """A task is its seed. An episode that was not scored counts as 0 here, and is shown to no model."""

    def __init__(self, search: Search, wait: bridge.Wait) -> None:
        self._search, self._wait = search, wait
        self.propose_new_texts = self._propose

    def evaluate(
        self, batch: list[int], candidate: Texts, capture_traces: bool = False
    ) -> EvaluationBatch[Episode, Episode]:
        played = self._wait(lambda: self._search.play(candidate, batch))
        return EvaluationBatch(played, list(map(self._search.score, played)), played)

    def make_reflective_dataset(
        self,
        candidate: Texts,
        eval_batch: EvaluationBatch[Episode, Episode],
        components_to_update: list[str],
    ) -> Mapping[str, Sequence[Mapping[str, Any]]]:
        return {key: [{"episode": each} for each in eval_batch.outputs] for key in components_to_update}

    def _propose(
        self,
        candidate: Texts,
        reflective_dataset: Mapping[str, Sequence[Mapping[str, Any]]],
        components_to_update: list[str],
    ) -> Texts:
        (key,) = components_to_update
        played = [record["episode"] for record in reflective_dataset[key]]
        return self._wait(lambda: self._search.rewrite(candidate, key, played))


class _Silent:
    def log(self, message: str) -> None:
        pass
