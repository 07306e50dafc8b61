"""How far the mean difference between two runs on the same tasks can be trusted.

The interval is Gaffke's: the Bayesian bootstrap of the differences, with one more task that went as badly (for the
upper end, as well) as a task can. That task stands for those which a small sample misses. Without it, a few tasks that
happen to agree give an interval that is far too narrow. For wins and losses it leaves out 0 when McNemar's exact test
rejects. tests/benchmarks/paired_interval.py measures how often it holds the truth.

For a metric that is not between 0 and 1, the range of the values in the two runs is taken as the metric's range.
"""

import math
import statistics
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

_Z = statistics.NormalDist().inv_cdf(0.975)
_HALVINGS = 32


class Difference(BaseModel):
    mean: float
    low: float
    high: float
    """With `low`, the 95% interval."""
    pairs: int
    """Tasks. Each counts once, with the mean of its repeats."""


class Weighted(NamedTuple):
    value: float
    weight: float

    @classmethod
    def mean(cls, some: Sequence[Self]) -> Self:
        """It weighs what one of them does on average, so that a task counts once however often it was played."""
        values, weights = zip(*some, strict=True)
        return cls(statistics.fmean(values, weights), statistics.fmean(weights))


def paired(
    before: Sequence[float],
    after: Sequence[float],
    weights_before: Sequence[float] | None = None,
    weights_after: Sequence[float] | None = None,
    *,
    known: tuple[float, float] = (0, 1),
) -> Difference:
    """`after` less `before`, task by task. A measure has the `known` range, or a wider one if its values do."""
    ends = min(*known, *before, *after), max(*known, *before, *after)
    was, now = _Side.of(before, weights_before, ends), _Side.of(after, weights_after, ends)
    changes, span = now.parts - was.parts, ends[1] - ends[0]
    return Difference(
        mean=statistics.fmean(changes),
        low=max(-span, _lower_end([*changes, now.worst - was.best])),
        high=min(span, -_lower_end([*-changes, was.worst - now.best])),
        pairs=len(changes),
    )


class _Side(NamedTuple):
    parts: NDArray[np.float64]
    """Each value, moved from the mean in proportion to its weight. Their plain mean is the weighted one, and to first
    order it varies as that does."""
    worst: float
    best: float
    """The same for one more task, as heavy as any."""

    @classmethod
    def of(cls, values: Sequence[float], weights: Sequence[float] | None, ends: tuple[float, float]) -> Self:
        mean, parts = statistics.fmean(values, weights), np.array([*values, *ends], dtype=float)
        if weights and len(set(weights)) > 1:
            shares = np.array([*weights, *[max(weights)] * 2]) / statistics.fmean(weights)
            parts = mean + shares * (parts - mean)
        return cls(parts[:-2], *parts[-2:])


def _lower_end(values: Sequence[float]) -> float:
    """The 2.5% quantile of their mean under uniformly random weights.

    Barndorff-Nielsen's saddlepoint formula gives it without the noise of drawing weights. The saddlepoint of each
    candidate weighs a value by 1 / (value - pole), for a pole below them all, so the search is for the pole.
    """
    distinct, counts = np.unique(values, return_counts=True)
    least, width = float(distinct[0]), float(distinct[-1] - distinct[0])
    if not width:
        return least
    scaled, near, far = (distinct - least) / width, 1e-12, 1e4
    for _ in range(_HALVINGS):
        gap = math.sqrt(near * far)
        heights = scaled + gap
        centre = len(values) / float(counts @ (1 / heights))
        root = math.sqrt(2 * float(counts @ np.log(heights / centre)))
        score = math.sqrt(float(counts @ (1 - centre / heights) ** 2))
        near, far = (gap, far) if root + math.log(score / root) / root > _Z else (near, gap)
    return least + width * (centre - gap)
