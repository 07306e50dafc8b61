"""What is running, and what has been run."""

from pydantic import BaseModel

from waystate import stack
from waystate.bus import roll, routes
from waystate.bus.connection import connect
from waystate.bus.routes import Route
from waystate.stores import open_stores
from waystate.summary import ratio

_RECENT_RUNS = 8
_ROLL_SECONDS = 0.25


class RunLine(BaseModel):
    run: str
    task: str
    episodes: int
    """Those that have stopped."""
    success_rate: float | None


class Status(BaseModel):
    server: str | None = None
    services: list[roll.Replica] = []
    """Those that answer on the bus."""
    routes: dict[str, Route] = {}
    """Of the operators that have been given one."""
    local: dict[str, stack.Process] = {}
    """The running processes of `waystate up`."""
    dead: list[str] = []
    """Those of its processes that have ended."""
    runs: list[RunLine] = []
    """The newest few."""


async def gather(server: str | None) -> Status:
    status = Status()
    if (local := stack.current()) and server in (None, local.server):
        status.local = {name: process for name, process in local.processes.items() if process.find()}
        status.dead = [name for name in local.processes if name not in status.local]
        server = server or (local.server if "nats" in status.local else None)
    if server:
        async with connect(server, "client") as bus:
            status.server, status.services = bus.address, await roll.call(bus, _ROLL_SECONDS)
            status.routes = (await routes.current(bus)).routes
    async with open_stores(server) as stores:
        for run_id, reader in list((await stores.runs()).items())[-_RECENT_RUNS:]:
            tally, first = await reader.tally(run_id), (await reader.run(run_id, 1)).episodes
            task, rate = first[0].task if first else "", ratio(tally.won, tally.won + tally.lost)
            status.runs.append(RunLine(run=run_id, task=task, episodes=tally.episodes, success_rate=rate))
    return status
