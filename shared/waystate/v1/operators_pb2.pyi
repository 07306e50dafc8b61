from waystate.v1 import origin_pb2 as _origin_pb2
from waystate.v1 import world_pb2 as _world_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class ReplanCause(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    REPLAN_CAUSE_UNSPECIFIED: _ClassVar[ReplanCause]
    REPLAN_CAUSE_ATTEMPTS: _ClassVar[ReplanCause]
    REPLAN_CAUSE_FALSE_CLAIM: _ClassVar[ReplanCause]
    REPLAN_CAUSE_REVOKED: _ClassVar[ReplanCause]
REPLAN_CAUSE_UNSPECIFIED: ReplanCause
REPLAN_CAUSE_ATTEMPTS: ReplanCause
REPLAN_CAUSE_FALSE_CLAIM: ReplanCause
REPLAN_CAUSE_REVOKED: ReplanCause

class Policy(_message.Message):
    __slots__ = ("model", "version")
    MODEL_FIELD_NUMBER: _ClassVar[int]
    VERSION_FIELD_NUMBER: _ClassVar[int]
    model: str
    version: int
    def __init__(self, model: _Optional[str] = ..., version: _Optional[int] = ...) -> None: ...

class Call(_message.Message):
    __slots__ = ("id", "seed", "spec", "policy", "reasoning", "images")
    ID_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SPEC_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    REASONING_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    id: str
    seed: int
    spec: str
    policy: Policy
    reasoning: bool
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    def __init__(self, id: _Optional[str] = ..., seed: _Optional[int] = ..., spec: _Optional[str] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., reasoning: _Optional[bool] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ...) -> None: ...

class CertifiedState(_message.Message):
    __slots__ = ("predicate", "evidence")
    PREDICATE_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    predicate: str
    evidence: str
    def __init__(self, predicate: _Optional[str] = ..., evidence: _Optional[str] = ...) -> None: ...

class ProposeRequest(_message.Message):
    __slots__ = ("call", "state", "goal", "beliefs", "aids", "strategy", "single", "tools", "instructions", "conversation", "reached", "history")
    CALL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    SINGLE_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    REACHED_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    call: Call
    state: CertifiedState
    goal: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    aids: _world_pb2.Aids
    strategy: str
    single: bool
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    instructions: str
    conversation: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    reached: _containers.RepeatedScalarFieldContainer[str]
    history: _containers.RepeatedCompositeFieldContainer[Turn]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., state: _Optional[_Union[CertifiedState, _Mapping]] = ..., goal: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., aids: _Optional[_Union[_world_pb2.Aids, _Mapping]] = ..., strategy: _Optional[str] = ..., single: _Optional[bool] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., instructions: _Optional[str] = ..., conversation: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., reached: _Optional[_Iterable[str]] = ..., history: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ...) -> None: ...

class ProposeResponse(_message.Message):
    __slots__ = ("origin", "targets")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    targets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., targets: _Optional[_Iterable[str]] = ...) -> None: ...

class RealizeRequest(_message.Message):
    __slots__ = ("call", "state", "target", "beliefs", "aids", "strategy", "actions", "tools", "goal", "tried", "observation", "instructions", "conversation", "opening", "plan", "history", "call_failed", "held_back")
    CALL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    TARGET_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    TRIED_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    OPENING_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    CALL_FAILED_FIELD_NUMBER: _ClassVar[int]
    HELD_BACK_FIELD_NUMBER: _ClassVar[int]
    call: Call
    state: CertifiedState
    target: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    aids: _world_pb2.Aids
    strategy: str
    actions: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    goal: str
    tried: _containers.RepeatedScalarFieldContainer[str]
    observation: str
    instructions: str
    conversation: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    opening: str
    plan: _containers.RepeatedScalarFieldContainer[str]
    history: _containers.RepeatedCompositeFieldContainer[Turn]
    call_failed: bool
    held_back: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., state: _Optional[_Union[CertifiedState, _Mapping]] = ..., target: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., aids: _Optional[_Union[_world_pb2.Aids, _Mapping]] = ..., strategy: _Optional[str] = ..., actions: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., goal: _Optional[str] = ..., tried: _Optional[_Iterable[str]] = ..., observation: _Optional[str] = ..., instructions: _Optional[str] = ..., conversation: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., opening: _Optional[str] = ..., plan: _Optional[_Iterable[str]] = ..., history: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ..., call_failed: _Optional[bool] = ..., held_back: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ...) -> None: ...

class RealizeResponse(_message.Message):
    __slots__ = ("origin", "action", "thought", "actions_cut", "calls", "limit", "shortened", "told", "attachment")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_CUT_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SHORTENED_FIELD_NUMBER: _ClassVar[int]
    TOLD_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    action: str
    thought: str
    actions_cut: int
    calls: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    limit: str
    shortened: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    told: str
    attachment: _origin_pb2.Attachment
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., action: _Optional[str] = ..., thought: _Optional[str] = ..., actions_cut: _Optional[int] = ..., calls: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ..., limit: _Optional[str] = ..., shortened: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., told: _Optional[str] = ..., attachment: _Optional[_Union[_origin_pb2.Attachment, _Mapping]] = ...) -> None: ...

class Turn(_message.Message):
    __slots__ = ("action", "observation", "thought", "goal", "invalid")
    ACTION_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    INVALID_FIELD_NUMBER: _ClassVar[int]
    action: str
    observation: str
    thought: str
    goal: str
    invalid: bool
    def __init__(self, action: _Optional[str] = ..., observation: _Optional[str] = ..., thought: _Optional[str] = ..., goal: _Optional[str] = ..., invalid: _Optional[bool] = ...) -> None: ...

class ReactRequest(_message.Message):
    __slots__ = ("call", "history", "goal", "beliefs", "aids", "strategy", "actions", "tools", "instructions", "conversation", "opening", "held_back")
    CALL_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    OPENING_FIELD_NUMBER: _ClassVar[int]
    HELD_BACK_FIELD_NUMBER: _ClassVar[int]
    call: Call
    history: _containers.RepeatedCompositeFieldContainer[Turn]
    goal: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    aids: _world_pb2.Aids
    strategy: str
    actions: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    instructions: str
    conversation: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    opening: str
    held_back: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., history: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ..., goal: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., aids: _Optional[_Union[_world_pb2.Aids, _Mapping]] = ..., strategy: _Optional[str] = ..., actions: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., instructions: _Optional[str] = ..., conversation: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., opening: _Optional[str] = ..., held_back: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ...) -> None: ...

class ReactResponse(_message.Message):
    __slots__ = ("origin", "action", "thought", "actions_cut", "calls", "limit", "shortened", "attachment", "told")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    ACTIONS_CUT_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    LIMIT_FIELD_NUMBER: _ClassVar[int]
    SHORTENED_FIELD_NUMBER: _ClassVar[int]
    ATTACHMENT_FIELD_NUMBER: _ClassVar[int]
    TOLD_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    action: str
    thought: str
    actions_cut: int
    calls: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    limit: str
    shortened: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    attachment: _origin_pb2.Attachment
    told: str
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., action: _Optional[str] = ..., thought: _Optional[str] = ..., actions_cut: _Optional[int] = ..., calls: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ..., limit: _Optional[str] = ..., shortened: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., attachment: _Optional[_Union[_origin_pb2.Attachment, _Mapping]] = ..., told: _Optional[str] = ...) -> None: ...

class RelayRequest(_message.Message):
    __slots__ = ("call", "asked", "strategy", "frozen")
    CALL_FIELD_NUMBER: _ClassVar[int]
    ASKED_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    FROZEN_FIELD_NUMBER: _ClassVar[int]
    call: Call
    asked: _origin_pb2.Asked
    strategy: str
    frozen: bool
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., asked: _Optional[_Union[_origin_pb2.Asked, _Mapping]] = ..., strategy: _Optional[str] = ..., frozen: _Optional[bool] = ...) -> None: ...

class RelayResponse(_message.Message):
    __slots__ = ("origin", "answered")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    ANSWERED_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    answered: _origin_pb2.Answered
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., answered: _Optional[_Union[_origin_pb2.Answered, _Mapping]] = ...) -> None: ...

class ValidateRequest(_message.Message):
    __slots__ = ("call", "targets", "observation", "action", "calls", "images")
    CALL_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    CALLS_FIELD_NUMBER: _ClassVar[int]
    IMAGES_FIELD_NUMBER: _ClassVar[int]
    call: Call
    targets: _containers.RepeatedScalarFieldContainer[str]
    observation: str
    action: str
    calls: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    images: _containers.RepeatedCompositeFieldContainer[_world_pb2.Image]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., targets: _Optional[_Iterable[str]] = ..., observation: _Optional[str] = ..., action: _Optional[str] = ..., calls: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ..., images: _Optional[_Iterable[_Union[_world_pb2.Image, _Mapping]]] = ...) -> None: ...

class ValidateResponse(_message.Message):
    __slots__ = ("origin", "k", "evidence", "log_odds", "thought")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    K_FIELD_NUMBER: _ClassVar[int]
    EVIDENCE_FIELD_NUMBER: _ClassVar[int]
    LOG_ODDS_FIELD_NUMBER: _ClassVar[int]
    THOUGHT_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    k: int
    evidence: _containers.RepeatedScalarFieldContainer[str]
    log_odds: _containers.RepeatedScalarFieldContainer[float]
    thought: str
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., k: _Optional[int] = ..., evidence: _Optional[_Iterable[str]] = ..., log_odds: _Optional[_Iterable[float]] = ..., thought: _Optional[str] = ...) -> None: ...

class Attempt(_message.Message):
    __slots__ = ("target", "action", "invalid", "certified")
    TARGET_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    INVALID_FIELD_NUMBER: _ClassVar[int]
    CERTIFIED_FIELD_NUMBER: _ClassVar[int]
    target: str
    action: str
    invalid: bool
    certified: int
    def __init__(self, target: _Optional[str] = ..., action: _Optional[str] = ..., invalid: _Optional[bool] = ..., certified: _Optional[int] = ...) -> None: ...

class Plan(_message.Message):
    __slots__ = ("targets",)
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    targets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, targets: _Optional[_Iterable[str]] = ...) -> None: ...

class ReplanRequest(_message.Message):
    __slots__ = ("call", "state", "goal", "beliefs", "aids", "strategy", "cause", "trajectory", "failed", "revoked", "tools", "instructions", "conversation", "history")
    CALL_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    CAUSE_FIELD_NUMBER: _ClassVar[int]
    TRAJECTORY_FIELD_NUMBER: _ClassVar[int]
    FAILED_FIELD_NUMBER: _ClassVar[int]
    REVOKED_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    call: Call
    state: CertifiedState
    goal: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    aids: _world_pb2.Aids
    strategy: str
    cause: ReplanCause
    trajectory: _containers.RepeatedCompositeFieldContainer[Attempt]
    failed: _containers.RepeatedCompositeFieldContainer[Plan]
    revoked: _containers.RepeatedScalarFieldContainer[str]
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    instructions: str
    conversation: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    history: _containers.RepeatedCompositeFieldContainer[Turn]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., state: _Optional[_Union[CertifiedState, _Mapping]] = ..., goal: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., aids: _Optional[_Union[_world_pb2.Aids, _Mapping]] = ..., strategy: _Optional[str] = ..., cause: _Optional[_Union[ReplanCause, str]] = ..., trajectory: _Optional[_Iterable[_Union[Attempt, _Mapping]]] = ..., failed: _Optional[_Iterable[_Union[Plan, _Mapping]]] = ..., revoked: _Optional[_Iterable[str]] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., instructions: _Optional[str] = ..., conversation: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ..., history: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ...) -> None: ...

class ReplanResponse(_message.Message):
    __slots__ = ("origin", "targets")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    TARGETS_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    targets: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., targets: _Optional[_Iterable[str]] = ...) -> None: ...

class StrategizeRequest(_message.Message):
    __slots__ = ("call", "goal", "observation", "beliefs", "aids", "previous", "count", "candidates", "tools", "instructions")
    CALL_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    AIDS_FIELD_NUMBER: _ClassVar[int]
    PREVIOUS_FIELD_NUMBER: _ClassVar[int]
    COUNT_FIELD_NUMBER: _ClassVar[int]
    CANDIDATES_FIELD_NUMBER: _ClassVar[int]
    TOOLS_FIELD_NUMBER: _ClassVar[int]
    INSTRUCTIONS_FIELD_NUMBER: _ClassVar[int]
    call: Call
    goal: str
    observation: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    aids: _world_pb2.Aids
    previous: str
    count: int
    candidates: int
    tools: _containers.RepeatedCompositeFieldContainer[_world_pb2.Tool]
    instructions: str
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., goal: _Optional[str] = ..., observation: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., aids: _Optional[_Union[_world_pb2.Aids, _Mapping]] = ..., previous: _Optional[str] = ..., count: _Optional[int] = ..., candidates: _Optional[int] = ..., tools: _Optional[_Iterable[_Union[_world_pb2.Tool, _Mapping]]] = ..., instructions: _Optional[str] = ...) -> None: ...

class Strategy(_message.Message):
    __slots__ = ("text", "call")
    TEXT_FIELD_NUMBER: _ClassVar[int]
    CALL_FIELD_NUMBER: _ClassVar[int]
    text: str
    call: _origin_pb2.ModelCall
    def __init__(self, text: _Optional[str] = ..., call: _Optional[_Union[_origin_pb2.ModelCall, _Mapping]] = ...) -> None: ...

class StrategizeResponse(_message.Message):
    __slots__ = ("origin", "strategies")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    STRATEGIES_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    strategies: _containers.RepeatedCompositeFieldContainer[Strategy]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., strategies: _Optional[_Iterable[_Union[Strategy, _Mapping]]] = ...) -> None: ...

class JudgeRequest(_message.Message):
    __slots__ = ("call", "goal", "strategy", "history")
    CALL_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    STRATEGY_FIELD_NUMBER: _ClassVar[int]
    HISTORY_FIELD_NUMBER: _ClassVar[int]
    call: Call
    goal: str
    strategy: str
    history: _containers.RepeatedCompositeFieldContainer[Turn]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., goal: _Optional[str] = ..., strategy: _Optional[str] = ..., history: _Optional[_Iterable[_Union[Turn, _Mapping]]] = ...) -> None: ...

class JudgeResponse(_message.Message):
    __slots__ = ("origin", "flagged")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FLAGGED_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    flagged: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., flagged: _Optional[_Iterable[int]] = ...) -> None: ...

class ReplyRequest(_message.Message):
    __slots__ = ("call", "brief", "conversation")
    CALL_FIELD_NUMBER: _ClassVar[int]
    BRIEF_FIELD_NUMBER: _ClassVar[int]
    CONVERSATION_FIELD_NUMBER: _ClassVar[int]
    call: Call
    brief: str
    conversation: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ChatMessage]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., brief: _Optional[str] = ..., conversation: _Optional[_Iterable[_Union[_origin_pb2.ChatMessage, _Mapping]]] = ...) -> None: ...

class ReplyResponse(_message.Message):
    __slots__ = ("origin", "message")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    message: str
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., message: _Optional[str] = ...) -> None: ...

class ReadRequest(_message.Message):
    __slots__ = ("call", "observation", "beliefs", "goal", "action")
    CALL_FIELD_NUMBER: _ClassVar[int]
    OBSERVATION_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    GOAL_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    call: Call
    observation: str
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    goal: str
    action: str
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., observation: _Optional[str] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., goal: _Optional[str] = ..., action: _Optional[str] = ...) -> None: ...

class ReadResponse(_message.Message):
    __slots__ = ("origin", "facts")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FACTS_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    facts: _containers.RepeatedCompositeFieldContainer[_world_pb2.Fact]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., facts: _Optional[_Iterable[_Union[_world_pb2.Fact, _Mapping]]] = ...) -> None: ...

class Drift(_message.Message):
    __slots__ = ("kind", "changes", "exposure")
    KIND_FIELD_NUMBER: _ClassVar[int]
    CHANGES_FIELD_NUMBER: _ClassVar[int]
    EXPOSURE_FIELD_NUMBER: _ClassVar[int]
    kind: str
    changes: int
    exposure: int
    def __init__(self, kind: _Optional[str] = ..., changes: _Optional[int] = ..., exposure: _Optional[int] = ...) -> None: ...

class DecideRequest(_message.Message):
    __slots__ = ("call", "beliefs", "step", "horizon", "budget", "action", "uses", "plan", "stakes", "steps_needed", "drift", "wrong", "has_tools", "changing")
    CALL_FIELD_NUMBER: _ClassVar[int]
    BELIEFS_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    HORIZON_FIELD_NUMBER: _ClassVar[int]
    BUDGET_FIELD_NUMBER: _ClassVar[int]
    ACTION_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    PLAN_FIELD_NUMBER: _ClassVar[int]
    STAKES_FIELD_NUMBER: _ClassVar[int]
    STEPS_NEEDED_FIELD_NUMBER: _ClassVar[int]
    DRIFT_FIELD_NUMBER: _ClassVar[int]
    WRONG_FIELD_NUMBER: _ClassVar[int]
    HAS_TOOLS_FIELD_NUMBER: _ClassVar[int]
    CHANGING_FIELD_NUMBER: _ClassVar[int]
    call: Call
    beliefs: _containers.RepeatedCompositeFieldContainer[_world_pb2.Belief]
    step: int
    horizon: int
    budget: int
    action: str
    uses: _containers.RepeatedScalarFieldContainer[str]
    plan: _containers.RepeatedScalarFieldContainer[str]
    stakes: _containers.RepeatedCompositeFieldContainer[_world_pb2.Stake]
    steps_needed: int
    drift: _containers.RepeatedCompositeFieldContainer[Drift]
    wrong: _containers.RepeatedScalarFieldContainer[str]
    has_tools: bool
    changing: _containers.RepeatedCompositeFieldContainer[_origin_pb2.ToolCall]
    def __init__(self, call: _Optional[_Union[Call, _Mapping]] = ..., beliefs: _Optional[_Iterable[_Union[_world_pb2.Belief, _Mapping]]] = ..., step: _Optional[int] = ..., horizon: _Optional[int] = ..., budget: _Optional[int] = ..., action: _Optional[str] = ..., uses: _Optional[_Iterable[str]] = ..., plan: _Optional[_Iterable[str]] = ..., stakes: _Optional[_Iterable[_Union[_world_pb2.Stake, _Mapping]]] = ..., steps_needed: _Optional[int] = ..., drift: _Optional[_Iterable[_Union[Drift, _Mapping]]] = ..., wrong: _Optional[_Iterable[str]] = ..., has_tools: _Optional[bool] = ..., changing: _Optional[_Iterable[_Union[_origin_pb2.ToolCall, _Mapping]]] = ...) -> None: ...

class DecideResponse(_message.Message):
    __slots__ = ("origin", "field", "others")
    ORIGIN_FIELD_NUMBER: _ClassVar[int]
    FIELD_FIELD_NUMBER: _ClassVar[int]
    OTHERS_FIELD_NUMBER: _ClassVar[int]
    origin: _origin_pb2.Origin
    field: str
    others: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, origin: _Optional[_Union[_origin_pb2.Origin, _Mapping]] = ..., field: _Optional[str] = ..., others: _Optional[_Iterable[str]] = ...) -> None: ...
