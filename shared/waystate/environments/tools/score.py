"""What a scorer makes of an answer."""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real

from waystate.calls import storable
from waystate.errors import EnvironmentCrash, one_line
from waystate.v1.world_pb2 import Observation

_EXPLANATION_CHARS = 100_000


@dataclass(frozen=True)
class Score:
    """What `score` may return in place of a number."""

    value: float
    """From 0 to 1. Only 1 is a success."""
    metrics: Mapping[str, float] = field(default_factory=dict)
    """Measures of your own. A run gives the mean of each."""
    explanation: str = ""


def verdict_of(returned: object) -> Observation:
    """The last observation of an episode, from what `score` returned."""
    score = returned if isinstance(returned, Score) else Score(_number(returned, "score"))
    value = round(_number(score.value, "a Score's value"), 9)  # Ten tenths are a success.
    metrics = {str(name): _number(each, f"the metric {name!r}") for name, each in score.metrics.items()}
    why = storable(str(score.explanation))
    return Observation(
        text="The user has your answer.",
        done=True,
        success=value == 1,
        score=value,
        reward=value,
        metrics=metrics,
        explanation=why if len(why) <= _EXPLANATION_CHARS else f"{why[:_EXPLANATION_CHARS]}…",
    )


def _number(value: object, what: str) -> float:
    if isinstance(value, Real) or type(value).__name__ == "bool":  # NumPy has a bool of its own.
        return float(value)  # type: ignore[arg-type]
    cure = "; write `await super().score(answer)`" if inspect.isawaitable(value) else ""
    raise EnvironmentCrash(f"{what} must be a number, not {one_line(repr(value), 60)}{cure}")
