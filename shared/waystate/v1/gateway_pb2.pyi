from waystate.v1 import operators_pb2 as _operators_pb2
from waystate.v1 import origin_pb2 as _origin_pb2
from waystate.v1 import world_pb2 as _world_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Line(_message.Message):
    __slots__ = ("runner", "episode", "start")
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    EPISODE_FIELD_NUMBER: _ClassVar[int]
    START_FIELD_NUMBER: _ClassVar[int]
    runner: str
    episode: str
    start: str
    def __init__(self, runner: _Optional[str] = ..., episode: _Optional[str] = ..., start: _Optional[str] = ...) -> None: ...

class RunAgentRequest(_message.Message):
    __slots__ = ("call", "line", "goal", "instructions", "opening", "earlier", "images", "has_tools")
    CALL_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    OPENING_FIELD_NUMBER: _ClassVar[int]
    EARLIER_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    HAS_TOOLS_FIELD_NUMBER: _ClassVar[int]
    call: _operators_pb2.Call
    line: Line
    goal: str
    instructions: str
    opening: str
    earlier: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    has_tools: bool
    def __init__(self, call: _Optional[_Union[_operators_pb2.Call, _Mapping]] = ..., line: _Optional[_Union[Line, _Mapping]] = ..., goal: _Optional[str] = ..., instructions: _Optional[str] = ..., opening: _Optional[str] = ..., earlier: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ..., has_tools: _Optional[bool] = ...) -> None: ...

class RunAgentResponse(_message.Message):
    __slots__ = ("answer", "failure", "errors", "unsupported")
    ANSWER_FIELD_NUMBER: _ClassVar[int]
    FAILURE_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    UNSUPPORTED_FIELD_NUMBER: _ClassVar[int]
    answer: str
    failure: str
    errors: str
    unsupported: str
    def __init__(self, answer: _Optional[str] = ..., failure: _Optional[str] = ..., errors: _Optional[str] = ..., unsupported: _Optional[str] = ...) -> None: ...

class PulseRequest(_message.Message):
    __slots__ = ("call", "line", "errors")
    CALL_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    ERRORS_FIELD_NUMBER: _ClassVar[int]
    call: _operators_pb2.Call
    line: Line
    errors: str
    def __init__(self, call: _Optional[_Union[_operators_pb2.Call, _Mapping]] = ..., line: _Optional[_Union[Line, _Mapping]] = ..., errors: _Optional[str] = ...) -> None: ...

class PulseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class AskModelRequest(_message.Message):
    __slots__ = ("call", "line", "asked")
    CALL_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    call: _operators_pb2.Call
    line: Line
    asked: _origin_pb2.Asked
    def __init__(self, call: _Optional[_Union[_operators_pb2.Call, _Mapping]] = ..., line: _Optional[_Union[Line, _Mapping]] = ..., asked: _Optional[_Union[_origin_pb2.Asked, _Mapping]] = ...) -> None: ...

class AskModelResponse(_message.Message):
    __slots__ = ("answered",)
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    answered: _origin_pb2.Answered
    def __init__(self, answered: _Optional[_Union[_origin_pb2.Answered, _Mapping]] = ...) -> None: ...

class ListToolsRequest(_message.Message):
    __slots__ = ("call", "line")
    CALL_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    call: _operators_pb2.Call
    line: Line
    def __init__(self, call: _Optional[_Union[_operators_pb2.Call, _Mapping]] = ..., line: _Optional[_Union[Line, _Mapping]] = ...) -> None: ...

class ListToolsResponse(_message.Message):
    __slots__ = ("tools",)
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    def __init__(self, tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ...) -> None: ...

class CallToolRequest(_message.Message):
    __slots__ = ("call", "line", "tool_call")
    CALL_FIELD_NUMBER: _ClassVar[int]
    LINE_FIELD_NUMBER: _ClassVar[int]
    TOOL_CALL_FIELD_NUMBER: _ClassVar[int]
    call: _operators_pb2.Call
    line: Line
    tool_call: _origin_pb2.ToolCall
    def __init__(self, call: _Optional[_Union[_operators_pb2.Call, _Mapping]] = ..., line: _Optional[_Union[Line, _Mapping]] = ..., tool_call: _Optional[_Union[_origin_pb2.ToolCall, _Mapping]] = ...) -> None: ...

class CallToolResponse(_message.Message):
    __slots__ = ("text", "failed", "images")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    text: str
    failed: bool
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    def __init__(self, text: _Optional[str] = ..., failed: _Optional[bool] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ...) -> None: ...
