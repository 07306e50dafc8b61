import random

from waystate.errors import BadInput
from waystate.operators import Operator
from waystate.v1.operators_pb2 import ReactRequest, ReactResponse, RealizeRequest, RealizeResponse


class RandomRealizer(Operator):
    async def realize(self, request: RealizeRequest) -> RealizeResponse:
        return RealizeResponse(action=_draw(request))

    async def react(self, request: ReactRequest) -> ReactResponse:
        return ReactResponse(action=_draw(request))


def _draw(request: RealizeRequest | ReactRequest) -> str:
    if not request.actions:
        raise BadInput("the random realizer needs a list of admissible actions, and has none; use a model")
    return random.Random(request.call.seed).choice(request.actions)
