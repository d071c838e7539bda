"""The OTLP log records that the outcome log reads: evaluations, and content."""

from typing import Any

from outrider_core.wire import message_class

LogsRequest = message_class("opentelemetry.proto.collector.logs.v1.ExportLogsServiceRequest")
PREFIX = b"gen_ai."
EVALUATION = b"gen_ai.evaluation.result"


def event_name(record: Any) -> bytes:
    """Before the protocol had a field for it, it was an attribute."""
    name: bytes = record.event_name
    return name or next((pair.value.string_value for pair in record.attributes if pair.key == b"event.name"), b"")


def only_gen_ai(encoded: bytes) -> tuple[bytes, int]:
    """A request with nothing but the GenAI events of this one, and their number."""
    if PREFIX not in encoded:
        return b"", 0
    request, count = LogsRequest.FromString(encoded), 0
    for scope in (scope for resource in request.resource_logs for scope in resource.scope_logs):
        events = [record for record in scope.log_records if event_name(record).startswith(PREFIX)]
        count += len(events)
        if len(events) < len(scope.log_records):
            scope.ClearField("log_records")
            scope.log_records.extend(events)
    return request.SerializeToString(), count
