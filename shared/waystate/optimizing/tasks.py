"""Which tasks the prompts are judged by, and which they learn from. The first are those that the spec names."""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, NamedTuple

from waystate.errors import BadInput
from waystate.journal.summary import Episode
from waystate.spec import ALL, Spec
from waystate.training.settings import EvaluationSpec
from waystate.training.tasks import FAR_SEED, set_aside
from waystate.v1.training_pb2 import SurveyResponse

Survey = Callable[[Spec], Awaitable[SurveyResponse]]

_TRAIN, _HELD_OUT = "train", ("test", "dev", "validation", "valid", "val", "eval")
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
            return f"{len(part.seeds):,} tasks" + f" of the split {part.split}" * bool(part.split)

        return f"learning from {told(self.training)}, and holding out {told(self.held_out)}"

    def naming(self, spec: Spec, played: Sequence[Episode]) -> dict[str, Any]:
        """The settings of a run of the held-out tasks, which these episodes have played."""
        split, seeds = self.held_out
        if isinstance(seeds, range):
            named: dict[str, Any] = {"seed": seeds.start, "episodes": len(seeds)}
        elif isinstance(spec.tasks, list):
            named = {"tasks": spec.tasks}
        else:
            named = {"tasks": list(dict.fromkeys(each.instance for each in played if each.instance))}
        return ({"split": split} if split else {}) | named


async def divide(spec: Spec, survey: Survey) -> Division:
    async def count(split: str | None) -> int:
        try:
            return (await survey(spec.model_copy(update={"split": split, "tasks": ALL}))).count
        except BadInput:  # It has no such split, or lists no tasks.
            return 0

    trained, split = await count(_TRAIN), spec.split
    if trained and split in (None, _TRAIN) and not isinstance(spec.tasks, list):
        split = await anext((name for name in _HELD_OUT if await count(name)), _TRAIN)
    is_apart, size = bool(trained) and split not in (None, _TRAIN), await count(split)
    most = spec.episodes if "episodes" in spec.model_fields_set else EvaluationSpec().episodes
    most = size if spec.tasks == ALL else most
    held: Sequence[int] = range(spec.seed, spec.seed + min(most, size or most))
    if isinstance(spec.tasks, list):
        held = list((await survey(spec)).seeds)
    elif size and not is_apart:
        held = set_aside(size, most)
    if is_apart:
        return Division(Part(_TRAIN, range(trained)), Part(split, held))
    if trained and split is None:  # The spec lists its tasks, and their split may have other tests.
        for name in (_TRAIN, *_HELD_OUT):
            with contextlib.suppress(BadInput):  # That split does not have them all.
                seeds = (await survey(spec.model_copy(update={"split": name}))).seeds
                if others := sorted(set(range(trained)) - set(seeds if name == _TRAIN else ())):
                    return Division(Part(_TRAIN, others), Part(split, held))
    if not (rest := sorted(set(range(size) or range(FAR_SEED, FAR_SEED + _MADE_UP)) - set(held))):
        raise BadInput(f"all {size} tasks would be held out, which leaves none to learn from; add tasks")
    return Division(Part(split, rest), Part(split, held))
