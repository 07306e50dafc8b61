"""Opening the stores that a command should read: the files, and the given bus or else the local stack's."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from waystate.bus import access
from waystate.bus.connection import Bus, connect
from waystate.errors import BadInput
from waystate.journal.stores import Stores
from waystate.local import stack
from waystate.system.home import home

T = TypeVar("T")


@contextlib.asynccontextmanager
async def open_stores(server: str | None = None, name: str = "client") -> AsyncIterator[Stores]:
    if server := server or local_server():
        async with connect(server, name) as bus:
            yield Stores(f"{home()} or on {bus.address}; `waystate runs` lists the runs", bus)
    elif (home() / "nats").exists():
        yield Stores(f"{home()}; to read runs that were made on the bus, run `waystate up`")
    else:
        yield Stores(f"{home()}; `waystate runs` lists the runs")


async def reading(server: str | None, read: Callable[[Stores], Awaitable[T]]) -> T:
    async with open_stores(server) as stores:
        return await read(stores)


def read_stores(server: str | None, read: Callable[[Stores], Awaitable[T]]) -> T:
    return asyncio.run(reading(server, read))


def on_bus(server: str | None, work: Callable[[Bus], Awaitable[T]]) -> T:
    """For the commands that only make sense on a bus: the one that is given, or else the local stack's."""

    async def connected(url: str) -> T:
        async with connect(url, "client") as bus:
            return await work(bus)

    if not (server := server or local_server()):
        raise BadInput("this command needs a NATS server; start one with `waystate up`, or pass --server")
    return asyncio.run(connected(server))


def local_server(known: str | None = None) -> str | None:
    """The local stack's bus, or the NATS that was started in its place.

    A record with no process left may be from before a reboot, so it counts only for a bus that is `known`.
    """
    if not (local := stack.recorded()) or "nats" not in local.processes:
        return None
    if local.processes["nats"].find():
        return local.server
    is_awaited = local.server == known or stack.current()
    is_another_homes = access.local_token(local.server)
    return local.server if is_awaited and not is_another_homes and stack.is_listening(local.server) else None
