"""The structured view of ALFWorld: the simulator's facts, cut down to the things that its text has named."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from waystate.benchmarks import wording
from waystate.v1.world_pb2 import CATEGORY_PROCEDURAL, CATEGORY_SPATIAL, Fact, Field

POSITION = "you are at"
START = "the middle of the room"
UNSEARCHED = "not searched"
HELD = "you hold"

_NAME = re.compile(r"[a-z]+ \d+")
_CONDITION = " condition"
_CONDITIONS = {"isclean": "clean", "ishot": "hot", "iscool": "cool", "issliced": "sliced", "istoggled": "on"}
_TREATMENTS = ("clean", "heat", "cool", "slice", "use")


class View:
    def __init__(self) -> None:
        self.fields: dict[str, Field] = {}
        self._world: dict[str, set[tuple[str, ...]]] = {}
        self._seen_in: dict[str, str] = {}
        """A thing can be in two receptacles at once. Its field follows the one where it was last seen."""
        self.searched: set[str] = set()

    def see(
        self, world: Iterable[tuple[str, ...]], command: str, text: str
    ) -> tuple[list[Field], list[Fact]]:
        """The fields that are new, and all that `text` shows. `world` is (predicate, *arguments)."""
        self._world = defaultdict(set)
        for fact in world:
            self._world[fact[0]].add(fact[1:])
        locations = {location for _, location in self._world["atlocation"]}
        self.receptacles = _in_order({place for place, _ in self._world["receptacleatlocation"]})
        self.here = sorted(place for place, at in self._world["receptacleatlocation"] if at in locations)
        self.held = next((thing for _, thing in self._world["holds"]), "")
        named = list(dict.fromkeys(_NAME.findall(text)))
        kinds = {POSITION: "position"}
        for name in named:
            if self.holds("openable", name) and re.search(rf"{name} is (open|closed)|close the {name}", text):
                kinds[name] = "container"
            if f"On the {name}," in text or f"The {name} is open" in text:
                self.searched.add(name)
            if places := [place for place in self.places(name) if place in (*named, "inventory")]:
                kinds[name], self._seen_in[name] = "object", places[0]
        if command.startswith(_TREATMENTS):
            kinds[named[0] + _CONDITION] = "condition"
        fresh = [_field(name, kind) for name, kind in kinds.items() if name not in self.fields]
        notes = {UNSEARCHED: _in_short(self.unsearched, self.receptacles), HELD: self.held}
        declared = [] if self.fields else [Field(id=name, note=True) for name in notes]
        self.fields |= {field.id: field for field in fresh}
        facts = [Fact(field=name, value=self.truth(name)) for name in kinds]
        return fresh + declared, facts + wording.facts(notes)

    def truth(self, name: str) -> str:
        match self.fields[name].kind:
            case "position":
                return ", ".join(self.here) or START
            case "container":
                return "open" if self.holds("opened", name) else "closed"
            case "condition":
                thing = name.removesuffix(_CONDITION)
                return ", ".join(word for fact, word in _CONDITIONS.items() if self.holds(fact, thing))
        places = self.places(name)
        return self._seen_in[name] if self._seen_in[name] in places else places[0]

    def uses(self, action: str) -> list[str]:
        return [name for name in (POSITION, *_NAME.findall(action)) if name in self.fields]

    def holds(self, predicate: str, *names: str) -> bool:
        return names in self._world[predicate]

    def all_that(self, predicate: str, value: str) -> list[str]:
        return _in_order(name for name, other in self._world[predicate] if other == value)

    def places(self, thing: str) -> list[str]:
        if thing == self.held:
            return ["inventory"]
        return sorted(place for inside, place in self._world["inreceptacle"] if inside == thing)

    def is_closed(self, place: str) -> bool:
        return self.holds("openable", place) and not self.holds("opened", place)

    def fits(self, thing: str, place: str) -> bool:
        return any(
            self.holds("receptacletype", place, outer) and self.holds("objecttype", thing, inner)
            for outer, inner in self._world["cancontain"]
        )

    @property
    def unsearched(self) -> list[str]:
        """The opening text lists every receptacle."""
        return [place for place in self.receptacles if place not in self.searched]


def kind_of(name: str) -> str:
    return name.rpartition(" ")[0]


def number_of(name: str) -> int:
    return int(name.rpartition(" ")[2])


def _in_order(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (kind_of(name), number_of(name)))


def _in_short(places: Iterable[str], room: Iterable[str]) -> str:
    """Such as "cabinet 1-4 7, fridge". The only one of its kind in the room needs no number."""
    parts, counts = [], Counter(map(kind_of, room))
    for kind, alike in itertools.groupby(places, kind_of):
        runs: list[list[int]] = []
        for number in map(number_of, alike) if counts[kind] > 1 else ():
            if runs and runs[-1][-1] == number - 1:
                runs[-1][1:] = [number]
            else:
                runs.append([number])
        parts.append(" ".join([kind, *("-".join(map(str, run)) for run in runs)]))
    return ", ".join(parts)


def _field(name: str, kind: str) -> Field:
    category = CATEGORY_PROCEDURAL if kind == "condition" else CATEGORY_SPATIAL
    about = [name.removesuffix(_CONDITION)]
    return Field(
        id=name, kind=kind, category=category, criticality=1 if kind == "position" else 0.5, about=about
    )
