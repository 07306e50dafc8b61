"""The belief table, and what facts do to it."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from waystate.v1.world_pb2 import Belief, Fact, Field

Table = Mapping[str, Belief]

_FORGET_BELOW = 0.1


class Sighting(NamedTuple):
    """One field, seen again or for the first time."""

    before: Belief
    after: Belief
    external: bool

    @property
    def changed(self) -> bool:
        return self.before.value != self.after.value

    @property
    def contradicts(self) -> bool:
        return self.external and self.changed and bool(self.before.value) and not self.before.field.note


def updated(
    table: Table, fields: Iterable[Field], facts: Iterable[Fact], step: int
) -> tuple[Table, list[Sighting]]:
    result = dict(table)
    for field in fields:
        result.setdefault(field.id, Belief(field=field))
    sightings = []
    for fact in facts:
        before = result.get(fact.field)
        if before is None:
            before = Belief(field=Field(id=fact.field, criticality=0.5))
        if fact.negated and before.value != fact.value:
            continue
        confidence = fact.confidence if fact.HasField("confidence") else 1.0
        if not fact.negated:
            after = Belief(field=before.field, value=fact.value, confidence=confidence, verified_at=step)
        elif (left := before.confidence * (1 - confidence)) < _FORGET_BELOW:
            after = Belief(field=before.field, verified_at=step)
        else:  # Not seeing something that may be hidden lowers confidence, and verifies nothing.
            result[fact.field] = Belief(
                field=before.field, value=before.value, confidence=left, verified_at=before.verified_at
            )
            continue
        result[fact.field] = after
        sightings.append(Sighting(before, after, fact.external))
    return result, sightings


def known(table: Table) -> list[Belief]:
    return [belief for belief in table.values() if belief.value]


def situation(table: Table) -> frozenset[tuple[str, str]]:
    """What is believed about the world, whenever and however firmly. The action mask is keyed on it."""
    return frozenset((name, b.value) for name, b in table.items() if b.value and not b.field.note)


def describe(table: Table) -> str:
    return "; ".join(f"{belief.field.id}: {belief.value}" for belief in known(table)) or "Nothing is known."
