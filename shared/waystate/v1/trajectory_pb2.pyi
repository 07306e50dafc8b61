from waystate.v1 import operators_pb2 as _operators_pb2
from waystate.v1 import origin_pb2 as _origin_pb2
from waystate.v1 import world_pb2 as _world_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Retry(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    RETRY_UNSPECIFIED: _ClassVar[Retry]
    RETRY_AFRESH: _ClassVar[Retry]
    RETRY_ONWARD: _ClassVar[Retry]

class Replay(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REPLAY_UNSPECIFIED: _ClassVar[Replay]
    REPLAY_EXACT: _ClassVar[Replay]
    REPLAY_SCORE: _ClassVar[Replay]

class ActionKind(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    ACTION_KIND_UNSPECIFIED: _ClassVar[ActionKind]
    ACTION_KIND_CHOICE: _ClassVar[ActionKind]
    ACTION_KIND_TEXT: _ClassVar[ActionKind]
    ACTION_KIND_CALLS: _ClassVar[ActionKind]
    ACTION_KIND_ANSWER: _ClassVar[ActionKind]

class Truth(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    TRUTH_UNSPECIFIED: _ClassVar[Truth]
    TRUTH_HOLDS: _ClassVar[Truth]
    TRUTH_FAILS: _ClassVar[Truth]

class StopReason(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    STOP_REASON_UNSPECIFIED: _ClassVar[StopReason]
    STOP_REASON_ENVIRONMENT_DONE: _ClassVar[StopReason]
    STOP_REASON_GOAL_CERTIFIED: _ClassVar[StopReason]
    STOP_REASON_HORIZON: _ClassVar[StopReason]
    STOP_REASON_NO_ACTION: _ClassVar[StopReason]
    STOP_REASON_CONTEXT_OVERFLOW: _ClassVar[StopReason]
    STOP_REASON_TOKEN_LIMIT: _ClassVar[StopReason]
    STOP_REASON_COST_LIMIT: _ClassVar[StopReason]
    STOP_REASON_REPLY_LIMIT: _ClassVar[StopReason]
    STOP_REASON_SCORER_ERROR: _ClassVar[StopReason]
    STOP_REASON_ACTION_FAILURE: _ClassVar[StopReason]
    STOP_REASON_ACTION_TIMEOUT: _ClassVar[StopReason]
    STOP_REASON_TIME_LIMIT: _ClassVar[StopReason]
    STOP_REASON_AGENT_FAILURE: _ClassVar[StopReason]
    STOP_REASON_AGENT_TIMEOUT: _ClassVar[StopReason]
    STOP_REASON_CANCELLED: _ClassVar[StopReason]
    STOP_REASON_BAD_INPUT: _ClassVar[StopReason]
    STOP_REASON_MODEL_FAILURE: _ClassVar[StopReason]
    STOP_REASON_OPERATOR_FAILURE: _ClassVar[StopReason]
    STOP_REASON_ENVIRONMENT_FAILURE: _ClassVar[StopReason]
    STOP_REASON_ENVIRONMENT_TIMEOUT: _ClassVar[StopReason]
    STOP_REASON_REPLAY_MISMATCH: _ClassVar[StopReason]
    STOP_REASON_INTERRUPTED: _ClassVar[StopReason]
    STOP_REASON_CALL_FAILURE: _ClassVar[StopReason]
    STOP_REASON_INTERNAL_ERROR: _ClassVar[StopReason]
    STOP_REASON_UNSCORED_TIME_LIMIT: _ClassVar[StopReason]
    STOP_REASON_NO_MODEL_CALL: _ClassVar[StopReason]
RETRY_UNSPECIFIED: Retry
RETRY_AFRESH: Retry
RETRY_ONWARD: Retry
REPLAY_UNSPECIFIED: Replay
REPLAY_EXACT: Replay
REPLAY_SCORE: Replay
ACTION_KIND_UNSPECIFIED: ActionKind
ACTION_KIND_CHOICE: ActionKind
ACTION_KIND_TEXT: ActionKind
ACTION_KIND_CALLS: ActionKind
ACTION_KIND_ANSWER: ActionKind
TRUTH_UNSPECIFIED: Truth
TRUTH_HOLDS: Truth
TRUTH_FAILS: Truth
STOP_REASON_UNSPECIFIED: StopReason
STOP_REASON_ENVIRONMENT_DONE: StopReason
STOP_REASON_GOAL_CERTIFIED: StopReason
STOP_REASON_HORIZON: StopReason
STOP_REASON_NO_ACTION: StopReason
STOP_REASON_CONTEXT_OVERFLOW: StopReason
STOP_REASON_TOKEN_LIMIT: StopReason
STOP_REASON_COST_LIMIT: StopReason
STOP_REASON_REPLY_LIMIT: StopReason
STOP_REASON_SCORER_ERROR: StopReason
STOP_REASON_ACTION_FAILURE: StopReason
STOP_REASON_ACTION_TIMEOUT: StopReason
STOP_REASON_TIME_LIMIT: StopReason
STOP_REASON_AGENT_FAILURE: StopReason
STOP_REASON_AGENT_TIMEOUT: StopReason
STOP_REASON_CANCELLED: StopReason
STOP_REASON_BAD_INPUT: StopReason
STOP_REASON_MODEL_FAILURE: StopReason
STOP_REASON_OPERATOR_FAILURE: StopReason
STOP_REASON_ENVIRONMENT_FAILURE: StopReason
STOP_REASON_ENVIRONMENT_TIMEOUT: StopReason
STOP_REASON_REPLAY_MISMATCH: StopReason
STOP_REASON_INTERRUPTED: StopReason
STOP_REASON_CALL_FAILURE: StopReason
STOP_REASON_INTERNAL_ERROR: StopReason
STOP_REASON_UNSCORED_TIME_LIMIT: StopReason
STOP_REASON_NO_MODEL_CALL: StopReason

class Record(_message.Message):
    __slots__ = ("format_version", "epoch", "runner", "time", "events", "removed", "resumes", "retry")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    RUNNER_FIELD_NUMBER: _ClassVar[int]
    TIME_FIELD_NUMBER: _ClassVar[int]
    EVENTS_FIELD_NUMBER: _ClassVar[int]
    REMOVED_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    RETRY_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    epoch: int
    runner: str
    time: float
    events: _containers.RepeatedCompositeFieldContainer[Event]
    removed: bool
    resumes: int
    retry: Retry
    def __init__(self, format_version: _Optional[int] = ..., epoch: _Optional[int] = ..., runner: _Optional[str] = ..., time: _Optional[float] = ..., events: _Optional[_Iterable[_Union[Event, _Mapping]]] = ..., removed: _Optional[bool] = ..., resumes: _Optional[int] = ..., retry: _Optional[_Union[Retry, str]] = ...) -> None: ...

class Event(_message.Message):
    __slots__ = ("origin", "started", "reset", "beliefs_read", "strategized", "proposed", "realized", "decided", "acted", "probed", "validated", "revoked", "replanned", "scored", "stopped", "judged", "advised", "called", "replied")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    STARTED_FIELD_NUMBER: _ClassVar[int]
    RESET_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_READ_FIELD_NUMBER: _ClassVar[int]
    STRATEGIZED_FIELD_NUMBER: _ClassVar[int]
    PROPOSED_FIELD_NUMBER: _ClassVar[int]
    REALIZED_FIELD_NUMBER: _ClassVar[int]
    DECIDED_FIELD_NUMBER: _ClassVar[int]
    ACTED_FIELD_NUMBER: _ClassVar[int]
    PROBED_FIELD_NUMBER: _ClassVar[int]
    VALIDATED_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    REPLANNED_FIELD_NUMBER: _ClassVar[int]
    SCORED_FIELD_NUMBER: _ClassVar[int]
    STOPPED_FIELD_NUMBER: _ClassVar[int]
    JUDGED_FIELD_NUMBER: _ClassVar[int]
    ADVISED_FIELD_NUMBER: _ClassVar[int]
    CALLED_FIELD_NUMBER: _ClassVar[int]
    REPLIED_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    started: Started
    reset: Reset
    beliefs_read: BeliefsRead
    strategized: Strategized
    proposed: Proposed
    realized: Realized
    decided: Decided
    acted: Acted
    probed: Probed
    validated: Validated
    revoked: Revoked
    replanned: Replanned
    scored: Scored
    stopped: Stopped
    judged: Judged
    advised: Advised
    called: Called
    replied: Replied
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., started: _Optional[_Union[Started, _Mapping]] = ..., reset: _Optional[_Union[Reset, _Mapping]] = ..., beliefs_read: _Optional[_Union[BeliefsRead, _Mapping]] = ..., strategized: _Optional[_Union[Strategized, _Mapping]] = ..., proposed: _Optional[_Union[Proposed, _Mapping]] = ..., realized: _Optional[_Union[Realized, _Mapping]] = ..., decided: _Optional[_Union[Decided, _Mapping]] = ..., acted: _Optional[_Union[Acted, _Mapping]] = ..., probed: _Optional[_Union[Probed, _Mapping]] = ..., validated: _Optional[_Union[Validated, _Mapping]] = ..., revoked: _Optional[_Union[Revoked, _Mapping]] = ..., replanned: _Optional[_Union[Replanned, _Mapping]] = ..., scored: _Optional[_Union[Scored, _Mapping]] = ..., stopped: _Optional[_Union[Stopped, _Mapping]] = ..., judged: _Optional[_Union[Judged, _Mapping]] = ..., advised: _Optional[_Union[Advised, _Mapping]] = ..., called: _Optional[_Union[Called, _Mapping]] = ..., replied: _Optional[_Union[Replied, _Mapping]] = ...) -> None: ...

class Started(_message.Message):
    __slots__ = ("run_id", "index", "seed", "spec", "rollout", "policy", "strategy", "pins", "fork", "timeout", "data_sha256", "update")
    RUN_ID_FIELD_NUMBER: _ClassVar[int]
    INDEX_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    ROLLOUT_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    PINS_FIELD_NUMBER: _ClassVar[int]
    FORK_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_FIELD_NUMBER: _ClassVar[int]
    DATA_SHA256_FIELD_NUMBER: _ClassVar[int]
    UPDATE_FIELD_NUMBER: _ClassVar[int]
    run_id: str
    index: int
    seed: int
    spec: str
    rollout: int
    policy: _operators_pb2.Policy
    strategy: _operators_pb2.Strategy
    pins: Pins
    fork: Fork
    timeout: float
    data_sha256: str
    update: int
    def __init__(self, run_id: _Optional[str] = ..., index: _Optional[int] = ..., seed: _Optional[int] = ..., spec: _Optional[str] = ..., rollout: _Optional[int] = ..., policy: _Optional[_Union[_operators_pb2.Policy, _Mapping]] = ..., strategy: _Optional[_Union[_operators_pb2.Strategy, _Mapping]] = ..., pins: _Optional[_Union[Pins, _Mapping]] = ..., fork: _Optional[_Union[Fork, _Mapping]] = ..., timeout: _Optional[float] = ..., data_sha256: _Optional[str] = ..., update: _Optional[int] = ...) -> None: ...

class Fork(_message.Message):
    __slots__ = ("parent", "step", "action", "tokens", "cost")
    PARENT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    TOKENS_FIELD_NUMBER: _ClassVar[int]
    COST_FIELD_NUMBER: _ClassVar[int]
    parent: str
    step: int
    action: str
    tokens: int
    cost: float
    def __init__(self, parent: _Optional[str] = ..., step: _Optional[int] = ..., action: _Optional[str] = ..., tokens: _Optional[int] = ..., cost: _Optional[float] = ...) -> None: ...

class Pins(_message.Message):
    __slots__ = ("revision", "variants")
    class VariantsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    REVISION_FIELD_NUMBER: _ClassVar[int]
    VARIANTS_FIELD_NUMBER: _ClassVar[int]
    revision: int
    variants: _containers.ScalarMap[str, str]
    def __init__(self, revision: _Optional[int] = ..., variants: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Features(_message.Message):
    __slots__ = ("reports_done", "probes", "gold", "uses", "expert", "script", "replay", "truths", "expert_recovers", "scores_replies")
    REPORTS_DONE_FIELD_NUMBER: _ClassVar[int]
    PROBES_FIELD_NUMBER: _ClassVar[int]
    GOLD_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    EXPERT_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    REPLAY_FIELD_NUMBER: _ClassVar[int]
    TRUTHS_FIELD_NUMBER: _ClassVar[int]
    EXPERT_RECOVERS_FIELD_NUMBER: _ClassVar[int]
    SCORES_REPLIES_FIELD_NUMBER: _ClassVar[int]
    reports_done: bool
    probes: bool
    gold: bool
    uses: bool
    expert: bool
    script: bool
    replay: Replay
    truths: bool
    expert_recovers: bool
    scores_replies: bool
    def __init__(self, reports_done: _Optional[bool] = ..., probes: _Optional[bool] = ..., gold: _Optional[bool] = ..., uses: _Optional[bool] = ..., expert: _Optional[bool] = ..., script: _Optional[bool] = ..., replay: _Optional[_Union[Replay, str]] = ..., truths: _Optional[bool] = ..., expert_recovers: _Optional[bool] = ..., scores_replies: _Optional[bool] = ...) -> None: ...

class Reset(_message.Message):
    __slots__ = ("task", "observation", "features", "trace_id", "reads_text")
    TASK_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    READS_TEXT_FIELD_NUMBER: _ClassVar[int]
    task: _world_pb2.Task
    observation: _world_pb2.Observation
    features: Features
    trace_id: str
    reads_text: bool
    def __init__(self, task: _Optional[_Union[_world_pb2.Task, _Mapping]] = ..., observation: _Optional[_Union[_world_pb2.Observation, _Mapping]] = ..., features: _Optional[_Union[Features, _Mapping]] = ..., trace_id: _Optional[str] = ..., reads_text: _Optional[bool] = ...) -> None: ...

class BeliefsRead(_message.Message):
    __slots__ = ("facts", "fields", "forgotten")
    FACTS_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_FIELD_NUMBER: _ClassVar[int]
    facts: _containers.RepeatedCompositeFieldContainer[_world_pb2.Fact]
    fields: _containers.RepeatedCompositeFieldContainer[_world_pb2.Field]
    forgotten: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, facts: _Optional[_Iterable[_Union[_world_pb2.Fact, _Mapping]]] = ..., fields: _Optional[_Iterable[_Union[_world_pb2.Field, _Mapping]]] = ..., forgotten: _Optional[_Iterable[str]] = ...) -> None: ...

class Strategized(_message.Message):
    __slots__ = ("strategy",)
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    strategy: str
    def __init__(self, strategy: _Optional[str] = ...) -> None: ...

class Proposed(_message.Message):
    __slots__ = ("targets", "complete")
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    COMPLETE_FIELD_NUMBER: _ClassVar[int]
    targets: _containers.RepeatedScalarFieldContainer[str]
    complete: bool
    def __init__(self, targets: _Optional[_Iterable[str]] = ..., complete: _Optional[bool] = ...) -> None: ...

class Realized(_message.Message):
    __slots__ = ("action", "uses", "stakes", "steps_needed", "thought", "actions_cut", "kind", "calls", "limit", "shortened", "told", "attachment", "reward", "waited")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    STAKES_FIELD_NUMBER: _ClassVar[int]
    STEPS_NEEDED_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_CUT_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SHORTENED_FIELD_NUMBER: _ClassVar[int]
    TOLD_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    action: str
    uses: _containers.RepeatedScalarFieldContainer[str]
    stakes: _containers.RepeatedCompositeFieldContainer[_world_pb2.Stake]
    steps_needed: int
    thought: str
    actions_cut: int
    kind: ActionKind
    calls: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    limit: str
    shortened: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    told: str
    attachment: _origin_pb2.Attachment
    reward: float
    waited: float
    def __init__(self, action: _Optional[str] = ..., uses: _Optional[_Iterable[str]] = ..., stakes: _Optional[_Iterable[_Union[_world_pb2.Stake, _Mapping]]] = ..., steps_needed: _Optional[int] = ..., thought: _Optional[str] = ..., actions_cut: _Optional[int] = ..., kind: _Optional[_Union[ActionKind, str]] = ..., calls: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ..., limit: _Optional[str] = ..., shortened: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., told: _Optional[str] = ..., attachment: _Optional[_Union[_origin_pb2.Attachment, _Mapping]] = ..., reward: _Optional[float] = ..., waited: _Optional[float] = ...) -> None: ...

class Called(_message.Message):
    __slots__ = ("thread", "asked", "follows", "shared", "same_tools", "answered", "images", "waited", "reward", "frozen", "draw")
    THREAD_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    FOLLOWS_FIELD_NUMBER: _ClassVar[int]
    SHARED_FIELD_NUMBER: _ClassVar[int]
    SAME_TOOLS_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    WAITED_FIELD_NUMBER: _ClassVar[int]
    REWARD_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    DRAW_FIELD_NUMBER: _ClassVar[int]
    thread: int
    asked: _origin_pb2.Asked
    follows: int
    shared: int
    same_tools: bool
    answered: _origin_pb2.Answered
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    waited: float
    reward: float
    frozen: bool
    draw: int
    def __init__(self, thread: _Optional[int] = ..., asked: _Optional[_Union[_origin_pb2.Asked, _Mapping]] = ..., follows: _Optional[int] = ..., shared: _Optional[int] = ..., same_tools: _Optional[bool] = ..., answered: _Optional[_Union[_origin_pb2.Answered, _Mapping]] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ..., waited: _Optional[float] = ..., reward: _Optional[float] = ..., frozen: _Optional[bool] = ..., draw: _Optional[int] = ...) -> None: ...

class Advised(_message.Message):
    __slots__ = ("action", "plan", "strategy")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    action: str
    plan: _containers.RepeatedScalarFieldContainer[str]
    strategy: str
    def __init__(self, action: _Optional[str] = ..., plan: _Optional[_Iterable[str]] = ..., strategy: _Optional[str] = ...) -> None: ...

class Decided(_message.Message):
    __slots__ = ("field", "others")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    field: str
    others: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, field: _Optional[str] = ..., others: _Optional[_Iterable[str]] = ...) -> None: ...

class Replied(_message.Message):
    __slots__ = ("message",)
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    message: str
    def __init__(self, message: _Optional[str] = ...) -> None: ...

class Acted(_message.Message):
    __slots__ = ("action", "observation", "kind", "calls", "elsewhere")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    KIND_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    ELSEWHERE_FIELD_NUMBER: _ClassVar[int]
    action: str
    observation: _world_pb2.Observation
    kind: ActionKind
    calls: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    elsewhere: bool
    def __init__(self, action: _Optional[str] = ..., observation: _Optional[_Union[_world_pb2.Observation, _Mapping]] = ..., kind: _Optional[_Union[ActionKind, str]] = ..., calls: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ..., elsewhere: _Optional[bool] = ...) -> None: ...

class Probed(_message.Message):
    __slots__ = ("field", "value", "news", "call", "result", "images", "others")
    FIELD_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    NEWS_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    field: str
    value: str
    news: bool
    call: _origin_pb2.ToolCall
    result: str
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    others: _containers.RepeatedCompositeFieldContainer[Probed]
    def __init__(self, field: _Optional[str] = ..., value: _Optional[str] = ..., news: _Optional[bool] = ..., call: _Optional[_Union[_origin_pb2.ToolCall, _Mapping]] = ..., result: _Optional[str] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ..., others: _Optional[_Iterable[_Union[Probed, _Mapping]]] = ...) -> None: ...

class Validated(_message.Message):
    __slots__ = ("k", "evidence", "log_odds", "unreadable", "truths", "thought", "asked", "rests_on", "late")
    class Basis(_message.Message):
        __slots__ = ("fields",)
        FIELDS_FIELD_NUMBER: _ClassVar[int]
        fields: _containers.RepeatedScalarFieldContainer[str]
        def __init__(self, fields: _Optional[_Iterable[str]] = ...) -> None: ...
    K_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    LOG_ODDS_FIELD_NUMBER: _ClassVar[int]
    UNREADABLE_FIELD_NUMBER: _ClassVar[int]
    TRUTHS_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    RESTS_ON_FIELD_NUMBER: _ClassVar[int]
    LATE_FIELD_NUMBER: _ClassVar[int]
    k: int
    evidence: _containers.RepeatedScalarFieldContainer[str]
    log_odds: _containers.RepeatedScalarFieldContainer[float]
    unreadable: bool
    truths: _containers.RepeatedScalarFieldContainer[Truth]
    thought: str
    asked: int
    rests_on: _containers.RepeatedCompositeFieldContainer[Validated.Basis]
    late: int
    def __init__(self, k: _Optional[int] = ..., evidence: _Optional[_Iterable[str]] = ..., log_odds: _Optional[_Iterable[float]] = ..., unreadable: _Optional[bool] = ..., truths: _Optional[_Iterable[_Union[Truth, str]]] = ..., thought: _Optional[str] = ..., asked: _Optional[int] = ..., rests_on: _Optional[_Iterable[_Union[Validated.Basis, _Mapping]]] = ..., late: _Optional[int] = ...) -> None: ...

class Revoked(_message.Message):
    __slots__ = ("states", "fields")
    STATES_FIELD_NUMBER: _ClassVar[int]
    FIELDS_FIELD_NUMBER: _ClassVar[int]
    states: _containers.RepeatedScalarFieldContainer[int]
    fields: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, states: _Optional[_Iterable[int]] = ..., fields: _Optional[_Iterable[str]] = ...) -> None: ...

class Replanned(_message.Message):
    __slots__ = ("cause", "targets", "rejected")
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    REJECTED_FIELD_NUMBER: _ClassVar[int]
    cause: _operators_pb2.ReplanCause
    targets: _containers.RepeatedScalarFieldContainer[str]
    rejected: bool
    def __init__(self, cause: _Optional[_Union[_operators_pb2.ReplanCause, str]] = ..., targets: _Optional[_Iterable[str]] = ..., rejected: _Optional[bool] = ...) -> None: ...

class Scored(_message.Message):
    __slots__ = ("tallies", "confident", "confident_wrong")
    class Tally(_message.Message):
        __slots__ = ("kind", "category", "right", "total")
        KIND_FIELD_NUMBER: _ClassVar[int]
        CATEGORY_FIELD_NUMBER: _ClassVar[int]
        RIGHT_FIELD_NUMBER: _ClassVar[int]
        TOTAL_FIELD_NUMBER: _ClassVar[int]
        kind: str
        category: _world_pb2.Category
        right: int
        total: int
        def __init__(self, kind: _Optional[str] = ..., category: _Optional[_Union[_world_pb2.Category, str]] = ..., right: _Optional[int] = ..., total: _Optional[int] = ...) -> None: ...
    TALLIES_FIELD_NUMBER: _ClassVar[int]
    CONFIDENT_FIELD_NUMBER: _ClassVar[int]
    CONFIDENT_WRONG_FIELD_NUMBER: _ClassVar[int]
    tallies: _containers.RepeatedCompositeFieldContainer[Scored.Tally]
    confident: int
    confident_wrong: int
    def __init__(self, tallies: _Optional[_Iterable[_Union[Scored.Tally, _Mapping]]] = ..., confident: _Optional[int] = ..., confident_wrong: _Optional[int] = ...) -> None: ...

class Judged(_message.Message):
    __slots__ = ("flagged",)
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    flagged: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, flagged: _Optional[_Iterable[int]] = ...) -> None: ...

class Stopped(_message.Message):
    __slots__ = ("reason", "detail", "ends_run")
    REASON_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    ENDS_RUN_FIELD_NUMBER: _ClassVar[int]
    reason: StopReason
    detail: str
    ends_run: bool
    def __init__(self, reason: _Optional[_Union[StopReason, str]] = ..., detail: _Optional[str] = ..., ends_run: _Optional[bool] = ...) -> None: ...
