"""What the ASGI and WSGI wrappers share."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext

from opentelemetry import context, trace

from outrider._internal import propagation
from outrider._internal.faults import Contained
from outrider._internal.state import sdk
from outrider._internal.stopped import Stopped
from outrider._internal.whereabouts import says_agent_work

CONFLICT = 409


@contextmanager
def joining_caller(headers: Mapping[str, str], name: str) -> Iterator[None]:
    """Continues the caller's trace. For an agent's request it opens a span, by which the sidecar finds this process."""
    current = joined = context.get_current()
    needs_span = False
    with Contained("Reading a request's trace headers"):
        # Where an instrumentor has opened the server's span already, only the baggage may be missing.
        is_traced = trace.get_current_span(current).is_recording()
        joined = propagation.extract({"baggage": headers.get("baggage", "")} if is_traced else headers, current)
        needs_span = not is_traced and "traceparent" in headers and says_agent_work(joined)
    token = context.attach(joined)
    try:
        with sdk.tracer.start_as_current_span(name, kind=trace.SpanKind.SERVER) if needs_span else nullcontext():
            yield
    finally:
        context.detach(token)


def refusal(stop: Stopped) -> tuple[list[tuple[str, str]], bytes]:
    """The headers and the body of the 409."""
    answer = {"error": "stopped", "reason": stop.reason, "code": stop.code, "trajectory_id": stop.trajectory_id}
    body = json.dumps(answer).encode()
    # Without the last header, the openai and anthropic clients retry a 409.
    return [("content-type", "application/json"), ("content-length", str(len(body))), ("x-should-retry", "false")], body
