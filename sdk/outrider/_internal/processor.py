"""Sees every span of the process start and end."""

import asyncio
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.sdk.trace import ReadableSpan, Span, SpanProcessor

from outrider._internal import attributes, enforcement
from outrider._internal.faults import Contained
from outrider._internal.runs import Run, Stop
from outrider._internal.state import sdk
from outrider._internal.stopped import find_stop
from outrider._internal.whereabouts import Place, says_agent_work

EXIT_FLUSH_SECONDS = 2.0
_AGENT_ATTRIBUTES = ("gen_ai.", "openinference.", "traceloop.", "ai.", "llm.", "outrider.")
_AGENT_SCOPES = (
    attributes.SCOPE,
    "com.anthropic.",
    "gcp.vertex.agent",
    "gen_ai",
    "litellm",
    "openinference.",
    "openlit",
    "pydantic-ai",
    "strands.",
    "traceloop",
    *(
        f"opentelemetry.instrumentation.{library}"
        for library in ("anthropic", "bedrock", "crewai", "genai", "google_gen", "langchain", "llamaindex", "openai")
    ),
)
# The attributes that mark a model call, with their values.
_MODEL_MARKERS = {
    attributes.OPERATION: ("chat", "text_completion", "generate_content", "embeddings"),
    attributes.OPENINFERENCE_KIND: ("LLM", "EMBEDDING"),
    "llm.request.type": ("chat", "completion", "embedding"),
    "langfuse.observation.type": ("generation", "embedding"),
}
# LiteLLM writes those onto its caller's span, whose name then still tells what it is.
_CALLERS = ("invoke_agent", "invoke_workflow", "execute_tool")
_OWN_CALLS = ("chat", "embeddings")
_USAGE_ATTRIBUTES = ("gen_ai.usage.", "llm.token_count.")
_tracking = Contained("Tracking a span")

# By instrumentation scope: adds what that instrumentor would tell only at the span's end.
annotators: dict[str, Callable[[Span], None]] = {}


class RunTracker(SpanProcessor):
    def on_start(self, span: Span, parent_context: Context | None = None) -> None:
        with _tracking:
            scope = _scope_name(span)
            if annotate := annotators.get(scope):
                annotate(span)
            is_agent_work = (
                _is_agent_scope(scope)
                or any(key.startswith(_AGENT_ATTRIBUTES) for key in span.attributes or ())
                or (span.parent is not None and says_agent_work(parent_context))
            )
            sdk.runs.span_started(span, is_agent_work)
            if sdk.link:
                sdk.link.start()

    def _on_ending(self, span: Span) -> None:
        with _tracking:
            ids = span.get_span_context()
            if (run := sdk.runs.get(ids.trace_id)) is None:
                return
            if (marks := run.around_refusal.get(ids.span_id)) and _is_model_span(span):
                with _unsealed(span) as values:
                    values.update(marks)
            if stop := sdk.runs.stop_of(ids.trace_id):
                _end_in_stopped_run(span, stop, is_unwinding=ids.span_id in run.unwinding)

    def on_end(self, span: ReadableSpan) -> None:
        with _tracking:
            if ids := span.get_span_context():
                if sdk.link and sdk.policy.has_budgets and _is_own_call(span):
                    _submit_for_verdict(span, ids)
                if sdk.delivery and ids.trace_flags.sampled:
                    run = sdk.runs.get(ids.trace_id)
                    sdk.delivery.add(span, bool(run and run.is_agent_work))
                sdk.runs.span_ended(ids.trace_id, ids.span_id)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return sdk.delivery is None or sdk.delivery.flush(timeout_millis / 1000)

    def shutdown(self) -> None:
        flush_before_exit()


def flush_before_exit() -> None:
    """Waits only for a sidecar that has been answering."""
    with Contained("Sending the last spans"):
        if sdk.delivery and not sdk.delivery.is_stalled:
            sdk.delivery.flush(EXIT_FLUSH_SECONDS)


def _scope_name(span: ReadableSpan) -> str:
    return span.instrumentation_scope.name if span.instrumentation_scope else ""


@lru_cache(maxsize=256)
def _is_agent_scope(name: str) -> bool:
    return name.startswith(_AGENT_SCOPES)


def _end_in_stopped_run(span: Span, stop: Stop, *, is_unwinding: bool) -> None:
    error = sys.exception()
    # Work that ran on to its own end stays unmarked: the operator must see it as activity after the stop.
    if is_unwinding or find_stop(error) or isinstance(error, asyncio.CancelledError):
        _mark_stopped(span)
    enforcement.announce(stop, Place.of(trace.set_span_in_context(span)))


def _is_model_span(span: Span) -> bool:
    values = span.attributes or {}
    return not span.name.startswith(_CALLERS) and any(values.get(key) in kinds for key, kinds in _MODEL_MARKERS.items())


def _mark_stopped(span: Span) -> None:
    with _unsealed(span) as values:
        values[attributes.STOPPED] = True
        if _scope_name(span) != attributes.SCOPE and _is_model_span(span):
            # A stream's opening counts would price the call as if they were all of it.
            for key in [key for key in values if key.startswith(_USAGE_ATTRIBUTES)]:
                del values[key]


@contextmanager
def _unsealed(span: Span) -> Iterator[Any]:
    # OpenTelemetry seals the attributes just before it calls the hook that is meant for changing them.
    values: Any = span._attributes
    was_sealed, values._immutable = values._immutable, False
    try:
        yield values
    finally:
        values._immutable = was_sealed


def _is_own_call(span: ReadableSpan) -> bool:
    return _scope_name(span) == attributes.SCOPE and (span.attributes or {}).get(attributes.OPERATION) in _OWN_CALLS


def _submit_for_verdict(span: ReadableSpan, ids: trace.SpanContext) -> None:
    has_usage = attributes.INPUT_TOKENS in (span.attributes or ())
    run = sdk.runs.get(ids.trace_id) or Run()
    # An `llm_call` that knows no more than the call inside it. With an instrumentor's span between the two, they would
    # count as two calls until that span is exported.
    if ids.span_id in run.around_check and (run.around_check[ids.span_id] or not has_usage):
        return
    place = Place.of(trace.set_span_in_context(trace.NonRecordingSpan(ids), Context()))
    agents = place.identity().policed_agents
    if sdk.link and (sdk.policy.is_budgeted(agents) if has_usage else sdk.policy.limits_calls(agents)):
        sdk.link.check(span, (ids.trace_id, *agents))
        for outer in sdk.runs.lineage(ids.trace_id, ids.span_id):
            run.around_check[outer.get_span_context().span_id] = has_usage
