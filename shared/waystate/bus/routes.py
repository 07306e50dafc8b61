"""The routing table: which variant of each operator gets its calls. Every change is a pure function of it."""

import contextlib
import hashlib
import math
import time
from collections.abc import Callable

import nats.errors
from pydantic import BaseModel, ConfigDict

from waystate.bus import discovery
from waystate.bus.connection import Bus
from waystate.bus.layout import ROUTES
from waystate.bus.verdicts import Rule
from waystate.errors import BadInput
from waystate.rpc import DEFAULT_VARIANT
from waystate.v1.trajectory_pb2 import Pins

CHANGED = "waystate.rerouted"
"""Said once a change is stored. Whoever heard the write itself could still read the old table."""

_UNDO_DEPTH = 16
_DISCOVERY_SECONDS = 1


class Route(BaseModel):
    model_config = ConfigDict(frozen=True)

    stable: str = DEFAULT_VARIANT
    canary: str | None = None
    weight: float = 0
    """The canary's share of episodes, in percent."""
    shadow: str | None = None
    rule: Rule | None = None
    """By which the runners promote the canary or roll it back. Without one, a person decides."""

    @property
    def variants(self) -> list[str]:
        return list(dict.fromkeys(filter(None, (self.stable, self.canary, self.shadow))))

    def draw(self, key: str) -> str:
        """The same for the same key, so raising the weight only adds to the canary's episodes."""
        share = 100 * int.from_bytes(hashlib.sha256(key.encode()).digest()[:4]) / 2**32
        return self.canary if self.canary and share < self.weight else self.stable

    def switched(self, variant: str) -> "Route":
        return Route(stable=variant, shadow=None if self.shadow == variant else self.shadow)

    def with_canary(self, variant: str, weight: float, rule: Rule | None = None) -> "Route":
        self._refuse_stable(variant)
        if not 0 < weight <= 100:
            raise BadInput(f"a canary's weight is a percentage above 0 and up to 100, not {weight:g}")
        if rule and weight == 100:
            raise BadInput("a canary is judged against the stable variant, so its weight must be below 100")
        if rule and not (0 < rule.margin <= 100 and 1 < rule.slowdown < math.inf):
            raise BadInput("--margin must be above 0 and up to 100, and --slowdown a number above 1")
        shadow = None if self.shadow == variant else self.shadow
        return Route(stable=self.stable, canary=variant, weight=weight, shadow=shadow, rule=rule)

    def without_canary(self) -> "Route":
        return Route(stable=self.stable, shadow=self.shadow)

    def with_shadow(self, variant: str) -> "Route":
        self._refuse_stable(variant)
        return self.model_copy(update={"shadow": variant})

    def promoted(self) -> "Route":
        if not self.canary:
            raise BadInput("there is no canary to promote; use `waystate route switch`")
        return self.switched(self.canary)

    def _refuse_stable(self, variant: str) -> None:
        if variant == self.stable:
            raise BadInput(f"{variant} is the stable variant already")


class Change(BaseModel):
    revision: int = 0
    time: float = 0
    operator: str = ""
    action: str = ""
    route: Route = Route()
    now: bool = False
    """Whether running episodes were switched too."""
    reason: str = ""
    """Why, if a canary's rule made the change."""


class Table(BaseModel):
    routes: dict[str, Route] = {}
    last: Change = Change()
    forced: dict[str, Change] = {}
    """For each operator, the last change that switched running episodes too."""
    earlier: dict[str, list[Route]] = {}
    """What rolling back returns to, newest last."""
    revisions: dict[str, int] = {}
    """For each operator, its last change."""

    def route(self, operator: str) -> Route:
        return self.routes.get(operator, _UNROUTED)

    def last_shadow(self, operator: str) -> str:
        newest_first = (self.route(operator), *reversed(self.earlier.get(operator, [])))
        return next((route.shadow for route in newest_first if route.shadow), "")

    def pins(self, key: str) -> Pins:
        variants = {operator: route.draw(f"{key}/{operator}") for operator, route in self.routes.items()}
        return Pins(revision=self.last.revision, variants=variants)

    def variant(self, operator: str, pins: Pins, key: str | None) -> str:
        """`key` is what the pins were drawn with. Without it, they hold whatever has been forced since."""
        if key and (forced := self.forced.get(operator)) and forced.revision > pins.revision:
            return forced.route.draw(f"{key}/{operator}")
        return pins.variants.get(operator, DEFAULT_VARIANT)

    def changed(
        self, operator: str, action: str, edit: Callable[[Route], Route] | None, now: bool, reason: str = ""
    ) -> "Table":
        """With no `edit`, rolled back."""
        earlier = self.earlier.get(operator, [])
        if edit is None:
            if not earlier:
                raise BadInput(f"the route of the {operator} has no earlier state to roll back to")
            *earlier, route = earlier
        elif (route := edit(self.route(operator))) != self.route(operator):
            earlier = [*earlier, self.route(operator)][-_UNDO_DEPTH:]
        elif not now:
            return self
        last = Change(
            revision=self.last.revision + 1,
            time=time.time(),
            operator=operator,
            action=action,
            route=route,
            now=now,
            reason=reason,
        )
        return Table(
            routes=self.routes | {operator: route},
            last=last,
            forced=self.forced | ({operator: last} if now else {}),
            earlier=self.earlier | {operator: earlier},
            revisions=self.revisions | {operator: last.revision},
        )


_UNROUTED = Route()


def parse(stored: bytes | None) -> Table:
    return Table.model_validate_json(stored) if stored else Table()


async def current(bus: Bus) -> Table:
    return parse(await bus.get(ROUTES, "table"))


async def history(bus: Bus) -> list[Change]:
    return [parse(entry.data).last async for entry in bus.entries(ROUTES, "table")]


async def change(
    bus: Bus,
    operator: str,
    action: str,
    edit: Callable[[Route], Route] | None,
    *,
    now: bool = False,
    reason: str = "",
) -> Route:
    """Refuses to give a variant traffic unless a healthy replica of it answers."""

    def gaining(table: Table) -> set[str]:
        old, new = table.route(operator), table.changed(operator, action, edit, now).route(operator)
        kept = (old.stable, old.canary if new.weight <= old.weight else None, old.shadow)
        return {
            is_
            for was, is_ in zip(kept, (new.stable, new.canary, new.shadow), strict=True)
            if is_ and is_ != was
        }

    def checked(stored: bytes | None) -> bytes:
        if missing := gaining(table := parse(stored)) - healthy:
            others = (
                f"These variants have a healthy replica: {', '.join(sorted(healthy))}"
                if healthy
                else "No other variant has a healthy replica either"
            )
            raise BadInput(
                f"the variant {min(missing)} of the {operator} has no healthy replica; start one with "
                f"`waystate serve {operator} --variant {min(missing)}`. {others}"
            )
        return table.changed(operator, action, edit, now, reason).model_dump_json().encode()

    wanted = {(operator, variant) for variant in gaining(await current(bus))}
    replicas = await discovery.replicas(bus, _DISCOVERY_SECONDS, wanted) if wanted else []
    healthy = {replica.variant for replica in replicas if replica.service == operator and replica.healthy}
    table = parse(await bus.change(ROUTES, "table", checked))
    with contextlib.suppress(nats.errors.Error):  # The runners would find out anyway, a little later.
        await bus.nats.publish(CHANGED)
        await bus.nats.flush()
    return table.route(operator)
