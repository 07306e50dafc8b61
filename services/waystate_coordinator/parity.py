"""The parity check: a version goes live only if every server's log-probabilities are the learner's.

A young adapter moves a log-probability by less than bfloat16's rounding does, so no bound can tell whether a
server applies it. Until that has been shown, the servers are also tried on a copy that is many times as strong.
Such a copy of full weights would cost as much as a version, so there the servers' samples must show it over time.
"""

import itertools
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from waystate.errors import ModelFailure
from waystate.v1.origin_pb2 import ModelCall, TokenRecord
from waystate_coordinator.interfaces import Weights

_STRENGTHS = (8, 64, 512, 4096)
_PLAIN_EFFECT = 0.5
"""A mean change of log-probability that no rounding explains."""
_CLEARLY = 4
_STRIKES = 3
_FEW = 4
"""A sample counts as having at least this many tokens, since bfloat16 can round a single one by 0.25 and more."""


class _Gaps(NamedTuple):
    """From a server's log-probabilities for one sample to the learner's, with the adapter and without."""

    adapted: float
    base: float
    tokens: int

    @property
    def applied(self) -> bool:
        return self.base > _CLEARLY * self.adapted

    @property
    def ignored(self) -> bool:
        return self.adapted > _CLEARLY * self.base


class Parity:
    def __init__(self, weights: Weights, bound: float, *, is_full: bool = False) -> None:
        self._weights = weights
        self._bound = bound
        self._is_full = is_full
        self._strikes = 0
        """The versions in a row for which some server has answered as the start would."""
        self._shown = False
        """Whether the servers have been seen to apply an adapter of this run."""

    async def publish(self, version: int, example: ModelCall) -> float:
        """Returns the largest gap of any sample."""
        samples = await self._weights.publish(version, example)
        learned = await self._logprobs(version, samples, 1)
        gaps = [_gap(sample.logprobs, ours, _FEW) for sample, ours in zip(samples, learned, strict=True)]
        for gap in gaps:
            if not gap <= self._bound:
                raise ModelFailure(
                    f"a server's log-probabilities for version {version} are {gap:.2f} from the learner's; it has "
                    "ignored the adapter or the new weights, or serves another model or quantised weights. "
                    "If it is only rounding, raise train.parity and resume"
                )
        if version:
            base = await self._logprobs(version, samples, 0)
            found = _free_gaps(samples, learned, base)
            if self._is_full:
                self._count_strike(version, any(gaps.ignored and gaps.tokens >= 2 * _FEW for gaps in found))
            elif all(gaps.applied for gaps in found):
                self._shown = True
            elif not self._shown or any(gaps.ignored for gaps in found):
                await self._try_stronger(version, example, samples, base)
        return max(gaps)

    def _count_strike(self, version: int, is_ignored: bool) -> None:
        self._strikes = self._strikes + 1 if is_ignored else 0
        if self._strikes == _STRIKES:
            raise ModelFailure(
                f"a server has ignored the weights of versions {version + 1 - _STRIKES} to {version}, and answered "
                "as the model did before training. Check its log for what went wrong in reloading them"
            )

    async def _try_stronger(
        self, version: int, example: ModelCall, samples: list[TokenRecord], base: list[list[float]]
    ) -> None:
        for strength in _STRENGTHS:
            stronger = await self._logprobs(version, samples, strength)
            if statistics.fmean(map(_gap, stronger, base)) > _PLAIN_EFFECT:
                break
        else:  # Nothing has been learned yet, so there is nothing to ignore.
            return
        samples = await self._weights.publish(version, example, strength)
        stronger = await self._logprobs(version, samples, strength)
        found = _free_gaps(samples, stronger, await self._logprobs(version, samples, 0))
        if any(gaps.ignored and gaps.adapted > _PLAIN_EFFECT / 2 for gaps in found):
            raise ModelFailure(
                f"a server has ignored the adapter of version {version}: given a copy that is {strength} times as "
                "strong, it answered as the base model does. Check that it supports LoRA for this model"
            )
        self._shown = any(gaps.applied for gaps in found)

    async def _logprobs(self, version: int, samples: list[TokenRecord], strength: float) -> list[list[float]]:
        """The learner packs the samples together, as it does in an update."""
        values = await self._weights.logprobs(version, samples, strength)
        ends = [0, *itertools.accumulate(len(sample.sampled_ids) for sample in samples)]
        return [list(values[start:end]) for start, end in itertools.pairwise(ends)]


def _free_gaps(
    samples: list[TokenRecord], adapted: list[list[float]], base: list[list[float]]
) -> list[_Gaps]:
    """A choice may have a single token that was not forced, and one number can agree by chance."""
    return [
        _Gaps(_gap(sample.logprobs, with_adapter), _gap(sample.logprobs, without), len(sample.logprobs))
        for sample, with_adapter, without in zip(samples, adapted, base, strict=True)
        if not sample.choices
    ]


def _gap(first: Sequence[float], second: Sequence[float], least: int = 1) -> float:
    """The mean difference, over the tokens that were not forced."""
    differences = [abs(a - b) for a, b in zip(first, second, strict=True) if a or b]
    return sum(differences) / max(len(differences), least)
