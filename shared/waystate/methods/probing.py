"""EnvProbe (arXiv 2606.31422): spend a few steps on checking beliefs that may have gone stale.

Before each action, while the budget lasts, the prober may name one belief to check instead. The probe costs a step,
and its answer goes into the belief table. If it confirms the belief, the agent keeps its intended action, and
otherwise chooses again. The paper's score for choosing a belief is in the prober's own package.

With tools, a belief is the result of a read-only call. A step can hold several calls, and so can a probe.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from waystate.kernel import Command, Core
from waystate.kernel.commands import Ask, Probe
from waystate.methods.beliefs import Sighting, Table
from waystate.v1.origin_pb2 import ToolCall
from waystate.v1.trajectory_pb2 import Decided, Event, Realized
from waystate.v1.world_pb2 import Belief


class Probing(NamedTuple):
    decided: Decided | None = None
    """For the step in hand."""
    useful: int = 0
    """Probes whose answer changed the belief."""
    drift: Mapping[str, tuple[int, int]] = {}
    """For each kind of field: changes found, and steps of exposure."""
    held_back: Sequence[ToolCall] = ()
    """The calls that the agent intended before the last step, if that was a probe which found a change."""


def budget(core: Core) -> int:
    """A quarter of the horizon."""
    return core.horizon // 4 if core.features.probes and core.spec.probe.policy != "none" else 0


def probeable(table: Table) -> list[Belief]:
    """Only a field that the environment declared has a kind; one that a model made up has no probe."""
    return [belief for belief in table.values() if (field := belief.field).kind and not field.note]


def intercept(own: Probing, core: Core) -> Command | None:
    if own.decided is None:
        return Ask("decide") if core.probes < budget(core) else None
    return Probe((own.decided.field, *own.decided.others)) if own.decided.field else None


HEARS = frozenset({"decided", "acted", "probed"})


def after(
    own: Probing,
    core: Core,
    event: Event,
    kind: str | None,
    sightings: Sequence[Sighting],
    intended: Realized | None,
) -> Probing:
    """`intended` is the action that was in hand before the event."""
    if sightings and (seen_again := [s for s in sightings if s.external and s.before.value]):
        drift = dict(own.drift)
        for s in seen_again:
            changes, exposure = drift.get(sort := s.before.field.kind, (0, 0))
            drift[sort] = (changes + s.changed, exposure + core.steps - s.before.verified_at)
        own = own._replace(drift=drift)
    match kind:
        case "decided":
            return Probing(event.decided, own.useful, own.drift)
        case "probed" if intended and not core.intended:
            return Probing(None, own.useful + 1, own.drift, intended.calls)
        case "acted" | "probed" if own.decided or own.held_back:
            return Probing(None, own.useful, own.drift)
    return own
