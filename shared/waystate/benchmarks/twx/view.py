"""The structured view of a TextWorldExpress game, read from its descriptions of the room and the inventory."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from waystate.v1.world_pb2 import CATEGORY_SPATIAL, Fact, Field

_POSITION = "your room"
_PLACES = "places"
_EXITS = "exits"
_MOVABLE = "loose objects"

_ROOM = re.compile(r"You are in the (.+?)\.")
_SEEN = re.compile(r"(?:of the room you see|There is also|You also see) (.+?)\.(?= |$)", re.MULTILINE)
_EXIT = re.compile(
    r"To the (\w+) you see (.+?)\.(?= |$)|Through .+?, to the (\w+) you see (.+?)\.", re.MULTILINE
)
_ARTICLE = re.compile(r"^(?:and )?(?:an?|the|some) ", re.IGNORECASE)
_DESCRIBED = re.compile(r"(?P<open>open )?(?P<name>.+?)(?:,? that (?P<rest>.+))?")
_CONTENTS = re.compile(r"(?:has|contains) (?!nothing)(.+?)(?: on it)?")


def _bare(name: str) -> str:
    return _ARTICLE.sub("", name.strip())


class View:
    def __init__(self) -> None:
        self._last_seen: dict[str, str] = {}
        self._declared: set[str] = set()

    def see(self, look: str, inventory: str, actions: Sequence[str]) -> tuple[list[Field], list[Fact]]:
        """The fields that are new, and all that can be seen now."""
        seen = list(_sightings(look, inventory, actions))
        seen.append((_MOVABLE, "", ", ".join(name for name, kind, _ in seen if kind == "object")))
        fields = [
            Field(
                id=name,
                kind=kind,
                category=CATEGORY_SPATIAL,
                criticality=1 if kind == "position" else 0.5,
                about=[name],
                note=not kind,
            )
            for name, kind, _ in seen
            if name not in self._declared
        ]
        self._declared.update(field.id for field in fields)
        values = {name: value for name, _, value in seen}
        eaten = [name for name, at in self._last_seen.items() if at == "inventory" and name not in values]
        values |= dict.fromkeys(eaten, "gone")
        self._last_seen |= values
        return fields, [Fact(field=name, value=value) for name, value in values.items()]

    def uses(self, action: str) -> list[str]:
        if words := re.fullmatch(r"(?:take|open|close|eat|read) (.+)|put (.+) in (.+)", action):
            return [name for name in (_POSITION, *words.groups()) if name in self._last_seen]
        return [_POSITION]

    def true_value(self, field: str, tree: dict[str, Any]) -> str:
        """Only cookingworld fills in its object tree. No game changes by itself, so the last sighting holds."""
        holders = {**tree.get("locations", {}), "inventory": {"contents": tree.get("inventory", {})}}
        places = [place for name, node in holders.items() for place in _find(field, name, node)]
        last = self._last_seen[field]
        return places[0] if places and last not in (*places, "open", "closed") else last


def _find(wanted: str, name: str, node: dict[str, Any]) -> Iterator[str]:
    for inner_name, inner in node.get("contents", {}).items():
        if inner_name == wanted:
            yield name
        yield from _find(wanted, inner_name, inner)


def _sightings(look: str, inventory: str, actions: Sequence[str]) -> Iterator[tuple[str, str, str]]:
    """(field, kind, value); a note has no kind."""
    if not (room := _ROOM.match(look)):
        return
    yield _POSITION, "position", room[1]
    places = []
    for phrase in _SEEN.findall(look):
        described = _DESCRIBED.fullmatch(_bare(phrase))
        assert described
        name, rest = described["name"], described["rest"] or ""
        if f"take {name}" in actions:
            yield name, "object", room[1]
            continue
        places.append(name)
        if described["open"] or rest == "is closed":
            yield name, "container", "open" if described["open"] else "closed"
        if contents := _CONTENTS.fullmatch(rest):
            yield from ((_bare(thing), "object", name) for thing in contents[1].split(", "))
    held = [row for row in inventory.splitlines()[1:] if row.strip() and "is currently empty" not in row]
    yield from ((_bare(row), "object", "inventory") for row in held)
    yield _PLACES, "", ", ".join(places)
    exits = (f"{(way or way2).lower()} to {_bare(to or to2)}" for way, to, way2, to2 in _EXIT.findall(look))
    yield _EXITS, "", ", ".join(exits)
