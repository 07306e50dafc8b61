"""Finding a run, whether it is in files, on the local stack or on a given server."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from waystate import journal, stack
from waystate.bus.connection import Bus, connect
from waystate.errors import BadInput
from waystate.journal.files import FileJournal, home
from waystate.journal.jetstream import StreamJournal
from waystate.summary import Run, Tally
from waystate.v1.trajectory_pb2 import Record

T = TypeVar("T")

LAST = "last"


class Stores:
    def __init__(self, readers: list[journal.Reader], where: str, bus: Bus | None = None) -> None:
        self.bus = bus
        self._readers = readers
        self._where = where
        self._runs: dict[str, journal.Reader] | None = None

    async def runs(self) -> dict[str, journal.Reader]:
        """Oldest first."""
        if self._runs is None:
            self._runs = dict(sorted({run: r for r in self._readers for run in await r.runs()}.items()))
        return self._runs

    async def resolve(self, name: str) -> str:
        """The id of a run or an episode, where `last` and `last-3` refer to the newest run."""
        run_id, index = journal.parse_id(name.strip())
        runs = await self.runs()
        if run_id.lower() == LAST and runs:
            run_id = max(runs)
        if run_id not in runs:
            raise BadInput(f"there is no run {'' if run_id == LAST else run_id + ' '}in {self._where}")
        return run_id if index is None else f"{run_id}-{index}"

    async def run(self, name: str, limit: int | None = None) -> Run:
        run_id = journal.parse_id(await self.resolve(name))[0]
        return await (await self.runs())[run_id].run(run_id, limit)

    async def tally(self, run_id: str) -> Tally:
        return await (await self.runs())[run_id].tally(run_id)

    async def records(self, name: str) -> list[Record]:
        """Given a run, those of its first episode."""
        run_id, index = journal.parse_id(await self.resolve(name))
        return await (await self.runs())[run_id].records(f"{run_id}-{index or 0}")


@contextlib.asynccontextmanager
async def open_stores(server: str | None = None) -> AsyncIterator[Stores]:
    if server := server or _local_server():
        async with connect(server, "client") as bus:
            where = f"{home()} or on {bus.address}; `waystate status` lists runs"
            yield Stores([FileJournal(), StreamJournal(bus)], where, bus)
    elif (home() / "nats").exists():
        yield Stores([FileJournal()], f"{home()}; to read runs that were made on the bus, run `waystate up`")
    else:
        yield Stores([FileJournal()], f"{home()}; `waystate status` lists runs")


def on_bus(server: str | None, work: Callable[[Bus], Awaitable[T]]) -> T:
    """For the commands that only make sense on a bus: the one that is given, or else the local stack's."""

    async def connected(url: str) -> T:
        async with connect(url, "client") as bus:
            return await work(bus)

    if not (server := server or _local_server()):
        raise BadInput("this needs a bus; run `waystate up`, or pass --server")
    return asyncio.run(connected(server))


def _local_server() -> str | None:
    local = stack.current()
    return local.server if local and local.processes["nats"].find() else None
