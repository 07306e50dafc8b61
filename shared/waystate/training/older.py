"""Reading the `train` sections of releases c20f56e and 9fd887f, as users wrote them and as checkpoints stored them."""

import warnings
from collections.abc import Mapping
from typing import Any

from waystate.errors import RemovedSetting
from waystate.spec import merged

_UNSTORED = {"objective": "strata", "shuffle": False, "learner": {"minibatches": 1}}
"""What a checkpoint means that is older than these keys."""
_REMOVED: dict[str, float | None] = {
    "redraws": 0,
    "reward.certified": 0,
    "reward.certified_cap": None,
    "reward.strategy_weight": 1,
    "distill.rescue": 0,
}
"""Each with the value at which it did nothing, if it did anything by itself."""


def as_stored(train: Mapping[str, Any]) -> dict[str, Any]:
    return merged(_UNSTORED, upgraded(train))


def upgraded(train: Mapping[str, Any], place: str = "") -> dict[str, Any]:
    kept = {}
    for key, value in train.items():
        if (name := f"{place}{key}") not in _REMOVED:
            kept[key] = upgraded(value, f"{name}.") if isinstance(value, Mapping) else value
        elif _has_effect(name, value):
            warnings.warn(
                f"train.{name} has been removed, and training goes on without it",
                RemovedSetting,
                stacklevel=1,
            )
    is_implied = not place and _has_effect("redraws", train.get("redraws", 0))
    return kept | ({"drop_flat": True} if is_implied else {})


def _has_effect(name: str, value: object) -> bool:
    """A number may have been written as text."""
    return _REMOVED[name] is not None and str(value).removesuffix(".0") != str(_REMOVED[name])
