"""OpenAI's Chat Completions."""

import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from waystate.gateway.apis.translation import (
    BY_TYPE,
    Body,
    Function,
    Json,
    Many,
    Name,
    Part,
    Schema,
    Tokens,
    Translation,
    Unshaped,
    image_at,
    message,
    text_as,
    usually,
)
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, ToolCall


class _Text(Part):
    IDLE = Part.IDLE | {"annotations", "id", "index"}
    type: Literal["text"]
    text: str


class _Address(Part):
    url: str
    detail: str = "auto"


class _Image(Part):
    type: Literal["image_url"]
    image_url: _Address


class _Called(Part):
    IDLE = frozenset({"parsed_arguments"})
    name: str
    arguments: str = ""


class _Call(Part):
    IDLE = Part.IDLE | {"index"}
    type: Literal["function"]
    id: str
    function: _Called


class _Message(Part):
    IDLE = Part.IDLE | set(
        "parsed annotations provider_specific_fields reasoning reasoning_content reasoning_details "
        "thinking_blocks".split()
    )
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[Many[Annotated[_Text | _Image, BY_TYPE]], text_as("text")] = Field([])
    tool_calls: Many[Annotated[_Call, BY_TYPE, usually("function")]] = Field([])
    tool_call_id: str = ""
    name: str = ""

    def neutral(self) -> ChatMessage:
        return message(
            self.role,
            [p.text if isinstance(p, _Text) else image_at(p.image_url.url) for p in self.content],
            tool_calls=[
                ToolCall(id=c.id, name=c.function.name, arguments=c.function.arguments)
                for c in self.tool_calls
            ],
            tool_call_id=self.tool_call_id,
        )


class _Tool(Part):
    type: Literal["function"]
    function: Function


class _Mode(Part):
    type: Literal["auto", "none", "required"]


class _Shaped(Part):
    type: Literal["json_schema"]
    json_schema: Schema

    def response_format(self) -> str:
        return self.json_schema.response_format()


class _StreamOptions(Part):
    IDLE = frozenset({"include_obfuscation", "continuous_usage_stats"})
    include_usage: bool = False


class _Body(Body):
    IDLE = Body.IDLE - {"stream_options"}
    LACKING: ClassVar[Json] = {"n": 1, "logprobs": False, "top_logprobs": 0, "modalities": ["text"]} | (
        dict.fromkeys(["audio", "functions", "function_call", "web_search_options", "moderation"])
    )
    messages: Many[_Message]
    tools: Many[Annotated[_Tool, BY_TYPE, usually("function")]] = Field([])
    tool_choice: Annotated[
        _Mode | _Tool, BY_TYPE, BeforeValidator(lambda c: {"type": c} if isinstance(c, str) else c)
    ] = _Mode(type="auto")
    parallel_tool_calls: bool = True
    response_format: Annotated[Unshaped | _Shaped, BY_TYPE] = Unshaped(type="text")
    max_tokens: Tokens | None = None
    max_completion_tokens: Tokens | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Annotated[Many[Name], BeforeValidator(lambda s: [s] if isinstance(s, str) else s)] = Field([])
    reasoning_effort: str = ""
    stream_options: _StreamOptions = Field(default_factory=_StreamOptions)


def spelt(said: ChatMessage) -> Json:
    """Arguments stay as they were written, whatever they are."""
    fields: Json = {"role": said.role, "content": said.content}
    if said.tool_calls:
        fields["content"] = said.content or None
        fields["tool_calls"] = [
            {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}
            for call in said.tool_calls
        ]
    return fields


class Chat(Translation):
    API = "chat"

    def _read(self, fields: Any) -> Asked:
        body = _Body.read(fields)
        self.is_stream, self._with_usage = body.stream, body.stream_options.include_usage
        self._head = {"id": f"chatcmpl-{secrets.token_hex(12)}", "created": int(time.time())}
        choice = body.tool_choice
        images = (part for each in body.messages for part in each.content if isinstance(part, _Image))
        controls = body.controls(
            self.API,
            {
                "messages[].name": sorted({m.name for m in body.messages if m.role != "tool"} - {""}),
                "messages[].detail": sorted({image.image_url.detail for image in images} - {"auto"}),
            },
            seed=body.seed,
            max_tokens=min(filter(None, (body.max_tokens, body.max_completion_tokens)), default=0),
            stop=body.stop,
            tool_choice={"auto": "", "function": "required"}.get(choice.type, choice.type),
            tool=choice.function.name if isinstance(choice, _Tool) else "",
            one_call=not body.parallel_tool_calls,
            strict_tools=[tool.function.name for tool in body.tools if tool.function.strict],
            response_format=body.response_format.response_format(),
            effort=body.reasoning_effort,
        )
        return Asked(
            model=body.model,
            messages=[each.neutral() for each in body.messages],
            tools=[tool.function.tool() for tool in body.tools],
            controls=controls,
        )

    def whole(self, answered: Answered) -> Json:
        reply = spelt(answered.reply) | {"role": "assistant", "refusal": None}
        choice = {"index": 0, "message": reply, "finish_reason": answered.finish_reason, "logprobs": None}
        return self._head | {
            "object": "chat.completion",
            "model": answered.model,
            "choices": [choice],
            "usage": _usage(answered),
        }

    def events(self, answered: Answered) -> bytes:
        return super().events(answered) + b"data: [DONE]\n\n"

    def _opening(self, answered: Answered) -> Iterator[Json]:
        self._head |= {"object": "chat.completion.chunk", "model": answered.model}
        yield self._chunk({"role": "assistant", "content": spelt(answered.reply)["content"] and ""})

    def _text(self, new: str) -> Iterator[Json]:
        yield self._chunk({"content": new})

    def _closing(self, answered: Answered) -> Iterator[Json]:
        for index, call in enumerate(spelt(answered.reply).get("tool_calls", ())):
            yield self._chunk({"tool_calls": [call | {"index": index}]})
        yield self._chunk({}, answered.finish_reason)
        if self._with_usage:
            yield self._head | {"choices": [], "usage": _usage(answered)}

    def _chunk(self, delta: Json, finish_reason: str | None = None) -> Json:
        return self._head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}


def _usage(answered: Answered) -> Json:
    return {
        "prompt_tokens": answered.prompt_tokens,
        "completion_tokens": answered.completion_tokens,
        "total_tokens": answered.prompt_tokens + answered.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": answered.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": answered.thinking_tokens},
    }
