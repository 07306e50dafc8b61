"""The `value` policy with tools.

A call with side effects cannot be taken back, so all of the episode is at stake on what it rests on, and a step is
worth spending whenever there is one to spare. Any other action can be put right later, and gets no probe.
"""

import re
from collections.abc import Iterable

from waystate.calls import values_in
from waystate.v1.operators_pb2 import DecideRequest
from waystate.v1.world_pb2 import Belief

_STEPS_NEEDED = 3
"""The probe, the call and the answer."""
_NEAREST = 16
_CUT = re.compile(r"… #\w{8}$")
_WORD = re.compile(r"\w+")


def to_repeat(request: DecideRequest) -> list[Belief]:
    """All or none, since a read that a probe left out would be stale after it, and call for another."""
    if not request.changing or request.horizon - request.step < _STEPS_NEEDED:
        return []
    reads = basis(request)[:_NEAREST]
    return reads if any(belief.verified_at < request.step for belief in reads) else []


def basis(request: DecideRequest) -> list[Belief]:
    """The lookups that the action rests on, with the likeliest first. If nothing links any to it, the latest."""
    latest = sorted(request.beliefs, key=lambda belief: -belief.verified_at)
    if request.uses:
        return [belief for belief in latest if belief.field.id in request.uses]
    given = _phrases(value for call in request.changing for value in values_in(call))
    passed = "|".join(given)
    linked = [
        belief
        for belief in latest
        if _shares(given, _text([belief.field.id, belief.value]))
        or _shares(_phrases(belief.field.about), passed)
    ]
    learned = _text(belief.value for belief in linked[:_NEAREST])
    # An order leads to its customer, say. A lookup with no arguments, or whose result was cut, may bear on anything.
    further = [
        belief
        for belief in latest
        if _shares(_phrases(belief.field.about), learned)
        or not belief.field.about
        or _CUT.search(belief.value)
    ]
    found = {belief.field.id: belief for belief in (*linked, *further)}
    return list(found.values()) or [b for b in latest if b.verified_at == latest[0].verified_at]


def _shares(phrases: Iterable[str], text: str) -> bool:
    return any(phrase in text for phrase in phrases)


def _text(values: Iterable[str]) -> str:
    return "|".join(_phrases(values))


def _phrases(values: Iterable[str]) -> set[str]:
    """With a space around each word, so that only whole words match."""
    return {f" {' '.join(words)} " for value in values if (words := _WORD.findall(value.casefold()))}
