"""The `value` policy: probe when the steps that a wrong belief is expected to waste exceed a step's price."""

import math

from waystate.v1.operators_pb2 import DecideRequest
from waystate.v1.world_pb2 import Belief
from waystate_prober.score import in_plan

_PRIOR_CHANGES, _PRIOR_STEPS = 0.5, 10
_STAKE_OF_A_PLANNED_FIELD = 2.0
_LOWEST_PRICE = 0.75


def drift_rate(kind: str, request: DecideRequest) -> float:
    """Changes per step in fields of this kind, as this episode's observations and probes have shown them."""
    changes, exposure = next(((d.changes, d.exposure) for d in request.drift if d.kind == kind), (0, 0))
    return (changes + _PRIOR_CHANGES) / (exposure + _PRIOR_STEPS)


def chance_wrong(belief: Belief, request: DecideRequest) -> float:
    age = request.step - belief.verified_at
    return 1 - belief.confidence * math.exp(-drift_rate(belief.field.kind, request) * age)


def stake(belief: Belief, request: DecideRequest) -> float:
    """The agent's own figure if it gives any. Otherwise a field counts if the plan names it."""
    if request.stakes:
        return sum(stake.steps for stake in request.stakes if stake.field == belief.field.id)
    return _STAKE_OF_A_PLANNED_FIELD * bool(in_plan(belief, request))


def price(request: DecideRequest) -> float:
    """What a step is worth: little while the horizon has slack, and too much to spend once it has none."""
    slack = request.horizon - request.step - request.steps_needed
    return max(_LOWEST_PRICE, request.steps_needed / slack) if slack > 0 else math.inf


def gain(belief: Belief, request: DecideRequest) -> float:
    at_stake = stake(belief, request)
    return (at_stake and at_stake * chance_wrong(belief, request)) - price(request)
