"""What is running, and what has been run."""

import asyncio

from pydantic import BaseModel

from waystate import cluster
from waystate.bus import discovery, roster, routes, shares, trials
from waystate.bus.connection import Bus
from waystate.bus.routes import Route
from waystate.bus.shares import Share
from waystate.bus.storage import Store
from waystate.bus.trials import Trial
from waystate.errors import Unavailable
from waystate.journal.overview import Overview, overview
from waystate.journal.stores import Stores
from waystate.local import stack
from waystate.local.stores import open_stores

_RECENT_RUNS = 8


class Missing(BaseModel):
    service: str
    variant: str


class Status(BaseModel):
    server: str | None = None
    services: list[discovery.Replica] = []
    """Those that answer on the bus."""
    missing: list[Missing] = []
    """Those that are expected there, and have no healthy replica."""
    routes: dict[str, Route] = {}
    """Of the operators that have been given one."""
    trials: dict[str, Trial] = {}
    """Of the operators that have a canary."""
    shares: list[Share] = []
    """Of the runs that have episodes on the runners or waiting for them."""
    store: Store | None = None
    local: dict[str, stack.Process] = {}
    """The running processes of `waystate up`."""
    dead: list[str] = []
    """Those of its processes that have ended."""
    pods: list[cluster.Pod] = []
    """Those of the Helm release, if the server is one."""
    short: list[cluster.Workload] = []
    """Its Deployments that have fewer ready pods than they should."""
    trouble: str | None = None
    """Why that release's bus could not be asked."""
    runs: list[Overview] = []
    """The newest few."""


async def gather(server: str | None) -> Status:
    add_local(status := Status(), server)
    server = server or (status.local["nats"].address if "nats" in status.local else None)
    if cluster.is_release(server):
        from waystate.cluster.release import Release

        release = Release(server)
        status.pods, workloads = await asyncio.gather(
            asyncio.to_thread(release.pods), asyncio.to_thread(release.workloads)
        )
        status.short = [each for each in workloads if each.ready < each.wanted]
    try:
        async with open_stores(server) as stores:
            await asyncio.gather(
                _add_runs(status, stores), *([add_services(status, stores.bus)] if stores.bus else [])
            )
    except Unavailable as error:
        if not status.pods:
            raise
        status.trouble = str(error)  # Now the pods matter most.
    return status


def add_local(status: Status, server: str | None) -> None:
    if (local := stack.current()) and server in (None, local.server):
        status.local = {name: process for name, process in local.processes.items() if process.find()}
        status.dead = [name for name in local.processes if name not in status.local]


async def add_services(status: Status, bus: Bus) -> roster.Roster:
    found, table = await roster.take(bus), await routes.current(bus)
    status.server, status.services, status.routes = bus.address, found.replicas, table.routes
    status.missing = [Missing(service=service, variant=variant) for service, variant in found.missing]
    status.trials = await trials.current(bus, table)
    runners = any(replica.service == "runner" for replica in found.replicas)
    status.store = await Store.read(bus)
    status.shares = await shares.current(bus, status.store, runners=runners)
    return found


async def _add_runs(status: Status, stores: Stores) -> None:
    recent = (await stores.runs())[-_RECENT_RUNS:]
    status.runs = await asyncio.gather(*(overview(stores, run_id) for run_id in recent))
