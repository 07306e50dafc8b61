"""Two agents whose true difference is known, and how often the paired interval holds it."""

import functools
import math

import numpy as np

from waystate.analysis.differences import paired


@functools.cache
def of_counts(gains, losses, n):
    """The interval when the second run alone wins `gains` of n tasks, and the first alone wins `losses`."""
    return paired([0] * gains + [1] * losses + [0] * (n - gains - losses), [1] * gains + [0] * (n - gains))


def covered_in_wins(dice, n, gain, loss, trials):
    """`gain` and `loss` are the chances that only the second agent wins a task, and that only the first does."""
    counts = dice.multinomial(n, [gain, loss, max(0, 1 - gain - loss)], trials).tolist()
    return np.mean([_holds(of_counts(gains, losses, n), gain - loss) for gains, losses, _ in counts])


def disagreements(first, second, correlation):
    """The gain and the loss of two success rates. `correlation` is a share of the most that the rates allow."""
    extreme = min(first, second) if correlation > 0 else max(0, first + second - 1)
    both = first * second + abs(correlation) * (extreme - first * second)
    return max(0, second - both), max(0, first - both)


def covered(dice, n, draw, trials):
    """`draw(dice, n)` gives each agent's value on n tasks, and the true difference."""
    samples = (draw(dice, n) for _ in range(trials))
    return np.mean([_holds(paired(was.tolist(), now.tolist()), truth) for was, now, truth in samples])


def _holds(found, truth):
    return found.low - 1e-9 <= truth <= found.high + 1e-9


def _mixed(dice, n, shared, first, second):
    """On a share of the tasks the second agent is just like the first."""
    return first, np.where(dice.random(n) < shared, first, second)


def partial(first, second, spread, shared):
    def draw(dice, n):
        scores = (dice.beta(mean * spread, (1 - mean) * spread, n) for mean in (first, second))
        return *_mixed(dice, n, shared, *scores), (1 - shared) * (second - first)

    return draw


def repeated(first, second, spread, shared, repeats):
    def draw(dice, n):
        *chances, truth = partial(first, second, spread, shared)(dice, n)
        return *(dice.binomial(repeats, chance) / repeats for chance in chances), truth

    return draw


def rare_collapse(chance):
    """A little better on nearly every task, and a score of 0 on the others."""

    def draw(dice, n):
        first = dice.uniform(0.85, 0.95, n)
        return first, (first + 0.05) * (dice.random(n) >= chance), 0.95 * (1 - chance) - 0.9

    return draw


def counted(first, second, shared):
    def draw(dice, n):
        counts = (dice.poisson(mean, n) for mean in (first, second))
        return *_mixed(dice, n, shared, *counts), (1 - shared) * (second - first)

    return draw


def skewed(sigma, factor, shared):
    def draw(dice, n):
        values = (scale * dice.lognormal(3, sigma, n) for scale in (1, factor))
        return *_mixed(dice, n, shared, *values), (1 - shared) * (factor - 1) * math.exp(3 + sigma**2 / 2)

    return draw
