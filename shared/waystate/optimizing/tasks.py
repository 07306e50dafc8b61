"""Which tasks the prompts are judged by, and which they learn from. The first are those that the spec names."""

import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from waystate.errors import BadInput
from waystate.spec import ALL, Spec
from waystate.training.settings import EvaluationSpec
from waystate.training.tasks import FAR_SEED, TESTS, TRAIN, Survey, count, set_aside, split_to_test

_MADE_UP = 1000
"""The tasks to learn from, where there is one for every seed."""


class Part(NamedTuple):
    split: str | None
    seeds: Sequence[int]


class Division(NamedTuple):
    training: Part
    held_out: Part

    def __str__(self) -> str:
        def told(part: Part) -> str:
            return (
                f"{len(part.seeds):,} task{'s' * (len(part.seeds) != 1)}"
                + f" of the split {part.split}" * bool(part.split)
            )

        return f"learning from {told(self.training)}, and holding out {told(self.held_out)}"


async def divide(spec: Spec, survey: Survey) -> Division:
    trained, split = await count(survey, spec, TRAIN), spec.split
    if trained and split in (None, TRAIN) and not isinstance(spec.tasks, list):
        split = await split_to_test(survey, spec) or TRAIN
    is_apart, size = bool(trained) and split not in (None, TRAIN), await count(survey, spec, split)
    most = spec.episodes if "episodes" in spec.model_fields_set else EvaluationSpec().episodes
    most = size if spec.tasks == ALL else most
    held: Sequence[int] = range(spec.seed, spec.seed + min(most, size or most))
    if isinstance(spec.tasks, list):
        held = list((await survey(spec)).seeds)
    elif size and not is_apart:
        held = set_aside(size, most)
    if is_apart:
        return Division(Part(TRAIN, range(trained)), Part(split, held))
    if trained and split is None:  # The spec lists its tasks, and their split may have other tests.
        for name in (TRAIN, *TESTS):
            with contextlib.suppress(BadInput):  # That split does not have them all.
                seeds = (await survey(spec.model_copy(update={"split": name}))).seeds
                if others := sorted(set(range(trained)) - set(seeds if name == TRAIN else ())):
                    return Division(Part(TRAIN, others), Part(split, held))
    if not (rest := sorted(set(range(size) or range(FAR_SEED, FAR_SEED + _MADE_UP)) - set(held))):
        raise BadInput(f"all {size} tasks would be held out, which leaves none to learn from; add tasks")
    return Division(Part(split, rest), Part(split, held))
