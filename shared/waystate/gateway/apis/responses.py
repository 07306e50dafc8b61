"""OpenAI's Responses."""

import itertools
import secrets
import time
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BeforeValidator, Field

from waystate.errors import one_line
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
    Unshaped,
    event,
    image_at,
    message,
    text_as,
    usually,
)
from waystate.v1.origin_pb2 import Answered, Asked, ChatMessage, ToolCall
from waystate.v1.world_pb2 import Image

_ECHOED = ("instructions", "previous_response_id", "temperature", "top_p", "max_output_tokens")


class _Text(Part):
    IDLE = Part.IDLE | {"annotations", "logprobs", "parsed"}
    type: Literal["input_text", "output_text"]
    text: str


class _Image(Part):
    type: Literal["input_image"]
    image_url: str = ""
    detail: str = "auto"


_Content = Annotated[Many[Annotated[_Text | _Image, BY_TYPE]], text_as("input_text")]


class _Item(Part):
    IDLE = Part.IDLE | {"id", "status", "parsed_arguments"}


class _Message(_Item):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"]
    content: _Content


class _Call(_Item):
    type: Literal["function_call"]
    call_id: str
    name: str
    arguments: str


class _Result(_Item):
    IDLE = _Item.IDLE | {"name"}
    type: Literal["function_call_output"]
    call_id: str
    output: _Content


class _Reference(Part):
    type: Literal["item_reference"]
    id: str


class _Thought(Open):
    type: Literal["reasoning"]


class _Tool(Function):
    type: Literal["function"]


class _Mode(Part):
    type: Literal["auto", "none", "required"]


class _Chosen(Part):
    type: Literal["function"]
    name: Name


class _Shaped(Schema):
    type: Literal["json_schema"]


class _TextOptions(Open):
    format: Annotated[Unshaped | _Shaped, BY_TYPE] = Unshaped(type="text")


class _Reasoning(Open):
    effort: str = ""


class _Body(Body):
    IDLE = Body.IDLE - {"store", "include"}
    LACKING: ClassVar[Json] = {"background": False, "top_logprobs": 0, "truncation": "disabled"} | (
        dict.fromkeys(["conversation", "prompt", "context_management", "moderation"])
    )
    input: Annotated[
        Many[Annotated[_Message | _Call | _Result | _Reference | _Thought, BY_TYPE, usually("message")]],
        BeforeValidator(
            lambda given: [{"role": "user", "content": given}] if isinstance(given, str) else given
        ),
    ] = Field([])
    instructions: str = ""
    previous_response_id: str = ""
    store: bool = True
    include: Many[str] = Field([])
    tools: Many[Annotated[_Tool, BY_TYPE]] = Field([])
    tool_choice: Annotated[
        _Mode | _Chosen, BY_TYPE, BeforeValidator(lambda c: {"type": c} if isinstance(c, str) else c)
    ] = _Mode(type="auto")
    parallel_tool_calls: bool = True
    max_output_tokens: Tokens | None = None
    text: _TextOptions = _TextOptions()
    reasoning: _Reasoning = _Reasoning()


class Responses(Translation):
    API = "responses"

    def _read(self, fields: Any) -> Asked:
        body = _Body.read(fields)
        if "message.output_text.logprobs" in body.include:
            raise Lacking("`message.output_text.logprobs` in `include`", "include")
        self.is_stream, self._store, self._numbers = body.stream, body.store, itertools.count()
        self._id, self._details = secrets.token_hex(16), set[str]()
        self._head: Json = {name: fields.get(name) for name in _ECHOED} | {
            "id": f"resp_{self._id}",
            "object": "response",
            "created_at": int(time.time()),
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": body.parallel_tool_calls,
            "tool_choice": fields.get("tool_choice") or "auto",
            "tools": fields.get("tools") or [],
        }
        earlier = body.previous_response_id
        self._conversation = self._recalled(earlier, "previous_response_id") if earlier else []
        for is_reply, run in itertools.groupby(self._said(body), lambda each: each.role == "assistant"):
            said = list(run)
            self._conversation += [_as_one(said)] if is_reply else said
        choice = body.tool_choice
        controls = body.controls(
            self.API,
            {
                "text": body.text.others,
                "reasoning": body.reasoning.others,
                "input[].detail": sorted(self._details - {"auto"}),
            },
            max_tokens=body.max_output_tokens,
            tool_choice={"auto": "", "function": "required"}.get(choice.type, choice.type),
            tool=choice.name if isinstance(choice, _Chosen) else "",
            one_call=not body.parallel_tool_calls,
            strict_tools=[tool.name for tool in body.tools if tool.strict],
            response_format=body.text.format.response_format(),
            effort=body.reasoning.effort,
        )
        instructions = [message("system", [body.instructions])] if body.instructions else []
        return Asked(
            model=body.model,
            messages=instructions + self._conversation,
            tools=[tool.tool() for tool in body.tools],
            controls=controls,
        )

    def _said(self, body: _Body) -> Iterator[ChatMessage]:
        for item in body.input:
            match item:
                case _Message():
                    yield message(item.role, self._pieces(item.content))
                case _Call():
                    call = ToolCall(id=item.call_id, name=item.name, arguments=item.arguments)
                    yield message("assistant", [], tool_calls=[call])
                case _Result():
                    yield message("tool", self._pieces(item.output), tool_call_id=item.call_id)
                case _Reference():
                    yield self._recalled(item.id, "input")[-1]

    def _pieces(self, content: list[_Text | _Image]) -> list[str | Image]:
        self._details.update(part.detail for part in content if isinstance(part, _Image))
        return [part.text if isinstance(part, _Text) else image_at(part.image_url) for part in content]

    def _recalled(self, name: str, param: str) -> list[ChatMessage]:
        if messages := self._memory.recall(name):
            return messages
        code = "previous_response_not_found" if param == "previous_response_id" else None
        raise Refusal(
            f"Nothing is stored under the id `{one_line(name, 100)}` in `{param}`.", param, code=code
        )

    def whole(self, answered: Answered) -> Json:
        reply, is_cut = answered.reply, answered.finish_reason == "length"
        status = "incomplete" if is_cut else "completed"
        items: list[tuple[Json, ChatMessage]] = []
        if reply.content or not reply.tool_calls:
            items.append(
                (self._message(status, [_part(reply.content)]), message("assistant", [reply.content]))
            )
        for n, call in enumerate(reply.tool_calls):
            item = {"type": "function_call", "id": f"fc_{self._id}{n}", "status": status, "call_id": call.id}
            item |= {"name": call.name, "arguments": call.arguments}
            items.append((item, message("assistant", [], tool_calls=[call])))
        if self._store:
            self._memory.keep(self._head["id"], [*self._conversation, _as_one([said for _, said in items])])
            for item, said in items:
                self._memory.keep(item["id"], [said])
        return self._head | {
            "model": answered.model,
            "status": status,
            "incomplete_details": {"reason": "max_output_tokens"} if is_cut else None,
            "output": [item for item, _ in items],
            "usage": {
                "input_tokens": answered.prompt_tokens,
                "input_tokens_details": {"cached_tokens": answered.cached_tokens, "cache_write_tokens": 0},
                "output_tokens": answered.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": answered.thinking_tokens},
                "total_tokens": answered.prompt_tokens + answered.completion_tokens,
            },
        }

    def _opening(self, answered: Answered) -> Iterator[Json]:
        begun = self._head | {"model": answered.model, "status": "in_progress", "output": []}
        yield self._event("created", response=begun)
        yield self._event("in_progress", response=begun)

    def _text(self, new: str) -> Iterator[Json]:
        if not self._streamed:
            yield self._event("output_item.added", output_index=0, item=self._message("in_progress", []))
            yield self._of_text("content_part.added", part=_part(""))
        yield self._of_text("output_text.delta", delta=new, logprobs=[])

    def _closing(self, answered: Answered) -> Iterator[Json]:
        whole = self.whole(answered)
        for index, item in enumerate(whole["output"]):
            if item["type"] == "message":
                yield from () if self._streamed else self._text("")
                yield self._of_text("output_text.done", text=answered.reply.content, logprobs=[])
                yield self._of_text("content_part.done", part=item["content"][0])
            else:
                place, arguments = {"item_id": item["id"], "output_index": index}, item["arguments"]
                begun = item | {"status": "in_progress", "arguments": ""}
                yield self._event("output_item.added", output_index=index, item=begun)
                yield self._event("function_call_arguments.delta", **place, delta=arguments)
                yield self._event(
                    "function_call_arguments.done", **place, name=item["name"], arguments=arguments
                )
            yield self._event("output_item.done", output_index=index, item=item)
        yield self._event(whole["status"], response=whole)

    def error_event(self, refusal: Refusal) -> bytes:
        """The event has the error's fields itself, but the SDK raises only at a field named `error`."""
        error = self.error(refusal)
        return event(error | error["error"] | {"type": "error", "sequence_number": next(self._numbers)})

    def _message(self, status: str, parts: list[Json]) -> Json:
        return {
            "type": "message",
            "id": f"msg_{self._id}",
            "role": "assistant",
            "status": status,
            "content": parts,
        }

    def _event(self, kind: str, **fields: Any) -> Json:
        return {"type": f"response.{kind}", "sequence_number": next(self._numbers)} | fields

    def _of_text(self, kind: str, **fields: Any) -> Json:
        return self._event(kind, item_id=f"msg_{self._id}", output_index=0, content_index=0, **fields)


def _part(text: str) -> Json:
    return {"type": "output_text", "text": text, "annotations": [], "logprobs": []}


def _as_one(items: list[ChatMessage]) -> ChatMessage:
    calls = [call for item in items for call in item.tool_calls]
    return message("assistant", [item.content for item in items if item.content], tool_calls=calls)
