"""The graphs of a run: those that it declared, and those that the order of its steps shows."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple

from outrider_core.replay.census import Census, Declaration, node_name
from outrider_core.replay.layout import Edge, lay_out
from outrider_core.replay.order import WIDEST_JOIN, downwards, predecessors
from outrider_core.replay.undo import Put
from outrider_core.step import NODE, WRAPPER, Kind, Step
from outrider_core.view import View

# Beyond these a drawing says nothing, and the list of steps serves better.
MOST_NODES, _MOST_EDGES, _MOST_GRAPHS = 60, 240, 24
_ASIDES = (Kind.THOUGHT, Kind.MESSAGE)
_UNDECLARED = Declaration({}, {})
# The names of a frame and of the nearest ones around it. Every round of one subgraph has the same.
_Trail = tuple[str, ...]


@dataclass
class _Graph:
    id: int
    # Dictionaries, for their order.
    nodes: dict[str, None] = field(default_factory=dict)
    edges: dict[Edge, None] = field(default_factory=dict)


class _Round(NamedTuple):
    """One frame's way through a graph."""

    frame: bytes
    trail: _Trail
    declared: Declaration
    # Without nodes, or with one that only counts the turns, the calls themselves make the graph.
    of_calls: bool


class _Level(NamedTuple):
    """The children of one frame."""

    trail: _Trail
    round: _Round | None  # the frame's own, or that of a frame which reaches down through it
    reach: int = 0  # how many levels further down that round's members may lie


class Graphs:
    def __init__(self, view: View, census: Census, put: Put) -> None:
        self._view = view
        self._steps = view.trajectory.steps
        self._census = census
        self._put = put
        self._graphs: dict[_Trail, _Graph] = {}
        self._levels: dict[bytes, _Level] = {}
        self._latest: dict[bytes, tuple[Step, ...]] = {}  # each round's latest members

    def drawn(self) -> list[dict[str, Any]]:
        drawings = (
            {"id": graph.id, "title": " / ".join(filter(None, trail))} | lay_out((*graph.nodes,), (*graph.edges,))
            for trail, graph in self._graphs.items()
            if 1 < len(graph.nodes) <= MOST_NODES and len(graph.edges) <= _MOST_EDGES
        )
        return list(islice(drawings, _MOST_GRAPHS))

    def place(self, step: Step) -> dict[str, Any]:
        """Takes the shown steps in order of start."""
        _, round_, reach = self._level(self._view.above(step))
        if round_ is None or not self._is_member(step, round_, reach):
            return {}
        graph, latest = self._graph(round_.trail), self._latest.get(round_.frame, ())
        self._put(self._latest, round_.frame, (*latest[1 - WIDEST_JOIN :], step))
        name, sources = node_name(step), list(dict.fromkeys(map(node_name, predecessors(step, latest) or ())))
        if expected := [source for source in sources if (source, name) in round_.declared.edges]:
            sources = expected  # parallel branches overlap in time without leading to each other
        self._add(graph, [name], [(source, name) for source in sources])
        return {"graph": graph.id, "node": name, "came_from": sources}

    def _is_member(self, step: Step, round_: _Round, reach: int) -> bool:
        if round_.of_calls:
            gives_way = reach and step.kind is NODE and self._census.shape(step.id).children
            return not gives_way and step.kind not in _ASIDES
        return not reach and (step.kind is NODE or step.name in round_.declared.nodes)

    def _level(self, frame_id: bytes) -> _Level:
        if frame_id in self._levels:
            return self._levels[frame_id]
        if frame := self._steps.get(frame_id):
            for one, parent in downwards(frame, self._steps, self._view.above, self._levels):
                outer = self._levels.get(parent) if parent in self._steps else self._level(parent)
                self._put(self._levels, one.id, self._inner_level(one, outer or _Level((), None)))
        elif frame_id or self._census.shape(frame_id).children > 1:
            self._put(self._levels, frame_id, self._own_level(frame_id, ("",), is_transaction=True))
        else:
            self._put(self._levels, frame_id, _Level(("",), None))
        return self._levels[frame_id]

    def _inner_level(self, frame: Step, outer: _Level) -> _Level:
        trail = (*outer.trail[-5:], frame.name)
        if outer.round and outer.reach:
            is_passed = frame.kind is NODE if outer.round.of_calls else self._census.shape(frame.id).wraps_declared
            if is_passed:
                return _Level(trail, outer.round, outer.reach - 1)
        return self._own_level(frame.id, trail, frame.kind >= WRAPPER)

    def _own_level(self, frame_id: bytes, trail: _Trail, is_transaction: bool) -> _Level:
        shape, declared = self._census.shape(frame_id), self._census.declared.get(frame_id, _UNDECLARED)
        if declared.nodes:
            self._add(self._graph(trail), declared.nodes, declared.edges)
        of_calls = is_transaction and not declared.nodes and not shape.has_several_nodes
        return _Level(trail, _Round(frame_id, trail, declared, of_calls), 1 if of_calls else shape.declared_depth)

    def _graph(self, trail: _Trail) -> _Graph:
        if trail not in self._graphs:
            self._put(self._graphs, trail, _Graph(len(self._graphs)))
        return self._graphs[trail]

    def _add(self, graph: _Graph, nodes: Iterable[str], edges: Iterable[Edge]) -> None:
        for node in nodes:
            if node not in graph.nodes:
                self._put(graph.nodes, node, None)
        for edge in edges:
            if edge not in graph.edges:
                self._put(graph.edges, edge, None)


def read_declaration(graph: object) -> Declaration:
    if not isinstance(graph, dict):
        return _UNDECLARED
    nodes, pairs = (given if isinstance(given := graph.get(key), list) else [] for key in ("nodes", "edges"))
    edges = [(str(pair[0]), str(pair[1])) for pair in pairs[:_MOST_EDGES] if isinstance(pair, list) and len(pair) > 1]
    names = [*map(str, nodes[: MOST_NODES + 1]), *(end for edge in edges for end in edge)]
    return Declaration(dict.fromkeys(names), dict.fromkeys(edges))
