"""The paired interval. tests/benchmarks/paired_interval.py measures its coverage over a wider grid."""

import math

import numpy as np
import pytest

from samples import paired_runs as runs
from waystate.analysis.differences import paired


def test_it_agrees_with_the_normal_interval_on_a_large_sample():
    found, half = runs.of_counts(3000, 1000, 10_000), 1.96 * (0.36 / 10_000) ** 0.5
    assert (found.mean, found.low, found.high) == pytest.approx((0.2, 0.2 - half, 0.2 + half), abs=0.0003)


@pytest.mark.parametrize("losses", range(4))
def test_eight_wins_against_three_of_twelve_could_be_chance(losses):
    assert runs.of_counts(5 + losses, losses, 12).low < 0


@pytest.mark.parametrize("n", [12, 30])
def test_it_leaves_out_zero_just_when_the_exact_test_rejects(n):
    for gains in range(n + 1):
        for losses in range(n + 1 - gains):
            chance = sum(math.comb(gains + losses, k) for k in range(losses + 1)) / 2 ** (gains + losses)
            assert (runs.of_counts(gains, losses, n).low > 0) == (chance < 0.025), (gains, losses)


def test_the_formula_gives_what_drawing_the_weights_gives():
    dice = np.random.default_rng(0)
    before, after = dice.random((2, 15))
    weights, found = dice.dirichlet(np.ones(16), 100_000), paired(before.tolist(), after.tolist())
    drawn = [np.quantile(weights @ [*(after - before), end], q) for end, q in ((-1, 0.025), (1, 0.975))]
    assert [found.low, found.high] == pytest.approx(drawn, abs=0.005)


@pytest.mark.parametrize("n", [12, 30, 200])
def test_it_covers_the_true_difference(n):
    dice = np.random.default_rng(n)
    for gain, loss in ((0.01, 0), (0.1, 0), (0.05, 0.02), (0.5, 0.1), (0.25, 0.25)):
        assert runs.covered_in_wins(dice, n, gain, loss, 1500) >= 0.94, (gain, loss)
    for draw in (runs.rare_collapse(0.02), runs.repeated(0.3, 0.7, 0.3, 0.9, 4), runs.counted(5, 8, 0)):
        assert runs.covered(dice, n, draw, 150) >= 0.94


@pytest.mark.parametrize("n", [12, 60])
@pytest.mark.parametrize("same_weights", [True, False])
def test_it_covers_the_true_difference_of_weighted_means(n, same_weights):
    """One task in seven weighs ten times as much, and the second agent is worse at those alone."""
    dice, held = np.random.default_rng(n), []
    for _ in range(300):
        heavy = dice.random(n) < 1 / 7
        before, after = dice.random(n) < 0.6, dice.random(n) < np.where(heavy, 0.2, 0.7)
        weights = [np.where(heavy, most, 1).tolist() for most in (10, 10 if same_weights else 4)]
        share = 10 / 16 if same_weights else 4 / 10
        found = paired((1 * before).tolist(), (1 * after).tolist(), *weights)
        held.append(found.low <= 0.2 * share + 0.7 * (1 - share) - 0.6 <= found.high)
    assert np.mean(held) >= 0.94
