"""Refuses the frameworks' tool calls in a stopped run, and names the Agents SDK's agents from their start."""

from contextvars import ContextVar
from typing import Any

from opentelemetry.sdk.trace import Span

from outrider._internal import attributes, enforcement, processor
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, argument, patch_framework

_OPENAI_AGENTS = "openinference.instrumentation.openai_agents"
_starting: ContextVar[Any] = ContextVar("outrider_openai_agents_span", default=None)
_TOOL_ENTRIES = {
    "agents.run_internal.tool_execution": ("_invoke_function_tool_with_metadata",),
    "langchain_core.tools.base": ("BaseTool.run", "BaseTool.arun"),
    "pydantic_ai.tool_manager": ("ToolManager.execute_tool_call",),
}


def install() -> None:
    for module, entries in _TOOL_ENTRIES.items():
        patch_framework(module, dict.fromkeys(entries, _refuse_if_stopped), "its tools still run after a stop")
    patch_framework(
        f"{_OPENAI_AGENTS}._processor",
        {"OpenInferenceTracingProcessor.on_span_start": _note_starting},
        "holds and budgets know its agents only inside outrider.agent()",
    )
    processor.annotators[_OPENAI_AGENTS] = _name_agent


def _refuse_if_stopped(original: Original, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    with Contained("Checking a tool call"):
        enforcement.raise_if_stopped()
    return original(*args, **kwargs)


def _note_starting(original: Original, instance: Any, args: Args, kwargs: Kwargs) -> None:
    token = _starting.set(argument(args, kwargs, 0, "span"))
    try:
        original(*args, **kwargs)
    finally:
        _starting.reset(token)


def _name_agent(span: Span) -> None:
    """The instrumentor sets this when the span ends. Until then it looks like the unnamed span around the run."""
    if _starting.get() is not None and (span.attributes or {}).get(attributes.OPENINFERENCE_KIND) == "AGENT":
        span.set_attribute("agent.name", span.name)
