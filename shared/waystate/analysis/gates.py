"""What a CI job demands of a report. Each episode that was left out counts in the way that fails it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from waystate import plugins
from waystate.analysis import pairing
from waystate.analysis.comparison import measures, weight_of
from waystate.analysis.differences import Weighted
from waystate.analysis.pairing import Played
from waystate.errors import BadInput, one_line
from waystate.journal.run_summary import Run
from waystate.journal.summary import Episode

_ROUNDING = 1e-9


class Limit(NamedTuple):
    measure: str
    points: float

    @classmethod
    def parse(cls, text: str) -> Self:
        measure, _, number = text.rpartition("=")
        try:
            points = float(number.strip().removesuffix("%"))
        except ValueError:
            points = math.nan
        if not 0 <= points <= 100:
            raise BadInput(
                f"give a percentage from 0 to 100, such as 80 or f1=60, not {one_line(text, 60)!r}"
            )
        return cls(measure.strip() or "success", points)

    @classmethod
    def parse_floor(cls, text: str) -> Self:
        """0.8 is far more likely to mean 80% than to mean a gate that nearly every run passes."""
        if 0 < (limit := cls.parse(text)).points <= 1 and not text.strip().endswith("%"):
            raise BadInput(
                f"a threshold is in percent; write {100 * limit.points:g}, or else {limit.points:g}%"
            )
        return limit


@dataclass(frozen=True)
class Gate:
    floors: Sequence[Limit]
    drops: Sequence[Limit]

    def failures(self, groups: Sequence[Sequence[Played]]) -> list[str]:
        """The first run of each group is its baseline, which is held to nothing unless it stands alone."""
        found: list[str] = []
        for baseline, *others in groups:
            self._check_measures([baseline, *others])
            if self.drops and not others:
                raise BadInput(
                    f"no other run given has the environment, split and data of {baseline.run.run}, "
                    "so there is no drop to measure"
                )
            for each in others or [baseline]:
                found += [*self._under(each.run), *self._dropped(baseline, each)]
        return found

    def _check_measures(self, group: Sequence[Played]) -> None:
        figures = [measures(episode) for each in group for episode in each.run.scored]
        known = {"success", "score"}.union(*figures)
        for name, _ in (*self.floors, *self.drops):
            if name not in known:
                raise plugins.unknown("measure", name, sorted(known))
            if not all(0 <= each.get(name, 0) <= 1 for each in figures):
                raise BadInput(f"a gate needs a measure from 0 to 1, and {name} has values outside that")

    def _under(self, run: Run) -> Iterator[str]:
        for name, floor in self.floors:
            rows = [(value, weight_of(e, name)) for e in run.scored if (value := _value(e, name)) is not None]
            heaviest = max((weight for _, weight in rows), default=1)
            whole = sum(weight for _, weight in rows) + run.left_out * heaviest
            least = 100 * sum(value * weight for value, weight in rows) / (whole or 1)
            if least < floor - _ROUNDING:
                counting = f", with the {run.left_out:,} left out counted as lost" if run.left_out else ""
                yield f"{run.run}: {name} is {least:.4g}%{counting}, which is under {floor:g}%"

    def _dropped(self, baseline: Played, each: Played) -> Iterator[str]:
        """Over all the baseline's tasks, so that dropping or editing a task cannot hide its loss."""
        if not self.drops:
            return
        first, run = baseline.run, each.run
        tasks = [task for task in pairing.pair(baseline, each).tasks if task.before]
        unplayed = first.asked - sum(max(len(task.before), first.repeats) for task in tasks)
        has_gaps = first.left_out or run.left_out or not all(task.after for task in tasks)
        for name, allowed in self.drops:
            heaviest = max((weight_of(e, name) for e in (*first.scored, *run.scored)), default=1)
            won, lost = Weighted(1, heaviest), Weighted(0, heaviest)
            pairs = [(won, lost)] * math.ceil(unplayed / first.repeats)
            for before, after in tasks:
                if was := _mean(before, name, first.repeats, missing=won):
                    pairs.append((was, _mean(after, name, run.repeats, missing=lost) or lost))
            old, new = (Weighted.mean(side).value for side in zip(*(pairs or [(lost, lost)]), strict=True))
            if (drop := 100 * (old - new)) > allowed + _ROUNDING:
                counting = ", with all that was left out or unpaired counted against it" if has_gaps else ""
                yield (
                    f"{run.run}: {name} is {drop:.4g} points below that of {first.run}{counting}, "
                    f"and {allowed:g} are allowed"
                )


def _value(scored: Episode, name: str) -> float | None:
    """A metric may not apply to every task. An episode with none at all never got as far as being measured."""
    return measures(scored).get(name, None if scored.metrics else 0)


def _mean(episodes: Sequence[Episode], name: str, repeats: int, *, missing: Weighted) -> Weighted | None:
    """Over a task's repeats. `missing` stands for each that was left out. None if the task has no such measure."""
    scored = [e for e in episodes if e.success is not None]
    known = [Weighted(value, weight_of(e, name)) for e in scored if (value := _value(e, name)) is not None]
    known += [missing] * (max(repeats, len(episodes)) - len(scored))
    return Weighted.mean(known) if known else None
