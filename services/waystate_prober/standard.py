from waystate.model import replies
from waystate.operators import Operator
from waystate.spec import stored_spec
from waystate.v1.operators_pb2 import DecideRequest, DecideResponse, ReadRequest, ReadResponse
from waystate_prober import lookups, reading, score
from waystate_prober.policies import POLICIES

_ACT = "none"
_CANDIDATES = 12


class Prober(Operator):
    templates = ("read", "ask")

    async def read(self, request: ReadRequest) -> ReadResponse:
        model = self.consult(request, "prober")
        facts = await model.ask(
            model.prompt("read", reading.EXAMPLES, names=reading.names(request.beliefs, request.observation)),
            lambda reply: reading.facts(reply, request.beliefs),
            max_tokens=128,
            logprobs=True,
        )
        return ReadResponse(origin=model.origin, facts=facts)

    async def decide(self, request: DecideRequest) -> DecideResponse:
        settings = stored_spec(request.call.spec).probe
        if not request.beliefs:
            return DecideResponse()
        if settings.policy == "ask":
            return await self._ask(request)
        if settings.policy == "value" and request.has_tools:
            field, *others = [belief.field.id for belief in lookups.to_repeat(request)] or [""]
            return DecideResponse(field=field, others=others)
        chosen = POLICIES[settings.policy](request, settings)
        return DecideResponse(field=chosen.field.id if chosen else "")

    async def _ask(self, request: DecideRequest) -> DecideResponse:
        doubtful = [b for b in request.beliefs if b.verified_at < request.step or b.confidence < 1]
        if not doubtful:
            return DecideResponse()
        shown = sorted(doubtful, key=lambda belief: -score.score(belief, request, "cd"))[:_CANDIDATES]
        options = [_ACT, *(belief.field.id for belief in shown)]
        model = self.consult(request, "prober")
        chosen = await model.ask(
            model.prompt("ask", beliefs=shown),
            lambda reply: replies.choice(reply.call.reply, options),
            max_tokens=32,
            choices=options,
        )
        return DecideResponse(origin=model.origin, field="" if chosen == _ACT else chosen)
