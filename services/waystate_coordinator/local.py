"""Training in this process, with the journal and the checkpoints in files."""

import asyncio
import contextlib
import functools
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from waystate import journal
from waystate.environments.hosting import session
from waystate.environments.hosting.hosts import Hosts
from waystate.environments.hosting.survey import survey
from waystate.errors import WaystateError
from waystate.journal.files import FileJournal
from waystate.model import hub, swapping
from waystate.model.client import ModelClient
from waystate.model.swapping import ADAPTER_PREFIX
from waystate.operators.dispatch import Dispatcher, Operators
from waystate.running import embedded
from waystate.running.progress import Progress
from waystate.running.stages import FileStage
from waystate.spec import Spec, merged
from waystate.system import resources
from waystate.training import (
    Learner,
    RankLost,
    base_model,
    check_learner,
    new_learner,
    objectives,
    outliving_ranks,
    updates,
)
from waystate.training.adapters import ServedAdapters
from waystate.training.checkpoints import Checkpoint, Checkpoints, frozen_model
from waystate.training.tasks import Tasks
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate.v1.training_pb2 import Batch
from waystate.v1.trajectory_pb2 import Reset, Started
from waystate_coordinator import loop

T = TypeVar("T")

_CLEAR_SECONDS, _RELOAD_SECONDS = 5, 300


async def train(checkpoint: Checkpoint, checkpoints: Checkpoints, progress: Progress) -> None:
    """Go on from `checkpoint`, which is kept up to date."""
    training, spec = checkpoint.training, checkpoint.training.spec
    objectives.find(training.train.objective)
    hub.check_model(training.model)
    async with contextlib.AsyncExitStack() as stack:
        hosts = await stack.enter_async_context(contextlib.aclosing(Hosts(spec.concurrency)))
        for split in dict.fromkeys((spec.split, training.held_out_split)):
            await embedded.check(spec.model_copy(update={"split": split}), hosts)
        tasks = await Tasks.of(training, functools.partial(survey, hosts))
        # Two torch processes that each take every core are far slower than two that take half.
        overlap = training.train.staleness and not spec.model.base_url
        threads = max(1, resources.cores() // 2) if overlap else None
        base = Spec.of(merged(spec.model_dump(), {"model": {"name": base_model(training)}}))
        models = await stack.enter_async_context(
            embedded.model_client(base, progress, threads=threads, dtype=check_learner(training))
        )
        weights = LocalWeights(
            checkpoint, checkpoints, lambda: new_learner(training, threads), models, progress
        )
        stack.callback(weights.close)
        progress.waiting(str(weights.learner().setup))
        stack.push_async_callback(weights.clear)
        await stack.enter_async_context(weights.adapters.kept())
        progress.began()
        await loop.train(
            checkpoints.folder.name, checkpoint, LocalStage(Dispatcher(models), hosts), weights, tasks
        )


class LocalStage(FileStage):
    def pin(self, started: Started) -> Operators:
        return self._operators

    async def preview(self, started: Started) -> Reset:
        return await session.preview(self._hosts, started)


class LocalWeights:
    def __init__(
        self,
        state: Checkpoint,
        checkpoints: Checkpoints,
        new: Callable[[], Learner],
        models: ModelClient,
        progress: Progress,
    ) -> None:
        self._state = state
        self._checkpoints = checkpoints
        self._new = new
        self._learner: Learner | None = None
        self._is_full = state.training.train.learner.weights == "full"
        self._progress = progress
        self._prefix = f"{ADAPTER_PREFIX}{journal.new_run_id()}-"
        self._adapters: dict[str, Path] = {}
        self.adapters = ServedAdapters(models, state.training.spec.model, self._prefix, self._wanted)
        self.frozen = frozen = frozen_model(state.training.model)
        if hub.base_of(frozen) == base_model(state.training):
            self.frozen = f"{self._prefix}start"
            self._adapters[self.frozen] = Path(frozen).absolute()

    def learner(self) -> Learner:
        """If there is none, one is started from the newest checkpoint."""
        if not self._learner:
            self._learner = self._new()
            if self._state.version in self._checkpoints.versions():
                self._learner.restore(self._checkpoints.path(self._state.version))
            else:
                self._checkpoints.commit(self._state, self._learner.save)
        return self._learner

    def close(self) -> None:
        if self._learner:
            self._learner.close()
        self._learner = None

    def name(self, version: int) -> str:
        return f"{self._prefix}{swapping.FULL * self._is_full}v{version}"

    async def update(self, batch: Batch) -> Mapping[str, float]:
        groups = [group.id for group in batch.groups]

        async def make(learner: Learner) -> dict[str, float]:
            made = self._state.model_copy(update={"version": batch.version, "groups": groups}, deep=True)
            made.note(
                batch.version, figures := await updates.learn(learner, made.training, batch, FileJournal())
            )
            await asyncio.to_thread(self._checkpoints.commit, made, learner.save)
            return figures

        self._state.note(batch.version, figures := await self._with_learner(make))
        self._state.version, self._state.groups = batch.version, groups
        self._progress.learned(batch.version, figures)
        return figures

    async def logprobs(self, version: int, samples: Sequence[TokenRecord], strength: float) -> list[float]:
        return await self._with_learner(
            lambda one: asyncio.to_thread(one.logprobs, *samples, strength=strength)
        )

    async def publish(self, version: int, example: ModelCall, strength: float = 1) -> list[TokenRecord]:
        self._adapters[self.name(version)] = self._checkpoints.path(version)
        await self.adapters.arrange()
        return await self.adapters.sample(
            self.name(version), example.messages, example.tokens.choices, strength
        )

    async def retire(self, below: int) -> None:
        self._adapters.pop(self.name(below - 1), None)
        await self.adapters.arrange()
        self._checkpoints.prune(below - 1)

    async def note(self, version: int, figures: Mapping[str, float]) -> None:
        self._state.note(version, figures)
        self._checkpoints.amend(self._state)
        self._checkpoints.mark_best(self._state)
        self._progress.learned(version, figures)

    async def clear(self) -> None:
        self._adapters.clear()
        with contextlib.suppress(WaystateError, TimeoutError):  # The server may be why we are leaving.
            await asyncio.wait_for(
                self.adapters.arrange(), _RELOAD_SECONDS if self._is_full else _CLEAR_SECONDS
            )

    async def _with_learner(self, work: Callable[[Learner], Awaitable[T]]) -> T:
        async def attempt() -> T:
            return await work(self._learner or await asyncio.to_thread(self.learner))

        async def lost(error: RankLost) -> None:
            self._progress.warn(f"{error}. It goes on from version {self._state.version}.")
            self.close()

        return await outliving_ranks(attempt, lost)

    async def _wanted(self) -> dict[str, Path]:
        return dict(self._adapters)
