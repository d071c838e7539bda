"""Takes out the spans for which Tempo would refuse a whole batch. A clean request keeps its very bytes."""

from dataclasses import dataclass
from typing import Any

from outrider_core.wire import IdRequest, Span
from outrider_receiver.forward.splitting import split
from outrider_receiver.otlp.census import check_count, take_census
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.records import Signal

WHY_INVALID = "a span needs a trace id of 16 bytes and a span id of 8, neither all zero, and a parent id of 8 or none"
_NO_TRACE, _NO_SPAN = bytes(16), bytes(8)
# The requests that fit gRPC's usual limit are parsed as they are.
LARGE_REQUEST, _PART_BYTES = 4 * 2**20, 2**20


@dataclass(frozen=True, slots=True)
class Checked:
    request: bytes
    items: int
    invalid: int = 0


def check_in_parts(signal: Signal, encoded: bytes) -> list[Checked]:
    """Nothing can interrupt protobuf's parser, here or later on, so a large request becomes many small ones."""
    if len(encoded) <= LARGE_REQUEST:
        return [check(signal, encoded)]
    take_census(encoded, SERVICES[signal].request.DESCRIPTOR)
    return [check(signal, part) for part in split(encoded, _PART_BYTES)]


def check(signal: Signal, encoded: bytes) -> Checked:
    """Raises DecodeError or TooLarge."""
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
        and all(_link_fits(Span.Link.FromString(link)) for link in set(ids.links))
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
