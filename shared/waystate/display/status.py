"""What is running, and what has been run."""

import asyncio
import contextlib

from pydantic import BaseModel

from waystate import cluster
from waystate.bus import discovery, roster, routes, shares, trials
from waystate.bus.connection import Bus
from waystate.bus.routes import Route
from waystate.bus.shares import Share
from waystate.bus.storage import Store
from waystate.bus.trials import Trial
from waystate.errors import Unavailable, WaystateError
from waystate.journal.overview import Overview, overview
from waystate.journal.stores import Stores
from waystate.local import stack
from waystate.local.stores import local_server, open_stores
from waystate.system import stalls
from waystate.system.stalls import Stall

_RECENT_RUNS = 8
_IDLE_SECONDS = 5
"""Longer than a runner with a free slot takes to begin an episode."""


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
    stalls: list[Stall] = []
    """Why runs and training runs wait, such as for a model server."""
    store: Store | None = None
    local: dict[str, stack.Process] = {}
    """The running processes of `waystate up`."""
    dead: list[str] = []
    """Those of its processes that have ended, and that nothing has replaced."""
    pods: list[cluster.Pod] = []
    """Those of the Helm release, if the server is one."""
    short: list[cluster.Workload] = []
    """Its Deployments that have fewer ready pods than they should."""
    trouble: str | None = None
    """Why that release's bus could not be asked."""
    runs: list[Overview] = []
    """The newest few."""


async def gather(server: str | None) -> Status:
    status, server = Status(), server or local_server()
    if cluster.is_release(server):
        from waystate.cluster.release import Release

        release = Release(server)
        status.pods, workloads = await asyncio.gather(
            asyncio.to_thread(release.pods), asyncio.to_thread(release.workloads)
        )
        status.short = [each for each in workloads if each.ready < each.wanted]
    try:
        async with open_stores(server) as stores:
            await asyncio.gather(_add_runs(status, stores), add_present(status, stores))
    except Unavailable as error:
        if not status.pods:
            raise
        status.trouble = str(error)  # Now the pods matter most.
    return status


async def add_present(status: Status, stores: Stores) -> None:
    """All but the pods and the list of runs."""
    if stores.bus:
        await _add_services(status, stores.bus)
    _add_local(status)
    await _add_stalls(status, stores)


def _add_local(status: Status) -> None:
    def is_replaced(name: str, process: stack.Process) -> bool:
        if name in ("nats", "model"):  # The others look for these two at their addresses.
            return bool(process.address) and stack.is_listening(process.address)
        return any(replica.service == name for replica in status.services)

    if (local := stack.current()) and status.server in (None, local.server):
        status.local = {name: process for name, process in local.processes.items() if process.find()}
        ended = {name: process for name, process in local.processes.items() if name not in status.local}
        status.dead = [name for name, process in ended.items() if not is_replaced(name, process)]


async def _add_stalls(status: Status, stores: Stores) -> None:
    found = [*stalls.in_files(), *(stall for replica in status.services for stall in replica.stalls)]
    idle = (share for share in status.shares if share.idle_seconds >= _IDLE_SECONDS)
    found += [Stall(run=share.run, reason=share.reason, seconds=share.idle_seconds) for share in idle]
    for stall in (found := stalls.longest(found)):
        with contextlib.suppress(WaystateError):
            if stall.run and (part := (await stores.entry(stall.run)).part_of):
                stall.training = part.training
    status.stalls = found


async def _add_services(status: Status, bus: Bus) -> None:
    found, table = await roster.take(bus), await routes.current(bus)
    roster.export(found)
    status.server, status.services, status.routes = bus.address, found.replicas, table.routes
    status.missing = [Missing(service=service, variant=variant) for service, variant in found.missing]
    status.trials = await trials.current(bus, table)
    runners = any(replica.service == "runner" for replica in found.replicas)
    status.store = await Store.read(bus)
    status.shares = await shares.current(bus, status.store, runners=runners)


async def _add_runs(status: Status, stores: Stores) -> None:
    recent = (await stores.runs())[-_RECENT_RUNS:]
    status.runs = await asyncio.gather(*(overview(stores, run_id) for run_id in recent))
