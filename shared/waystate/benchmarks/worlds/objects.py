"""Rooms in a line, some locked doors, and an object to fetch. Keys that are not held may jump."""

import random
from collections.abc import Iterable

from waystate.benchmarks.worlds import names, objects_script
from waystate.benchmarks.worlds.objects_aids import AIDS
from waystate.benchmarks.worlds.objects_script import CAME_FROM, UNEXPLORED
from waystate.benchmarks.worlds.world import (
    HELD,
    LOCKED,
    OPEN,
    POSITION,
    World,
    key_for,
    parse,
    spatial,
    surroundings,
)
from waystate.v1.world_pb2 import Belief, Fact, Field, Observation

_IN_REACH = "in reach"


class Objects(World):
    name = "objects"
    aids = AIDS
    mutation_rates = (0, 0.15, 0.35)
    script = staticmethod(objects_script.script)

    def lay_out(self, chance: random.Random) -> str:
        size = self.regime.size
        self.rooms = chance.sample(names.ROOMS, (5, 10, 20)[size])
        key_count = (2, 3, 6)[size]
        colours = chance.sample(names.COLOURS[: len(self.rooms) + key_count + 4], len(self.rooms) + key_count)
        self.doors = [f"{colours.pop()} door" for _ in self.rooms[1:]]
        """Door i joins rooms i and i + 1."""
        locked = chance.sample(range(len(self.doors)), min((1, 3, 6)[self.regime.dependency], key_count))
        places = {key_for(self.doors[i]): chance.choice(self.rooms[: i + 1]) for i in locked}
        places |= {f"{colours.pop()} key": chance.choice(self.rooms) for _ in range(key_count - len(locked))}
        self.keys = sorted(places)
        self.boxes = chance.sample(names.BOXES, (1, 2, 5)[size])
        goods = self.boxes + chance.sample(names.ITEMS, (1, 2, 3)[size])
        self.wanted = chance.choice(goods)
        places |= {thing: chance.choice(self.rooms[thing == self.wanted :]) for thing in goods}
        self.things = sorted(places)
        self._visited: list[str] = []

        self.declare(spatial(POSITION, "position", 1), self.rooms[0])
        for thing in self.things:
            kind, criticality = (
                ("key", 0.5) if thing in self.keys else ("object", float(thing == self.wanted))
            )
            self.declare(spatial(thing, kind, criticality, thing), places[thing])
        for i, door in enumerate(self.doors):
            field = spatial(door, "door", 0.5, door, *self.rooms[i : i + 2], key_for(door))
            field.blocked_as = LOCKED
            self.declare(field, LOCKED if i in locked else OPEN)
        return f"You hold the {self.wanted}."

    def opening_fields(self) -> Iterable[Field]:
        return [
            *self.fields.values(),
            *(Field(id=name, note=True) for name in (_IN_REACH, CAME_FROM, UNEXPLORED)),
        ]

    def act(self, verb: str, arguments: list[str]) -> bool:
        values, here, exits = self.values, self.values[POSITION], self._exits()
        match verb, arguments:
            case "move_to", [room] if room in exits and values[exits[room]] == OPEN:
                values[POSITION] = room
            case "pick_up", [thing] if thing in self.things and values[thing] == here:
                values[thing] = HELD
            case "unlock", [door] if door in exits.values() and values.get(key_for(door)) == HELD:
                values[door] = OPEN
            case "open", [box] if box in self.boxes and values[box] == here:
                pass
            case "place", [thing, room] if values.get(thing) == HELD and room in self.rooms:
                values[thing] = room
            case _:
                return False
        return True

    def won(self) -> bool:
        return self.values[self.wanted] == HELD

    def is_true(self, verb: str, name: str) -> bool | None:
        return self.whereabouts(verb, name, self.rooms, self.things)

    def mutate(self, chance: random.Random, rate: float) -> None:
        self.scatter(self.keys, self.rooms, chance, rate)

    def observe(self, verb: str, arguments: list[str], valid: bool) -> Observation:
        here, exits = self.values[POSITION], self._exits()
        sight = self.sight(thing for thing in self.things if self.values[thing] == here)
        held = [thing for thing in self.things if self.values[thing] == HELD]
        facts = [Fact(field=POSITION, value=here), *self.locate(self.things, sight)]
        match verb, arguments, valid:
            case "move_to", _, True:
                came_from = self._visited[-1]
                facts += [Fact(field=CAME_FROM, value=came_from), Fact(field=exits[came_from], value=OPEN)]
            case "move_to", [room], False if room in exits:
                facts.append(Fact(field=exits[room], value=LOCKED))
            case "unlock", [door], True:
                facts.append(Fact(field=door, value=OPEN))
            case "place", [thing, room], True if room != here:
                facts.append(Fact(field=thing, value=room))
            case "pick_up", [thing], False if thing in self.things:
                facts.append(Fact(field=thing, value=here, negated=True))
        self._visited = [*(room for room in self._visited if room != here), here]
        facts.append(Fact(field=UNEXPLORED, value="".join(self.rooms[len(self._visited) :][:1])))
        facts.append(Fact(field=_IN_REACH, value=", ".join(sight.shown)))
        actions = [
            *(f"pick_up({thing})" for thing in sight.shown),
            *(f"unlock({door})" for door in exits.values() if key_for(door) in held),
            *(f"move_to({room})" for room in exits),
            *(f"open({box})" for box in sight.shown if box in self.boxes),
            *(f"place({thing}, {here})" for thing in held),
        ]
        text = surroundings(here, sight.shown, held, (f"{door} to {room}" for room, door in exits.items()))
        return Observation(text=text, actions=actions, facts=facts)

    def uses(self, action: str) -> list[str]:
        exits = self._exits()
        match parse(action):
            case "move_to", [room] if room in exits:
                return [POSITION, exits[room]]
            case "unlock", [door] if door in self.doors:
                return [name for name in (POSITION, door, key_for(door)) if name in self.fields]
            case "pick_up" | "open" | "place", [thing, *_] if thing in self.things:
                return [POSITION, thing]
        return []

    def expert(self) -> str:
        truth = {name: Belief(field=field, value=self.values[name]) for name, field in self.fields.items()}
        return objects_script.with_full_knowledge(truth)

    def _exits(self) -> dict[str, str]:
        """The rooms next door, each with the door that leads to it."""
        at = self.rooms.index(self.values[POSITION])
        sides = [(at - 1, at - 1), (at + 1, at)]
        return {self.rooms[room]: self.doors[door] for room, door in sides if 0 <= door < len(self.doors)}
