import asyncio

from waystate.errors import BadInput
from waystate.model import replies
from waystate.model.records import Reply
from waystate.operators import Operator
from waystate.v1.operators_pb2 import StrategizeRequest, StrategizeResponse, Strategy
from waystate_strategist import selection

MAX_CANDIDATES = 1024


class LlmStrategist(Operator):
    templates = ("strategize",)

    async def strategize(self, request: StrategizeRequest) -> StrategizeResponse:
        count = max(request.count, 1)
        if (drawn := max(request.candidates, count)) > MAX_CANDIDATES:
            raise BadInput(f"a strategist draws at most {MAX_CANDIDATES} candidates, not {drawn}")
        model = self.consult(request, "strategist")
        prompt, limit = model.prompt("strategize"), model.spec.strategy.max_tokens

        def read(reply: Reply) -> Strategy:
            """Even an empty reply is kept, so that training can penalise it."""
            return Strategy(text=" ".join(replies.answer(reply.call.reply).split()), call=reply.call)

        answers = await asyncio.gather(
            *(model.ask(prompt, read, max_tokens=limit, draw=n) for n in range(drawn))
        )
        candidates = [answer for answer in answers if answer is not None]
        if drawn > count:
            vectors = await selection.embed(model.spec.strategist.encoder, [c.text for c in candidates])
            candidates = [candidates[index] for index in selection.farthest_points(vectors, count)]
        return StrategizeResponse(strategies=candidates)
