from waystate.v1 import world_pb2 as _world_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Constraint(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CONSTRAINT_UNSPECIFIED: _ClassVar[Constraint]
    CONSTRAINT_TOKEN_TREE: _ClassVar[Constraint]
    CONSTRAINT_TEXT_PREFIX: _ClassVar[Constraint]
CONSTRAINT_UNSPECIFIED: Constraint
CONSTRAINT_TOKEN_TREE: Constraint
CONSTRAINT_TEXT_PREFIX: Constraint

class Origin(_message.Message):
    __slots__ = ("operator", "implementation", "version", "calls", "variant", "fallback")
    OPERATOR_FIELD_NUMBER: _ClassVar[int]
    IMPLEMENTATION_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    FALLBACK_FIELD_NUMBER: _ClassVar[int]
    operator: str
    implementation: str
    version: str
    calls: _containers.RepeatedCompositeFieldContainer[ModelCall]
    variant: str
    fallback: Fallback
    def __init__(self, operator: _Optional[str] = ..., implementation: _Optional[str] = ..., version: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[ModelCall, _Mapping]]] = ..., variant: _Optional[str] = ..., fallback: _Optional[_Union[Fallback, _Mapping]] = ...) -> None: ...

class Fallback(_message.Message):
    __slots__ = ("variant", "cause")
    VARIANT_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    variant: str
    cause: str
    def __init__(self, variant: _Optional[str] = ..., cause: _Optional[str] = ...) -> None: ...

class ChatMessage(_message.Message):
    __slots__ = ("role", "content", "tool_calls", "tool_call_id", "attachment", "images")
    ROLE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_ID_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    role: str
    content: str
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    tool_call_id: str
    attachment: Attachment
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    def __init__(self, role: _Optional[str] = ..., content: _Optional[str] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., tool_call_id: _Optional[str] = ..., attachment: _Optional[_Union[Attachment, _Mapping]] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ...) -> None: ...

class Attachment(_message.Message):
    __slots__ = ("source", "content")
    SOURCE_FIELD_NUMBER: _ClassVar[int]
    CONTENT_FIELD_NUMBER: _ClassVar[int]
    source: str
    content: str
    def __init__(self, source: _Optional[str] = ..., content: _Optional[str] = ...) -> None: ...

class ToolCall(_message.Message):
    __slots__ = ("id", "name", "arguments")
    ID_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    id: str
    name: str
    arguments: str
    def __init__(self, id: _Optional[str] = ..., name: _Optional[str] = ..., arguments: _Optional[str] = ...) -> None: ...

class Asked(_message.Message):
    __slots__ = ("model", "messages", "tools", "controls")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    CONTROLS_FIELD_NUMBER: _ClassVar[int]
    model: str
    messages: _containers.RepeatedCompositeFieldContainer[ChatMessage]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    controls: Controls
    def __init__(self, model: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[ChatMessage, _Mapping]]] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., controls: _Optional[_Union[Controls, _Mapping]] = ...) -> None: ...

class Controls(_message.Message):
    __slots__ = ("temperature", "top_p", "seed", "max_tokens", "stop", "tool_choice", "tool", "one_call", "strict_tools", "response_format", "effort", "api", "others")
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    MAX_TOKENS_FIELD_NUMBER: _ClassVar[int]
    STOP_FIELD_NUMBER: _ClassVar[int]
    TOOL_CHOICE_FIELD_NUMBER: _ClassVar[int]
    TOOL_FIELD_NUMBER: _ClassVar[int]
    ONE_CALL_FIELD_NUMBER: _ClassVar[int]
    STRICT_TOOLS_FIELD_NUMBER: _ClassVar[int]
    RESPONSE_FORMAT_FIELD_NUMBER: _ClassVar[int]
    EFFORT_FIELD_NUMBER: _ClassVar[int]
    API_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    temperature: float
    top_p: float
    seed: int
    max_tokens: int
    stop: _containers.RepeatedScalarFieldContainer[str]
    tool_choice: str
    tool: str
    one_call: bool
    strict_tools: _containers.RepeatedScalarFieldContainer[str]
    response_format: str
    effort: str
    api: str
    others: str
    def __init__(self, temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., seed: _Optional[int] = ..., max_tokens: _Optional[int] = ..., stop: _Optional[_Iterable[str]] = ..., tool_choice: _Optional[str] = ..., tool: _Optional[str] = ..., one_call: _Optional[bool] = ..., strict_tools: _Optional[_Iterable[str]] = ..., response_format: _Optional[str] = ..., effort: _Optional[str] = ..., api: _Optional[str] = ..., others: _Optional[str] = ...) -> None: ...

class Answered(_message.Message):
    __slots__ = ("model", "reply", "finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens", "thinking_tokens", "overflow")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    THINKING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    OVERFLOW_FIELD_NUMBER: _ClassVar[int]
    model: str
    reply: ChatMessage
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    thinking_tokens: int
    overflow: str
    def __init__(self, model: _Optional[str] = ..., reply: _Optional[_Union[ChatMessage, _Mapping]] = ..., finish_reason: _Optional[str] = ..., prompt_tokens: _Optional[int] = ..., cached_tokens: _Optional[int] = ..., completion_tokens: _Optional[int] = ..., thinking_tokens: _Optional[int] = ..., overflow: _Optional[str] = ...) -> None: ...

class ModelCall(_message.Message):
    __slots__ = ("model", "messages", "reply", "finish_reason", "prompt_tokens", "cached_tokens", "completion_tokens", "seconds", "tokens", "thinking", "thinking_tokens", "cost", "revision", "adjustments", "tools", "tool_calls", "thought_only", "attachment", "cache_write_tokens", "shared", "dtype")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    REPLY_FIELD_NUMBER: _ClassVar[int]
    FINISH_REASON_FIELD_NUMBER: _ClassVar[int]
    PROMPT_TOKENS_FIELD_NUMBER: _ClassVar[int]
    CACHED_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COMPLETION_TOKENS_FIELD_NUMBER: _ClassVar[int]
    SECONDS_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    THINKING_FIELD_NUMBER: _ClassVar[int]
    THINKING_TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    REVISION_FIELD_NUMBER: _ClassVar[int]
    ADJUSTMENTS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALLS_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_ONLY_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    CACHE_WRITE_TOKENS_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    model: str
    messages: _containers.RepeatedCompositeFieldContainer[ChatMessage]
    reply: str
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    seconds: float
    tokens: TokenRecord
    thinking: str
    thinking_tokens: int
    cost: float
    revision: str
    adjustments: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    tool_calls: _containers.RepeatedCompositeFieldContainer[ToolCall]
    thought_only: bool
    attachment: Attachment
    cache_write_tokens: int
    shared: SharedPrompt
    dtype: str
    def __init__(self, model: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[ChatMessage, _Mapping]]] = ..., reply: _Optional[str] = ..., finish_reason: _Optional[str] = ..., prompt_tokens: _Optional[int] = ..., cached_tokens: _Optional[int] = ..., completion_tokens: _Optional[int] = ..., seconds: _Optional[float] = ..., tokens: _Optional[_Union[TokenRecord, _Mapping]] = ..., thinking: _Optional[str] = ..., thinking_tokens: _Optional[int] = ..., cost: _Optional[float] = ..., revision: _Optional[str] = ..., adjustments: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., tool_calls: _Optional[_Iterable[_Union[ToolCall, _Mapping]]] = ..., thought_only: _Optional[bool] = ..., attachment: _Optional[_Union[Attachment, _Mapping]] = ..., cache_write_tokens: _Optional[int] = ..., shared: _Optional[_Union[SharedPrompt, _Mapping]] = ..., dtype: _Optional[str] = ...) -> None: ...

class SharedPrompt(_message.Message):
    __slots__ = ("messages", "characters", "prompt_ids", "tools")
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    CHARACTERS_FIELD_NUMBER: _ClassVar[int]
    PROMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    messages: int
    characters: int
    prompt_ids: int
    tools: int
    def __init__(self, messages: _Optional[int] = ..., characters: _Optional[int] = ..., prompt_ids: _Optional[int] = ..., tools: _Optional[int] = ...) -> None: ...

class TokenRecord(_message.Message):
    __slots__ = ("prompt_ids", "sampled_ids", "logprobs", "temperature", "top_p", "constraint", "choices", "policy_version")
    PROMPT_IDS_FIELD_NUMBER: _ClassVar[int]
    SAMPLED_IDS_FIELD_NUMBER: _ClassVar[int]
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    TEMPERATURE_FIELD_NUMBER: _ClassVar[int]
    TOP_P_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    prompt_ids: _containers.RepeatedScalarFieldContainer[int]
    sampled_ids: _containers.RepeatedScalarFieldContainer[int]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    temperature: float
    top_p: float
    constraint: Constraint
    choices: _containers.RepeatedScalarFieldContainer[str]
    policy_version: int
    def __init__(self, prompt_ids: _Optional[_Iterable[int]] = ..., sampled_ids: _Optional[_Iterable[int]] = ..., logprobs: _Optional[_Iterable[float]] = ..., temperature: _Optional[float] = ..., top_p: _Optional[float] = ..., constraint: _Optional[_Union[Constraint, str]] = ..., choices: _Optional[_Iterable[str]] = ..., policy_version: _Optional[int] = ...) -> None: ...
