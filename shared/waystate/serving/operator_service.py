"""`waystate serve OPERATOR`: gRPC and, given a server, NATS."""

import contextlib
from collections.abc import AsyncIterator
from typing import Any

from waystate.bus import discovery
from waystate.bus.connection import connect
from waystate.model.client import ModelClient
from waystate.operators.dispatch import Dispatcher, Operators, check_operator
from waystate.operators.variant import Variant
from waystate.rpc import DEFAULT_VARIANT
from waystate.serving import grpc_port
from waystate.serving.answering import answering, described
from waystate.serving.bridge import Bridge
from waystate.serving.service import SERVICE_PATIENCE, ServiceSettings
from waystate.serving.servicer import Servicer
from waystate.spec import merged, stored_spec


@contextlib.asynccontextmanager
async def serve(settings: ServiceSettings) -> AsyncIterator[str]:
    async with contextlib.AsyncExitStack() as stack:
        models = ModelClient(settings.base_url, settings.model)
        stack.push_async_callback(models.aclose)
        bridge = await stack.enter_async_context(Bridge.open(settings.target)) if settings.target else None
        inner: Operators = bridge or Dispatcher(models)
        variant = Variant(settings.name, settings.variant, _overrides(settings), inner, settings.data_root)
        if not bridge and settings.name in settings.overrides:
            check_operator(settings.name, variant.spec)
        servicer = Servicer(settings.name, variant.call, settings.concurrency, settings.variant)
        address = await stack.enter_async_context(grpc_port.listening(servicer, settings))

        def describe() -> discovery.Replica:
            return described(servicer, address).model_copy(update={"healthy": not bridge or bridge.healthy})

        async def model_names(spec: str) -> list[str]:
            return await models.names_of(stored_spec(variant.adapted(spec)[0]).model_of("realizer"))

        if settings.server:
            bus = await stack.enter_async_context(connect(settings.server, settings.name, SERVICE_PATIENCE))
            await stack.enter_async_context(answering(bus, servicer, settings.drain))
            if settings.name == "realizer":
                await stack.enter_async_context(discovery.naming(bus, settings.variant, model_names))
            await stack.enter_async_context(discovery.announced(bus, describe))
        yield address


def _overrides(settings: ServiceSettings) -> dict[str, Any]:
    """For the default variant, --model and --base-url only stand in for what a spec leaves unset."""
    if settings.variant == DEFAULT_VARIANT or not (settings.model or settings.base_url):
        return dict(settings.overrides)
    model = {"name": settings.model} | ({"base_url": settings.base_url} if settings.base_url else {})
    return merged({"model": model}, settings.overrides)
