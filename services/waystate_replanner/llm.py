from typing import Any

from waystate.agent.answers import chain
from waystate.aids.plans import TOOL_REPLANS, predicate_tokens
from waystate.model import replies, tool_use
from waystate.model.records import Reply
from waystate.operators import Operator
from waystate.v1.operators_pb2 import ReplanRequest, ReplanResponse
from waystate.words import gist

_RECENT_ACTIONS = 6
"""All that a small model is shown."""
_NO_PAST: dict[str, Any] = {
    **{name: [] for name in ("trajectory", "failed", "revoked", "history", "beliefs")},
    "state": None,
    "transcript": "",
}


class LlmReplanner(Operator):
    templates = ("replan",)

    async def replan(self, request: ReplanRequest) -> ReplanResponse:
        model = self.consult(request, "replanner")
        limit, aided = model.spec.sdp.max_plan, model.spec.is_aided
        failed = [list(map(gist, plan.targets[:-1])) for plan in request.failed]

        def read(reply: Reply) -> list[str] | None:
            if (targets := replies.plan(reply.call)) is None:
                return None
            return None if list(map(gist, chain(targets, request.goal, limit)[:-1])) in failed else targets

        plans: list[dict[str, Any]] = [
            {"goal": e.goal, "beliefs": e.beliefs, "plan": e.plan} for e in request.aids.examples if e.plan
        ]
        prompt = model.prompt(
            "replan",
            [_NO_PAST | plan for plan in plans or (TOOL_REPLANS if request.tools and aided else ())],
            trajectory=request.trajectory[-_RECENT_ACTIONS:] if aided else request.trajectory,
            transcript=tool_use.transcript(request.conversation) if len(request.conversation) > 1 else "",
        )
        targets = await model.ask_to_fit(prompt, read, max_tokens=predicate_tokens(model.spec) * limit)
        if targets is None and request.failed:  # The caller will reject it, and the current plan stays.
            targets = list(request.failed[-1].targets)
        return ReplanResponse(origin=model.origin, targets=targets)
