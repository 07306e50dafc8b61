"""What an episode's model calls cost, and which models answered them."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from waystate.v1.origin_pb2 import Origin


def call_figures(origins: Sequence[Origin]) -> dict[str, Any]:
    """By the names of their fields in an `Episode`."""
    calls = [(origin.operator, call) for origin in origins for call in origin.calls]
    costs = costs_by_operator(
        (operator, call.cost if call.HasField("cost") else None) for operator, call in calls
    )
    models: dict[str, list[str]] = {}
    for operator, model, revision in dict.fromkeys((name, call.model, call.revision) for name, call in calls):
        models.setdefault(operator, []).append(f"{model} ({revision})" if revision else model)
    cost = total_cost(costs.values())
    return {
        "cost": cost,
        "cost_by_operator": {} if cost is None else costs,
        "models": models,
        "adjustments": sorted({note for _, call in calls for note in call.adjustments}),
    }


def total_cost(costs: Iterable[float | None]) -> float | None:
    known = [cost for cost in costs if cost is not None]
    return round(math.fsum(known), 12) if known else None


def costs_by_operator(costs: Iterable[tuple[str, float | None]]) -> dict[str, float | None]:
    groups: dict[str, list[float | None]] = {}
    for operator, cost in costs:
        groups.setdefault(operator, []).append(cost)
    return {operator: total_cost(group) for operator, group in groups.items()}
