"""A servicer on a gRPC port, with health and reflection."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import grpc
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from waystate.bus import payloads
from waystate.errors import WaystateError
from waystate.model.keys import Keys
from waystate.rpc import Method
from waystate.serving.access import Guard
from waystate.serving.service import ServiceSettings
from waystate.serving.servicer import Servicer


@contextlib.asynccontextmanager
async def listening(servicer: Servicer, settings: ServiceSettings) -> AsyncIterator[str]:
    """Gives the address."""
    guard = Guard(settings, has_key=bool(Keys(None).secrets))

    async def handle(method: Method, data: bytes, context: grpc.aio.ServicerContext[Any, Any]) -> bytes:
        headers = {key: value for key, value in context.invocation_metadata() or () if isinstance(value, str)}
        if refusal := guard.refusal(headers.pop("authorization", "")):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, refusal)
        try:
            return await servicer.answer(method, data, headers)
        except WaystateError as error:
            await context.abort(grpc.StatusCode[error.status], str(error))

    server = grpc.aio.server(
        options=[("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", payloads.MAX_BYTES)]
    )
    service = servicer.methods[0].service
    handlers: dict[str, Any] = {
        method.name: grpc.unary_unary_rpc_method_handler(functools.partial(handle, method))
        for method in servicer.methods
    }
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, handlers)])
    checks = health.aio.HealthServicer()
    health_pb2_grpc.add_HealthServicer_to_server(checks, server)
    await checks.set(service, health_pb2.HealthCheckResponse.SERVING)
    reflection.enable_server_reflection([service, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    port = server.add_insecure_port(f"{settings.host}:{settings.port}")
    await server.start()
    try:
        with guard.at(address := f"{settings.host}:{port}"):
            yield address
    finally:
        await checks.enter_graceful_shutdown()
        await server.stop(settings.drain)
