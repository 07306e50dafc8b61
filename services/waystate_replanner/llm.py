from waystate.core.answers import chain, gist
from waystate.model import replies
from waystate.model.client import Reply
from waystate.operators import Operator
from waystate.operators.examples import TOOL_REPLANS
from waystate.v1.operators_pb2 import ReplanRequest, ReplanResponse

_RECENT_ACTIONS = 6


class LlmReplanner(Operator):
    templates = ("replan",)

    async def replan(self, request: ReplanRequest) -> ReplanResponse:
        model = self.consult(request, "replanner")
        limit = model.spec.sdp.max_plan
        failed = [list(map(gist, plan.targets)) for plan in request.failed]

        def read(reply: Reply) -> list[str] | None:
            targets = replies.whole_lines(reply.call)
            is_new = list(map(gist, chain(targets, request.goal, limit))) not in failed
            return targets if targets and is_new else None

        blank: dict[str, object] = {"trajectory": [], "failed": [], "revoked": [], "state": None}
        examples = [
            blank | {"goal": example.goal, "beliefs": example.beliefs, "plan": example.plan}
            for example in [e for e in request.aids.examples if e.plan]
            or (TOOL_REPLANS if request.tools else ())
        ]
        prompt = model.prompt("replan", examples, trajectory=request.trajectory[-_RECENT_ACTIONS:])
        targets = await model.ask(prompt, read, max_tokens=16 * limit)
        # With nothing new to offer, offer what the caller will reject, and the current plan stays.
        fallback = request.failed[-1].targets if request.failed else ()
        return ReplanResponse(origin=model.origin, targets=targets or fallback)
