"""Refuses the frameworks' tool calls in a stopped run."""

from typing import Any

from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal import attributes, enforcement, whereabouts
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, patch_framework

_TOOL_ENTRIES = {
    "agents.run_internal.tool_execution": ("_invoke_function_tool_with_metadata",),
    "langchain_core.tools.base": ("BaseTool.run", "BaseTool.arun"),
    "pydantic_ai.tool_manager": ("ToolManager.execute_tool_call",),
}


def install() -> None:
    for module, entries in _TOOL_ENTRIES.items():
        patch_framework(module, dict.fromkeys(entries, _refuse_if_stopped), "its tools still run after a stop")
    whereabouts.framework_agents.append(_openai_agent_name)


def _refuse_if_stopped(original: Original, instance: Any, args: Args, kwargs: Kwargs) -> Any:
    with Contained("Checking a tool call"):
        enforcement.raise_if_stopped()
    return original(*args, **kwargs)


def _openai_agent_name(span: ReadableSpan) -> str | None:
    """Until it ends, OpenInference's span of an Agents SDK agent has the agent's name only as its own."""
    scope = span.instrumentation_scope
    is_theirs = scope is not None and scope.name == "openinference.instrumentation.openai_agents"
    return span.name if is_theirs and (span.attributes or {}).get(attributes.OPENINFERENCE_KIND) == "AGENT" else None
