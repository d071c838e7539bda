"""Decides what a span is, and what it is called."""

import re
from collections.abc import Mapping

from outrider_core.dialects import keys, quirks
from outrider_core.step import Kind

_AGENT_WORK = (Kind.AGENT, Kind.WORKFLOW, Kind.TOOL)
_PRIVATE_METHOD = re.compile(r"\._[^_]")


def classify(
    span_name: str, source: str, facts: Mapping[str, str], named_kind: Kind | None, has_usage: bool
) -> tuple[Kind, str, str]:
    """The step's kind, its name, and the agent that it names. `facts` holds the markers too."""
    if span_name == keys.SUMMARY_SPAN:
        return Kind.ORDINARY, span_name, ""
    operation, _, subject = span_name.partition(" ")
    kind_in_name = keys.MARKERS[keys.OPERATION].get(operation)
    subject = subject if kind_in_name else ""
    kind, marker = _marked_kind(facts)
    owner = facts.get("owner") or facts.get("agent", "")
    has_model = "request_model" in facts or "response_model" in facts

    if kind is Kind.MODEL and kind_in_name in _AGENT_WORK:
        kind = kind_in_name  # a model library wrote its attributes onto the caller's span
    elif kind is None:
        if named_kind is not None:
            kind = named_kind
        elif kind_in_name in _AGENT_WORK or (kind_in_name and source.startswith(quirks.BARE_FAILED_CALLS)):
            kind = kind_in_name
        elif has_usage or (has_model and "provider" in facts and keys.OPERATION not in facts):
            kind = Kind.MODEL
        else:
            kind = Kind.ORDINARY

    if source in quirks.NODES_AS_AGENTS and kind is Kind.AGENT:
        return Kind.NODE, subject or span_name, ""
    if source in quirks.NODES_AS_AGENTS and kind is Kind.WORKFLOW:
        graph = facts.get("workflow") or subject or span_name
        return Kind.AGENT, graph, graph
    if marker in keys.NAMED_BY_SPAN and kind in (Kind.AGENT, Kind.NODE):
        if span_name == facts.get("owner"):
            return Kind.AGENT, span_name, span_name
        if kind is Kind.AGENT and "agent" not in facts:
            return _agent_named_by_span(span_name, source, facts)

    match kind:
        case Kind.AGENT if "handoff_from" in facts:
            return Kind.NODE, f"handoff to {facts.get('agent', subject)}", ""
        case Kind.AGENT:
            if subject == facts.get("request_model"):
                subject = ""
            name = facts.get("agent") or facts.get("entity") or subject
            return (Kind.AGENT, name, name) if name else (Kind.WRAPPER, span_name, "")
        case Kind.WORKFLOW:
            return kind, facts.get("workflow") or facts.get("entity") or subject or span_name, ""
        case Kind.TOOL:
            name = facts.get("tool") or facts.get("entity") or subject
            if not name and span_name.startswith("handoff"):
                return Kind.NODE, span_name, owner
            return kind, name or span_name, owner
        case Kind.MODEL if not has_usage:
            if _PRIVATE_METHOD.search(span_name) and facts.get(keys.OPENINFERENCE_KIND, "").lower() == "llm":
                return Kind.NODE, span_name, owner  # a private helper of a model class
            if source in quirks.LOGS_STREAMS and "log_level" not in facts:
                return Kind.NODE, span_name, owner  # neither the log nor a failure, which have a level
            if marker is None and not has_model and span_name == "agent.response":
                return Kind.MESSAGE, span_name, owner
        case Kind.NODE:
            return kind, subject or facts.get("entity") or span_name, owner
    return kind, span_name, owner if kind is not Kind.ORDINARY else ""


def model_in_name(span_name: str) -> str:
    """The conventions name a model call after its operation and its model."""
    operation, _, subject = span_name.partition(" ")
    return subject if keys.MARKERS[keys.OPERATION].get(operation) is Kind.MODEL else ""


def _marked_kind(facts: Mapping[str, str]) -> tuple[Kind | None, str | None]:
    for marker, kinds in keys.MARKERS.items():
        kind = kinds.get(facts.get(marker, "").lower())
        if kind is not None:
            return kind, marker
    return None, None


def _agent_named_by_span(span_name: str, source: str, facts: Mapping[str, str]) -> tuple[Kind, str, str]:
    if "graph_node" in facts:
        # LangChain's instrumentors call any node an agent that has the word in its name.
        return Kind.NODE, span_name, facts.get("owner", "")
    name = facts.get("agent_node")
    if not name and source in quirks.UNNAMED_AGENT_IS_WRAPPER:
        return Kind.WRAPPER, span_name, ""
    if not name:
        name = next((span_name.removesuffix(end) for end in quirks.AGENT_METHODS if span_name.endswith(end)), span_name)
    return Kind.AGENT, name, name
