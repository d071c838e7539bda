"""What each frame holds, as far as that decides how it is drawn. A frame is any span with shown steps below it."""

import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from outrider_core.replay.layout import Edge
from outrider_core.step import MODEL, NODE, Step
from outrider_core.view import View, is_shown

# A framework may put spans of its own between a workflow and the nodes that it declared.
_MOST_WRAPPERS = 2
_ROUND_NUMBER = re.compile(r"(?<=^step) \d+$", re.IGNORECASE)


class Declaration(NamedTuple):
    # Dictionaries, for their order.
    nodes: dict[str, None]
    edges: dict[Edge, None]


class Shape(NamedTuple):
    children: int  # 2 stands for any more
    lists_steps: bool
    has_several_nodes: bool
    declared_depth: int  # how many wrappers lie between it and the nodes that it declared
    wraps_declared: bool


class _Share(msgspec.Struct, gc=False):
    """Where one step is counted."""

    parent: bytes
    home: bytes | None
    node: str | None
    way_to_declarer: tuple[bytes, ...]


class _Tally(msgspec.Struct, gc=False):
    children: int = 0
    steps: int = 0
    wrapped: int = 0
    nodes: dict[str, int] = {}
    depths: dict[int, int] = {}

    def shape(self) -> Shape:
        depth = min(self.depths, default=0)
        return Shape(min(self.children, 2), self.steps > 0, len(self.nodes) > 1, depth, self.wrapped > 0)


class Census:
    def __init__(self, view: View) -> None:
        self.declared: dict[bytes, Declaration] = {}
        self._view = view
        self._shares: dict[bytes, _Share] = {}
        self._tallies: dict[bytes, _Tally] = defaultdict(_Tally)

    def shape(self, frame_id: bytes) -> Shape:
        return (self._tallies.get(frame_id) or _Tally()).shape()

    def recount(self, steps: list[Step]) -> list[bytes]:
        """Takes the steps that came or may have moved, and returns the frames that have changed their shape."""
        before: dict[bytes, Shape] = {}

        def tally(frame_id: bytes) -> _Tally:
            if frame_id not in before:
                before[frame_id] = self.shape(frame_id)
            return self._tallies[frame_id]

        for step in steps:
            if old := self._shares.pop(step.id, None):
                _count(old, -1, tally)
            if is_shown(step):
                _count(self._shares.setdefault(step.id, self._share(step)), 1, tally)
        return [frame_id for frame_id, shape in before.items() if shape != self.shape(frame_id)]

    def _share(self, step: Step) -> _Share:
        view = self._view
        home = None if view.is_card(step) else view.home(step)
        node = node_name(step) if step.kind is NODE else None
        return _Share(view.above(step), home, node, self._way_to_declarer(step) if self.declared else ())

    def _way_to_declarer(self, step: Step) -> tuple[bytes, ...]:
        """The frames up to the one that declared this step as a node, if any did."""
        way: list[bytes] = []
        frame: Step | None = step
        while frame and len(way) <= _MOST_WRAPPERS:
            way.append(frame_id := self._view.above(frame))
            if frame_id in self.declared and step.name in self.declared[frame_id].nodes:
                return tuple(way)
            frame = self._view.trajectory.steps.get(frame_id)
        return ()


def node_name(step: Step) -> str:
    return (step.model or step.name) if step.kind is MODEL else _ROUND_NUMBER.sub("", step.name)


def _count(share: _Share, sign: int, tally: Callable[[bytes], _Tally]) -> None:
    tally(share.parent).children += sign
    if share.home is not None:
        tally(share.home).steps += sign
    if share.node is not None:
        _add(tally(share.parent).nodes, share.node, sign)
    if share.way_to_declarer:
        *wrappers, declarer = share.way_to_declarer
        _add(tally(declarer).depths, len(wrappers), sign)
        for wrapper in wrappers:
            tally(wrapper).wrapped += sign


def _add(counts: dict[Any, int], key: object, amount: int) -> None:
    if total := counts.pop(key, 0) + amount:
        counts[key] = total
