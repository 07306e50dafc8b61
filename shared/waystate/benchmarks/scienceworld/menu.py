"""Cutting ScienceWorld's valid actions, most of which pair one thing in the room with another.

A pair is offered only if it starts from a thing in hand: one that the agent carries or has acted on, or that the
task names. Any thing can be looked at, so each pair is at most two steps away. Nothing here comes from the solution.
"""

from collections.abc import Iterator, Mapping, Sequence

from waystate.benchmarks.scienceworld.view import Thing
from waystate.words import names_it

_ALWAYS = ("go to ", "teleport to ", "open ")
_NEVER = ("reset task", "task")


class Menu:
    def __init__(self, goal: str) -> None:
        self._said = goal
        self._used: set[int] = set()
        self._objects: Mapping[str, Sequence[int]] = {}

    def note(self, action: str) -> None:
        self._said += f" . {action}"
        self._used.update(self._objects.get(action, ()))

    def cut(self, objects: Mapping[str, Sequence[int]], things: Mapping[int, Thing]) -> Iterator[str]:
        """`objects` has the ids of what each valid action acts on. Rooms and doors are not among `things`."""
        self._objects = objects
        real = {uuid for uuid, thing in things.items() if not thing.is_scenery}
        in_hand = {uuid for uuid in real if self._in_hand(things[uuid])}
        in_hand |= {uuid for uuid in real if things[uuid].is_terminal and things[uuid].holder_uuid in in_hand}
        for action, uuids in objects.items():
            if action.startswith(_ALWAYS):
                yield action
            elif action in _NEVER or not real.issuperset(uuids):
                continue
            elif action.startswith("connect "):
                if in_hand.issuperset(uuids):
                    yield action
            elif not any(things[uuid].is_terminal for uuid in uuids) and (
                len(uuids) < 2 or uuids[0] in in_hand
            ):
                yield action

    def _in_hand(self, thing: Thing) -> bool:
        named = not thing.is_terminal and names_it(self._said, thing.name)
        return named or thing.uuid in self._used or thing.holder == "inventory"
