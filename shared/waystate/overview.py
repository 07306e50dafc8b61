"""What is running, and what has been run."""

from pydantic import BaseModel

from waystate import stack
from waystate.bus import roll
from waystate.bus.connection import connect
from waystate.stores import open_stores

_RECENT_RUNS = 8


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
            status.server, status.services = bus.address, await roll.call(bus)
    async with open_stores(server) as stores:
        for run_id, reader in list((await stores.runs()).items())[-_RECENT_RUNS:]:
            run = await reader.run(run_id)
            task = run.episodes[0].task if run.episodes else ""
            line = RunLine(run=run_id, task=task, episodes=len(run.episodes), success_rate=run.success_rate)
            status.runs.append(line)
    return status
