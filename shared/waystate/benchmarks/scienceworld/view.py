"""The structured view of ScienceWorld: its object tree, cut down to what the agent has been shown."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from waystate.v1.world_pb2 import CATEGORY_SPATIAL, Fact, Field
from waystate.words import names_it

_POSITION = "your room"
_GONE = "gone"
_TERMINAL = re.compile(r"terminal \d+|anode|cathode")
_SCENERY = ("air", "agent", "inventory")


class Thing(NamedTuple):
    uuid: int
    name: str
    holder: str
    holder_uuid: int
    room: str
    exposed: bool
    """No closed container is in the way."""
    lid: str

    @property
    def is_terminal(self) -> bool:
        return bool(_TERMINAL.fullmatch(self.name))

    @property
    def is_scenery(self) -> bool:
        return self.name in _SCENERY


class View:
    def __init__(self) -> None:
        self.fields: dict[str, Field] = {}
        self.things: dict[int, Thing] = {}
        """All that is in any room, seen or not."""
        self.truth: dict[str, str] = {}
        """The present value of each field, in sight or not."""
        self._uuids: dict[str, int] = {}
        """Of several things with one name, the field follows the first that was seen."""

    def see(self, tree: dict[str, Any], described: str) -> tuple[list[Field], list[Fact]]:
        """The fields that are new, and all that can be seen now."""
        things = {t.uuid: t for room in tree["contents"].values() for t in _walk(room, room["name"], True)}
        self.things = things
        here = next(thing.room for thing in things.values() if thing.name == "agent")
        kinds = {_POSITION: "position"}
        for thing in things.values():
            in_sight = thing.room == here and thing.exposed and names_it(described, thing.name)
            if in_sight and not thing.is_terminal and not thing.is_scenery:
                if self._uuids.setdefault(thing.name, thing.uuid) != thing.uuid:
                    continue
                kinds[thing.name] = "object"
                if thing.lid and names_it(described, f"{thing.name} door"):
                    kinds[f"{thing.name} door"] = "container"
        before, self.truth = self.truth, {_POSITION: here}
        for name, uuid in self._uuids.items():
            found = things.get(uuid)
            self.truth |= {
                name: found.holder if found else _GONE,
                f"{name} door": found.lid if found else _GONE,
            }
        fresh = [
            Field(id=name, kind=kind, category=CATEGORY_SPATIAL, criticality=0.5, about=[name])
            for name, kind in kinds.items()
            if name not in self.fields
        ]
        self.fields |= {field.id: field for field in fresh}
        facts = [Fact(field=name, value=self.truth[name]) for name in kinds]
        facts += [
            Fact(field=name, value=place, negated=True)
            for name in self._uuids.keys() - kinds.keys()
            for place in {before[name]} & {here, "inventory"}
        ]
        return fresh, facts

    def uses(self, action: str) -> list[str]:
        return [name for name in self.fields if name == _POSITION or names_it(action, name)]


def _walk(holder: dict[str, Any], room: str, exposed: bool) -> Iterator[Thing]:
    for node in holder["contents"].values():
        container = node.get("propContainer") or {}
        lid = ("open" if container["isOpen"] else "closed") if container.get("isClosable") else ""
        yield Thing(int(node["uuid"]), node["name"], holder["name"], int(holder["uuid"]), room, exposed, lid)
        yield from _walk(node, room, exposed and lid != "closed")
