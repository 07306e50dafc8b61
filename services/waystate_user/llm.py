import re

from waystate.errors import CallFailure
from waystate.model import replies
from waystate.model.records import Reply
from waystate.operators import Consultation, Operator
from waystate.v1.operators_pb2 import ReplyRequest, ReplyResponse

END = "[END]"
_ENDS = re.compile(r"\[END\]|\A\W*END\W*\Z", re.IGNORECASE)
_LABEL = re.compile(r"\A\W{0,2}You:\W{0,2}?\s+")
_AGENTS_LINE = re.compile(r"^\W{0,2}Agent:.*", re.MULTILINE | re.DOTALL)
_QUOTED = re.compile(r'\A"([^"]+)"\Z')
_REPLY_TOKENS, _VERDICT_TOKENS = 1024, 16


class LlmUser(Operator):
    templates = ("reply",)

    async def reply(self, request: ReplyRequest) -> ReplyResponse:
        model = self.consult(request, "user")
        # To fit, or an agent that rambled on past the user's context would escape its loss.
        said = await model.ask_to_fit(
            model.prompt("reply", end=END, drafted=""), _read, max_tokens=_REPLY_TOKENS
        )
        if said is None:
            raise CallFailure("each try was empty or cut short; check user.model")
        message = _QUOTED.sub(r"\1", _ENDS.sub("", said).strip())
        if _ENDS.search(said) and not (re.search(r"\w", message) and await _is_awaited(model, message)):
            message = ""
        return ReplyResponse(origin=model.origin, message=message)


async def _is_awaited(model: Consultation, message: str) -> bool:
    """Models add the mark to "Thank you", and also to "Yes, go ahead", on which the agent has yet to act."""
    verdict = await model.ask_to_fit(
        model.prompt("reply", end=END, drafted=message),
        lambda reply: replies.yes_or_no(reply.call.reply),
        max_tokens=_VERDICT_TOKENS,
        choices=["Yes", "No"],
    )
    return verdict is not False


def _read(reply: Reply) -> str | None:
    """A model may repeat its label, or go on to write the agent's part too."""
    own, went_on = _AGENTS_LINE.subn("", reply.call.reply.strip())
    return None if reply.limit and not went_on else _LABEL.sub("", own).strip() or None
