"""Counting how a canary and the stable variant do. The runners add to one count, and whichever sees a verdict acts."""

import contextlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic import BaseModel, computed_field

from waystate.bus import routes, verdicts
from waystate.bus.connection import Bus
from waystate.bus.layout import ROUTES
from waystate.bus.routes import Route, Table
from waystate.bus.verdicts import Counts, Evidence
from waystate.kernel import episode_id
from waystate.system import telemetry
from waystate.v1.trajectory_pb2 import Started


class Trial(BaseModel):
    revision: int = 0
    """The change of route since which it counts. Each change begins again."""
    stable: Counts = Counts()
    canary: Counts = Counts()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence(self) -> Evidence | None:
        return verdicts.evidence(self.stable, self.canary)

    def __add__(self, other: "Trial") -> "Trial":
        if self.revision != other.revision:
            return max(self, other, key=lambda trial: trial.revision)
        return Trial(
            revision=self.revision, stable=self.stable + other.stable, canary=self.canary + other.canary
        )


@dataclass
class _Calls:
    count: int = 0
    seconds: float = 0
    fell_back: bool = False


@dataclass
class Watched:
    started: Started
    calls: dict[str, _Calls] = field(default_factory=dict)
    ended: bool = False
    """Whether it was played to its end here. One that was cancelled or handed over is not counted."""
    success: bool | None = None
    open: bool = True


class Trials:
    """One runner's part. It counts episodes in the order in which they began.

    Losses tend to take longer than wins, so counting each as it ends would flatter the slower variant.
    """

    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._playing: dict[str, Watched] = {}
        self._uncounted: deque[Watched] = deque()

    @contextlib.contextmanager
    def watching(self, started: Started, table: Table) -> Iterator[Watched]:
        """The episodes of training are left out, since those of a group share one draw of the variants."""
        watched, key = Watched(started), episode_id(started.run_id, started.index)
        if not started.policy.model and any(route.canary for route in table.routes.values()):
            self._playing[key] = watched
            self._uncounted.append(watched)
        try:
            yield watched
        finally:
            watched.open = False
            self._playing.pop(key, None)

    def note(self, key: str, operator: str, seconds: float, fell_back: bool) -> None:
        if watched := self._playing.get(key):
            calls = watched.calls.setdefault(operator, _Calls())
            calls.count += 1
            calls.seconds += seconds
            calls.fell_back |= fell_back

    async def report(self, table: Table) -> None:
        """Add the episodes that have ended since the last report, and act on any verdict."""
        ended = []
        while self._uncounted and not self._uncounted[0].open:
            ended.append(self._uncounted.popleft())
        for operator, route in table.routes.items():
            ours = _counted(ended, table, operator)
            if route.canary and (ours.stable.episodes or ours.canary.episodes):
                trial = await _add(self._bus, operator, ours)
                if trial.revision == ours.revision:
                    await _act(self._bus, operator, route, trial)


async def current(bus: Bus, table: Table) -> dict[str, Trial]:
    """For each operator that has a canary."""
    return {
        operator: Trial(revision=table.revisions.get(operator, 0))
        + _parse(await bus.get(ROUTES, f"trial.{operator}"))
        for operator, route in table.routes.items()
        if route.canary
    }


def _counted(episodes: list[Watched], table: Table, operator: str) -> Trial:
    """Each goes to the variant that it drew, even if the other answered for it."""
    trial = Trial(revision=table.revisions.get(operator, 0))
    for each in episodes:
        pins = each.started.pins
        if each.ended and pins.revision >= trial.revision and (calls := each.calls.get(operator)):
            counts = Counts.of(each.success, calls.fell_back, calls.seconds / calls.count)
            if pins.variants.get(operator) == table.route(operator).canary:
                trial.canary += counts
            else:
                trial.stable += counts
    return trial


async def _add(bus: Bus, operator: str, ours: Trial) -> Trial:
    def added(stored: bytes | None) -> bytes:
        return (_parse(stored) + ours).model_dump_json(exclude={"evidence"}).encode()

    return _parse(await bus.change(ROUTES, f"trial.{operator}", added))


async def _act(bus: Bus, operator: str, judged: Route, trial: Trial) -> None:
    if not (judged.rule and trial.evidence and (verdict := verdicts.verdict(trial.evidence, judged.rule))):
        return
    decided = judged.promoted() if verdict.action == "promote" else judged.without_canary()
    reason = f"{judged.canary}, after {trial.canary.episodes} episodes: {verdict.reason}"
    telemetry.log.info("canary judged", operator=operator, action=verdict.action, reason=reason)
    # A person, or another runner, may have changed the route meanwhile.
    await routes.change(
        bus, operator, verdict.action, lambda route: decided if route == judged else route, reason=reason
    )


def _parse(stored: bytes | None) -> Trial:
    return Trial.model_validate_json(stored) if stored else Trial()
