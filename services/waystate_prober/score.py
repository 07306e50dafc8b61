"""The EnvProbe score of a belief: criticality + staleness + uncertainty + dependency."""

from waystate.v1.operators_pb2 import DecideRequest
from waystate.v1.world_pb2 import Belief
from waystate.words import names_it

THRESHOLD = 1.5
"""For all four terms."""


def criticality(belief: Belief, request: DecideRequest) -> float:
    """The task's own rating, or high if the plan names the field."""
    return 1.0 if in_plan(belief, request) else belief.field.criticality


def staleness(belief: Belief, request: DecideRequest) -> float:
    return min(1.0, (request.step - belief.verified_at) / 10)


def uncertainty(belief: Belief, request: DecideRequest) -> float:
    return 1 - belief.confidence


def dependency(belief: Belief, request: DecideRequest) -> float:
    return 0.5 * (belief.field.id in request.uses) + 0.5 * min(1.0, required_by(belief, request) / 3)


TERMS = {"c": criticality, "s": staleness, "u": uncertainty, "d": dependency}


def score(belief: Belief, request: DecideRequest, terms: str) -> float:
    return sum(term(belief, request) for letter, term in TERMS.items() if letter in terms)


def threshold(terms: str) -> float:
    return THRESHOLD * len(set(terms)) / len(TERMS)


def in_plan(belief: Belief, request: DecideRequest) -> int:
    """How many of the remaining predicates name the field's subject."""
    subject = belief.field.about[0] if belief.field.about else belief.field.id
    return sum(names_it(predicate, subject) for predicate in request.plan)


def required_by(belief: Belief, request: DecideRequest) -> int:
    """Predicates that name it, a stake on it, and other fields that are believed to need it."""
    name = belief.field.id
    others = sum(
        (other.value != "" and other.value == other.field.blocked_as and name in other.field.about)
        or (other.field.lists_needs and name in other.value.split(", "))
        for other in request.beliefs
        if other.field.id != name
    )
    return in_plan(belief, request) + any(stake.field == name for stake in request.stakes) + others
