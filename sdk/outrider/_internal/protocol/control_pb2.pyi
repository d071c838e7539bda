from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class FromSdk(_message.Message):
    __slots__ = ("hello", "spans", "joined", "left", "acks", "check", "missed_verdicts")
    HELLO_FIELD_NUMBER: _ClassVar[int]
    SPANS_FIELD_NUMBER: _ClassVar[int]
    JOINED_FIELD_NUMBER: _ClassVar[int]
    LEFT_FIELD_NUMBER: _ClassVar[int]
    ACKS_FIELD_NUMBER: _ClassVar[int]
    CHECK_FIELD_NUMBER: _ClassVar[int]
    MISSED_VERDICTS_FIELD_NUMBER: _ClassVar[int]
    hello: Hello
    spans: bytes
    joined: _containers.RepeatedScalarFieldContainer[bytes]
    left: _containers.RepeatedScalarFieldContainer[bytes]
    acks: _containers.RepeatedCompositeFieldContainer[Ack]
    check: int
    missed_verdicts: int
    def __init__(self, hello: _Optional[_Union[Hello, _Mapping]] = ..., spans: _Optional[bytes] = ..., joined: _Optional[_Iterable[bytes]] = ..., left: _Optional[_Iterable[bytes]] = ..., acks: _Optional[_Iterable[_Union[Ack, _Mapping]]] = ..., check: _Optional[int] = ..., missed_verdicts: _Optional[int] = ...) -> None: ...

class Hello(_message.Message):
    __slots__ = ("service", "environment", "process", "sdk_version", "cannot_cut")
    SERVICE_FIELD_NUMBER: _ClassVar[int]
    ENVIRONMENT_FIELD_NUMBER: _ClassVar[int]
    PROCESS_FIELD_NUMBER: _ClassVar[int]
    SDK_VERSION_FIELD_NUMBER: _ClassVar[int]
    CANNOT_CUT_FIELD_NUMBER: _ClassVar[int]
    service: str
    environment: str
    process: str
    sdk_version: str
    cannot_cut: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, service: _Optional[str] = ..., environment: _Optional[str] = ..., process: _Optional[str] = ..., sdk_version: _Optional[str] = ..., cannot_cut: _Optional[_Iterable[str]] = ...) -> None: ...

class Ack(_message.Message):
    __slots__ = ("order", "result", "detail")
    class Result(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        RESULT_UNSPECIFIED: _ClassVar[Ack.Result]
        ACCEPTED: _ClassVar[Ack.Result]
        NO_TARGET: _ClassVar[Ack.Result]
        FAILED: _ClassVar[Ack.Result]
    RESULT_UNSPECIFIED: Ack.Result
    ACCEPTED: Ack.Result
    NO_TARGET: Ack.Result
    FAILED: Ack.Result
    ORDER_FIELD_NUMBER: _ClassVar[int]
    RESULT_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    order: int
    result: Ack.Result
    detail: str
    def __init__(self, order: _Optional[int] = ..., result: _Optional[_Union[Ack.Result, str]] = ..., detail: _Optional[str] = ...) -> None: ...

class ToSdk(_message.Message):
    __slots__ = ("stops", "resumes", "policy", "verdict")
    STOPS_FIELD_NUMBER: _ClassVar[int]
    RESUMES_FIELD_NUMBER: _ClassVar[int]
    POLICY_FIELD_NUMBER: _ClassVar[int]
    VERDICT_FIELD_NUMBER: _ClassVar[int]
    stops: _containers.RepeatedCompositeFieldContainer[StopOrder]
    resumes: _containers.RepeatedCompositeFieldContainer[ResumeOrder]
    policy: Policy
    verdict: int
    def __init__(self, stops: _Optional[_Iterable[_Union[StopOrder, _Mapping]]] = ..., resumes: _Optional[_Iterable[_Union[ResumeOrder, _Mapping]]] = ..., policy: _Optional[_Union[Policy, _Mapping]] = ..., verdict: _Optional[int] = ...) -> None: ...

class StopOrder(_message.Message):
    __slots__ = ("order", "trace_id", "reason", "code")
    ORDER_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    order: int
    trace_id: bytes
    reason: str
    code: str
    def __init__(self, order: _Optional[int] = ..., trace_id: _Optional[bytes] = ..., reason: _Optional[str] = ..., code: _Optional[str] = ...) -> None: ...

class ResumeOrder(_message.Message):
    __slots__ = ("order", "trace_id", "note")
    ORDER_FIELD_NUMBER: _ClassVar[int]
    TRACE_ID_FIELD_NUMBER: _ClassVar[int]
    NOTE_FIELD_NUMBER: _ClassVar[int]
    order: int
    trace_id: bytes
    note: str
    def __init__(self, order: _Optional[int] = ..., trace_id: _Optional[bytes] = ..., note: _Optional[str] = ...) -> None: ...

class Policy(_message.Message):
    __slots__ = ("holds", "budgeted_agents", "every_agent_budgeted", "default_agent", "call_limited_agents", "every_agent_call_limited")
    HOLDS_FIELD_NUMBER: _ClassVar[int]
    BUDGETED_AGENTS_FIELD_NUMBER: _ClassVar[int]
    EVERY_AGENT_BUDGETED_FIELD_NUMBER: _ClassVar[int]
    DEFAULT_AGENT_FIELD_NUMBER: _ClassVar[int]
    CALL_LIMITED_AGENTS_FIELD_NUMBER: _ClassVar[int]
    EVERY_AGENT_CALL_LIMITED_FIELD_NUMBER: _ClassVar[int]
    holds: _containers.RepeatedCompositeFieldContainer[Hold]
    budgeted_agents: _containers.RepeatedScalarFieldContainer[str]
    every_agent_budgeted: bool
    default_agent: str
    call_limited_agents: _containers.RepeatedScalarFieldContainer[str]
    every_agent_call_limited: bool
    def __init__(self, holds: _Optional[_Iterable[_Union[Hold, _Mapping]]] = ..., budgeted_agents: _Optional[_Iterable[str]] = ..., every_agent_budgeted: bool = ..., default_agent: _Optional[str] = ..., call_limited_agents: _Optional[_Iterable[str]] = ..., every_agent_call_limited: bool = ...) -> None: ...

class Hold(_message.Message):
    __slots__ = ("agent", "user", "reason", "code", "seconds_left")
    AGENT_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CODE_FIELD_NUMBER: _ClassVar[int]
    SECONDS_LEFT_FIELD_NUMBER: _ClassVar[int]
    agent: str
    user: str
    reason: str
    code: str
    seconds_left: float
    def __init__(self, agent: _Optional[str] = ..., user: _Optional[str] = ..., reason: _Optional[str] = ..., code: _Optional[str] = ..., seconds_left: _Optional[float] = ...) -> None: ...

class StopRequest(_message.Message):
    __slots__ = ("trajectory_id", "key", "reason")
    TRAJECTORY_ID_FIELD_NUMBER: _ClassVar[int]
    KEY_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    trajectory_id: str
    key: str
    reason: str
    def __init__(self, trajectory_id: _Optional[str] = ..., key: _Optional[str] = ..., reason: _Optional[str] = ...) -> None: ...

class StopReply(_message.Message):
    __slots__ = ("result", "apps")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    APPS_FIELD_NUMBER: _ClassVar[int]
    result: str
    apps: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, result: _Optional[str] = ..., apps: _Optional[_Iterable[str]] = ...) -> None: ...
