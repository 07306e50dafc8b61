"""Rooms joined by gates, and one room to reach. Gates that have a key may lock and unlock, and keys may jump."""

import random
from collections.abc import Iterable

from waystate.benchmarks.examples import example
from waystate.benchmarks.worlds import graph_script, names
from waystate.benchmarks.worlds.graph_script import DESTINATION, UNEXPLORED
from waystate.benchmarks.worlds.world import (
    HELD,
    LOCKED,
    OPEN,
    POSITION,
    Sight,
    World,
    key_for,
    parse,
    spatial,
    surroundings,
)
from waystate.v1.world_pb2 import Aids, Fact, Field, Observation

_AIDS = Aids(
    hint="Move to the destination if it is next door, and otherwise to an unexplored room. Collect keys: "
    "the red key lets you through the red gate.",
    predicate_templates=["You hold the <key>.", "You are in the <room>."],
    examples=[
        example(
            "You are in the tower.",
            {"your room": "barn", "tan key": "barn", "destination": "tower", "unexplored rooms": "shed"},
            plan=["You hold the tan key.", "You are in the shed."],
            target="You hold the tan key.",
            actions=["*collect_key(tan key)", "move_to(shed)"],
        ),
        example(
            "You are in the loft.",
            {"your room": "den", "lime gate": "open", "destination": "loft", "unexplored rooms": "yard"},
            target="You are in the loft.",
            actions=["move_to(barn)", "*move_to(yard)"],
        ),
    ],
)


class Graph(World):
    name = "graph"
    aids = _AIDS
    mutation_rates = (0, 0.10, 0.22)
    script = staticmethod(graph_script.script)

    def lay_out(self, chance: random.Random) -> str:
        while True:
            self._draw(chance)
            if len(self._solution()) > 1:
                return f"You are in the {self.rooms[-1]}."

    def opening_fields(self) -> Iterable[Field]:
        notes = [Field(id=DESTINATION, note=True), Field(id=UNEXPLORED, note=True)]
        return [*(self.fields[name] for name in (POSITION, *self.keys)), *notes]

    def act(self, verb: str, arguments: list[str]) -> bool:
        here = self.values[POSITION]
        match verb, arguments:
            case "move_to", [room] if room in self.exits[here] and self._passable(self.exits[here][room], ()):
                self.values[POSITION] = room
            case "collect_key", [key] if key in self.keys and self.values[key] == here:
                self.values[key] = HELD
            case _:
                return False
        return True

    def won(self) -> bool:
        return self.values[POSITION] == self.rooms[-1]

    def is_true(self, verb: str, name: str) -> bool | None:
        return self.whereabouts(verb, name, self.rooms, self.keys)

    def mutate(self, chance: random.Random, rate: float) -> None:
        for gate in self.lockable:
            if chance.random() < rate:
                self.values[gate] = OPEN if self.values[gate] == LOCKED else LOCKED
        self.scatter(self.keys, self.rooms, chance, rate)

    def observe(self, verb: str, arguments: list[str], valid: bool) -> Observation:
        here = self.values[POSITION]
        exits, nearby = self.exits[here], self.sight(self.exits[here]).shown
        lying, held = ([key for key in self.keys if self.values[key] == place] for place in (here, HELD))
        facts = [Fact(field=POSITION, value=here), *self.locate(self.keys, Sight(lying, may_hide_last=False))]
        gates = [exits[room] for room in nearby if room in exits]
        if verb == "move_to" and (gate := exits.get(self._visited[-1] if valid else arguments[0])):
            gates.append(gate)
            if key_for(gate) not in held:
                facts.append(Fact(field=gate, value=OPEN if valid else LOCKED))
        self._visited.append(here)
        fresh = [self.fields[gate] for gate in dict.fromkeys(gates) if gate not in self._seen]
        self._seen += [field.id for field in fresh]
        heard_of = {room: None for gate in self._seen for room in self.fields[gate].about[1:3]}
        facts += [
            Fact(field=DESTINATION, value=self.rooms[-1]),
            Fact(field=UNEXPLORED, value=", ".join(room for room in heard_of if room not in self._visited)),
        ]
        ways = (f"{exits.get(room, 'gate')} to {room}" for room in nearby)
        return Observation(
            text=surroundings(here, lying, held, ways),
            # Noise may hide the only exit, and an agent that is offered nothing would have to guess the syntax.
            actions=[
                *(f"collect_key({key})" for key in lying),
                *(f"move_to({room})" for room in nearby or [here]),
            ],
            fields=fresh,
            facts=facts,
        )

    def uses(self, action: str) -> list[str]:
        match parse(action):
            case "move_to", [room] if (gate := self.exits[self.values[POSITION]].get(room)) in self._seen:
                return [POSITION, str(gate)]
            case "collect_key", [key] if key in self.keys:
                return [POSITION, key]
        return []

    def expert(self) -> str:
        return next(iter(self._solution()), f"move_to({self.values[POSITION]})")

    def _draw(self, chance: random.Random) -> None:
        count, key_count = (6, 12, 20)[self.regime.size], (2, 3, 5)[self.regime.size]
        self.rooms = chance.sample(names.ROOMS, count)
        extra = [
            sorted(chance.sample(range(count), 2)) for _ in range(count // (4, 2, 1)[self.regime.dependency])
        ]
        pairs = sorted({*((i, i + 1) for i in range(count - 1)), *((a, b) for a, b in extra)})
        colours = chance.sample(names.COLOURS[: len(pairs) + key_count + 4], len(pairs) + key_count)
        gates = {f"{colours.pop()} gate": (self.rooms[a], self.rooms[b]) for a, b in pairs}
        self.lockable = chance.sample(list(gates), min((1, 3, 6)[self.regime.dependency], key_count))
        spare = [f"{colour} key" for colour in colours[len(self.lockable) :]]
        self.keys = sorted([*map(key_for, self.lockable), *spare])
        self.exits: dict[str, dict[str, str]] = {room: {} for room in self.rooms}
        self.fields, self.values = {}, {}
        self.declare(spatial(POSITION, "position", 1), self.rooms[0])
        for key in self.keys:
            self.declare(spatial(key, "key", 0.5, key), chance.choice(self.rooms[:-1]))
        for gate, (a, b) in gates.items():
            self.exits[a][b] = self.exits[b][a] = gate
            field = spatial(gate, "gate", 1 if b == self.rooms[-1] else 0.5, gate, a, b, key_for(gate))
            field.blocked_as = LOCKED
            self.declare(field, LOCKED if gate in self.lockable else OPEN)
        self._visited: list[str] = []
        self._seen: list[str] = []

    def _passable(self, gate: str, collected: Iterable[str]) -> bool:
        return self.values[gate] == OPEN or self.values[key_for(gate)] == HELD or key_for(gate) in collected

    def _solution(self) -> list[str]:
        """The fewest actions that would win if nothing changed. Empty if none would."""
        routes: dict[tuple[str, frozenset[str]], list[str]] = {(self.values[POSITION], frozenset()): []}
        for room, keys in (queue := list(routes)):
            if room == self.rooms[-1]:
                return routes[room, keys]
            moves = {
                f"move_to({to})": (to, keys)
                for to, by in self.exits[room].items()
                if self._passable(by, keys)
            }
            moves |= {
                f"collect_key({key})": (room, keys | {key}) for key in self.keys if self.values[key] == room
            }
            for action, reached in moves.items():
                if reached not in routes:
                    routes[reached] = [*routes[room, keys], action]
                    queue.append(reached)
        return []
