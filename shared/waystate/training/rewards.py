"""Rewards and advantages, a function for each formula."""

import itertools
import math
import statistics
from collections.abc import Hashable, Sequence

_NO_VARIANCE = 1e-9


def top_share_mean(rewards: Sequence[float], delta: float) -> float:
    """A strategy's outcome: the mean of the best ceil(delta x M) of its M episodes."""
    kept = max(1, math.ceil(round(delta * len(rewards), 9)))  # 0.28 x 25 is 7, not 7.000000000000001.
    return statistics.fmean(sorted(rewards)[-kept:])


def length_penalty(tokens: int, limit: int, free_share: float) -> float:
    """0 up to lambda x L, then linear to -1 at L."""
    free = free_share * limit
    return -min(1.0, (tokens - free) / (limit - free)) if free < tokens and free < limit else 0.0


def total(*terms: float) -> float:
    return max(-1.0, min(1.0, sum(terms)))


def recurring(situations: Sequence[Hashable]) -> list[bool]:
    """For each step, whether a later one begins as it did. What was done in between has then led nowhere."""
    last = {situation: number for number, situation in enumerate(situations)}
    return [last[situation] > number for number, situation in enumerate(situations)]


def discounted_returns(outcomes: Sequence[float], gamma: float) -> list[float]:
    """Before each step, and after the last. A step's reward is what it added to the outcome."""
    returns = [0.0]
    for before, after in reversed(list(itertools.pairwise([0.0, *outcomes]))):
        returns.append(after - before + gamma * returns[-1])
    return returns[::-1]


def advantages(rewards: Sequence[float], group: Sequence[float], min_deviation: float = 0) -> list[float]:
    """(reward - mean) / standard deviation, both of `group`. 0 where the group has no variance."""
    mean, deviation = statistics.fmean(group), max(statistics.pstdev(group), min_deviation)
    return [(reward - mean) / deviation if deviation > _NO_VARIANCE else 0.0 for reward in rewards]
