"""Keeps one step for each piece of work, however many spans recorded it and in whatever order they came."""

from bisect import bisect_left, insort
from operator import attrgetter

from msgspec.structs import replace

from outrider_core.assembly import sameness
from outrider_core.step import AGENT, ECHO, MODEL, TOOL, Kind, Step

# What may lie between a span and one that wraps it.
_PLAIN = frozenset({Kind.ORDINARY, Kind.ENTRY, Kind.NODE})
_BETWEEN = {MODEL: _PLAIN, TOOL: _PLAIN - {Kind.NODE}, AGENT: _PLAIN | {Kind.WORKFLOW, Kind.WRAPPER}}
_MAX_BETWEEN = 6
# How many steps to each side, in order of start, may be a twin that shares no id.
_NEIGHBOURS = 24
_start = attrgetter("start")


class Distinct:
    """The finished steps of one kind. A second record of the same work becomes an ECHO in `steps`."""

    __slots__ = ("_by_key", "_by_start", "_source", "_sources", "_stands_for", "blocked", "kind", "standing", "steps")

    def __init__(self, kind: Kind, steps: dict[bytes, Step]) -> None:
        self.kind = kind
        self.steps = steps
        self.standing: dict[bytes, Step] = {}
        # By the id of a span that has not finished or come: the steps that it may turn out to wrap.
        self.blocked: dict[bytes, list[bytes]] = {}
        self._stands_for: dict[bytes, bytes] = {}
        self._by_key: dict[bytes, bytes] = {}
        self._source: str | None = None
        self._sources: dict[bytes, frozenset[str]] = {}
        self._by_start: list[Step] | None = None

    def add(self, step: Step, merges: list["Merge"]) -> None:
        self.standing[step.id] = step
        parent = self.steps.get(step.parent)
        if parent is None or parent.kind is not AGENT or self.kind is AGENT:
            self._look_up_from(step.id, step.parent, merges)
        if step.key and (earlier := self._by_key.setdefault(step.key, step.id)) != step.id:
            self._by_key[step.key] = step.id
            one, other = self.resolve(step.id), self.resolve(earlier)
            if one is not other and sameness.same_key(one, other):
                self._merge(*sameness.by_duration(one, other), merges)
        if step.source != self._source:
            self._compare_times(step, merges)

    def unblock(self, span_id: bytes, merges: list["Merge"]) -> None:
        for inner_id in self.blocked.pop(span_id):
            self._look_up_from(inner_id, span_id, merges)

    def resolve(self, span_id: bytes) -> Step:
        """The step that stands for the one with this id."""
        path = []
        while span_id in self._stands_for:
            path.append(span_id)
            span_id = self._stands_for[span_id]
        self._stands_for.update(dict.fromkeys(path, span_id))
        return self.standing[span_id]

    def knows(self, span_id: bytes) -> bool:
        return span_id in self.standing or span_id in self._stands_for

    def _look_up_from(self, inner_id: bytes, span_id: bytes, merges: list["Merge"]) -> None:
        between = _BETWEEN[self.kind]
        for _ in range(_MAX_BETWEEN):
            above = self.steps.get(span_id)
            if above is None or (above.kind is self.kind and span_id not in self.standing):
                if span_id:
                    self.blocked.setdefault(span_id, []).append(inner_id)
                return
            if above.kind not in between:
                break
            span_id = above.parent
        else:
            return
        # A model span that already gave way to one inner call has nothing to give to the next.
        if above.kind is self.kind or (self.kind is not MODEL and span_id in self._stands_for):
            outer, inner = self.resolve(span_id), self.resolve(inner_id)
            if outer is not inner and sameness.same_when_nested(outer, inner):
                self._merge(outer, inner, merges)

    def _compare_times(self, step: Step, merges: list["Merge"]) -> None:
        if self._by_start is None:
            if self._source is None:
                self._source = step.source
                return
            self._source = None  # from now on every step comes here
            self._by_start = sorted((other for other in self.standing.values() if other is not step), key=_start)
        at = bisect_left(self._by_start, step.start, key=_start)
        this = self.resolve(step.id)
        own_sources = self._sources_of(this)
        twins = [
            other
            for neighbour in self._by_start[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
            if neighbour.source != step.source
            and neighbour.start <= step.end
            and step.start <= neighbour.end
            and (other := self.resolve(neighbour.id)) is not this
            and own_sources.isdisjoint(self._sources_of(other))
            and sameness.same_by_timing(this, other)
        ]
        insort(self._by_start, step, key=_start)
        if twins:
            self._merge(*sameness.by_duration(this, min(twins, key=lambda twin: sameness.distance(this, twin))), merges)

    def _sources_of(self, step: Step) -> frozenset[str]:
        return self._sources.get(step.id) or frozenset((step.source,))

    def _merge(self, outer: Step, inner: Step, merges: list["Merge"]) -> None:
        combined = sameness.combine(outer, inner)
        kept, echo = (outer, inner) if combined.id == outer.id else (inner, outer)
        self._sources[combined.id] = self._sources_of(outer) | self._sources_of(inner)
        self.steps[combined.id] = self.standing[combined.id] = combined
        self.steps[echo.id] = replace(echo, kind=ECHO)
        del self.standing[echo.id]
        self._stands_for[echo.id] = combined.id
        merges.append((kept, echo, combined))


# The step that stays, the one that became an echo, and what the first is now.
Merge = tuple[Step, Step, Step]
