"""Finds the application's own exporters to the sidecar, beside which ours would send every span twice."""

from opentelemetry.sdk.trace import SpanProcessor

from outrider._internal.settings import OTLP_GRPC_PORT, OTLP_HTTP_PORT, Target, split_address

_LOOPBACK = {"localhost", "127.0.0.1", "::1"}


def exporting_to(target: Target, provider: object) -> list[SpanProcessor]:
    """OpenTelemetry offers no public view of this. Where its internals differ, nothing is found and nothing is lost."""
    processors = getattr(getattr(provider, "_active_span_processor", None), "_span_processors", ())
    wanted = _receiver(target.host, target.port)
    return [processor for processor in processors if _receiver_of(processor) == wanted]


def _receiver_of(processor: SpanProcessor) -> tuple[str, int] | None:
    endpoint = getattr(getattr(processor, "span_exporter", None), "_endpoint", None)
    try:
        host, port, _ = split_address(str(endpoint or ""), default_port=443)
    except ValueError:
        return None
    return _receiver(host, port)


def _receiver(host: str, port: int) -> tuple[str, int]:
    """The two standard ports of one host are one receiver."""
    return "localhost" if host in _LOOPBACK else host, OTLP_GRPC_PORT if port == OTLP_HTTP_PORT else port
