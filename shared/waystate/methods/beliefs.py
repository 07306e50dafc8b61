"""The belief table, and what observations do to it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from waystate.calls import each_probe
from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask, Query
from waystate.v1.trajectory_pb2 import Acted, Event, Realized
from waystate.v1.world_pb2 import Belief, Fact, Field, Observation

Table = Mapping[str, Belief]
Tried = Mapping[frozenset[tuple[str, str]], frozenset[str]]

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


class Memory(NamedTuple):
    table: Table = {}  # noqa: RUF012
    reads_text: bool = False
    """Whether beliefs come from a model's reading, not from a structured view."""
    ever_believed: frozenset[tuple[str, str]] = frozenset()
    tried: Tried = {}  # noqa: RUF012
    """The actions that were taken in each `situation`."""
    forgotten: int = 0
    """Beliefs that were dropped to make room."""
    touched: frozenset[str] = frozenset()
    """The fields that the last action used or changed."""
    sighted: frozenset[str] = frozenset()
    """The fields whose belief has changed since that action, for whatever reason."""
    learned: bool = False
    """Whether any of them has a value that it never had before."""
    unread: bool = False
    uncompared: bool = False
    """Whether a step has passed since the table was last held against gold."""


def settle(memory: Memory) -> Command | None:
    return Ask("read") if memory.unread else Query("gold") if memory.uncompared else None


HEARS = frozenset({"reset", "acted", "beliefs_read", "probed", "scored"})


def after(
    memory: Memory, core: Core, event: Event, kind: str | None, intended: Realized | None
) -> tuple[Memory, list[Sighting]]:
    """`intended` is the action that was in hand before the event."""
    match kind:
        case "reset":
            return _observe(Memory(reads_text=event.reset.reads_text), core, event.reset.observation)
        case "acted":
            acted, uses = event.acted, frozenset(intended.uses[:] if intended else ())
            seen, tried = acted.observation, _tried(memory, acted)
            memory, sightings = _observe(
                memory, core, seen, tried=tried, touched=uses, sighted=frozenset(), learned=False
            )
            # A refusal may itself change a belief (the door is locked), which must not unmask the refused action.
            return memory._replace(tried=_tried(memory, acted)) if seen.invalid else memory, sightings
        case "beliefs_read":
            read, gone = event.beliefs_read, set(event.beliefs_read.forgotten)
            memory, sightings = _learn(memory, core, read.fields, read.facts, {})
            table = {name: belief for name, belief in memory.table.items() if name not in gone}
            forgotten = memory.forgotten + len(gone)
            return memory._replace(table=table, forgotten=forgotten, unread=False), sightings
        case "probed":
            found = [
                Fact(field=p.field, value=p.value, external=True) for p in each_probe(event.probed) if p.value
            ]
            return _learn(memory, core, (), found, {"uncompared": core.features.gold})
        case "scored":
            return memory._replace(uncompared=False), []
    return memory, []


def _observe(memory: Memory, core: Core, seen: Observation, **first: Any) -> tuple[Memory, list[Sighting]]:
    first |= {"unread": memory.reads_text, "uncompared": core.features.gold}
    return _learn(memory, core, seen.fields[:], () if memory.reads_text else seen.facts[:], first)


def _learn(
    memory: Memory, core: Core, fields: Iterable[Field], facts: Iterable[Fact], first: dict[str, Any]
) -> tuple[Memory, list[Sighting]]:
    """`first` are changes to `memory` that come before it. Making them all at once takes half of the time."""
    first["table"], sightings = updated(memory.table, fields, facts, core.steps)
    if changed := changes(sightings):
        first["sighted"] = first.get("sighted", memory.sighted).union(changed)
        if core.actions:
            own = [name for name, sighting in changed.items() if not sighting.external]
            first["touched"] = first.get("touched", memory.touched).union(own)
        if news := {(name, s.after.value) for name, s in changed.items()} - memory.ever_believed:
            first["ever_believed"], first["learned"] = memory.ever_believed | news, True
    return memory._replace(**first), sightings


def _tried(memory: Memory, acted: Acted) -> Tried:
    """With no beliefs, nothing shows that the world is as it was, so the action may be of use again."""
    if acted.calls or not (memory.table or memory.reads_text):
        return memory.tried
    here = situation(memory.table)
    return {**memory.tried, here: memory.tried.get(here, frozenset()) | {acted.action}}


def changes(sightings: Iterable[Sighting]) -> dict[str, Sighting]:
    """By field, leaving out the agent's own bookkeeping."""
    return {field.id: s for s in sightings if s.changed and not (field := s.after.field).note}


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
    return frozenset([(name, value) for name, b in table.items() if (value := b.value) and not b.field.note])


def describe(table: Table) -> str:
    return "; ".join(f"{belief.field.id}: {belief.value}" for belief in known(table)) or "Nothing is known."
