"""Encodes spans that have just begun as OTLP, with end time 0 and without their big content.

OpenTelemetry's own encoder takes several times as long, and this runs for every span of every run.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.common.v1.common_pb2 import KeyValue
from opentelemetry.proto.trace.v1.trace_pb2 import ResourceSpans, ScopeSpans
from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal import attributes

_MAX_TEXT = 1_000
_VALUE_FIELDS: dict[type, str] = {str: "string_value", bool: "bool_value", int: "int_value", float: "double_value"}


def trace_id_bytes(trace_id: int) -> bytes:
    return trace_id.to_bytes(16)


def encode_starts(spans: Iterable[ReadableSpan]) -> bytes:
    request = ExportTraceServiceRequest()
    resources: dict[int, ResourceSpans] = {}
    scopes: dict[tuple[int, int], ScopeSpans] = {}
    for span in spans:
        resource_key, scope = id(span.resource), span.instrumentation_scope
        if resource_key not in resources:
            resources[resource_key] = request.resource_spans.add()
            _add_attributes(resources[resource_key].resource.attributes, span.resource.attributes)
        if (group := scopes.get((resource_key, id(scope)))) is None:
            group = scopes[resource_key, id(scope)] = resources[resource_key].scope_spans.add()
            if scope:
                group.scope.name, group.scope.version = scope.name, scope.version or ""
        with suppress(ValueError, TypeError):  # A name that protobuf refuses costs only that span's start.
            _add_span(group, span)
    return request.SerializeToString()


def _add_span(group: ScopeSpans, span: ReadableSpan) -> None:
    ids, values = span.context, span.attributes or {}
    encoded = group.spans.add(
        trace_id=trace_id_bytes(ids.trace_id),
        span_id=ids.span_id.to_bytes(8),
        parent_span_id=span.parent.span_id.to_bytes(8) if span.parent else b"",
        name=span.name,
        kind=span.kind.value + 1,  # OTLP counts from "unspecified".
        start_time_unix_nano=span.start_time,
    )
    # The chart needs the graph, and a person needs the hand-over material, while the span is open.
    whole = attributes.INPUT if values.get(attributes.STEP_KIND) == "wait" else attributes.GRAPH
    _add_attributes(encoded.attributes, values, whole)


def _add_attributes(
    encoded: RepeatedCompositeFieldContainer[KeyValue], values: Mapping[str, object], whole: str = ""
) -> None:
    for key in values:
        value = values.get(key)
        is_big = isinstance(value, str) and len(value) > _MAX_TEXT and key != whole
        if not is_big and (field := _VALUE_FIELDS.get(type(value))):
            with suppress(ValueError):
                setattr(encoded.add(key=key).value, field, value)
