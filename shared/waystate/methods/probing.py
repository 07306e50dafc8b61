"""EnvProbe (arXiv 2606.31422): spend a few steps on checking beliefs that may have gone stale.

Before each action, while the budget lasts, the prober may name one belief to check instead. The probe costs a step,
and its answer goes into the belief table. If it confirms the belief, the agent keeps its intended action, and
otherwise chooses again. The paper's score for choosing a belief is in the prober's own package.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask, Probe
from waystate.methods.beliefs import Sighting, Table
from waystate.v1.trajectory_pb2 import Decided, Event
from waystate.v1.world_pb2 import Belief


class Probing(NamedTuple):
    decided: Decided | None = None
    """For the step in hand."""
    useful: int = 0
    """Probes whose answer changed the belief."""
    drift: Mapping[str, tuple[int, int]] = {}
    """For each kind of field: changes found, and steps of exposure."""


def budget(core: Core) -> int:
    """A quarter of the horizon."""
    return core.horizon // 4 if core.features.probes and core.spec.probe.policy != "none" else 0


def probeable(table: Table) -> list[Belief]:
    """Only a field that the environment declared has a kind; one that a model made up has no probe."""
    return [belief for belief in table.values() if (field := belief.field).kind and not field.note]


def intercept(own: Probing, core: Core) -> Command | None:
    if own.decided is None:
        return Ask("decide") if core.probes < budget(core) else None
    return Probe(own.decided.field) if own.decided.field else None


HEARS = frozenset({"decided", "acted", "probed"})


def after(own: Probing, core: Core, event: Event, kind: str | None, sightings: Sequence[Sighting]) -> Probing:
    if sightings and (seen_again := [s for s in sightings if s.external and s.before.value]):
        drift = dict(own.drift)
        for s in seen_again:
            changes, exposure = drift.get(sort := s.before.field.kind, (0, 0))
            drift[sort] = (changes + s.changed, exposure + core.steps - s.before.verified_at)
        own = own._replace(drift=drift)
    match kind:
        case "decided":
            return Probing(event.decided, own.useful, own.drift)
        case "acted" | "probed" if own.decided:
            return Probing(None, own.useful + (kind == "probed" and event.probed.news), own.drift)
    return own
