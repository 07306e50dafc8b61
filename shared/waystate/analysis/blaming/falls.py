"""Where the chance of success fell, and where one more fork would tell most about that.

The chance at step t is that of a fork which keeps t steps. To choose forks, it is taken to be p before some step s,
and at most half of p from s on, and Bayes' rule weighs each s. Real curves need not look like that, so a step is named
only if the forks on its two sides also differ, by a test that assumes nothing of the other steps.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from waystate.journal.intervals import wilson_interval

ROUND = 4
"""Forks that are played at once. It is fixed, so that a search repeats."""

_LIKELY, _SURE = 0.6, 0.99
_LEAST_FALL = 0.05
_STILL_OPEN = 0.2
"""With this chance before its last step, an episode was lost in that step, whatever happened earlier."""
_LEVELS = np.array([0.002, *np.arange(0.05, 1, 0.1), 0.99])
_P, _Q = np.array([(p, q) for p in _LEVELS for q in _LEVELS if q <= p / 2]).T
_PRIOR = np.where(_Q < 0.01, 10.0, 1.0)
"""A mistake that loses an episode often leaves no chance at all."""
_GOLDEN = (math.sqrt(5) - 1) / 2

Array = NDArray[np.float64]


class Fall(NamedTuple):
    mean: float
    low: float
    high: float


@dataclass
class Trials:
    """The wins and losses of the forks at each step. At the step after those, the episode is lost for certain."""

    won: Array
    lost: Array

    @classmethod
    def none(cls, steps: int) -> "Trials":
        return cls(np.zeros(steps), np.zeros(steps))

    def count(self, step: int, success: bool) -> None:
        (self.won if success else self.lost)[step] += 1

    def chance(self, step: int) -> tuple[float, float, float]:
        """With its 95% interval."""
        if step == len(self.won):
            return 0, 0, 0
        total = self.won[step] + self.lost[step]
        return (self.won[step] / total, *wilson_interval(self.won[step], total)) if total else (0, 0, 1)

    def fall(self, step: int) -> Fall:
        """From the step before to this one, with Newcombe's 95% interval for a difference of two shares."""
        (p, p_low, p_high), (q, q_low, q_high) = self.chance(step - 1), self.chance(step)
        return Fall(
            p - q, p - q - math.hypot(p - p_low, q_high - q), p - q + math.hypot(p_high - p, q - q_low)
        )

    def culprit(self) -> int | None:
        """The step that the evidence singles out, if there is one."""
        if not self.won.any():
            return None
        if self.fall(last := len(self.won)).low >= _STILL_OPEN:
            return last
        weights = self._posterior().sum(axis=1)
        step = int(weights.argmax()) + 1
        return step if weights.max() >= _SURE and self.fall(step).low >= _LEAST_FALL else None

    def suspects(self) -> tuple[int, int]:
        """The first and the last step of the range that holds the fall, at 95%."""
        ends = np.searchsorted(self._posterior().sum(axis=1).cumsum(), [0.025, 0.975])
        return int(ends[0]) + 1, int(ends[1]) + 1

    def next_round(self, played: int) -> list[int]:
        """The steps to fork at."""
        steps = len(self.won)
        if (
            not self.won.any()
        ):  # Only step 0 is sure to come before the fall. The golden ratio spreads the rest evenly.
            return [0, *(int((played + n) * _GOLDEN % 1 * steps) for n in range(1, ROUND))]
        weights = (joint := self._posterior()).sum(axis=1)
        step = int(weights.argmax()) + 1
        if self.chance(steps - 1)[0] > 1.5 * _STILL_OPEN:
            best = [steps - 1]
        elif weights.max() >= _LIKELY and self.fall(step).low < _LEAST_FALL:
            best = [step - 1, min(step, steps - 1)]
        else:
            best = np.argsort(-_information(joint), kind="stable")[:2].tolist()
        return (best * ROUND)[:ROUND]

    def _posterior(self) -> Array:
        """Row s - 1 is for a fall at step s, and there is a column for each pair of p and q."""
        won, lost = self.won.cumsum()[:, None], self.lost.cumsum()[:, None]
        logs = (
            won * np.log(_P)
            + lost * np.log1p(-_P)
            + (won[-1] - won) * np.log(_Q)
            + (lost[-1] - lost) * np.log1p(-_Q)
        )
        weights: Array = _PRIOR * np.exp(logs - logs.max())
        return weights / float(weights.sum())


def _information(joint: Array) -> Array:
    """For each step, the mutual information between the result of a fork there and the place of the fall."""
    weights = joint.sum(axis=1) + 1e-300
    p, q = joint @ _P / weights, joint @ _Q / weights

    def expected(before: Array, after: Array) -> Array:
        gained = weights * (after - before)
        return np.asarray(weights @ before + gained.cumsum() - gained)

    return _entropy(expected(p, q)) - expected(_entropy(p), _entropy(q))


def _entropy(chance: Array) -> Array:
    chance = chance.clip(1e-9, 1 - 1e-9)
    return np.asarray(-chance * np.log(chance) - (1 - chance) * np.log1p(-chance))
