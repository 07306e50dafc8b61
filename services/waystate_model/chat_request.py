"""A request to /v1/chat/completions. A field that would be ignored is refused, unless it cannot change a reply."""

import json
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from waystate.model import prompts
from waystate.v1.origin_pb2 import ChatMessage, ToolCall
from waystate.v1.world_pb2 import Tool

_Word = Annotated[str, Field(min_length=1)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any) -> Any:
        """Clients write null for what they leave out."""
        return {k: v for k, v in fields.items() if v is not None} if isinstance(fields, dict) else fields


class _Named(_Part):
    name: _Word


class _Function(_Named):
    description: str = ""
    parameters: dict[str, Any] = {"type": "object", "properties": {}}
    strict: bool = False


class _Tool(_Part):
    type: Literal["function"] = "function"
    function: _Function


class _Called(_Named):
    arguments: str = ""
    parsed_arguments: Any = None


class _Call(_Part):
    id: str = ""
    type: Literal["function"] = "function"
    index: int = 0
    function: _Called


class _Chosen(_Part):
    type: Literal["function"]
    function: _Named


class _Text(_Part):
    type: Literal["text"]
    text: str


def _as_parts(content: Any) -> Any:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


class _Message(_Part):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[list[_Text], BeforeValidator(_as_parts)] = []
    tool_calls: list[_Call] = []
    tool_call_id: str = ""
    # Clients send these back with a turn. A chat template has no place for them.
    name: str = ""
    reasoning: str = ""
    parsed: Any = None
    annotations: list[Any] = []

    def as_proto(self) -> ChatMessage:
        return ChatMessage(
            role="system" if self.role == "developer" else self.role,
            content="\n".join(part.text for part in self.content),
            tool_calls=[
                ToolCall(id=c.id, name=c.function.name, arguments=c.function.arguments)
                for c in self.tool_calls
            ],
            tool_call_id=self.tool_call_id,
        )


class _Constraint(_Part):
    choice: list[_Word] = Field(min_length=1, max_length=4096)


class _Schema(_Named):
    description: str = ""
    strict: bool = False
    shape: dict[str, Any] = Field({}, alias="schema")


class _Format(_Part):
    type: Literal["text", "json_object", "json_schema"] = "text"
    json_schema: _Schema | None = None


class _StreamOptions(_Part):
    include_usage: bool = False


class ChatRequest(_Part):
    model: str
    messages: list[_Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1, ge=0, le=100)
    top_p: float = Field(1, gt=0, le=1)
    seed: int | None = None
    n: int = Field(1, ge=1, le=256)
    stop: Annotated[list[_Word], BeforeValidator(lambda s: [s] if isinstance(s, str) else s)] = []
    stream: bool = False
    stream_options: _StreamOptions = _StreamOptions()
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=20)
    return_token_ids: bool = False
    structured_outputs: _Constraint | None = None
    response_format: _Format = _Format()
    chat_template_kwargs: dict[Literal["enable_thinking"], bool] = {}
    tools: list[_Tool] = Field([], max_length=512)
    tool_choice: Literal["auto", "none", "required"] | _Chosen = "auto"
    parallel_tool_calls: bool = True
    # With these values, the following ask for nothing.
    frequency_penalty: Literal[0] = 0
    presence_penalty: Literal[0] = 0
    store: Literal[False] = False
    user: str = ""
    metadata: dict[str, str] = {}
    prompt_cache_key: str = ""

    @model_validator(mode="after")
    def _agrees(self) -> Self:
        if self.must_call and not self.callable():
            raise ValueError("tool_choice asks for a tool that is not among `tools`")
        if (self.response_format.type == "json_schema") != bool(self.response_format.json_schema):
            raise ValueError("response_format has a `json_schema` exactly if that is its type")
        if self.top_logprobs and not self.logprobs:
            raise ValueError("top_logprobs needs `logprobs`")
        binding = {
            "tool_choice": self.must_call,
            "response_format": self.schema_of_reply is not None,
            "parallel_tool_calls": bool(self.offered()) and not self.parallel_tool_calls,
        }
        # The learner cannot reproduce a grammar, so a reply that it will train on is drawn freely.
        other = (
            "return_token_ids" if self.return_token_ids else self.structured_outputs and "structured_outputs"
        )
        if other and (name := next((name for name, binds in binding.items() if binds), None)):
            raise ValueError(f"this {name} cannot be enforced together with {other}")
        return self

    @property
    def limit(self) -> int | None:
        return min(filter(None, (self.max_tokens, self.max_completion_tokens)), default=None)

    @property
    def must_call(self) -> bool:
        return self.tool_choice not in ("auto", "none")

    @property
    def schema_of_reply(self) -> dict[str, Any] | None:
        if given := self.response_format.json_schema:
            return given.shape
        return {"type": "object"} if self.response_format.type == "json_object" else None

    def conversation(self) -> list[ChatMessage]:
        """With the schema of the reply, which a grammar alone would not explain to the model."""
        chat = [message.as_proto() for message in self.messages]
        if given := self.response_format.json_schema:
            return prompts.with_schema(chat, given.shape, given.description)
        return chat

    def offered(self) -> list[Tool]:
        """Those that the prompt lists."""
        functions = () if self.tool_choice == "none" else (tool.function for tool in self.tools)
        return [
            Tool(name=f.name, description=f.description, parameters=json.dumps(f.parameters))
            for f in functions
        ]

    def callable(self) -> list[Tool]:
        chosen = self.tool_choice
        return [
            tool for tool in self.offered() if isinstance(chosen, str) or tool.name == chosen.function.name
        ]
