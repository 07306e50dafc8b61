"""`waystate serve gateway`."""

import contextlib
import functools
from collections.abc import AsyncIterator

from waystate.bus import discovery
from waystate.bus.abridging import Thread
from waystate.bus.calls import Caller
from waystate.bus.connection import connect
from waystate.gateway.hosting import Gateway
from waystate.serving.answering import answering, described
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec import confinement
from waystate.system import resources
from waystate.v1.gateway_pb2 import RunAgentRequest, RunAgentResponse

_RUNNER_SECONDS = 1
"""An agent whose runner has gone must end before the next runner has it started again."""


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    async def run(request: RunAgentRequest) -> RunAgentResponse:
        back = functools.partial(
            caller.call, to=request.line.runner, patience=_RUNNER_SECONDS, thread=Thread("")
        )
        return await gateway.run(request, back)

    resources.allow_more_files()
    servicer = Servicer("gateway", run, settings.concurrency)
    async with (
        contextlib.aclosing(Gateway(confinement.allowed_commands())) as gateway,
        connect(settings.bus, "gateway", SERVICE_PATIENCE) as bus,
        Caller.open(bus) as caller,
        answering(bus, servicer, settings.drain),
        discovery.announced(bus, lambda: described(servicer)),
    ):
        yield bus.address
