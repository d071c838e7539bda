"""The span that tells Tempo how a trajectory ended, so that TraceQL can find runs by cost, grade or status."""

from collections.abc import Iterable
from hashlib import blake2b

from outrider_core.assembly.endings import Ending
from outrider_core.dialects.keys import SUMMARY_SPAN
from outrider_core.dialects.values import Memo
from outrider_core.wire import Envelope, InstrumentationScope, Resource, Span, attribute

_SCOPE = InstrumentationScope(name=b"outrider").SerializeToString()
_NAME = SUMMARY_SPAN.encode()
_INTERNAL = 1


def _encode(entry: tuple[str, type, str | int | float]) -> bytes:
    key, _, value = entry
    encoded: bytes = Span(attributes=[attribute(f"outrider.{key}", value)]).SerializeToString()
    return encoded


# Encoded messages join by concatenation, and most values repeat. The type keeps 1, 1.0 and True apart.
_ATTRIBUTES = Memo(_encode, 10_000)


def summary_requests(endings: Iterable[Ending]) -> dict[str, tuple[bytes, int]]:
    """For each tenant, an OTLP request and the number of spans in it."""
    spans: dict[str, dict[str, list[bytes]]] = {}
    for ending in endings:
        summary = ending.summary
        spans.setdefault(summary.tenant, {}).setdefault(summary.environment, []).append(_span(ending))
    return {tenant: (_request(its), sum(map(len, its.values()))) for tenant, its in spans.items()}


def _request(spans_by_environment: dict[str, list[bytes]]) -> bytes:
    request = Envelope()
    for environment, spans in spans_by_environment.items():
        attributes = {"service.name": "outrider", "deployment.environment.name": environment}
        resource = Resource(attributes=[attribute(key, value) for key, value in attributes.items() if value])
        request.resources.add(resource=resource.SerializeToString()).scopes.add(scope=_SCOPE, items=spans)
    encoded: bytes = request.SerializeToString()
    return encoded


def _span(ending: Ending) -> bytes:
    summary = ending.summary
    head = Span(
        trace_id=summary.id,
        # The same each time, so that Tempo merges a summary that a crash made us send twice.
        span_id=blake2b(summary.id, digest_size=8).digest(),
        parent_span_id=ending.top_span,
        name=_NAME,
        kind=_INTERNAL,
        start_time_unix_nano=summary.start_ns,
        end_time_unix_nano=summary.end_ns,
    )
    values = {
        "trajectory_id": summary.id.hex(),
        "name": summary.name,
        "agent_id": summary.agent_id,
        "service": summary.service,
        "environment": summary.environment,
        "tenant": summary.tenant,
        "status": summary.status.value,
        "grade": summary.grade.value,
        "cost_usd": summary.known_cost_usd,
        "llm_calls": summary.llm_calls,
        "unpriced_calls": summary.unpriced_calls,
        "tool_calls": summary.tool_calls,
        "input_tokens": summary.input_tokens,
        "output_tokens": summary.output_tokens,
        "session_id": summary.session_id or None,
        "user_id": summary.user_id or None,
        "anomalous": bool(summary.anomalies),
        "anomalies": summary.anomalies or None,
    }
    encoded = [_ATTRIBUTES[key, type(value), value] for key, value in values.items() if value is not None]
    return b"".join((head.SerializeToString(), *encoded))
