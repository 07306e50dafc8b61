"""How far a success rate can be trusted."""

import math
import statistics
from collections.abc import Hashable, Sequence


def effective_size(tasks: Sequence[Hashable], values: Sequence[float]) -> float:
    """How many independent episodes would tell as much as these, some of which share a task.

    It is their variance over the cluster-robust variance of their mean, kept between the number of tasks and the
    number of episodes.
    """
    mean, residuals = statistics.fmean(values), dict.fromkeys(tasks, 0.0)
    for task, value in zip(tasks, values, strict=True):
        residuals[task] += value - mean
    clusters, variance = len(residuals), statistics.pvariance(values, mean)
    if clusters == 1 or not variance:
        return clusters
    of_mean = clusters / (clusters - 1) * sum(r * r for r in residuals.values()) / len(values) ** 2
    return min(max(variance / of_mean, clusters), len(values)) if of_mean else len(values)


def left_out_range(won: float, scored: float, left_out: float) -> tuple[float, float] | None:
    """A rate if all that was left out is lost, and if all of it is won. None if nothing was left out."""
    whole = scored + left_out
    return (won / whole, (won + left_out) / whole) if left_out else None


def wilson_interval(wins: float, total: float) -> tuple[float, float]:
    """The 95% interval of a success rate."""
    z = statistics.NormalDist().inv_cdf(0.975)
    centre = (wins + z**2 / 2) / (total + z**2)
    half = z * math.sqrt(wins * max(total - wins, 0) / total + z**2 / 4) / (total + z**2)
    return max(0.0, centre - half), min(1.0, centre + half)
