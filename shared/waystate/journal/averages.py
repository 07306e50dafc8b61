"""The figures of many episodes as means, with their intervals."""

import statistics
from collections.abc import Container, Mapping, Sequence

from pydantic import BaseModel

from waystate.journal.intervals import effective_size, left_out_range, wilson_interval
from waystate.journal.summary import Episode, task_of

_LABELS = frozenset({"seed", "repeat", "ends_run", "forked_at", "update"})
"""Numbers that measure nothing."""


class Estimate(BaseModel):
    mean: float
    episodes: int = 0
    """Those that have the metric."""
    low: float | None
    high: float | None
    """With `low`, the 95% Wilson interval, which errs wide for partial credit. None for values outside 0 to 1."""
    range: tuple[float, float] | None = None
    """If episodes were left out, the mean with 0 for each of them, and with 1."""


class Breakdown(BaseModel):
    """A benchmark's metrics over the scored episodes of one split, or of one type of task in it."""

    split: str
    task_type: str | None
    """None for the whole split."""
    episodes: int
    values: dict[str, Estimate]


def ratio(part: float, whole: float) -> float | None:
    return part / whole if whole else None


def mean_figures(episodes: Sequence[Episode]) -> dict[str, float]:
    """Each figure, over the episodes that have it."""
    return means([{k: v for k, v in e if isinstance(v, int | float) and k not in _LABELS} for e in episodes])


def mean_accuracy_by_type(episodes: Sequence[Episode]) -> dict[str, float]:
    return means([episode.belief_accuracy_by_type for episode in episodes])


def means(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    names = dict.fromkeys(name for row in rows for name in row)
    return {name: statistics.fmean(row[name] for row in rows if name in row) for name in names}


def estimates(
    scored: Sequence[Episode], left_out: int = 0, amounts: Container[str] = ()
) -> dict[str, Estimate]:
    """Each metric, over the episodes that have it. `score` and `success` are there unless a benchmark has its own.

    `amounts` are known not to be shares, even if these episodes have them between 0 and 1.
    """
    columns: dict[str, list[tuple[Episode, float, float]]] = {}
    for e in scored:
        plain = {"score": e.score or 0, "success": bool(e.success)} if e.scorer or not e.metrics else {}
        for name, value in (e.metrics | plain).items():
            columns.setdefault(name, []).append((e, value, e.metric_weights.get(name, 1)))
    return {name: _estimate(rows, left_out, name in amounts) for name, rows in sorted(columns.items())}


def _estimate(rows: Sequence[tuple[Episode, float, float]], left_out: int, is_amount: bool) -> Estimate:
    episodes, values, weights = zip(*rows, strict=True)
    mean, weight = statistics.fmean(values, weights), sum(weights)
    if is_amount or not all(0 <= value <= 1 for value in values):
        return Estimate(mean=mean, episodes=len(rows), low=None, high=None)
    low, high = interval_of(episodes, values, weights)
    ends = left_out_range(mean * weight, weight, left_out * max(weights))
    return Estimate(mean=mean, episodes=len(rows), low=low, high=high, range=ends)


def interval_of(
    episodes: Sequence[Episode], values: Sequence[float], weights: Sequence[float]
) -> tuple[float, float]:
    """More episodes than there are tasks repeat them too. Forks are of one task, and tell only of that."""
    mean, size = statistics.fmean(values, weights), float(len(values))
    tasks = [episode.id if episode.parent else task_of(episode)[0] for episode in episodes]
    if len(set(tasks)) < len(tasks):
        size = effective_size(tasks, values)
    return wilson_interval(mean * size, size)
