"""The rules that all three worlds share: regimes, noise, and the order of things in a step.

A regime's size is the number of rooms or tools, and its dependency is the number of locks or of a tool's inputs.
Partial noise sometimes hides the last of the things in sight, and distractor noise adds one that does not exist. An
invalid action uses up a step, and the agent is not told why it failed.
"""

import abc
import random
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import ClassVar, Literal, NamedTuple

from waystate import plugins
from waystate.benchmarks.worlds.names import PHANTOMS
from waystate.environments.interface import Environment, Setup
from waystate.v1.world_pb2 import CATEGORY_SPATIAL, Aids, Belief, Fact, Field, Observation, Task
from waystate.words import gist

LOW, MEDIUM, HIGH = range(3)
STATIC, MILD, VOLATILE = range(3)


class Regime(NamedTuple):
    horizon: int
    size: int
    dependency: int
    noise: Literal["clean", "partial", "distractor"]
    mutation: int


REGIMES = {
    "S1": Regime(20, LOW, LOW, "clean", STATIC),
    "S2": Regime(30, MEDIUM, MEDIUM, "partial", MILD),
    "S3": Regime(40, HIGH, HIGH, "distractor", VOLATILE),
    "R1": Regime(30, LOW, MEDIUM, "partial", MILD),
    "R2": Regime(30, HIGH, MEDIUM, "partial", MILD),
    "R3": Regime(30, MEDIUM, LOW, "partial", MILD),
    "R4": Regime(30, MEDIUM, HIGH, "partial", MILD),
    "R5": Regime(30, MEDIUM, MEDIUM, "partial", MILD),
    "R6": Regime(30, MEDIUM, MEDIUM, "distractor", MILD),
}

POSITION = "your room"
HELD = "inventory"
OPEN, LOCKED = "open", "locked"

_DROP_CHANCE = 0.4
_CALL = re.compile(r"\s*(\w+)\s*\((.*)\)\s*", re.DOTALL)
_CLAIM = re.compile(r"you (see|hold|have|are in) the (.+)")


class Sight(NamedTuple):
    """A sorted list, as noise lets the agent see it."""

    shown: list[str]
    may_hide_last: bool

    def absence(self, name: str) -> float:
        """How sure the agent can be that `name`, which is not shown, is not there."""
        could_be_last = not self.shown or name > self.shown[-1]
        return 1 - _DROP_CHANCE if self.may_hide_last and could_be_last else 1.0


class World(Environment):
    isolated = False
    replay = "exact"

    name: ClassVar[str]
    aids: ClassVar[Aids]
    mutation_rates: ClassVar[tuple[float, float, float]]

    fields: dict[str, Field]
    """The scored fields."""
    values: dict[str, str]
    """Their true values."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        setup.check()
        self.regime_name = setup.task.upper() or "S1"
        if self.regime_name not in REGIMES:
            raise plugins.unknown(f"regime of {self.name}", setup.task, list(REGIMES))
        self.regime = REGIMES[self.regime_name]

    def reset(self, seed: int) -> tuple[Task, Observation]:
        self._streams = f"{self.name}/{self.regime_name.replace('R5', 'S2')}/{seed}"
        self._step = 0
        self.fields, self.values = {}, {}
        goal = self.lay_out(random.Random(f"{self._streams}/layout"))
        name = f"{self.name}:{self.regime_name}"
        task = Task(name=name, goal=goal, horizon=self.regime.horizon, aids=self.aids)
        observation = self.observe("", [], valid=True)
        observation.fields.extend(self.opening_fields())
        return task, observation

    def step(self, action: str) -> Observation:
        verb, arguments = parse(action)
        before = dict(self.values)
        valid = self.act(verb, arguments)
        caused = {name: value for name, value in self.values.items() if before[name] != value}
        won = self.won()
        self._pass_time()
        observation = self.observe(verb, arguments, valid)
        outcome = "worked" if valid else "failed"
        observation.text = f"Step {self._step}: {' '.join(action.split())[:80]} {outcome}. {observation.text}"
        for fact in observation.facts:
            fact.external = fact.field not in caused or (
                not fact.negated and caused[fact.field] != fact.value
            )
        observation.invalid = not valid
        observation.done = observation.success = won
        observation.score = float(won)
        observation.reward = 1.0 if won else 0.0 if valid else -0.05
        return observation

    def probe(self, field: str) -> str:
        self._pass_time()
        return self.values[field]

    def gold(self) -> list[tuple[Field, str]]:
        return [(field, self.values[name]) for name, field in self.fields.items()]

    def holds(self, predicate: str) -> bool | None:
        claim = _CLAIM.fullmatch(gist(predicate))
        return self.is_true(claim[1], claim[2]) if claim else None

    def declare(self, field: Field, value: str) -> None:
        self.fields[field.id] = field
        self.values[field.id] = value

    def sight(self, present: Iterable[str]) -> Sight:
        shown = sorted(present)
        if self.regime.noise == "clean":
            return Sight(shown, may_hide_last=False)
        noise = random.Random(f"{self._streams}/noise/{self._step}")
        if self.regime.noise == "distractor":
            return Sight(sorted([*shown, noise.choice(PHANTOMS)]), may_hide_last=False)
        return Sight(shown[:-1] if noise.random() < _DROP_CHANCE else shown, may_hide_last=True)

    def scatter(self, keys: Iterable[str], rooms: Sequence[str], chance: random.Random, rate: float) -> None:
        for key in keys:
            jumps, room = chance.random() < rate, chance.choice(rooms)
            if jumps and self.values[key] != HELD:
                self.values[key] = room

    def locate(self, things: Iterable[str], sight: Sight) -> list[Fact]:
        """What the agent can tell, from this room, of where each of these things is."""
        here = self.values[POSITION]
        return [
            Fact(field=thing, value=self.values[thing])
            if thing in sight.shown or self.values[thing] == HELD
            else Fact(field=thing, value=here, negated=True, confidence=sight.absence(thing))
            for thing in things
        ]

    def whereabouts(self, verb: str, name: str, rooms: Sequence[str], things: Sequence[str]) -> bool | None:
        """`is_true`, in a world of rooms. Whether one sees what one holds is left open."""
        here, place = self.values[POSITION], self.values[name] if name in things else None
        if verb == "are in":
            return name == here if name in rooms else None
        if verb == "see":
            return None if place in (None, HELD) else place == here
        return None if place is None else place == HELD

    def _pass_time(self) -> None:
        # A stream for each step, so that two policies on one seed meet the same changes at the same times.
        self._step += 1
        if rate := self.mutation_rates[self.regime.mutation]:
            self.mutate(random.Random(f"{self._streams}/mutation/{self._step}"), rate)

    @abc.abstractmethod
    def lay_out(self, chance: random.Random) -> str:
        """Declare the fields of an instance that is solvable and takes several actions. Returns the goal."""

    @abc.abstractmethod
    def opening_fields(self) -> Iterable[Field]:
        """The fields that the agent knows of from the start."""

    @abc.abstractmethod
    def act(self, verb: str, arguments: list[str]) -> bool:
        """Returns whether the action was valid."""

    @abc.abstractmethod
    def won(self) -> bool: ...

    @abc.abstractmethod
    def is_true(self, verb: str, name: str) -> bool | None:
        """Of the predicate "You VERB the NAME"."""

    @abc.abstractmethod
    def mutate(self, chance: random.Random, rate: float) -> None:
        """Must draw the same numbers whatever the agent has done."""

    @abc.abstractmethod
    def observe(self, verb: str, arguments: list[str], valid: bool) -> Observation: ...


def spatial(name: str, kind: str, criticality: float, *about: str) -> Field:
    return Field(id=name, kind=kind, category=CATEGORY_SPATIAL, criticality=criticality, about=about)


def parse(action: str) -> tuple[str, list[str]]:
    if not (call := _CALL.fullmatch(action.lower())):
        return "", []
    return call[1], [argument.strip(" '\"") for argument in call[2].split(",")]


def listed(names: Iterable[str]) -> str:
    return ", ".join(names) or "nothing"


def surroundings(room: str, seen: Iterable[str], held: Iterable[str], exits: Iterable[str]) -> str:
    sees, holds = (listed(f"the {thing}" for thing in things) for things in (seen, held))
    return f"You are in the {room}. You see {sees}. You hold {holds}. Exits: {listed(exits)}."


def believed(beliefs: Mapping[str, Belief]) -> dict[str, str]:
    return {name: belief.value for name, belief in beliefs.items()}


def key_for(lock: str) -> str:
    """The red key fits the red door, or the red gate."""
    return f"{lock.split()[0]} key"
