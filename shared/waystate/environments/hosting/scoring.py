"""Beliefs against gold: at one instant, unweighted, with unknown counting as wrong."""

from collections.abc import Sequence

from waystate.methods.beliefs import Table
from waystate.v1.trajectory_pb2 import Scored
from waystate.v1.world_pb2 import Category, Field

Gold = Sequence[tuple[Field, str]]

_CONFIDENT = 0.7


def wrong_fields(table: Table, gold: Gold) -> list[str]:
    return [field.id for field, value in gold if field.id not in table or table[field.id].value != value]


def score(table: Table, gold: Gold) -> Scored:
    counts: dict[tuple[str, Category], list[int]] = {}
    confident = confident_wrong = 0
    for field, value in gold:
        belief = table.get(field.id)
        right = belief is not None and belief.value == value
        count = counts.setdefault((field.kind, field.category), [0, 0])
        count[0] += right
        count[1] += 1
        if belief is not None and belief.confidence >= _CONFIDENT:
            confident += 1
            confident_wrong += not right
    tallies = [
        Scored.Tally(kind=kind, category=category, right=right, total=total)
        for (kind, category), (right, total) in counts.items()
    ]
    return Scored(tallies=tallies, confident=confident, confident_wrong=confident_wrong)
