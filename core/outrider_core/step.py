"""A span, reduced to the facts that assembly needs.

The field order and the enum numbers are the stored format: add at the end, with a default.
"""

from enum import IntEnum

import msgspec

from outrider_core.words import Scope


class Kind(IntEnum):
    ORDINARY = 0
    ENTRY = 1  # an ordinary span at which a request entered a process
    ECHO = 2  # a second record of work that another step stands for
    NODE = 10
    THOUGHT = 11
    RETRIEVAL = 12
    MESSAGE = 13
    # One span of any kind from here on makes its trace a trajectory.
    WAIT = 20
    TOOL = 21
    MODEL = 22
    WRAPPER = 30  # an agent span that names no agent
    WORKFLOW = 31
    AGENT = 32


class State(IntEnum):
    OK = 0
    PAUSED = 1
    ERROR = 2
    STOPPED = 3


# Looking up an enum member costs more than the comparison that it feeds, so the per-span code uses these.
ORDINARY, ENTRY, ECHO, NODE = Kind.ORDINARY, Kind.ENTRY, Kind.ECHO, Kind.NODE
WAIT, TOOL, MODEL, WRAPPER, AGENT = Kind.WAIT, Kind.TOOL, Kind.MODEL, Kind.WRAPPER, Kind.AGENT
OK, PAUSED, ERROR, STOPPED = State.OK, State.PAUSED, State.ERROR, State.STOPPED


class Origin(msgspec.Struct, array_like=True, frozen=True, gc=False):
    service: str
    environment: str
    tenant: str
    bands: tuple[int, int] | None = None

    @property
    def scope(self) -> Scope:
        return self.environment, self.tenant


class Usage(msgspec.Struct, array_like=True, gc=False):
    """Input includes the cache counts, and output includes reasoning. None is "not reported"."""

    input: int | None
    output: int | None
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    input_audio: int = 0
    output_audio: int = 0
    incomplete: bool = False


class Step(msgspec.Struct, array_like=True, gc=False):
    id: bytes
    parent: bytes
    start: int  # nanoseconds since the epoch
    end: int  # 0 while it runs
    kind: Kind
    origin: Origin
    name: str = ""
    agent: str = ""  # the agent that the span itself names
    source: str = ""  # the instrumentation library
    session: str = ""
    user: str = ""
    span: bytes = b""  # the span, cleaned for the store; taken out when the step joins a trajectory
    state: State = OK
    error: str = ""
    key: bytes = b""  # the response id or tool call id; compared, never decoded
    model: str = ""
    usage: Usage | None = None
    cost: float | None = None  # None is "unpriced"
    cache_savings: float = 0.0
    arguments: int = 0  # a checksum of a tool's arguments; 0 when they were not recorded
    version: str = ""


pack_steps = msgspec.msgpack.Encoder().encode
unpack_steps = msgspec.msgpack.Decoder(list[Step]).decode
