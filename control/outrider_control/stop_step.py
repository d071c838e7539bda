"""The message step that makes a stop part of its trajectory, whether or not any SDK heard it."""

from hashlib import blake2b

from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.wire import Span, attribute, own_request
from outrider_store.orders import Stop


def stop_step(stop: Stop, summary: Summary, trajectory: Trajectory) -> bytes:
    """As an OTLP request. Its span id is fixed, so a repeated stop adds nothing."""
    facts: dict[str, str | bool] = {"step.kind": "message", "stopped": True, "output": stop.reason}
    span = Span(
        trace_id=stop.trace_id,
        span_id=blake2b(stop.trace_id, digest_size=8, person=b"stop").digest(),
        parent_span_id=trajectory.top()[0].id,
        name=b"stop ordered",
        # Never before the run began, whatever the two clocks say.
        start_time_unix_nano=(at := max(int(stop.ordered_at * 1e9), summary.start_ns + 1)),
        end_time_unix_nano=at,
        attributes=[attribute(f"outrider.{key}", value) for key, value in facts.items()],
    )
    return own_request("outrider", "", b"", [span.SerializeToString()])
