"""Lays a graph out from top to bottom, in layers. Lengths are in CSS pixels."""

from collections import defaultdict
from functools import lru_cache
from graphlib import TopologicalSorter
from itertools import pairwise
from statistics import fmean
from typing import Any

Edge = tuple[str, str]
# A node, or the place where a long edge passes a layer.
_Slot = str | tuple[Edge, int]

NODE_WIDTH, NODE_HEIGHT = 148, 34
_LAYER_GAP, _SLOT_GAP, _MARGIN = 38, 22, 8
_LOOP_ROOM = 40
_SWEEPS = 4


@lru_cache(256)
def lay_out(nodes: tuple[str, ...], edges: tuple[Edge, ...]) -> dict[str, Any]:
    """Nodes are given by their centres, and edges by the points that they pass, from source to target."""
    backward = _backward_edges(nodes, edges)
    downward = {edge: (edge[1], edge[0]) if edge in backward else edge for edge in edges if edge[0] != edge[1]}
    depth = _depths(nodes, list(downward.values()))
    layers: list[list[_Slot]] = [[] for _ in range(max(depth.values()) + 1)]
    for node in nodes:
        layers[depth[node]].append(node)
    routes: dict[Edge, list[_Slot]] = {}
    for edge, (top, bottom) in downward.items():
        bends = [(edge, level) for level in range(depth[top] + 1, depth[bottom])]
        for bend in bends:
            layers[bend[1]].append(bend)
        routes[edge] = [top, *bends, bottom]
    _untangle(layers, [link for route in routes.values() for link in pairwise(route)])

    widest = max(map(_width, layers))
    margin = _LOOP_ROOM if len(downward) < len(edges) else _MARGIN
    centre: dict[_Slot, tuple[float, float]] = {}
    for level, layer in enumerate(layers):
        left = margin + (widest - _width(layer)) / 2
        for slot in layer:
            centre[slot] = left + _width([slot]) / 2, _MARGIN + NODE_HEIGHT / 2 + level * (NODE_HEIGHT + _LAYER_GAP)
            left += _width([slot]) + _SLOT_GAP
    points = {edge: _points([centre[slot] for slot in route], edge in backward) for edge, route in routes.items()}
    return {
        "width": widest + 2 * margin,
        "height": len(layers) * (NODE_HEIGHT + _LAYER_GAP) - _LAYER_GAP + 2 * _MARGIN,
        "node_size": (NODE_WIDTH, NODE_HEIGHT),
        "nodes": [{"name": node, "x": centre[node][0], "y": centre[node][1]} for node in nodes],
        "edges": [{"from": edge[0], "to": edge[1], "points": points.get(edge, [centre[edge[0]]])} for edge in edges],
    }


def _width(slots: list[_Slot]) -> float:
    return sum(NODE_WIDTH for slot in slots if isinstance(slot, str)) + _SLOT_GAP * (len(slots) - 1)


def _backward_edges(nodes: tuple[str, ...], edges: tuple[Edge, ...]) -> set[Edge]:
    backward, seen = set(), set()

    def visit(trail: tuple[str, ...]) -> None:
        seen.add(trail[-1])
        for source, target in edges:
            if source == trail[-1] and target in trail:
                backward.add((source, target))
            elif source == trail[-1] and target not in seen:
                visit((*trail, target))

    for node in nodes:
        if node not in seen:
            visit((node,))
    return backward


def _depths(nodes: tuple[str, ...], edges: list[Edge]) -> dict[str, int]:
    above = {node: [source for source, target in edges if target == node] for node in nodes}
    depth: dict[str, int] = {}
    for node in TopologicalSorter(above).static_order():
        depth[node] = max((depth[source] + 1 for source in above[node]), default=0)
    return depth


def _untangle(layers: list[list[_Slot]], links: list[tuple[_Slot, _Slot]]) -> None:
    """Moves each slot towards its neighbours, in sweeps up and down."""
    above, below = defaultdict(list), defaultdict(list)
    for top, bottom in links:
        above[bottom].append(top)
        below[top].append(bottom)
    place = {slot: at - len(layer) / 2 for layer in layers for at, slot in enumerate(layer)}
    for neighbours, order in [(below, layers[::-1]), (above, layers)] * _SWEEPS:
        for layer in order:
            pull = {slot: fmean(place[other] for other in neighbours[slot] or [slot]) for slot in layer}
            layer.sort(key=pull.__getitem__)
            place.update((slot, at - len(layer) / 2) for at, slot in enumerate(layer))


def _points(centres: list[tuple[float, float]], backward: bool) -> list[tuple[float, float]]:
    (top_x, top_y), *bends, (bottom_x, bottom_y) = centres
    half = NODE_HEIGHT / 2

    def port(x: float, towards: float) -> float:
        # Edges leave on the side that they head for, and a way back lies beside the way there.
        return x + max(-40, min(40, (towards - x) / 4)) + 26 * backward

    points = [
        (port(top_x, centres[1][0]), top_y + half),
        *(point for x, y in bends for point in ((x, y - half), (x, y + half))),
        (port(bottom_x, centres[-2][0]), bottom_y - half),
    ]
    return points[::-1] if backward else points
