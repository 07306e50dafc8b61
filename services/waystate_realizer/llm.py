from typing import TypeVar

from waystate.operators import Operator
from waystate.v1.operators_pb2 import (
    ReactRequest,
    ReactResponse,
    RealizeRequest,
    RealizeResponse,
    RelayRequest,
    RelayResponse,
)
from waystate_realizer import choosing, conversation, relaying

R = TypeVar("R", RealizeResponse, ReactResponse)


class LlmRealizer(Operator):
    templates = ("realize", "react", "compact", "call", "milestone", "order", "changed", "go_on", "strategy")

    async def realize(self, request: RealizeRequest) -> RealizeResponse:
        return await self._step(request, RealizeResponse)

    async def react(self, request: ReactRequest) -> ReactResponse:
        return await self._step(request, ReactResponse)

    async def relay(self, request: RelayRequest) -> RelayResponse:
        model = self.consult(request, "realizer")
        response = RelayResponse(answered=await relaying.answer(model, request))
        response.origin.CopyFrom(model.origin)
        return response

    async def _step(self, request: RealizeRequest | ReactRequest, kind: type[R]) -> R:
        model = self.consult(request, "realizer")
        step = conversation.step if request.conversation else choosing.step
        response = kind(**await step(model, request))
        response.origin.CopyFrom(
            model.origin
        )  # The constructor would serialise the prompt, and parse it again.
        return response
