"""Decides whether work may begin, and leaves the message step that tells a refusal from a failure."""

from collections.abc import Iterator
from typing import NoReturn

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal import attributes
from outrider._internal.faults import Contained
from outrider._internal.policy import Hold
from outrider._internal.runs import Stop
from outrider._internal.signals import Signal
from outrider._internal.state import sdk
from outrider._internal.stopped import Stopped
from outrider._internal.whereabouts import Identity, Place, enclosing_spans, here

_BLOCKED_BY_OPTION = Hold("listed in blocked_users", "blocked_users")


def raise_if_stopped() -> None:
    """Raises `Stopped` if the current run has been stopped. For long tools and loops that call no model."""
    place = here()
    if sdk.link and place.trace_ids:
        with Contained("Connecting to the sidecar"):  # In a forked child, nothing else may have.
            sdk.link.start()
    refuse_if_stopped(place)


def refuse_if_stopped(place: Place) -> None:
    for trace_id in place.trace_ids:
        if stop := sdk.runs.stop_of(trace_id):
            raise_stop(stop, place)


def refuse_call_if_stopped_or_held(place: Place, identity: Identity) -> None:
    try:
        refuse_if_stopped(place)
        refuse_if_held(place, identity.policed_agents)
    except Stopped:
        _note_refusal(attributes.NOT_SENT_FOR_A_STOP)
        raise


def _note_refusal(marks: attributes.Attributes) -> None:
    """An instrumentor has begun its own span for the call. Some say what a span is only when it ends."""
    with Contained("Recording a refused call"):
        for ids in enclosing_spans():
            if run := sdk.runs.get(ids.trace_id):
                run.around_refusal[ids.span_id] = marks


def refuse_if_held(place: Place, agents: tuple[str, ...]) -> None:
    """A hold stops the whole run, so that calls in flight beside this one are cut as well."""
    if hold := sdk.policy.agent_hold(agents):
        stop = Stop(place.span.trace_id, hold.reason, hold.code)
        if place.span.is_valid:
            sdk.runs.stop(stop)
        raise_stop(sdk.runs.stop_of(stop.trace_id) or stop, place)


def raise_stop(stop: Stop, place: Place) -> NoReturn:
    with Contained("Recording a stop"):
        if run := sdk.runs.get(place.span.trace_id):
            lineage = sdk.runs.lineage(place.span.trace_id, place.span.span_id)
            run.unwinding.update(span.get_span_context().span_id for span in lineage)
        announce(stop, place)
    raise stop.exception() from None


def announce(stop: Stop, place: Place) -> None:
    if sdk.runs.claim_announcement(stop):
        details = {"outrider.stop.reason": stop.reason, "outrider.stop.code": stop.code}
        _record_message("Run stopped", stop.reason, place, {attributes.STOPPED: True, **details})


def user_block(place: Place, user: str | None) -> str | None:
    """Why this user's call must not be sent, if so."""
    if not user:
        return None
    hold = _BLOCKED_BY_OPTION if user in sdk.settings.blocked_users else sdk.policy.user_hold(user)
    run = sdk.runs.get(place.span.trace_id)
    if hold is None:
        if run and run.block_announced:  # The block may have ended between a client's tries.
            _note_refusal({})
        return None
    _note_refusal(attributes.NOT_SENT)
    # Once for each run, because clients retry a connection error.
    if not (run and run.block_announced):
        details: attributes.Attributes = {attributes.USER_ID: user, "outrider.block.code": hold.code}
        _record_message("Model call blocked", hold.reason, place, details)
    if run:
        run.block_announced = True
    return f"Outrider blocks the model calls of user {user}: {hold.reason}"


def await_clearance(place: Place, identity: Identity) -> None:
    """The two short waits before a model call: for the first list of holds, and for the last call's verdict."""
    if sdk.link:
        for signal, timeout in sdk.link.clearances(place.trace_ids, identity):
            signal.wait(timeout)


async def await_clearance_async(place: Place, identity: Identity) -> None:
    if sdk.link:
        for signal, timeout in sdk.link.clearances(place.trace_ids, identity):
            await signal.wait_async(timeout)


def await_permission(call: trace.Span, identity: Identity) -> None:
    """Raises `Stopped` if this call, whose span has begun, is one more than its budget allows."""
    for signal, timeout in _permission(call, identity):
        signal.wait(timeout)


async def await_permission_async(call: trace.Span, identity: Identity) -> None:
    for signal, timeout in _permission(call, identity):
        await signal.wait_async(timeout)


def _permission(call: trace.Span, identity: Identity) -> Iterator[tuple[Signal, float]]:
    if sdk.link and sdk.policy.limits_calls(identity.policed_agents) and isinstance(call, ReadableSpan):
        yield from sdk.link.permission(call)
        if stop := sdk.runs.stop_of(call.context.trace_id):
            call.set_attributes(attributes.NOT_SENT_FOR_A_STOP)
            _note_refusal(attributes.NOT_SENT_FOR_A_STOP)
            raise_stop(stop, here())


def _record_message(title: str, reason: str, place: Place, details: attributes.Attributes) -> None:
    text = f"{title}: {reason}" if reason else title
    values = {attributes.STEP_KIND: "message", attributes.OUTPUT: text, **details}
    sdk.tracer.start_span(title, place.context, trace.SpanKind.INTERNAL, values).end()
