"""Anthropic's Messages."""

import contextlib
import secrets
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from waystate.gateway.apis.translation import (
    BY_TYPE,
    Body,
    Function,
    Json,
    Lacking,
    Many,
    Name,
    Open,
    Part,
    Refusal,
    Schema,
    Tokens,
    Translation,
    image_at,
    message,
    parsed,
    text_as,
    usually,
    written,
)
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, ToolCall
from waystate.v1.world_pb2 import Image

_NOT_AN_OBJECT = "INVALID_JSON"
"""A call's input must be an object here, so other arguments go to the agent under this key, and come back from it."""
_STOP_REASONS = {"tool_calls": "tool_use", "length": "max_tokens"}
_ERRORS = {
    400: "invalid_request_error",
    401: "authentication_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class _Text(Part):
    IDLE = Part.IDLE | {"parsed_output"}
    type: Literal["text"]
    text: str


class _Data(Part):
    type: Literal["base64"]
    media_type: str
    data: str


class _Image(Part):
    type: Literal["image"]
    source: Annotated[_Data, BY_TYPE]


class _Call(Part):
    IDLE = Part.IDLE | {"caller"}
    type: Literal["tool_use"]
    id: str
    name: str
    input: Json

    def neutral(self) -> ToolCall:
        text = self.input.get(_NOT_AN_OBJECT)
        arguments = text if isinstance(text, str) and len(self.input) == 1 else written(self.input)
        return ToolCall(id=self.id, name=self.name, arguments=arguments)


class _Result(Part):
    type: Literal["tool_result"]
    tool_use_id: str
    content: Annotated[Many[Annotated[_Text | _Image, BY_TYPE]], text_as("text")] = Field([])
    is_error: bool = False

    def neutral(self) -> ChatMessage:
        said = message("tool", _pieces(self.content), tool_call_id=self.tool_use_id)
        if self.is_error and said.content[:5].lower() != "error":  # No other API has such a flag.
            said.content = f"Error: {said.content}"
        return said


class _Thought(Open):
    type: Literal["thinking", "redacted_thinking"]


class _Message(Part):
    role: Literal["system", "user", "assistant"]
    content: Annotated[Many[Annotated[_Text | _Image | _Call | _Result | _Thought, BY_TYPE]], text_as("text")]

    def neutral(self) -> list[ChatMessage]:
        calls = [block.neutral() for block in self.content if isinstance(block, _Call)]
        results = [block.neutral() for block in self.content if isinstance(block, _Result)]
        if (calls and self.role != "assistant") or (results and self.role != "user"):
            raise Refusal(
                "Only the assistant has `tool_use` blocks, and only the user `tool_result`.", "messages"
            )
        pieces = _pieces(self.content)
        return results if results and not pieces else [*results, message(self.role, pieces, tool_calls=calls)]


class _Tool(Function):
    IDLE = Part.IDLE | {"eager_input_streaming"}
    type: Literal["custom"]
    parameters: Json = Field(alias="input_schema")
    defer_loading: bool = False


class _Choice(Part):
    type: Literal["auto", "any", "tool", "none"]
    name: str = ""
    disable_parallel_tool_use: bool = False


class _Format(Schema):
    type: Literal["json_schema"]
    name: Name = "response"
    strict: bool | None = True


class _Output(Open):
    effort: str = ""
    format: _Format | None = None


class _Body(Body):
    LACKING: ClassVar[Json] = dict.fromkeys(["container", "mcp_servers"])
    messages: Many[_Message] = Field(min_length=1)
    max_tokens: Tokens
    system: Annotated[Many[Annotated[_Text, BY_TYPE]], text_as("text")] = Field([])
    tools: Many[Annotated[_Tool, BY_TYPE, usually("custom")]] = Field([])
    tool_choice: _Choice = _Choice(type="auto")
    stop_sequences: Many[Name] = Field([])
    output_config: _Output = _Output()
    output_format: _Format | None = None


def _pieces(blocks: Sequence[Part]) -> list[str | Image]:
    return [
        block.text if isinstance(block, _Text) else image_at(f"data:;base64,{block.source.data}")
        for block in blocks
        if isinstance(block, _Text | _Image)
    ]


class Messages(Translation):
    API = "messages"

    def _read(self, fields: Any) -> Asked:
        body = _Body.read(fields)
        if body.messages[-1].role == "assistant":
            raise Lacking("prefilling a reply with a last message of the assistant's", "messages")
        if any(tool.defer_loading for tool in body.tools):
            raise Lacking("`defer_loading` in `tools`", "tools")
        self.is_stream, self._id = body.stream, f"msg_{secrets.token_hex(12)}"
        choice, shape = body.tool_choice, body.output_config.format or body.output_format
        if (choice.type == "tool") != bool(choice.name):
            raise Refusal("`tool_choice` has a `name` exactly if its type is `tool`.", "tool_choice")
        controls = body.controls(
            self.API,
            {"output_config": body.output_config.others},
            max_tokens=body.max_tokens,
            stop=body.stop_sequences,
            tool_choice={"auto": "", "none": "none"}.get(choice.type, "required"),
            tool=choice.name,
            one_call=choice.disable_parallel_tool_use,
            strict_tools=[tool.name for tool in body.tools if tool.strict],
            response_format=shape.response_format() if shape else "",
            effort=body.output_config.effort,
        )
        system = [message("system", _pieces(body.system))] if any(b.text for b in body.system) else []
        return Asked(
            model=body.model,
            messages=system + [said for each in body.messages for said in each.neutral()],
            tools=[tool.tool() for tool in body.tools],
            controls=controls,
        )

    def whole(self, answered: Answered) -> Json:
        reply = answered.reply
        # Agents read the first block of an answer without looking whether there is one.
        text = [{"type": "text", "text": reply.content}] if reply.content or not reply.tool_calls else []
        calls = [
            {"type": "tool_use", "id": c.id, "name": c.name, "input": _input(c)} for c in reply.tool_calls
        ]
        return {
            "id": self._id,
            "type": "message",
            "role": "assistant",
            "model": answered.model,
            "content": [*text, *calls],
            "stop_reason": _STOP_REASONS.get(answered.finish_reason, "end_turn"),
            "stop_sequence": None,
            "usage": {
                "input_tokens": max(answered.prompt_tokens - answered.cached_tokens, 0),
                "cache_read_input_tokens": answered.cached_tokens,
                "cache_creation_input_tokens": 0,
                "output_tokens": answered.completion_tokens,
            },
        }

    def _opening(self, answered: Answered) -> Iterator[Json]:
        begun: Json = self.whole(answered) | {"content": [], "stop_reason": None}
        begun["usage"]["output_tokens"] = 0
        yield {"type": "message_start", "message": begun}

    def _text(self, new: str) -> Iterator[Json]:
        if not self._streamed:
            yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": new}}

    def _closing(self, answered: Answered) -> Iterator[Json]:
        whole = self.whole(answered)
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                delta = {"type": "input_json_delta", "partial_json": written(block["input"])}
                yield {"type": "content_block_start", "index": index, "content_block": block | {"input": {}}}
                yield {"type": "content_block_delta", "index": index, "delta": delta}
            elif not self._streamed:
                yield from self._text("")
            yield {"type": "content_block_stop", "index": index}
        ending = {"stop_reason": whole["stop_reason"], "stop_sequence": None}
        yield {"type": "message_delta", "delta": ending, "usage": whole["usage"]}
        yield {"type": "message_stop"}

    @staticmethod
    def error(refusal: Refusal) -> Json:
        kind = _ERRORS.get(refusal.status, "api_error")
        return {"type": "error", "error": {"type": kind, "message": str(refusal)}}

    @staticmethod
    def overflow(said: str) -> Refusal:
        return Refusal(f"prompt is too long: {said}")


def _input(call: ToolCall) -> Json:
    with contextlib.suppress(Refusal):
        if isinstance(given := parsed(call.arguments.strip() or "{}"), dict) and written(given):
            return given
    return {_NOT_AN_OBJECT: call.arguments}
