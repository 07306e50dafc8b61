"""Which services should be on the bus, and which of those are not."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NamedTuple

from prometheus_client import Gauge

from waystate.bus import discovery, routes
from waystate.bus.connection import Bus
from waystate.bus.discovery import Replica
from waystate.bus.routes import Route
from waystate.rpc import DEFAULT_VARIANT

EXPORT_SECONDS = 10

_REPLICAS = Gauge(
    "waystate_expected_replicas", "Healthy replicas of a service that is expected.", ["component", "variant"]
)
_GLANCE_SECONDS, _SECOND_LOOK_SECONDS = 0.25, 1.5

Name = tuple[str, str]
"""A service and its variant."""


class Roster(NamedTuple):
    replicas: list[Replica]
    expected: set[Name]

    @property
    def missing(self) -> list[Name]:
        return sorted(self.expected - discovery.healthy(self.replicas))


async def expected(bus: Bus) -> set[Name]:
    """The variants that a route names, and the other services that have been up and not forgotten."""
    routed = {name: route for name, route in (await routes.current(bus)).routes.items() if route != Route()}
    plain = {(name, DEFAULT_VARIANT) for name in await discovery.remembered(bus) if name not in routed}
    return plain | {(operator, variant) for operator, route in routed.items() for variant in route.variants}


async def take(bus: Bus) -> Roster:
    wanted = await expected(bus)
    found = Roster(await discovery.replicas(bus, _GLANCE_SECONDS), wanted)
    if not (missing := set(found.missing)):
        return found
    # A busy replica may only have been slow to answer.
    late = await discovery.replicas(bus, _SECOND_LOOK_SECONDS, missing)
    replicas = {replica.key: replica for replica in (*found.replicas, *late)}
    return Roster([replicas[key] for key in sorted(replicas)], wanted)


def export(roster: Roster) -> None:
    """As a metric."""
    _REPLICAS.clear()
    for name in roster.expected:
        _REPLICAS.labels(*name).set(sum(r.healthy for r in roster.replicas if r.key[:2] == name))


@contextlib.asynccontextmanager
async def exported(bus: Bus) -> AsyncIterator[None]:
    """The roster is taken and exported every few seconds."""

    async def repeat() -> None:
        while True:
            with contextlib.suppress(Exception):  # Without NATS nothing is known, and that has its own alert.
                export(await take(bus))
            await asyncio.sleep(EXPORT_SECONDS)

    task = asyncio.create_task(repeat())
    try:
        yield
    finally:
        task.cancel()
