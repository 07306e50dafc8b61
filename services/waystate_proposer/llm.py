from typing import Any

from waystate.aids.plans import TOOL_PLANS, predicate_tokens
from waystate.model import replies, tool_use
from waystate.operators import Operator
from waystate.v1.operators_pb2 import ProposeRequest, ProposeResponse

_NO_PAST: dict[str, Any] = {"beliefs": [], "history": [], "transcript": ""}


class LlmProposer(Operator):
    templates = ("propose", "propose_next", "propose_calls")

    async def propose(self, request: ProposeRequest) -> ProposeResponse:
        model = self.consult(request, "proposer")
        plans: list[dict[str, Any]] = [
            {"goal": e.goal, "beliefs": e.beliefs, "plan": e.plan} for e in request.aids.examples if e.plan
        ]
        if request.tools and model.spec.is_aided:
            plans = plans or TOOL_PLANS
        examples = [_NO_PAST | plan for plan in plans]
        transcript = tool_use.transcript(request.conversation) if len(request.conversation) > 1 else ""
        if request.single:
            template, examples = "propose_next", [link for example in examples for link in _links(example)]
        else:
            template = "propose_calls" if request.tools else "propose"
        targets = await model.ask_to_fit(
            model.prompt(template, examples, transcript=transcript),
            lambda reply: replies.plan(reply.call),
            max_tokens=predicate_tokens(model.spec) * (2 if request.single else model.spec.sdp.max_plan),
        )
        return ProposeResponse(origin=model.origin, targets=targets)


def _links(example: dict[str, Any]) -> list[dict[str, Any]]:
    plan = example["plan"]
    pairs = zip(["The task has just begun.", *plan], [*plan, example["goal"]], strict=True)
    return [
        example | {"beliefs": [], "state": {"predicate": before}, "target": after} for before, after in pairs
    ]
