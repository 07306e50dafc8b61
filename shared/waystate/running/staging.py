"""Opening the stage for a spec, here or on the bus."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator
from typing import NamedTuple

from waystate.bus import discovery
from waystate.bus.connection import Bus
from waystate.environments.hosting.hosts import Hosts
from waystate.errors import Unavailable
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher
from waystate.running import embedded, remote
from waystate.running.progress import Progress
from waystate.running.stages import FileStage, Stage, StreamStage, alongside
from waystate.spec import Spec
from waystate.spec.sections import ModelSpec
from waystate.system import pauses

_CHECK_SECONDS = 2


class Opened(NamedTuple):
    stage: Stage
    served: list[str]
    """The server's names for the acting model."""
    models: ModelClient
    """For the calls that this process makes."""


def opened(
    bus: Bus | None, spec: Spec, progress: Progress, *more: ModelSpec
) -> contextlib.AbstractAsyncContextManager[Opened]:
    """`more` are models that the caller will ask itself."""
    return _on_the_bus(bus, spec, *more) if bus else _embedded(spec, progress, *more)


@contextlib.asynccontextmanager
async def _embedded(spec: Spec, progress: Progress, *more: ModelSpec) -> AsyncIterator[Opened]:
    async with contextlib.aclosing(Hosts(spec.concurrency)) as hosts:
        await embedded.check(spec, hosts)
        async with embedded.model_client(spec, progress, more=more) as models:
            served = await models.names_of(acting) if (acting := spec.acting_model) else []
            with pauses.watched(progress.paused):
                yield Opened(FileStage(Dispatcher(models), hosts), served, models)


@contextlib.asynccontextmanager
async def _on_the_bus(bus: Bus, spec: Spec, *more: ModelSpec) -> AsyncIterator[Opened]:
    async def watch() -> None:
        seen = time.monotonic()
        while time.monotonic() - seen < bus.patience:
            await asyncio.sleep(_CHECK_SECONDS)
            seen = time.monotonic() if await discovery.is_up(bus, "runner") else seen
        raise Unavailable(f"no runner has answered for {bus.patience:g} s")

    await remote.require(bus, spec.services)
    async with alongside(watch()), contextlib.aclosing(ModelClient(spec.model.base_url)) as models:
        for model in more:
            await models.check(model)
        yield Opened(StreamStage(bus), await remote.served_names(bus, spec), models)
