import re

from waystate.model import replies
from waystate.model.records import Reply
from waystate.operators import Operator
from waystate.v1.operators_pb2 import JudgeRequest, JudgeResponse

_NUMBERS = re.compile(r"(?:steps? )?(\d{1,6}(?:(?:, ?|,? and | )\d{1,6})*)\.?", re.IGNORECASE)


class LlmJudge(Operator):
    templates = ("judge",)

    async def judge(self, request: JudgeRequest) -> JudgeResponse:
        model = self.consult(request, "judge")
        flagged = await model.ask_to_fit(
            model.prompt("judge"), _read, max_tokens=3 * len(request.history) + 4
        )
        return JudgeResponse(origin=model.origin, flagged=flagged)


def _read(reply: Reply) -> list[int]:
    """Only a bare list of numbers flags anything. In prose, a number is as likely to be praised as blamed."""
    listed = _NUMBERS.fullmatch(" ".join(replies.lines(reply.call.reply)))
    return [int(number) for number in re.findall(r"\d+", listed[1])] if listed else []
