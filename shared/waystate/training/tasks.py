"""Which tasks are trained on, and which are held out. No task is both."""

import functools
import random
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, Self

from waystate.errors import BadInput
from waystate.journal.summary import Episode
from waystate.spec import ALL, Spec
from waystate.training.settings import Training
from waystate.v1.training_pb2 import SurveyResponse

Survey = Callable[[Spec], Awaitable[SurveyResponse]]

TRAIN, TESTS = "train", ("test", "dev", "validation", "valid", "val", "eval")
"""The usual names of splits."""
FAR_SEED = 500_000_000
"""Where tasks are made up, those from here on are not the ones that a run plays."""
_SHARE = 4
"""At most one task in this many is set aside."""


async def count(survey: Survey, spec: Spec, split: str | None) -> int:
    """0 if there is no such split, or it lists no tasks. Any other fault shows in the first episode."""
    try:
        return (await survey(spec.model_copy(update={"split": split, "tasks": ALL}))).count
    except BadInput:
        return 0


async def split_to_test(survey: Survey, spec: Spec) -> str | None:
    return await anext((name for name in TESTS if await count(survey, spec, name)), None)


def naming(split: str | None, played: Sequence[Episode]) -> dict[str, Any]:
    """The settings of a run of the tasks that these episodes have played."""
    named, seeds = dict[str, Any](split=split) if split else {}, sorted({each.seed for each in played})
    if seeds and seeds[-1] - seeds[0] < len(seeds):
        return named | {"seed": seeds[0], "episodes": len(seeds)}
    ids = list(dict.fromkeys(each.instance for each in played if each.instance))
    return named | ({"tasks": ids} if ids else {})


def set_aside(count: int, most: int) -> list[int]:
    """Lists are often sorted by kind. The draw is always the same, so that runs can be compared."""
    return sorted(random.Random(0).sample(range(count), count)[: min(most, max(1, count // _SHARE))])


class Tasks:
    def __init__(self, training: Training, count: int = 0, held_out_count: int = 0) -> None:
        """The counts are those of the two splits. They are 0 where an environment makes up a task for each seed."""
        self._train, self._first, self._count = training.train, training.spec.seed, count
        evaluation, same_split = training.train.evaluation, training.held_out_split == training.spec.split
        first = evaluation.seed if evaluation.seed is not None else FAR_SEED * same_split
        self.held_out: Sequence[int] = range(first, first + min(evaluation.episodes, held_out_count or 2**30))
        """Seeds."""
        self._kept: Sequence[int] = range(count)
        if count and same_split and evaluation.episodes:
            if evaluation.seed is None:
                self.held_out = set_aside(count, evaluation.episodes)
            self._kept = sorted(set(range(count)) - {seed % count for seed in self.held_out})
            if not self._kept:
                raise BadInput(
                    f"all {count} tasks would be held out, which leaves none to train on; add tasks, "
                    "lower train.evaluation.episodes, or name another train.evaluation.split"
                )
        self._order = functools.lru_cache(maxsize=64)(self._order_in)

    @classmethod
    async def of(cls, training: Training, survey: Survey) -> Self:
        spec, held_out = training.spec, training.held_out_split
        own = await count(survey, spec, spec.split)
        if held_out == spec.split or not training.train.evaluation.episodes:
            return cls(training, own, own)
        if own and not spec.split and (await survey(spec)).count:  # Only a file of tasks is counted unasked.
            raise BadInput(
                f"without `split`, training would play every task of the file, and those of {held_out!r} too; "
                "set split to the one to train on"
            )
        return cls(training, own, await count(survey, spec, held_out))

    def seed(self, update: int, slot: int) -> int:
        """It depends on nothing else, so a run that is resumed meets the same tasks."""
        position = self._first + update * self._train.tasks + slot
        if not self._count:
            return position
        lap, place = divmod(position, len(self._kept))
        return lap * self._count + self._order(lap)[place]  # Seeds wrap around, and each has its own draws.

    def is_set_aside(self, seed: int) -> bool:
        return bool(self._count) and seed % self._count not in self._kept

    def _order_in(self, lap: int) -> Sequence[int]:
        if not self._train.shuffle:
            return self._kept
        return random.Random(f"{self._train.seed}/{lap}").sample(self._kept, len(self._kept))
