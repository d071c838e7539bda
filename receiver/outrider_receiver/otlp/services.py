"""The three OTLP services, by signal."""

from dataclasses import dataclass
from typing import Any

from outrider_core.wire import message_class
from outrider_receiver.records import Signal


@dataclass(frozen=True)
class Service:
    name: str
    request: Any
    response: Any
    rejected_field: str

    def reply(self, rejected: int, reason: str) -> bytes:
        if not rejected:
            return b""
        partial = {self.rejected_field: rejected, "error_message": reason.encode()}
        encoded: bytes = self.response(partial_success=partial).SerializeToString()
        return encoded


def _service(word: str, rejected_field: str) -> Service:
    package = f"opentelemetry.proto.collector.{word.lower()}.v1"
    request, response = (message_class(f"{package}.Export{word}Service{end}") for end in ("Request", "Response"))
    return Service(f"{package}.{word}Service", request, response, rejected_field)


SERVICES = {
    Signal.TRACES: _service("Trace", "rejected_spans"),
    Signal.LOGS: _service("Logs", "rejected_log_records"),
    Signal.METRICS: _service("Metrics", "rejected_data_points"),
}
