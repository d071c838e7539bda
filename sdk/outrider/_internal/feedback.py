"""Feedback travels as an evaluation event on a span of its own, so it needs no further address or token."""

import json
import re
import time

from opentelemetry import trace
from opentelemetry.context import Context

from outrider._internal import attributes
from outrider._internal.faults import Contained
from outrider._internal.scope import current
from outrider._internal.state import VERSION, sdk

_NAME = "outrider.feedback"
_EVENT = "gen_ai.evaluation.result"
_LONGEST_COMMENT = 8_000


def feedback(
    trajectory_id: str | None = None,
    score: float | None = None,
    comment: str | None = None,
    *,
    session_id: str | int | None = None,
    signal: str | None = None,
    id: str | None = None,
) -> None:
    """Records what a user made of a run, before or after it ends and from any process. It does not wait.

        outrider.feedback(run.trajectory_id, score=0.0, comment="Wrong order")
        outrider.feedback(session_id="s-42", signal="escalated")

    Args:
        trajectory_id: Else the session's latest run, or with neither the current one.
        score: From 0 to 1.
        signal: What the user did next, such as `retried` or `accepted`. It marks the feedback as inferred.
        id: Feedback with the same id takes this one's place.

    Raises:
        ValueError: For what the sidecar would refuse, since nobody would hear of that.
    """
    if not trajectory_id and session_id is None and (scope := current()):
        trajectory_id = scope.trajectory_id
    score = None if score is None else float(score)
    if score is not None and not 0 <= score <= 1:
        raise ValueError(f"score must be from 0 to 1, not {score}")
    if score is None and not (comment or signal):
        raise ValueError("give a score, a comment or a signal")
    if signal and not re.fullmatch(r"[\w.-]{1,64}", signal):
        raise ValueError("signal must be up to 64 letters, digits, dots, dashes or underscores")
    if not trajectory_id and session_id in (None, ""):
        raise ValueError("outside a run, give trajectory_id or session_id")
    if trajectory_id and not re.fullmatch(r"[0-9a-fA-F]{1,32}", trajectory_id):
        raise ValueError(f"trajectory_id must be 32 hex digits, not {trajectory_id!r}")
    said = {
        "trajectory_id": trajectory_id or None,
        "session_id": _text(session_id, 256),
        "score": score,
        "comment": _text(comment, _LONGEST_COMMENT) if sdk.settings.capture_content else None,
        "signal": signal or None,
        "id": _text(id, 256),
    }
    with Contained("Sending feedback"):
        _send({_NAME: json.dumps(said), "gen_ai.evaluation.name": "user_feedback"})


def _text(value: object, longest: int) -> str | None:
    return None if value in (None, "") else str(value)[:longest].encode(errors="replace").decode()


def _send(fields: attributes.Attributes) -> None:
    if sdk.delivery is None:
        span = sdk.tracer.start_span(_NAME, Context())
        span.add_event(_EVENT, fields)
        span.end()
        return
    # Here, so that importing the package stays cheap.
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.trace.id_generator import RandomIdGenerator
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope

    # Past the tracer, whose sampler might drop it and whose limits might cut it.
    ids, now = RandomIdGenerator(), time.time_ns()
    sampled = trace.TraceFlags(trace.TraceFlags.SAMPLED)
    sdk.delivery.add_own(
        ReadableSpan(
            _NAME,
            trace.SpanContext(ids.generate_trace_id(), ids.generate_span_id(), False, sampled),
            resource=getattr(sdk.provider, "resource", None),
            events=[Event(_EVENT, fields, now)],
            start_time=now,
            end_time=now,
            instrumentation_scope=InstrumentationScope(attributes.SCOPE, VERSION),
        )
    )
