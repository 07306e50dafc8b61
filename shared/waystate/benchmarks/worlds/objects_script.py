"""The `scripted` agent of the objects world, which plans from the belief table alone."""

from collections.abc import Mapping, Sequence

from waystate.benchmarks.worlds.world import HELD, LOCKED, OPEN, POSITION, believed, key_for
from waystate.v1.trajectory_pb2 import Realized
from waystate.v1.world_pb2 import Belief, Stake

CAME_FROM = "previous room"
UNEXPLORED = "unexplored room"


class _Line:
    """The world as the beliefs have it."""

    def __init__(self, beliefs: Mapping[str, Belief]) -> None:
        doors = [belief.field for belief in beliefs.values() if belief.field.kind == "door"]
        self.values = believed(beliefs)
        self.doors = [door.id for door in doors]
        self.rooms = [doors[0].about[1], *(door.about[2] for door in doors)]
        self.wanted = next(
            n for n, b in beliefs.items() if b.field.kind == "object" and b.field.criticality == 1
        )
        self.at = self.place(POSITION) or 0

    def place(self, name: str) -> int | None:
        value = self.values.get(name, "")
        return self.rooms.index(value) if value in self.rooms else None

    def towards(self, room: int) -> str:
        step = 1 if room > self.at else -1
        door = self.doors[min(self.at, self.at + step)]
        if self.values[door] != OPEN and self.values.get(key_for(door)) == HELD:
            return f"unlock({door})"
        return f"move_to({self.rooms[self.at + step]})"

    def fetch(self, thing: str, room: int) -> str:
        return f"pick_up({thing})" if room == self.at else self.towards(room)

    def sweep(self, last: int) -> str:
        """Keep walking in one direction, and turn at either end."""
        came_from = self.place(CAME_FROM)
        onward = self.at == 0 or (self.at < last and (came_from is None or came_from < self.at))
        if last == 0:  # Nowhere to go, so rattle the door until a key turns up.
            return f"move_to({self.rooms[1]})"
        return self.towards(self.at + 1 if onward else self.at - 1)

    def missing_keys(self) -> dict[int, str]:
        """For each door that may be in the way, by its position, the key that is not yet held.

        That the table has a row for a key is not taken as a sign that its door is locked.
        """
        goal = self.place(self.wanted)
        return {
            i: key_for(door)
            for i, door in enumerate(self.doors[:goal])
            if self.values[door] != OPEN
            and (place := self.values.get(key_for(door))) != HELD
            and (place or self.values[door] == LOCKED)
        }


def script(beliefs: Mapping[str, Belief], actions: Sequence[str]) -> Realized:
    line = _Line(beliefs)
    goal, missing = line.place(line.wanted), line.missing_keys()
    last = next((i for i in missing if line.values[line.doors[i]] == LOCKED), len(line.doors))
    explored = not line.values.get(UNEXPLORED)
    distance = abs(goal - line.at) if goal is not None else (len(line.rooms) - line.at + 1) // 2
    # Not knowing where the goal is costs little while the way on is clear, and a lot once it has been missed.
    stakes = {
        line.wanted: 1.0 if goal is not None else len(line.rooms) / 2 if explored else 1.0 + bool(missing)
    }
    here = [key for key in missing.values() if line.place(key) == line.at]
    if goal == line.at:
        action = f"pick_up({line.wanted})"
    elif here:
        action = f"pick_up({here[0]})"
    elif last in missing:
        room = line.place(key := missing[last])
        reachable = room is not None and room <= last
        action = line.towards(room) if room is not None and reachable else line.sweep(last)
        detour = abs(room - line.at) if room is not None and reachable else last / 2 + 1
        stakes[key] = detour if reachable or room is None else 0
        distance += round(2 * detour)
    else:
        action = line.sweep(last) if goal is None else line.towards(goal)
    return Realized(
        action=action,
        stakes=[Stake(field=field, steps=steps) for field, steps in stakes.items()],
        steps_needed=distance + 1 + 2 * len(missing),
    )


def with_full_knowledge(truth: Mapping[str, Belief]) -> str:
    """Take each needed key on the way to its door, and wait while the next one is out of reach."""
    line = _Line(truth)
    missing = line.missing_keys()
    for key in missing.values():
        if line.place(key) == line.at:
            return f"pick_up({key})"
    if not missing:
        return line.fetch(line.wanted, line.place(line.wanted) or 0)
    door, key = next(iter(missing.items()))
    room = line.place(key) or 0
    return line.towards(room) if room <= door else f"pick_up({key})"
