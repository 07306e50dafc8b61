"""Counting how a canary and the stable variant do. The runners add to one count, and whichever sees a verdict acts."""

import contextlib
import hashlib
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from pydantic import BaseModel, computed_field

from waystate.bus import routes, verdicts
from waystate.bus.connection import Bus
from waystate.bus.layout import ROUTES
from waystate.bus.routes import Route, Table
from waystate.bus.verdicts import Counts, Evidence
from waystate.kernel import episode_id
from waystate.system import telemetry
from waystate.v1.trajectory_pb2 import Started

_SLOTS = 2**16


class Trial(BaseModel):
    revision: int = 0
    """The change of route since which it counts. Each change begins again."""
    stable: Counts = Counts()
    canary: Counts = Counts()

    @computed_field  # type: ignore[prop-decorator]
    @property
    def evidence(self) -> Evidence | None:
        return verdicts.evidence(self.stable, self.canary)


class Play(NamedTuple):
    variant: Literal["stable", "canary"]
    task: str
    counts: Counts


class Ledger(BaseModel):
    """A trial as it is stored, with the tasks that it has counted."""

    revision: int = 0
    stable: Counts = Counts()
    canary: Counts = Counts()
    seen: dict[str, str] = {}
    """For each variant, a bit for the hash of each task, in hexadecimal. That bounds its size. When two tasks share a
    bit the second is passed over, whatever its result, so none is ever counted twice."""

    @property
    def trial(self) -> Trial:
        return Trial(revision=self.revision, stable=self.stable, canary=self.canary)

    def after(self, revision: int, plays: Iterable[Play]) -> "Ledger":
        if revision < self.revision:
            return self
        # One with counts and no tasks is from release 9fd887f, which counted repeats.
        start = self if revision == self.revision and self.seen else Ledger()
        counts = {"stable": start.stable, "canary": start.canary}
        seen = {variant: int(start.seen.get(variant, "0"), 16) for variant in counts}
        for play in plays:
            bit = 1 << int.from_bytes(hashlib.sha256(play.task.encode()).digest()) % _SLOTS
            if not seen[play.variant] & bit:
                seen[play.variant] |= bit
                counts[play.variant] += play.counts
        return Ledger(
            revision=revision, seen={variant: f"{bits:x}" for variant, bits in seen.items()}, **counts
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
    task: str = ""
    """Its task's id and content."""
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

    def is_watching(self, key: str | None) -> bool:
        return key in self._playing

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
            revision = table.revisions.get(operator, 0)
            if route.canary and (plays := list(_plays(ended, table, operator))):
                trial = await _add(self._bus, operator, revision, plays)
                if trial.revision == revision:
                    await _act(self._bus, operator, route, trial)


async def current(bus: Bus, table: Table) -> dict[str, Trial]:
    """For each operator that has a canary."""
    return {
        operator: max(
            _parse(await bus.get(ROUTES, f"trial.{operator}")).trial,
            Trial(revision=table.revisions.get(operator, 0)),
            key=lambda trial: trial.revision,
        )
        for operator, route in table.routes.items()
        if route.canary
    }


def _plays(episodes: list[Watched], table: Table, operator: str) -> Iterator[Play]:
    """Each goes to the variant that it drew, even if the other answered for it."""
    for each in episodes:
        pins, calls = each.started.pins, each.calls.get(operator)
        if each.ended and calls and pins.revision >= table.revisions.get(operator, 0):
            yield Play(
                "canary" if pins.variants.get(operator) == table.route(operator).canary else "stable",
                each.task,
                Counts.of(each.success, calls.fell_back, calls.seconds / calls.count),
            )


async def _add(bus: Bus, operator: str, revision: int, plays: list[Play]) -> Trial:
    def added(stored: bytes | None) -> bytes:
        return _parse(stored).after(revision, plays).model_dump_json().encode()

    return _parse(await bus.change(ROUTES, f"trial.{operator}", added)).trial


async def _act(bus: Bus, operator: str, judged: Route, trial: Trial) -> None:
    if not (judged.rule and trial.evidence and (verdict := verdicts.verdict(trial.evidence, judged.rule))):
        return
    decided = judged.promoted() if verdict.action == "promote" else judged.without_canary()
    reason = f"{judged.canary}, after {trial.canary.episodes} tasks: {verdict.reason}"
    telemetry.log.info("canary judged", operator=operator, action=verdict.action, reason=reason)
    # A person, or another runner, may have changed the route meanwhile.
    await routes.change(
        bus, operator, verdict.action, lambda route: decided if route == judged else route, reason=reason
    )


def _parse(stored: bytes | None) -> Ledger:
    return Ledger.model_validate_json(stored) if stored else Ledger()
