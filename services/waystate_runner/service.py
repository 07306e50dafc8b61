"""`waystate serve runner`."""

import asyncio
import contextlib
from collections.abc import AsyncIterator

from waystate.bus import roll
from waystate.bus.calls import BusOperators
from waystate.bus.connection import connect
from waystate.environments.hosts import Hosts
from waystate.errors import BadInput
from waystate.service import SERVICE_PATIENCE, ServiceSettings
from waystate_runner.runner import Runner


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    if not settings.server:
        raise BadInput("a runner takes its episodes from NATS; pass --server")
    async with (
        connect(settings.server, "runner", SERVICE_PATIENCE) as bus,
        BusOperators.open(bus) as operators,
        contextlib.aclosing(Hosts()) as hosts,
    ):
        runner = Runner(bus, operators, hosts, settings.concurrency)
        async with asyncio.TaskGroup() as tasks:
            taking = tasks.create_task(runner.take_episodes())
            tending = [tasks.create_task(runner.tend_leases()), tasks.create_task(runner.watch_runs())]
            async with roll.present(bus, "runner", "", lambda: len(runner.leases)):
                yield bus.address
            taking.cancel()
            await runner.drain(settings.drain)
            for task in tending:
                task.cancel()
