"""Journalling what the environment's expert would do, for `distill` to learn from."""

from typing import NamedTuple

from waystate.calls import arguments_of, as_json, calls_in
from waystate.kernel import Command, Core
from waystate.kernel.commands import Query
from waystate.v1.trajectory_pb2 import Acted, Advised, Event


class Advice(NamedTuple):
    given: Advised | None = None
    """For the step in hand."""
    strayed: bool = False
    """Whether any action so far was other than the expert advised."""


def settle(own: Advice, core: Core) -> Command | None:
    can_advise = (core.features.expert_recovers or not own.strayed) and not core.observation.done
    return Query("advice") if core.spec.expert.advises and own.given is None and can_advise else None


HEARS = frozenset({"advised", "probed", "acted"})


def after(own: Advice, core: Core, event: Event, kind: str | None) -> Advice:
    match kind:
        case "advised":
            return own._replace(given=event.advised)
        case "probed":
            return own._replace(given=None)
        case "acted" if own.given:
            if core.is_own and (rest := _rest(own.given, event.acted)):
                return own._replace(given=rest)
            return Advice(strayed=own.strayed or not _is_same(event.acted, own.given.action))
        case "acted" if core.is_own:  # It has done more in one step than the expert would.
            return Advice(strayed=True)
    return own


def _rest(given: Advised, acted: Acted) -> Advised | None:
    """An own agent's calls come one at a time, and in any order. None unless some of the expert's are left."""
    left = calls_in(given.action)
    for call in acted.calls:
        keys = [(each.name, arguments_of(each)) for each in left]
        if (key := (call.name, arguments_of(call))) not in keys:
            return None
        del left[keys.index(key)]
    is_part = acted.calls and left
    return Advised(action=as_json(left), plan=given.plan, strategy=given.strategy) if is_part else None


def _is_same(acted: Acted, advised: str) -> bool:
    """The same calls can be written in many ways."""
    made, wanted = ([(c.name, arguments_of(c)) for c in calls] for calls in (acted.calls, calls_in(advised)))
    return made == wanted if made else acted.action == advised
