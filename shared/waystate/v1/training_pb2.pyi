from waystate.v1 import origin_pb2 as _origin_pb2
from waystate.v1 import trajectory_pb2 as _trajectory_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Batch(_message.Message):
    __slots__ = ("version", "policy_version", "run_id", "groups", "drops")
    class Arm(_message.Message):
        __slots__ = ("episodes",)
        EPISODES_FIELD_NUMBER: _ClassVar[int]
        episodes: _containers.RepeatedScalarFieldContainer[int]
        def __init__(self, episodes: _Optional[_Iterable[int]] = ...) -> None: ...
    class Group(_message.Message):
        __slots__ = ("id", "arms")
        ID_FIELD_NUMBER: _ClassVar[int]
        ARMS_FIELD_NUMBER: _ClassVar[int]
        id: str
        arms: _containers.RepeatedCompositeFieldContainer[Batch.Arm]
        def __init__(self, id: _Optional[str] = ..., arms: _Optional[_Iterable[_Union[Batch.Arm, _Mapping]]] = ...) -> None: ...
    class DropsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    VERSION_FIELD_NUMBER: _ClassVar[int]
    POLICY_VERSION_FIELD_NUMBER: _ClassVar[int]
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    GROUPS_FIELD_NUMBER: _ClassVar[int]
    DROPS_FIELD_NUMBER: _ClassVar[int]
    version: int
    policy_version: int
    run_id: str
    groups: _containers.RepeatedCompositeFieldContainer[Batch.Group]
    drops: _containers.ScalarMap[str, int]
    def __init__(self, version: _Optional[int] = ..., policy_version: _Optional[int] = ..., run_id: _Optional[str] = ..., groups: _Optional[_Iterable[_Union[Batch.Group, _Mapping]]] = ..., drops: _Optional[_Mapping[str, int]] = ...) -> None: ...

class StatusRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class StatusResponse(_message.Message):
    __slots__ = ("training", "version", "updating", "paused", "figures")
    class FiguresEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    UPDATING_FIELD_NUMBER: _ClassVar[int]
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    FIGURES_FIELD_NUMBER: _ClassVar[int]
    training: str
    version: int
    updating: bool
    paused: bool
    figures: _containers.ScalarMap[str, float]
    def __init__(self, training: _Optional[str] = ..., version: _Optional[int] = ..., updating: _Optional[bool] = ..., paused: _Optional[bool] = ..., figures: _Optional[_Mapping[str, float]] = ...) -> None: ...

class PauseRequest(_message.Message):
    __slots__ = ("paused",)
    PAUSED_FIELD_NUMBER: _ClassVar[int]
    paused: bool
    def __init__(self, paused: _Optional[bool] = ...) -> None: ...

class PauseResponse(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class LogprobsRequest(_message.Message):
    __slots__ = ("training", "version", "samples", "strength")
    TRAINING_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    training: str
    version: int
    samples: _containers.RepeatedCompositeFieldContainer[_origin_pb2.TokenRecord]
    strength: float
    def __init__(self, training: _Optional[str] = ..., version: _Optional[int] = ..., samples: _Optional[_Iterable[_Union[_origin_pb2.TokenRecord, _Mapping]]] = ..., strength: _Optional[float] = ...) -> None: ...

class LogprobsResponse(_message.Message):
    __slots__ = ("logprobs",)
    LOGPROBS_FIELD_NUMBER: _ClassVar[int]
    logprobs: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, logprobs: _Optional[_Iterable[float]] = ...) -> None: ...

class DeliverRequest(_message.Message):
    __slots__ = ("base", "adapter", "messages", "choices", "strength")
    BASE_FIELD_NUMBER: _ClassVar[int]
    ADAPTER_FIELD_NUMBER: _ClassVar[int]
    MESSAGES_FIELD_NUMBER: _ClassVar[int]
    CHOICES_FIELD_NUMBER: _ClassVar[int]
    STRENGTH_FIELD_NUMBER: _ClassVar[int]
    base: str
    adapter: str
    messages: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    choices: _containers.RepeatedScalarFieldContainer[str]
    strength: float
    def __init__(self, base: _Optional[str] = ..., adapter: _Optional[str] = ..., messages: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., choices: _Optional[_Iterable[str]] = ..., strength: _Optional[float] = ...) -> None: ...

class DeliverResponse(_message.Message):
    __slots__ = ("has_base", "samples")
    HAS_BASE_FIELD_NUMBER: _ClassVar[int]
    SAMPLES_FIELD_NUMBER: _ClassVar[int]
    has_base: bool
    samples: _containers.RepeatedCompositeFieldContainer[_origin_pb2.TokenRecord]
    def __init__(self, has_base: _Optional[bool] = ..., samples: _Optional[_Iterable[_Union[_origin_pb2.TokenRecord, _Mapping]]] = ...) -> None: ...

class PreviewRequest(_message.Message):
    __slots__ = ("started",)
    STARTED_FIELD_NUMBER: _ClassVar[int]
    started: _trajectory_pb2.Started
    def __init__(self, started: _Optional[_Union[_trajectory_pb2.Started, _Mapping]] = ...) -> None: ...

class PreviewResponse(_message.Message):
    __slots__ = ("reset",)
    RESET_FIELD_NUMBER: _ClassVar[int]
    reset: _trajectory_pb2.Reset
    def __init__(self, reset: _Optional[_Union[_trajectory_pb2.Reset, _Mapping]] = ...) -> None: ...

class SurveyRequest(_message.Message):
    __slots__ = ("spec",)
    SPEC_FIELD_NUMBER: _ClassVar[int]
    spec: str
    def __init__(self, spec: _Optional[str] = ...) -> None: ...

class SurveyResponse(_message.Message):
    __slots__ = ("seeds", "count", "versions", "data_sha256", "environment_sha256", "tasks_digest", "warnings", "images_digest", "has_user", "instructions")
    class VersionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    SEEDS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    VERSIONS_FIELD_NUMBER: _ClassVar[int]
    DATA_SHA256_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_SHA256_FIELD_NUMBER: _ClassVar[int]
    TASKS_DIGEST_FIELD_NUMBER: _ClassVar[int]
    WARNINGS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_DIGEST_FIELD_NUMBER: _ClassVar[int]
    HAS_USER_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    seeds: _containers.RepeatedScalarFieldContainer[int]
    count: int
    versions: _containers.ScalarMap[str, str]
    data_sha256: str
    environment_sha256: str
    tasks_digest: str
    warnings: _containers.RepeatedScalarFieldContainer[str]
    images_digest: str
    has_user: bool
    instructions: str
    def __init__(self, seeds: _Optional[_Iterable[int]] = ..., count: _Optional[int] = ..., versions: _Optional[_Mapping[str, str]] = ..., data_sha256: _Optional[str] = ..., environment_sha256: _Optional[str] = ..., tasks_digest: _Optional[str] = ..., warnings: _Optional[_Iterable[str]] = ..., images_digest: _Optional[str] = ..., has_user: _Optional[bool] = ..., instructions: _Optional[str] = ...) -> None: ...
