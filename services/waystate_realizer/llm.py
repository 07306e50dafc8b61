from waystate.operators import Operator
from waystate.v1.operators_pb2 import ReactRequest, ReactResponse, RealizeRequest, RealizeResponse
from waystate_realizer import choosing, conversation


class LlmRealizer(Operator):
    templates = ("realize", "react", "compact", "call", "milestone", "order", "go_on")

    async def realize(self, request: RealizeRequest) -> RealizeResponse:
        model = self.consult(request, "realizer")
        step = conversation.step if request.conversation else choosing.step
        return RealizeResponse(**await step(model, request), origin=model.origin)

    async def react(self, request: ReactRequest) -> ReactResponse:
        model = self.consult(request, "realizer")
        step = conversation.step if request.conversation else choosing.step
        return ReactResponse(**await step(model, request), origin=model.origin)
