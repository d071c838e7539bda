"""LangChain and LangGraph, and OpenInference's instrumentor, whose older releases keep spans out of the context."""

import json
import sys
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from opentelemetry import trace
from opentelemetry.sdk.trace import ReadableSpan, Span

from outrider._internal import attributes, content, processor, whereabouts
from outrider._internal.calls import call
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, argument, patch_framework, patch_on_import
from outrider._internal.state import sdk
from outrider._internal.stopped import Stopped, StoppedInTransit

_SCOPE = "openinference.instrumentation.langchain"
_KINDS = {"llm": "LLM", "chat_model": "LLM", "tool": "TOOL", "retriever": "RETRIEVER", "embedding": "EMBEDDING"}
_EARLY_METADATA = ("lc_agent_name", "langgraph_node", "langgraph_step", "thread_id", "ls_model_name", "ls_provider")

# The instrumentor's tracers, of which there is one in practice.
_tracers: "weakref.WeakValueDictionary[int, Any]" = weakref.WeakValueDictionary()
_starting_run: ContextVar[Any] = ContextVar("outrider_langchain_run", default=None)
# The model span whose request is about to go out.
_model_span: ContextVar[trace.Span | None] = ContextVar("outrider_langchain_model_span", default=None)


def install() -> None:
    patch_framework(
        "langchain_core.language_models.chat_models",
        {
            "BaseChatModel._generate_with_cache": _generate,
            "BaseChatModel._agenerate_with_cache": _disguise_stop,
            "BaseChatModel.agenerate": _reveal_stop,
        },
        "async runs may end in another error than Stopped",
    )
    patch_framework(
        f"{_SCOPE}._tracer",
        {"OpenInferenceTracer.__init__": _tracer_created, "OpenInferenceTracer._start_trace": _start_trace},
        "LangChain runs can be stopped only inside outrider.agent()",
    )
    # Older instrumentors have no such callback, and nothing else depends on it.
    patch_on_import(f"{_SCOPE}._tracer", {"OpenInferenceTracer.on_resume": _record_resume}, lambda detail: None)
    processor.annotators[_SCOPE] = _annotate
    whereabouts.framework_agents.append(_agent_name)
    call.on_answer.append(_forget_model_span)


@contextmanager
def _inside_model_span(run_manager: Any) -> Iterator[None]:
    """So that the span of a client's own instrumentor lies inside LangChain's, under the right agent."""
    spans = []
    with Contained("Finding LangChain's model span"):
        spans = _spans_of(getattr(run_manager, "run_id", None))
    with trace.use_span(spans[-1], record_exception=False, set_status_on_exception=False) if spans else nullcontext():
        yield


def _generate(original: Original, model: Any, args: Args, kwargs: Kwargs) -> Any:
    with _inside_model_span(argument(args, kwargs, 2, "run_manager")):
        return original(*args, **kwargs)


async def _disguise_stop(original: Original, model: Any, args: Args, kwargs: Kwargs) -> Any:
    # `agenerate` takes a failure that is no `Exception` for a result, and raises an error that middleware retries.
    try:
        with _inside_model_span(argument(args, kwargs, 2, "run_manager")):
            return await original(*args, **kwargs)
    except Stopped as stop:
        raise StoppedInTransit.like(stop) from None


async def _reveal_stop(original: Original, model: Any, args: Args, kwargs: Kwargs) -> Any:
    try:
        return await original(*args, **kwargs)
    except StoppedInTransit as stop:
        raise Stopped.like(stop) from None


def _tracer_created(original: Original, tracer: Any, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    _adopt(tracer)


def _adopt(tracer: Any) -> None:
    with Contained("Following LangChain's spans"):
        # Otherwise async runs call it on a pool thread, from where the model's span cannot reach the caller's context.
        type(tracer).run_inline = True
        _tracers[id(tracer)] = tracer
        if _open_spans not in whereabouts.framework_spans:
            whereabouts.framework_spans.append(_open_spans)


def _start_trace(original: Original, tracer: Any, args: Args, kwargs: Kwargs) -> None:
    if id(tracer) not in _tracers:  # It was made before `init()`.
        _adopt(tracer)
    run = argument(args, kwargs, 0, "run")
    token = _starting_run.set(run)
    try:
        original(*args, **kwargs)
    finally:
        _starting_run.reset(token)
    with Contained("Following LangChain's spans"):
        if _KINDS.get(run.run_type) == "LLM":
            _model_span.set(tracer.get_span(run.id))


def _record_resume(original: Original, tracer: Any, args: Args, kwargs: Kwargs) -> None:
    """With this step the sidecar sees that the thread went on, even if it calls no model or tool again."""
    original(*args, **kwargs)
    with Contained("Recording a graph's resumption"):
        event = argument(args, kwargs, 0, "event")
        if not event.checkpoint_ns and (graph := tracer.get_span(event.run_id)):
            parent = trace.set_span_in_context(graph)
            sdk.tracer.start_span("resumed", parent, attributes={attributes.STEP_KIND: "wait"}).end()


def _annotate(span: Span) -> None:
    """The instrumentor overwrites all of this when the span ends."""
    if (run := _starting_run.get()) is None:
        return
    metadata = (run.extra or {}).get("metadata") or {}
    kind = _KINDS.get(run.run_type, "CHAIN")
    session = metadata.get("session_id") or metadata.get("conversation_id") or metadata.get("thread_id")
    early = {
        attributes.OPENINFERENCE_KIND: kind,
        attributes.SESSION_ID: session and str(session),
        "metadata": content.as_json({key: metadata[key] for key in _EARLY_METADATA if key in metadata}),
        "tool.name": run.name if kind == "TOOL" else None,
    }
    span.set_attributes(attributes.present(early))


def _agent_name(span: ReadableSpan) -> str | None:
    if not span.instrumentation_scope or span.instrumentation_scope.name != _SCOPE:
        return None
    try:
        name = json.loads(str((span.attributes or {}).get("metadata")))["lc_agent_name"]
    except (ValueError, KeyError, TypeError):
        return None
    return name if isinstance(name, str) else None


def _forget_model_span() -> None:
    # A streaming caller may make other calls between chunks, which are no part of this one.
    if _model_span.get():
        _model_span.set(None)


def _spans_of(run_id: object) -> list[trace.Span]:
    return [span for tracer in list(_tracers.values()) if run_id and (span := tracer.get_span(run_id))]


def _open_spans() -> list[trace.Span]:
    spans = []
    with Contained("Finding LangChain's current span"):
        # LangChain imports this module lazily.
        current = getattr(sys.modules.get("langchain_core.runnables.config"), "var_child_runnable_config", None)
        config = (current and current.get()) or {}
        spans = _spans_of(getattr(config.get("callbacks"), "parent_run_id", None))
        if (model_span := _model_span.get()) and model_span.is_recording():
            spans.append(model_span)
    return spans
