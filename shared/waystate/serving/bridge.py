"""An operator that speaks only gRPC, in whatever language, as one of ours."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from urllib.parse import urlsplit

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from waystate.agent.answers import Response
from waystate.agent.requests import Request
from waystate.bus import payloads
from waystate.errors import BadInput, from_status, one_line
from waystate.rpc import method_of
from waystate.system import telemetry, tokens

_CHECK_SECONDS = 1


class Bridge:
    def __init__(self, channel: grpc.aio.Channel, target: str) -> None:
        self._channel = channel
        self._target = target
        self.healthy = False

    @classmethod
    @contextlib.asynccontextmanager
    async def open(cls, target: str) -> AsyncIterator["Bridge"]:
        with contextlib.suppress(ValueError):
            target = parts.netloc if (parts := urlsplit(f"//{target}")).port and not parts.path else ""
        if not target.rpartition(":")[2].isdecimal():
            raise BadInput("--target must be HOST:PORT, such as 127.0.0.1:50051")
        options = {
            "grpc.max_receive_message_length": payloads.MAX_BYTES,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        async with grpc.aio.insecure_channel(target, list(options.items())) as channel:
            self = cls(channel, target)
            await self._check()
            checking = asyncio.create_task(self._keep_checking())
            try:
                yield self
            finally:
                checking.cancel()

    async def call(self, request: Request, spec: str) -> Response:
        method, request.call.spec = method_of(request), spec
        stub = self._channel.unary_unary(
            f"/{method.service}/{method.name}", method.request.SerializeToString, method.response.FromString
        )
        if not self.healthy:
            raise from_status("UNAVAILABLE", f"the {method.operator} at --target is not serving")
        headers = telemetry.outgoing()
        if token := tokens.find(self._target):
            headers["authorization"] = f"Bearer {token.secret}"
        try:
            response: Response = await stub(request, metadata=tuple(headers.items()))
        except grpc.aio.AioRpcError as error:
            said = f"the {method.operator} at --target returned an error: {one_line(error.details())}"
            raise from_status(error.code().name, said) from None
        response.origin.implementation = response.origin.implementation or "grpc"
        return response

    async def _keep_checking(self) -> None:
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            await self._check()

    async def _check(self) -> None:
        """A server with no health service is healthy if it can say so."""
        check = health_pb2_grpc.HealthStub(self._channel).Check
        try:
            answer = await check(health_pb2.HealthCheckRequest(), timeout=5 * _CHECK_SECONDS)
            self.healthy = answer.status == health_pb2.HealthCheckResponse.SERVING
        except grpc.aio.AioRpcError as error:
            self.healthy = error.code() == grpc.StatusCode.UNIMPLEMENTED
