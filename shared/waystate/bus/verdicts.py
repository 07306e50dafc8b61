"""Whether a canary is as good as the stable variant. Nothing here does I/O.

Repeats of a task tend to agree, so they say little of the other tasks. Each task counts once for each variant.

The figures are looked at again after every few episodes. An ordinary 95% interval would sooner or later exclude the
truth by chance, so these are confidence sequences, which hold at all times at once.
"""

import math
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

LEAST_TASKS = 20
"""For each variant. With fewer, a mean is too far from normal for the intervals to hold."""

_ALPHA = 0.05
_USUAL_DIFFERENCE, _USUAL_LOG_RATIO = 0.15, 0.5
"""The intervals find differences of about these sizes soonest."""


class Rule(BaseModel):
    model_config = ConfigDict(frozen=True)

    margin: float = 10
    """Percentage points of success, and of errors, within which the canary must be shown to be."""
    slowdown: float = 2
    """How many times as long as the stable variant's its calls may take."""


class Counts(BaseModel):
    """The episodes of one variant: the first that it played of each task."""

    episodes: int = 0
    scored: int = 0
    won: int = 0
    errors: int = 0
    """Episodes that got no score, or in which the stable variant had to take over a call."""
    logs: float = 0
    squares: float = 0
    """The sum of the logarithm of each episode's mean seconds for a call, and the sum of its square."""

    @classmethod
    def of(cls, success: bool | None, fell_back: bool, seconds: float) -> Self:
        return cls(
            episodes=1,
            scored=success is not None,
            won=bool(success),
            errors=fell_back or success is None,
            logs=math.log(seconds),
            squares=math.log(seconds) ** 2,
        )

    def __add__(self, other: "Counts") -> "Counts":
        return Counts(**{name: value + getattr(other, name) for name, value in self})


class Measure(BaseModel):
    stable: float
    canary: float
    low: float
    high: float
    """With `low`, the interval of the canary's figure less the stable one's. For seconds, of their ratio."""


class Evidence(BaseModel):
    success: Measure
    errors: Measure
    seconds: Measure
    """Of a call: the geometric mean over episodes."""


class Verdict(NamedTuple):
    action: Literal["promote", "rollback"]
    reason: str


def evidence(stable: Counts, canary: Counts) -> Evidence | None:
    if min(stable.episodes, canary.episodes) < LEAST_TASKS:
        return None
    return Evidence(
        success=_shares((stable.won, stable.scored), (canary.won, canary.scored)),
        errors=_shares((stable.errors, stable.episodes), (canary.errors, canary.episodes)),
        seconds=_times(stable, canary),
    )


def verdict(found: Evidence, rule: Rule) -> Verdict | None:
    """None while the intervals allow both a canary that is worse and one that is not."""
    success, errors, seconds, margin = found.success, found.errors, found.seconds, rule.margin / 100
    if success.high < 0:
        return Verdict("rollback", f"it won {success.canary:.0%} of tasks, against {success.stable:.0%}")
    if errors.low > 0:
        return Verdict("rollback", f"{errors.canary:.0%} of tasks had errors, against {errors.stable:.0%}")
    if seconds.low > rule.slowdown:
        return Verdict("rollback", f"its calls took {seconds.canary / seconds.stable:.1f} times as long")
    if success.low > -margin and errors.high < margin and seconds.high < rule.slowdown:
        return Verdict("promote", f"it won {success.canary:.0%} of tasks, against {success.stable:.0%}")
    return None


def radius(variance: float, usual: float) -> float:
    """Half the width of Robbins's normal-mixture confidence sequence, for an estimate with that variance."""
    spread = variance + usual**2
    return math.sqrt(variance * spread / usual**2 * math.log(spread / (variance * _ALPHA**2)))


def _shares(*counts: tuple[int, int]) -> Measure:
    """As Agresti and Caffo do, each share gets one more of either outcome, so that none has a variance of 0."""
    stable, canary = (part / max(whole, 1) for part, whole in counts)
    adjusted = [((part + 1) / (whole + 2), whole + 2) for part, whole in counts]
    half = radius(sum(share * (1 - share) / size for share, size in adjusted), _USUAL_DIFFERENCE)
    centre = adjusted[1][0] - adjusted[0][0]
    return Measure(stable=stable, canary=canary, low=max(centre - half, -1), high=min(centre + half, 1))


def _times(*counts: Counts) -> Measure:
    stable, canary = (each.logs / each.episodes for each in counts)
    variance = sum((c.squares - c.logs**2 / c.episodes) / (c.episodes - 1) / c.episodes for c in counts)
    half = radius(max(variance, 1e-12), _USUAL_LOG_RATIO)
    low, high = math.exp(canary - stable - half), math.exp(canary - stable + half)
    return Measure(stable=math.exp(stable), canary=math.exp(canary), low=low, high=high)
