"""The graphs of a run: those that it declared, and those that the order of its steps shows."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from outrider_core.replay.layout import Edge, lay_out
from outrider_core.replay.order import WIDEST_JOIN, predecessors
from outrider_core.step import MODEL, NODE, WRAPPER, Kind, Step

# Beyond these a drawing says nothing, and the list of steps serves better.
MOST_NODES, _MOST_EDGES, _MOST_GRAPHS = 60, 240, 24
_MOST_WRAPPERS = 2
_ROUND_NUMBER = re.compile(r"(?<=^step) \d+$", re.IGNORECASE)
_ASIDES = (Kind.THOUGHT, Kind.MESSAGE)


@dataclass
class _Graph:
    id: int
    title: str
    # Dictionaries, for their order.
    nodes: dict[str, None] = field(default_factory=dict)
    edges: dict[Edge, None] = field(default_factory=dict)


class Graphs:
    def __init__(self, children: dict[bytes, list[Step]], declared: Callable[[Step], object]) -> None:
        """`children` holds the shown steps by parent, in order of start."""
        self.places: dict[bytes, dict[str, Any]] = {}
        self._children = children
        self._declared = declared
        self._graphs: dict[tuple[str, ...], _Graph] = {}

    def draw(self, steps: dict[bytes, Step]) -> list[dict[str, Any]]:
        """Every round of one subgraph goes into the same drawing."""
        trails: dict[bytes, tuple[str, ...]] = defaultdict(tuple)
        for parent, children in self._children.items():
            frame = steps.get(parent)
            trail = (*trails[parent][-5:], frame.name if frame else "")
            trails.update((child.id, trail) for child in children if child.id in self._children)
            if children[0].id not in self.places and (parent or len(children) > 1):
                self._add(trail, frame, children)
        return [
            {"id": graph.id, "title": graph.title} | lay_out(tuple(graph.nodes), tuple(graph.edges))
            for graph in self._graphs.values()
            if 1 < len(graph.nodes) <= MOST_NODES and len(graph.edges) <= _MOST_EDGES
        ][:_MOST_GRAPHS]

    def _add(self, trail: tuple[str, ...], frame: Step | None, children: list[Step]) -> None:
        is_transaction = frame is None or frame.kind >= WRAPPER
        nodes, edges = _read_declaration(self._declared(frame) if frame and is_transaction else None)
        level = self._declared_level(children, nodes) if nodes else children
        members = [step for step in level if step.kind is NODE or step.name in nodes]
        if not nodes and is_transaction:
            members = self._telling(members, children)
        if not members and not nodes:
            return
        graph = self._graphs.setdefault(trail, _Graph(len(self._graphs), " / ".join(filter(None, trail))))
        graph.nodes |= dict.fromkeys(nodes)
        graph.edges |= dict.fromkeys(edges)
        names = {step.id: _node_name(step) for step in members}
        for at, step in enumerate(members):
            before = predecessors(step, members[max(at - WIDEST_JOIN, 0) : at]) or ()
            name, sources = names[step.id], list(dict.fromkeys(names[one.id] for one in before))
            if edges and (expected := [source for source in sources if (source, name) in edges]):
                sources = expected  # parallel branches overlap in time without leading to each other
            graph.nodes[name] = None
            graph.edges.update(((source, name), None) for source in sources)
            self.places[step.id] = {"graph": graph.id, "node": name, "came_from": sources}

    def _declared_level(self, children: list[Step], nodes: list[str]) -> list[Step]:
        """A framework may put spans of its own between a workflow and the nodes that it declared."""
        level = children
        for _ in range(_MOST_WRAPPERS + 1):
            if any(step.name in nodes for step in level):
                return level
            level = [inner for step in level for inner in self._children.get(step.id, ())]
        return children

    def _telling(self, nodes: list[Step], children: list[Step]) -> list[Step]:
        """Without nodes, or with one that only counts the turns, the calls themselves make the graph."""
        if len({_node_name(node) for node in nodes}) > 1:
            return nodes
        inside = (self._children.get(step.id, [step]) if step.kind is NODE else [step] for step in children)
        return [step for steps in inside for step in steps if step.kind not in _ASIDES]


def _node_name(step: Step) -> str:
    return (step.model or step.name) if step.kind is MODEL else _ROUND_NUMBER.sub("", step.name)


def _read_declaration(graph: object) -> tuple[list[str], list[Edge]]:
    if not isinstance(graph, dict):
        return [], []
    nodes, pairs = (given if isinstance(given := graph.get(key), list) else [] for key in ("nodes", "edges"))
    edges = [(str(pair[0]), str(pair[1])) for pair in pairs[:_MOST_EDGES] if isinstance(pair, list) and len(pair) > 1]
    return list(dict.fromkeys([*map(str, nodes[: MOST_NODES + 1]), *(end for edge in edges for end in edge)])), edges
