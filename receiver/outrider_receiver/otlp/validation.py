"""Takes out the spans for which Tempo would refuse a whole batch. A clean request keeps its very bytes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import DecodeError

from outrider_core.wire import IdRequest, Span
from outrider_receiver.otlp.refusals import TooLarge
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal

WHY_INVALID = "a span needs a trace id of 16 bytes and a span id of 8, neither all zero, and a parent id of 8 or none"
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# A span may be two bytes long, and takes hundreds once it is parsed. So those of a large request are counted first.
# That is slow, so the requests that fit gRPC's usual limit are spared.
MOST_ITEMS, LARGE_REQUEST = 250_000, 4 * 2**20
# The fields that hold the resources, their scopes, and their spans, log records or metrics.
_NESTED_TAGS = (0x0A, 0x12, 0x12)
_FIXED_SIZES = {1: 8, 5: 4}


@dataclass(frozen=True, slots=True)
class Checked:
    request: bytes
    items: int
    invalid: int = 0


def check(signal: Signal, encoded: bytes) -> Checked:
    """Raises DecodeError or TooLarge."""
    if len(encoded) > LARGE_REQUEST:
        _count_unparsed(encoded)
    request = SERVICES[signal].request.FromString(encoded)
    if signal is Signal.LOGS:
        check_count(records := sum(len(s.log_records) for r in request.resource_logs for s in r.scope_logs))
        return Checked(encoded, records)
    if signal is Signal.METRICS:
        metrics = (metric for r in request.resource_metrics for s in r.scope_metrics for metric in s.metrics)
        return Checked(encoded, sum(len(getattr(m, d).data_points) for m in metrics if (d := m.WhichOneof("data"))))
    scopes = [scope for resource in request.resource_spans for scope in resource.scope_spans]
    check_count(total := sum(len(scope.spans) for scope in scopes))
    if _all_ids_valid(encoded, total):
        return Checked(encoded, total)
    for scope in scopes:
        valid = [span for span in scope.spans if _keep(span)]
        scope.ClearField("spans")
        scope.spans.extend(valid)
    kept = sum(len(scope.spans) for scope in scopes)
    return Checked(request.SerializeToString(), kept, total - kept)


def check_count(items: int) -> None:
    if items > MOST_ITEMS:
        raise TooLarge(f"the request has more than {MOST_ITEMS:,} spans, log records or metrics: send smaller batches")


def _count_unparsed(encoded: bytes) -> None:
    items = others = 0
    try:
        for is_item in _fields(encoded, 0, len(encoded), _NESTED_TAGS):
            items, others = items + is_item, others + (not is_item)
            # Each item may have a resource and a scope to itself, of three fields each.
            check_count(max(items, others // 6))
    except LookupError:
        raise DecodeError("a field is cut short, or of an unknown wire type") from None


def _fields(encoded: bytes, at: int, end: int, nested: tuple[int, ...]) -> Iterator[bool]:
    """For each field down to the items, whether it is one."""
    while at < end:
        tag, at = _varint(encoded, at)
        if tag & 7 in (0, 2):
            size, start = _varint(encoded, at)
            at = start + size if tag & 7 else start
        else:
            at += _FIXED_SIZES[tag & 7]
        yield (tag,) == nested
        if tag == nested[0] and len(nested) > 1:
            yield from _fields(encoded, start, at, nested[1:])


def _varint(encoded: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place in range(10):
        number |= ((byte := encoded[at + place]) & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise DecodeError("a number does not end")


def _all_ids_valid(encoded: bytes, spans: int) -> bool:
    ids = IdRequest.FromString(encoded).resources.scopes.spans
    trace_ids, span_ids = ids.trace_ids[:], ids.span_ids[:]
    return (
        len(trace_ids) == len(span_ids) == spans
        and set(map(len, trace_ids)) <= {16}
        and set(map(len, span_ids)) <= {8}
        and set(map(len, ids.parent_ids[:])) <= {0, 8}
        and _NO_TRACE not in trace_ids
        and _NO_SPAN not in span_ids
        and all(_link_fits(Span.Link.FromString(link)) for link in ids.links)
    )


def _keep(span: Any) -> bool:
    """A link that is wrong costs only itself."""
    if not all(map(_link_fits, span.links)):
        links = [link for link in span.links if _link_fits(link)]
        span.dropped_links_count = min(span.dropped_links_count + len(span.links) - len(links), 2**32 - 1)
        span.ClearField("links")
        span.links.extend(links)
    sizes_fit = len(span.trace_id) == 16 and len(span.span_id) == 8 and len(span.parent_span_id) in (0, 8)
    return sizes_fit and span.trace_id != _NO_TRACE and span.span_id != _NO_SPAN


def _link_fits(link: Any) -> bool:
    return len(link.trace_id) in (0, 16) and len(link.span_id) in (0, 8)
