"""Reads journal records into steps, so that a span that the reader fails on costs only itself."""

from collections.abc import Iterator
from itertools import groupby

from outrider_core.dialects.reader import Reader
from outrider_core.faults import OnFault
from outrider_core.step import Step
from outrider_receiver.forward.splitting import split
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Entry, Kind, Signal

Traces = dict[bytes, list[Step]]
_SMALL_BYTES = 64 * 1024


def read_records(
    reader: Reader, records: list[tuple[Entry, bytes]], traces: Traces, on_fault: OnFault
) -> Iterator[int]:
    """Fills `traces`, which must be empty, and pauses now and then."""
    try:
        for (tenant, live, _), alike in groupby(records, _joins_with):
            yield from reader.read(b"".join([request for _, request in alike]), tenant, traces, live)
    except Exception:
        traces.clear()  # the last of its steps have not been redacted
        for entry, request in records:
            if _read_whole(reader, entry, request, traces):
                yield entry.items
                continue
            for single in split(request, 1):
                _read_whole(reader, entry, single, traces, on_fault)
                yield 1


def _joins_with(record: tuple[Entry, bytes]) -> tuple[str, bool, int]:
    """Small requests are read as one. A large one gains less than the copy would cost."""
    entry = record[0]
    return entry.tenant, entry.kind is Kind.LIVE, entry.position if entry.size > _SMALL_BYTES else -1


def _read_whole(reader: Reader, entry: Entry, request: bytes, traces: Traces, on_fault: OnFault | None = None) -> bool:
    """Adds all of the request's steps or none."""
    own: Traces = {}
    try:
        # The reader relies on the usual encoding, in which each field has its proper wire type.
        parsed = SERVICES[Signal.TRACES].request.FromString(request)
        parsed.DiscardUnknownFields()
        sum(reader.read(parsed.SerializeToString(), entry.tenant, own, entry.kind is Kind.LIVE))
    except Exception:
        if on_fault:
            on_fault("a span")
        return False
    for trace_id, steps in own.items():
        traces.setdefault(trace_id, []).extend(steps)
    return True
