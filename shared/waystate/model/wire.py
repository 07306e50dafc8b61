"""The parts of the OpenAI chat API that we read, with the extensions of vLLM and others.

Only the message must make sense. Any other part that does not is read as absent.
"""

import math
import re
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    JsonValue,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

T = TypeVar("T")
_FLOOR = -9999.0
_TAGS = "think|thinking|thought"
_CLOSING = re.compile(rf"</(?:{_TAGS})>|\[/THINK\]")
_QUOTING = re.compile(r"""[ `"'(][ `"').,]""")
"""The characters around a tag that a sentence only mentions."""
_OPENING = re.compile(rf"<(?:{_TAGS})>|\[THINK\]")


def _or_none(value: Any, read: ValidatorFunctionWrapHandler) -> Any:
    try:
        return read(value)
    except ValidationError:
        return None


Maybe = Annotated[T | None, WrapValidator(_or_none)]
Count = Annotated[int, Field(ge=0, lt=2**28)]


class Alternative(BaseModel):
    token: str
    logprob: float

    @field_validator("logprob", mode="wrap")
    @classmethod
    def _finite(cls, value: Any, read: ValidatorFunctionWrapHandler) -> float:
        """JSON has no minus infinity, so a server may write null."""
        number: float = _FLOOR if value is None else read(value)
        return number if math.isfinite(number) else _FLOOR


class Token(Alternative):
    top_logprobs: Maybe[list[Alternative]] = None


class Logprobs(BaseModel):
    content: list[Token] | None = None


class Part(BaseModel):
    type: Maybe[str] = None
    text: Maybe[str] = None
    refusal: Maybe[str] = None
    thinking: Maybe["str | list[Part]"] = None


class Function(BaseModel):
    name: str
    arguments: JsonValue = None
    """Text, by the specification. Some servers give the object itself."""


class Call(BaseModel):
    id: Maybe[str] = None
    function: Function


class Message(BaseModel):
    tool_calls: list[Call] | None = None
    content: str | list[Part | str] | None = None
    refusal: Maybe[str] = None
    reasoning: Maybe[str] = None
    reasoning_content: Maybe[str] = None

    def parted(self) -> tuple[str, str | None]:
        """The reply, and the thinking before it. None if there is no sign of any."""
        said, thought = [], [self.reasoning_content or self.reasoning or ""]
        for part in self.content if isinstance(self.content, list) else [self.content or self.refusal or ""]:
            if isinstance(part, str):
                said.append(part)
            elif part.type in ("thinking", "reasoning"):
                inner = part.thinking or part.text or ""
                thought.append(
                    inner if isinstance(inner, str) else "".join(piece.text or "" for piece in inner)
                )
            else:
                said.append(part.text or part.refusal or "")
        reply, inline = "".join(said), list[str]()
        while found := _thinking_in(reply, may_be_open=not inline and not any(thought)):
            inline.append(found[0])
            reply = found[1].lstrip()
        thinking = "\n".join(piece.strip() for piece in (*thought, *inline) if piece.strip())
        unfinished = bool(inline) and not _CLOSING.search("".join(said))
        return reply.lstrip() if thinking else reply, thinking if thinking or unfinished else None


def _thinking_in(reply: str, *, may_be_open: bool) -> tuple[str, str] | None:
    """The thinking that a reply begins with, and the rest. A tag anywhere else is part of what it says."""
    opening, closing = _OPENING.search(reply), _CLOSING.search(reply)
    if opening and not reply[: opening.start()].strip():
        start, end = closing.span() if closing else (len(reply), len(reply))
        return reply[opening.end() : start], reply[end:]
    # The chat template may have written the opening tag.
    if may_be_open and closing and not (opening and opening.start() < closing.start()):
        before, after = reply[: closing.start()], reply[closing.end() :]
        if not _QUOTING.fullmatch(before[-1:] + after[:1]):
            return before, after
    return None


class WeightVersion(BaseModel):
    version: str


class Choice(BaseModel):
    message: Message | None = None
    finish_reason: Maybe[Annotated[str, AfterValidator(lambda reason: reason[:80].lower())]] = None
    logprobs: Maybe[Logprobs] = None
    token_ids: Maybe[list[Count]] = None
    weight_versions: Maybe[list[WeightVersion]] = None
    error: Any = None

    @property
    def labels(self) -> set[str]:
        """vLLM's, for the weights that drew its tokens."""
        return {each.version for each in self.weight_versions or ()}


class Details(BaseModel):
    cached_tokens: Maybe[Count] = None
    cache_write_tokens: Maybe[Count] = None
    reasoning_tokens: Maybe[Count] = None


class Usage(BaseModel):
    prompt_tokens: Maybe[Count] = None
    completion_tokens: Maybe[Count] = None
    total_tokens: Maybe[Count] = None
    prompt_tokens_details: Maybe[Details] = None
    completion_tokens_details: Maybe[Details] = None


class Completion(BaseModel):
    choices: list[Choice] = Field(min_length=1)
    usage: Maybe[Usage] = None
    model: Maybe[str] = None
    system_fingerprint: Maybe[str] = None
    prompt_token_ids: Maybe[list[Count]] = None
    dtype: Maybe[str] = None
    service_tier: Maybe[str] = None
    error: Any = None
    attached: Any = None


class Card(BaseModel):
    id: str
    owned_by: Maybe[str] = None
    frozen: Maybe[str] = None
    """For an adapter that was trained, the model that the other roles used meanwhile."""
    root: Maybe[str] = None
    """Where its weights are from."""
    parent: Maybe[str] = None
    """For an adapter, the model that it adapts."""
    max_model_len: Maybe[int] = None
    max_tokens: Maybe[int] = None
    """In one reply."""
    native_tools: bool = True


class Cards(BaseModel):
    data: list[Card] | None
