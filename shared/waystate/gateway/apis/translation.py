"""What the three APIs share: reading a request into `Asked`, or refusing it with the cause."""

import abc
import json
from collections.abc import Iterable, Iterator
from typing import Annotated, Any, ClassVar, Literal, Self, TypeVar

import pydantic_core
from pydantic import BaseModel, BeforeValidator, ConfigDict, FailFast, Field, ValidationError, model_validator

from waystate.environments import imaging
from waystate.errors import one_line
from waystate.gateway.apis.memory import Memory
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, Controls
from waystate.v1.world_pb2 import Image, Tool

T = TypeVar("T")
Json = dict[str, Any]
Many = Annotated[list[T], FailFast()]
Name = Annotated[str, Field(min_length=1)]
Tokens = Annotated[int, Field(ge=1, lt=2**32)]
BY_TYPE = Field(discriminator="type")
NO_PARAMETERS = {"type": "object", "properties": {}}

_LABELS = frozenset(
    "user metadata store include stream_options cache_control prompt_cache_key prompt_cache_retention "
    "prompt_cache_options safety_identifier service_tier".split()
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class Refusal(Exception):
    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(message)
        self.param, self.status, self.code = param, status, code


class Lacking(Refusal):
    """The request may be a good one at the API's own server."""

    def __init__(self, what: str, param: str | None = None, *, status: int = 400) -> None:
        super().__init__(f"waystate does not support {one_line(what, 200)}.", param, status=status)


def parsed(text: bytes | str) -> Any:
    """This parser refuses half surrogates, NaN, integers of thousands of digits, and over 200 levels of nesting."""
    try:
        return pydantic_core.from_json(text, allow_inf_nan=False)
    except ValueError as error:
        raise Refusal(f"The request is not JSON with at most 200 levels of nesting: {error}.") from None


def written(value: object) -> str:
    try:
        return _ENCODER.encode(value)
    except ValueError:
        raise Refusal("The request has a number that is too large for a float.") from None


def event(data: Json) -> bytes:
    name = f"event: {data['type']}\n" if "type" in data else ""
    # In ASCII, since some clients end a line at any of Unicode's line breaks.
    return f"{name}data: {json.dumps(data)}\n\n".encode()


class Part(BaseModel):
    """An object in a request. A field that it does not know is refused, unless that is empty."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False, defer_build=True)
    IDLE: ClassVar[frozenset[str]] = frozenset({"cache_control", "prompt_cache_breakpoint"})
    """The fields that cannot change a reply."""

    @model_validator(mode="before")
    @classmethod
    def _that_say_something(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        known, idle = cls.__pydantic_fields__, cls.IDLE
        return {
            name: value
            for name, value in fields.items()
            if value is not None and name not in idle and (name in known or value not in ("", [], {}))
        }


class Open(Part):
    """Its other fields go to `Controls.others`."""

    model_config = ConfigDict(extra="allow")

    @property
    def others(self) -> Json:
        return self.model_extra or {}


class Body(Open):
    IDLE = _LABELS
    LACKING: ClassVar[Json] = {}
    """The fields that we lack, each with the value at which it asks for nothing."""

    model: str
    stream: bool = False
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)

    @classmethod
    def read(cls, fields: Any) -> Self:
        try:
            body = cls.model_validate(fields)
        except ValidationError as error:
            raise _refusal(error.errors(include_url=False)[0], fields) from None
        for name, idle in cls.LACKING.items():
            if (value := body.others.pop(name, idle)) != idle:
                raise Lacking(f"`{name}`" if idle is None else f"`{name}` = {written(value)}", name)
        return body

    def controls(self, api: str, others: Json, **fields: Any) -> Controls:
        rest = self.others | {name: value for name, value in others.items() if value}
        return Controls(
            api=api,
            temperature=self.temperature,
            top_p=self.top_p,
            others=written(rest) if rest else "",
            **fields,
        )


def _refusal(error: pydantic_core.ErrorDetails, fields: Any) -> Refusal:
    steps = []
    for step in error["loc"]:  # It also has the tags of unions, which are not in the request.
        if _has(fields, step):
            fields = fields[step]
        elif error["type"] != "missing" or step != error["loc"][-1]:
            continue
        steps.append(str(step))
    place = one_line(".".join(steps), 100)
    if error["type"] == "extra_forbidden":
        return Lacking(f"`{place}`", place)
    if error["type"] == "union_tag_invalid":
        return Lacking(f"`{error['ctx']['tag']}` in `{place}`", place)
    said = "Input should be an object" if error["type"] == "model_type" else error["msg"]
    return Refusal(f"{place or 'The request'}: {said}.", place or None)


def _has(value: object, step: int | str) -> bool:
    return isinstance(step, int) if isinstance(value, list) else isinstance(value, dict) and step in value


def text_as(kind: str) -> BeforeValidator:
    return BeforeValidator(lambda given: [{"type": kind, "text": given}] if isinstance(given, str) else given)


def usually(kind: str) -> BeforeValidator:
    """For an object whose `type` may be left out."""
    return BeforeValidator(
        lambda given: given | {"type": kind} if isinstance(given, dict) and not given.get("type") else given
    )


class Function(Part):
    name: Name
    description: str = ""
    parameters: Json = Field(default_factory=NO_PARAMETERS.copy)
    strict: bool = False

    def tool(self) -> Tool:
        return Tool(name=self.name, description=self.description, parameters=written(self.parameters))


class Schema(Part):
    name: Name
    description: str | None = None
    shape: Json = Field(alias="schema")
    strict: bool | None = None

    def response_format(self) -> str:
        fields = self.model_dump(by_alias=True, exclude={"type", "shape"}, exclude_none=True)
        return written({"type": "json_schema", "json_schema": fields | {"schema": self.shape}})


class Unshaped(Part):
    type: Literal["text", "json_object"]

    def response_format(self) -> str:
        return "" if self.type == "text" else written({"type": self.type})


def image_at(url: str) -> Image:
    if not imaging.is_data_url(url):
        raise Lacking("images that are given by URL; send their data")
    return imaging.read(imaging.of_data_url(url), decode=False)  # Each comes again with every later request.


def message(role: str, pieces: Iterable[str | Image], **fields: Any) -> ChatMessage:
    texts, images = [], []
    for piece in pieces:
        if isinstance(piece, str):
            texts.append(piece)
        elif role in ("user", "tool"):
            images.append(piece)
        else:
            raise Lacking(f"an image in a message with the role `{role}`")
    role = "system" if role == "developer" else role
    return ChatMessage(role=role, content="\n".join(texts), images=images, **fields)


class Translation(abc.ABC):
    """One request, and the reply to it. Making one raises `Refusal`. Errors have OpenAI's form, unless overridden."""

    API: ClassVar[str]

    def __init__(self, body: bytes, memory: Memory) -> None:
        self.is_stream = False
        self._memory = memory
        self._streamed = ""
        try:
            self.asked = asked = self._read(parsed(body))
        except imaging.BadImage as error:
            raise Refusal(f"An image cannot be read: {error}.") from None
        if not asked.messages:
            raise Refusal("The request has no messages.")
        callable_ = (tool for tool in asked.tools if asked.controls.tool in ("", tool.name))
        if asked.controls.tool_choice == "required" and not any(callable_):
            raise Refusal("`tool_choice` asks for a tool that is not among `tools`.", "tool_choice")

    @abc.abstractmethod
    def _read(self, fields: Any) -> Asked: ...

    @abc.abstractmethod
    def whole(self, answered: Answered) -> Json: ...

    @abc.abstractmethod
    def _opening(self, answered: Answered) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _text(self, new: str) -> Iterator[Json]: ...

    @abc.abstractmethod
    def _closing(self, answered: Answered) -> Iterator[Json]: ...

    def events_so_far(self, answered: Answered) -> bytes:
        """Those that have not been given yet, of a reply whose text is still growing."""
        if not (new := answered.reply.content[len(self._streamed) :]):
            return b""
        events = [*(() if self._streamed else self._opening(answered)), *self._text(new)]
        self._streamed += new
        return b"".join(map(event, events))

    def events(self, answered: Answered) -> bytes:
        """All those that have not been given yet."""
        text = self.events_so_far(answered)
        events = [*(() if self._streamed else self._opening(answered)), *self._closing(answered)]
        return text + b"".join(map(event, events))

    @staticmethod
    def error(refusal: Refusal) -> Json:
        kind = "server_error" if refusal.status >= 500 else "invalid_request_error"
        return {
            "error": {"message": str(refusal), "type": kind, "param": refusal.param, "code": refusal.code}
        }

    def error_event(self, refusal: Refusal) -> bytes:
        return event(self.error(refusal))

    @staticmethod
    def overflow(said: str) -> Refusal:
        """Frameworks know it by its code or by one of these phrases, and some look for the code in the message."""
        phrases = "Your input exceeds the context window. This model's maximum context length is too small"
        return Refusal(f"{phrases} (context_length_exceeded): {said}", code="context_length_exceeded")
