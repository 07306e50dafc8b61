import re

from waystate.errors import CallFailure
from waystate.model import replies
from waystate.model.records import Reply
from waystate.operators import Consultation, Operator
from waystate.v1.operators_pb2 import ReplyRequest, ReplyResponse

END = "[END]"
_ENDS = re.compile(r"\[END\]|\A\W*END\W*\Z", re.IGNORECASE)
_LABEL = re.compile(r"\A\W{0,2}You:\W{0,2}?\s+")
_NAME = re.compile(r"([\w .'-]{1,60}):\s*")
_AGENTS_LINE = re.compile(r"^\W{0,2}Agent:.*", re.MULTILINE | re.DOTALL)
_QUOTED = re.compile(r'\A"([^"]+)"\Z')
_REPLY_TOKENS, _VERDICT_TOKENS = 1024, 16


class LlmUser(Operator):
    templates = ("reply", "over")

    async def reply(self, request: ReplyRequest) -> ReplyResponse:
        model = self.consult(request, "user")
        # To fit, or an agent that rambled on past the user's context would escape its loss.
        said = await model.ask_to_fit(model.prompt("reply", end=END), _read, max_tokens=_REPLY_TOKENS)
        if said is None:
            raise CallFailure("each try was empty or cut short; check user.model")
        message = _QUOTED.sub(r"\1", _unsigned(_ENDS.sub("", said).strip(), request.brief))
        earlier = [each.content for each in request.conversation if each.role == "user"]
        may_end = _ENDS.search(said) or message in earlier[-1:]
        if may_end and (not re.search(r"\w", message) or await _is_over(model, message)):
            message = ""
        return ReplyResponse(origin=model.origin, message=message)


def _unsigned(message: str, brief: str) -> str:
    name = _NAME.match(message)
    return message[name.end() :] if name and f"are {name[1]}" in brief else message


async def _is_over(model: Consultation, message: str) -> bool:
    """Models add the mark to "Thank you", and also to "Yes, go ahead". Some give thanks for ever without it."""
    verdict = await model.ask_to_fit(
        model.prompt("over", drafted=message),
        lambda reply: replies.yes_or_no(reply.call.reply),
        max_tokens=_VERDICT_TOKENS,
        choices=["Yes", "No"],
    )
    return verdict is True


def _read(reply: Reply) -> str | None:
    """A model may repeat its label, or go on to write the agent's part too."""
    own, went_on = _AGENTS_LINE.subn("", reply.call.reply.strip())
    return None if reply.limit and not went_on else _LABEL.sub("", own).strip() or None
