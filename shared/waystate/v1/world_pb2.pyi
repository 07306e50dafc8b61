from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Category(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    CATEGORY_UNSPECIFIED: _ClassVar[Category]
    CATEGORY_SPATIAL: _ClassVar[Category]
    CATEGORY_PROCEDURAL: _ClassVar[Category]
CATEGORY_UNSPECIFIED: Category
CATEGORY_SPATIAL: Category
CATEGORY_PROCEDURAL: Category

class Field(_message.Message):
    __slots__ = ("id", "kind", "category", "criticality", "about", "note", "blocked_as", "lists_needs")
    ID_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CATEGORY_FIELD_NUMBER: _ClassVar[int]
    CRITICALITY_FIELD_NUMBER: _ClassVar[int]
    ABOUT_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    BLOCKED_AS_FIELD_NUMBER: _ClassVar[int]
    LISTS_NEEDS_FIELD_NUMBER: _ClassVar[int]
    id: str
    kind: str
    category: Category
    criticality: float
    about: _containers.RepeatedScalarFieldContainer[str]
    note: bool
    blocked_as: str
    lists_needs: bool
    def __init__(self, id: _Optional[str] = ..., kind: _Optional[str] = ..., category: _Optional[_Union[Category, str]] = ..., criticality: _Optional[float] = ..., about: _Optional[_Iterable[str]] = ..., note: _Optional[bool] = ..., blocked_as: _Optional[str] = ..., lists_needs: _Optional[bool] = ...) -> None: ...

class Fact(_message.Message):
    __slots__ = ("field", "value", "confidence", "negated", "external")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    NEGATED_FIELD_NUMBER: _ClassVar[int]
    EXTERNAL_FIELD_NUMBER: _ClassVar[int]
    field: str
    value: str
    confidence: float
    negated: bool
    external: bool
    def __init__(self, field: _Optional[str] = ..., value: _Optional[str] = ..., confidence: _Optional[float] = ..., negated: _Optional[bool] = ..., external: _Optional[bool] = ...) -> None: ...

class Belief(_message.Message):
    __slots__ = ("field", "value", "confidence", "verified_at")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    CONFIDENCE_FIELD_NUMBER: _ClassVar[int]
    VERIFIED_AT_FIELD_NUMBER: _ClassVar[int]
    field: Field
    value: str
    confidence: float
    verified_at: int
    def __init__(self, field: _Optional[_Union[Field, _Mapping]] = ..., value: _Optional[str] = ..., confidence: _Optional[float] = ..., verified_at: _Optional[int] = ...) -> None: ...

class Observation(_message.Message):
    __slots__ = ("text", "reward", "score", "done", "success", "invalid", "actions", "facts", "fields", "metrics", "metric_weights", "tools", "results", "goal", "explanation", "withdrawn_tools", "images", "horizon", "snapshot", "failed")
    class MetricsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    class MetricWeightsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: float
        def __init__(self, key: _Optional[str] = ..., value: _Optional[float] = ...) -> None: ...
    TEXT_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    SCORE_FIELD_NUMBER: _ClassVar[int]
    DONE_FIELD_NUMBER: _ClassVar[int]
    SUCCESS_FIELD_NUMBER: _ClassVar[int]
    INVALID_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    METRICS_FIELD_NUMBER: _ClassVar[int]
    METRIC_WEIGHTS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    RESULTS_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    EXPLANATION_FIELD_NUMBER: _ClassVar[int]
    WITHDRAWN_TOOLS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    SNAPSHOT_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    text: str
    reward: float
    score: float
    done: bool
    success: bool
    invalid: bool
    actions: _containers.RepeatedScalarFieldContainer[str]
    facts: _containers.RepeatedCompositeFieldContainer[Fact]
    fields: _containers.RepeatedCompositeFieldContainer[Field]
    metrics: _containers.ScalarMap[str, float]
    metric_weights: _containers.ScalarMap[str, float]
    tools: _containers.RepeatedCompositeFieldContainer[Tool]
    results: _containers.RepeatedScalarFieldContainer[str]
    goal: str
    explanation: str
    withdrawn_tools: _containers.RepeatedScalarFieldContainer[str]
    images: _containers.RepeatedCompositeFieldContainer[ResultImage]
    horizon: int
    snapshot: bytes
    failed: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, text: _Optional[str] = ..., reward: _Optional[float] = ..., score: _Optional[float] = ..., done: _Optional[bool] = ..., success: _Optional[bool] = ..., invalid: _Optional[bool] = ..., actions: _Optional[_Iterable[str]] = ..., facts: _Optional[_Iterable[_Union[Fact, _Mapping]]] = ..., fields: _Optional[_Iterable[_Union[Field, _Mapping]]] = ..., metrics: _Optional[_Mapping[str, float]] = ..., metric_weights: _Optional[_Mapping[str, float]] = ..., tools: _Optional[_Iterable[_Union[Tool, _Mapping]]] = ..., results: _Optional[_Iterable[str]] = ..., goal: _Optional[str] = ..., explanation: _Optional[str] = ..., withdrawn_tools: _Optional[_Iterable[str]] = ..., images: _Optional[_Iterable[_Union[ResultImage, _Mapping]]] = ..., horizon: _Optional[int] = ..., snapshot: _Optional[bytes] = ..., failed: _Optional[_Iterable[int]] = ...) -> None: ...

class ResultImage(_message.Message):
    __slots__ = ("result", "image")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    IMAGE_FIELD_NUMBER: _ClassVar[int]
    result: int
    image: Image
    def __init__(self, result: _Optional[int] = ..., image: _Optional[_Union[Image, _Mapping]] = ...) -> None: ...

class Tool(_message.Message):
    __slots__ = ("name", "description", "parameters", "read_only")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DESCRIPTION_FIELD_NUMBER: _ClassVar[int]
    PARAMETERS_FIELD_NUMBER: _ClassVar[int]
    READ_ONLY_FIELD_NUMBER: _ClassVar[int]
    name: str
    description: str
    parameters: str
    read_only: bool
    def __init__(self, name: _Optional[str] = ..., description: _Optional[str] = ..., parameters: _Optional[str] = ..., read_only: _Optional[bool] = ...) -> None: ...

class Image(_message.Message):
    __slots__ = ("media_type", "data", "sha256", "width", "height")
    MEDIA_TYPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    SHA256_FIELD_NUMBER: _ClassVar[int]
    WIDTH_FIELD_NUMBER: _ClassVar[int]
    HEIGHT_FIELD_NUMBER: _ClassVar[int]
    media_type: str
    data: bytes
    sha256: str
    width: int
    height: int
    def __init__(self, media_type: _Optional[str] = ..., data: _Optional[bytes] = ..., sha256: _Optional[str] = ..., width: _Optional[int] = ..., height: _Optional[int] = ...) -> None: ...

class Task(_message.Message):
    __slots__ = ("name", "goal", "horizon", "aids", "split", "type", "instance", "instructions", "digest", "expected", "scorer", "conversation", "images", "reaches_out")
    NAME_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    SPLIT_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    DIGEST_FIELD_NUMBER: _ClassVar[int]
    EXPECTED_FIELD_NUMBER: _ClassVar[int]
    SCORER_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    REACHES_OUT_FIELD_NUMBER: _ClassVar[int]
    name: str
    goal: str
    horizon: int
    aids: Aids
    split: str
    type: str
    instance: str
    instructions: str
    digest: str
    expected: _containers.RepeatedScalarFieldContainer[str]
    scorer: str
    conversation: bool
    images: _containers.RepeatedCompositeFieldContainer[Image]
    reaches_out: bool
    def __init__(self, name: _Optional[str] = ..., goal: _Optional[str] = ..., horizon: _Optional[int] = ..., aids: _Optional[_Union[Aids, _Mapping]] = ..., split: _Optional[str] = ..., type: _Optional[str] = ..., instance: _Optional[str] = ..., instructions: _Optional[str] = ..., digest: _Optional[str] = ..., expected: _Optional[_Iterable[str]] = ..., scorer: _Optional[str] = ..., conversation: _Optional[bool] = ..., images: _Optional[_Iterable[_Union[Image, _Mapping]]] = ..., reaches_out: _Optional[bool] = ...) -> None: ...

class Aids(_message.Message):
    __slots__ = ("hint", "predicate_templates", "examples")
    HINT_FIELD_NUMBER: _ClassVar[int]
    PREDICATE_TEMPLATES_FIELD_NUMBER: _ClassVar[int]
    EXAMPLES_FIELD_NUMBER: _ClassVar[int]
    hint: str
    predicate_templates: _containers.RepeatedScalarFieldContainer[str]
    examples: _containers.RepeatedCompositeFieldContainer[Example]
    def __init__(self, hint: _Optional[str] = ..., predicate_templates: _Optional[_Iterable[str]] = ..., examples: _Optional[_Iterable[_Union[Example, _Mapping]]] = ...) -> None: ...

class Example(_message.Message):
    __slots__ = ("goal", "beliefs", "plan", "target", "actions", "action", "thought", "observation")
    GOAL_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    goal: str
    beliefs: _containers.RepeatedCompositeFieldContainer[Belief]
    plan: _containers.RepeatedScalarFieldContainer[str]
    target: str
    actions: _containers.RepeatedScalarFieldContainer[str]
    action: str
    thought: str
    observation: str
    def __init__(self, goal: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[Belief, _Mapping]]] = ..., plan: _Optional[_Iterable[str]] = ..., target: _Optional[str] = ..., actions: _Optional[_Iterable[str]] = ..., action: _Optional[str] = ..., thought: _Optional[str] = ..., observation: _Optional[str] = ...) -> None: ...

class Stake(_message.Message):
    __slots__ = ("field", "steps")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    STEPS_FIELD_NUMBER: _ClassVar[int]
    field: str
    steps: float
    def __init__(self, field: _Optional[str] = ..., steps: _Optional[float] = ...) -> None: ...
