"""An expert that can take over in any state, and that searches as a student could.

It knows where things are, and uses that only to choose which kind of place to search. It then goes through the
places of that kind in order. Going straight to "drawer 14" would be a lesson that nothing in the prompt explains.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from waystate.benchmarks.alfworld.view import View, kind_of, number_of

_TREATMENTS = {
    "isclean": ("clean", "sinkbasintype"),
    "ishot": ("heat", "microwavetype"),
    "iscool": ("cool", "fridgetype"),
}
_STEPS_AFTER_FINDING = 12
"""With fewer than these to spare, it gives up searching in order."""


class Goal(NamedTuple):
    """`thing`, `place` and `lamp` are types, such as "appletype"."""

    thing: str
    place: str
    lamp: str
    condition: str
    copies: int

    @classmethod
    def of(cls, problem: str) -> "Goal":
        text = problem.lower().rpartition("(:goal")[2]

        def first(pattern: str) -> str:
            return next(iter(re.findall(pattern, text)), "")

        return cls(
            thing=first(r"objecttype \?o1? (\w+)"),
            place=first(r"receptacletype \?r (\w+)"),
            lamp=first(r"objecttype \?ot (\w+)"),
            condition=first("|".join(_TREATMENTS)),
            copies=2 if "?o2" in text else 1,
        )


class Expert:
    """For one state. It says `move X to Y`, whichever form the game uses."""

    def __init__(self, goal: Goal, view: View, steps_left: int) -> None:
        self._goal, self._view, self._steps_left = goal, view, steps_left
        self._things = view.all_that("objecttype", goal.thing)
        places = view.all_that("receptacletype", goal.place)
        self._place = max(places, key=lambda p: (len(self._done_in(p)), p in view.here), default="")
        self._left = [thing for thing in self._things if thing not in self._done_in(self._place)]

    def action(self) -> str:
        goal, held = self._goal, self._view.held
        if not held:
            return self._fetch(self._left, "take {thing} from {place}")
        if held not in self._things:
            return self._put_down(held)
        if not self._is_treated(held):
            verb, appliance = _TREATMENTS[goal.condition]
            near = max(self._view.all_that("receptacletype", appliance), key=self._view.here.__contains__)
            return f"{verb} {held} with {near}" if near in self._view.here else f"go to {near}"
        if goal.lamp:
            return self._fetch(self._view.all_that("objecttype", goal.lamp), "use {thing}")
        return self._reach(self._place) or f"move {held} to {self._place}"

    def plan(self, placing: str) -> list[str]:
        """The milestones that are left, in the game's words."""
        goal, held = self._goal, self._view.held
        thing, place, lamp = (kind.removesuffix("type") for kind in goal[:3])
        done = len(self._done_in(self._place))
        plan: list[str] = []
        for one in [f"the {thing}", f"another {thing}"][done : goal.copies]:
            holding = not plan and held in self._things
            if not holding:
                plan.append(f"You pick up {one}.")
            if goal.condition and not (holding and self._is_treated(held)):
                plan.append(f"You {_TREATMENTS[goal.condition][0]} {one}.")
            plan.append(f"You turn on the {lamp}." if lamp else f"You {placing.format(one, f'the {place}')}.")
        return plan

    def strategy(self) -> str:
        places = [place for thing in self._left for place in self._view.places(thing) if place != "inventory"]
        return f"Search the {kind_of(min(places, key=self._cost))} first." if places else ""

    def _fetch(self, things: Sequence[str], command: str) -> str:
        view = self._view
        found = [(thing, place) for thing in things for place in view.places(thing)]
        if known := [pair for pair in found if pair[1] in view.searched]:
            thing, place = max(
                known, key=lambda pair: (pair[1] in view.here, self._is_treated(pair[0]), number_of(pair[0]))
            )
            return self._reach(place) or command.format(thing=thing, place=place)
        for place in view.here:
            if place not in view.searched and view.is_closed(place):
                return f"open {place}"
        if not found:
            return ""
        place = min((place for _, place in found), key=self._cost)
        if self._cost(place) + _STEPS_AFTER_FINDING <= self._steps_left:
            place = self._before(place)[0]
        return self._reach(place) or f"examine {place}"

    def _put_down(self, thing: str) -> str:
        """Some things can be taken and then fit nowhere, which loses the game."""
        view = self._view
        if not (fitting := [place for place in view.receptacles if view.fits(thing, place)]):
            return ""
        place = min(fitting, key=lambda place: (place not in view.here, view.is_closed(place)))
        return self._reach(place) or f"move {thing} to {place}"

    def _reach(self, place: str) -> str:
        """Nothing, once the agent is there and it is open."""
        if place not in self._view.here:
            return f"go to {place}"
        return f"open {place}" if self._view.is_closed(place) else ""

    def _before(self, place: str) -> list[str]:
        """The places of its kind that a search in order has still to visit, up to itself."""
        alike = (other for other in self._view.unsearched if kind_of(other) == kind_of(place))
        return [other for other in alike if number_of(other) <= number_of(place)]

    def _cost(self, place: str) -> int:
        return sum(1 + self._view.is_closed(other) for other in self._before(place))

    def _is_treated(self, thing: str) -> bool:
        return not self._goal.condition or self._view.holds(self._goal.condition, thing)

    def _done_in(self, place: str) -> list[str]:
        return [t for t in self._things if self._view.holds("inreceptacle", t, place) and self._is_treated(t)]
