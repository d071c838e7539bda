"""What the journal holds, and how it lies on disk."""

import struct
from dataclasses import dataclass
from enum import IntEnum, StrEnum

from isal.isal_zlib import crc32


class Signal(StrEnum):
    TRACES = "traces"
    LOGS = "logs"
    METRICS = "metrics"


class Kind(IntEnum):
    TRACES = 1
    LOGS = 2
    METRICS = 3
    OUTBOUND = 4  # spans that are only forwarded: summaries, and those moved up to free the journal's old end
    LIVE = 5  # spans that are only assembled: starts and control facts
    KEPT = 6  # the same for exported spans, when nothing is to be forwarded
    KEPT_LOGS = 16  # GenAI events for the outcome log, when logs are not forwarded
    SAMPLED = 7  # spans that are assembled, and forwarded only as sampling sees fit


SIGNAL_OF = {
    Kind.TRACES: Signal.TRACES,
    Kind.OUTBOUND: Signal.TRACES,
    Kind.LOGS: Signal.LOGS,
    Kind.METRICS: Signal.METRICS,
}
ASSEMBLED = (Kind.TRACES, Kind.LIVE, Kind.KEPT, Kind.SAMPLED)
LOG_KINDS = (Kind.LOGS, Kind.KEPT_LOGS)

MAGIC = b"\xf1OR1"
# Magic, checksum of the rest of the header and the tenant, payload size and checksum, items, time, kind, tenant size.
_FRONT = struct.Struct("<4sI")
_REST = struct.Struct("<IIIdBB")
LONGEST_HEADER = _FRONT.size + _REST.size + 255


@dataclass(slots=True)
class Record:
    kind: Kind
    tenant: str
    payload: bytes  # an OTLP request
    items: int
    time: float


@dataclass(slots=True)
class Entry:
    """Where a record lies. Positions count bytes from the journal's first day."""

    position: int
    end: int
    kind: Kind
    tenant: str
    size: int  # of the payload, with which the record ends
    checksum: int
    items: int
    time: float


def encode_header(record: Record, position: int) -> tuple[bytes, Entry]:
    tenant, size, checksum = record.tenant.encode(), len(record.payload), crc32(record.payload)
    rest = _REST.pack(size, checksum, record.items, record.time, record.kind, len(tenant)) + tenant
    header = _FRONT.pack(MAGIC, _seal(rest, position)) + rest
    end = position + len(header) + size
    return header, Entry(position, end, record.kind, record.tenant, size, checksum, record.items, record.time)


def decode_header(data: bytes, position: int) -> Entry | None:
    """None for anything but a whole, undamaged header."""
    fixed = _FRONT.size + _REST.size
    if len(data) < fixed:
        return None
    magic, seal = _FRONT.unpack_from(data)
    size, checksum, items, time, kind, tenant_size = _REST.unpack_from(data, _FRONT.size)
    length = fixed + tenant_size
    if magic != MAGIC or _seal(data[_FRONT.size : length], position) != seal:
        return None
    tenant = data[fixed:length].decode()
    return Entry(position, position + length + size, Kind(kind), tenant, size, checksum, items, time)


def _seal(header: bytes, position: int) -> int:
    # With the position in it, bytes inside a payload cannot pass for a header.
    return crc32(header, position & 0xFFFFFFFF)
