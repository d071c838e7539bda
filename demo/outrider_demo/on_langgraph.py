"""Runs a graph on LangGraph, where that is installed."""

import functools
import operator
import os
from importlib import import_module
from types import ModuleType
from typing import Annotated

from outrider_demo.graph import Graph, State

_TELEMETRY = ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING", "LANGCHAIN_TRACING_V2")


def _if_installed(module: str) -> ModuleType | None:
    try:
        return import_module(module)
    except ImportError:
        return None


class LangGraph:
    def __init__(self, library: ModuleType) -> None:
        self._library = library
        openinference = _if_installed("openinference.instrumentation.langchain")
        self._is_instrumented = openinference is not None
        if openinference:
            openinference.LangChainInstrumentor().instrument()

    def run(self, graph: Graph, state: State) -> State:
        builder = self._library.StateGraph(Annotated[dict, operator.or_])
        for name, step in graph.steps.items():
            # The instrumentor records the nodes itself.
            builder.add_node(name, step if self._is_instrumented else functools.partial(graph.visit, name))
            ends = graph.successors(name)
            if len(ends) > 1:
                builder.add_conditional_edges(name, _route, ends)
            else:
                builder.add_edge(name, ends[0] if ends else self._library.END)
        builder.set_entry_point(next(iter(graph.steps)))
        with graph.workflow(state):
            return dict(builder.compile().invoke(state))


def _route(state: State) -> str:
    return str(state["next"])


def load() -> LangGraph | None:
    os.environ.update(dict.fromkeys(_TELEMETRY, "false"))
    library = _if_installed("langgraph.graph")
    return LangGraph(library) if library else None
