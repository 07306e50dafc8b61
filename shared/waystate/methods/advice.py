"""Journalling what the environment's expert would do, for `distill` to learn from."""

from typing import NamedTuple

from waystate.calls import arguments_of, calls_in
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


def after(own: Advice, event: Event, kind: str | None) -> Advice:
    match kind:
        case "advised":
            return own._replace(given=event.advised)
        case "probed":
            return own._replace(given=None)
        case "acted" if own.given:
            return Advice(strayed=own.strayed or not _is_same(event.acted, own.given.action))
    return own


def _is_same(acted: Acted, advised: str) -> bool:
    """The same calls can be written in many ways."""
    made, wanted = ([(c.name, arguments_of(c)) for c in calls] for calls in (acted.calls, calls_in(advised)))
    return made == wanted if made else acted.action == advised
