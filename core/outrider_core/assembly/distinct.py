"""Keeps one step for each piece of work, however many spans recorded it and in whatever order they came."""

from bisect import bisect_left, insort
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from outrider_core.assembly import sameness
from outrider_core.dialects.quirks import ENDS_BEFORE_THE_STREAM
from outrider_core.step import AGENT, ECHO, MODEL, TOOL, Kind, Step

# What may lie between a span and one that wraps it.
_PLAIN = frozenset({Kind.ORDINARY, Kind.ENTRY, Kind.NODE})
_BETWEEN = {MODEL: _PLAIN, TOOL: _PLAIN - {Kind.NODE}, AGENT: _PLAIN | {Kind.WORKFLOW, Kind.WRAPPER}}
_MAX_BETWEEN = 6
# How many steps to each side, in order of start, may be a twin that shares no id.
_NEIGHBOURS = 24
_start = attrgetter("start")

# The step that stays, the one that became an echo, and what the first is now.
Merge = tuple[Step, Step, Step]


class Distinct(msgspec.Struct, gc=False, eq=False):
    """The finished model calls, tool calls and invocations. A second record of one becomes an ECHO in `steps`."""

    steps: dict[bytes, Step] = {}
    standing: dict[Kind, dict[bytes, Step]] = {}
    stands_for: dict[bytes, bytes] = {}
    # By the id of a span that has not come or not finished: the steps that it may turn out to wrap.
    blocked: dict[bytes, list[bytes]] = {}
    _merges: list[Merge] = []
    _by_key: dict[bytes, Step] = {}
    # Times are compared only within a kind that has had more than one source.
    _source: dict[Kind, str | None] = {}
    _by_start: dict[Kind, list[Step]] = {}
    _sources: dict[bytes, frozenset[str]] = {}

    def add(self, finished: list[Step]) -> list[Merge]:
        """Takes steps of any kind that have just been put into `steps`."""
        steps, standing, by_key, source, blocked = self.steps, self.standing, self._by_key, self._source, self.blocked
        for step in finished:
            if (kind := step.kind) in standing:
                standing[kind][step.id] = step
                parent = steps.get(step.parent)
                if (parent is None or parent.kind is not AGENT or kind is AGENT) and step.parent:
                    self._look_up_from(step.id, step.parent)
                if step.key and by_key.setdefault(step.key, step) is not step:
                    self._compare_keys(step)
                if source.setdefault(kind, step.source) != step.source:
                    self._compare_times(step)
            if blocked and step.id in blocked:
                self._unblock(step.id)
        merges, self._merges = self._merges, []
        return merges

    def _compare_keys(self, step: Step) -> None:
        one, other = self.resolve(step.id), self.resolve(self._by_key[step.key].id)
        self._by_key[step.key] = step
        if one is not other and one.kind is other.kind and sameness.same_key(one, other):
            self._merge(*sameness.by_duration(one, other))

    def _unblock(self, span_id: bytes) -> None:
        above = self.steps[span_id]
        for inner_id in self.blocked.pop(span_id):
            if above.kind is not AGENT or self.steps[inner_id].kind not in (MODEL, TOOL):
                self._look_up_from(inner_id, span_id)

    def resolve(self, span_id: bytes) -> Step:
        """The step that stands for the one with this id."""
        if span_id not in self.stands_for:
            return self.steps[span_id]
        path = []
        while span_id in self.stands_for:
            path.append(span_id)
            span_id = self.stands_for[span_id]
        self.stands_for.update(dict.fromkeys(path, span_id))
        return self.steps[span_id]

    def _look_up_from(self, inner_id: bytes, span_id: bytes) -> None:
        inner = self.resolve(inner_id)
        kind = inner.kind
        for _ in range(_MAX_BETWEEN):
            above = self.steps.get(span_id)
            if above is None or (above.kind is kind and span_id not in self.standing[kind]):
                if span_id:
                    self.blocked.setdefault(span_id, []).append(inner_id)
                return
            if above.kind not in _BETWEEN[kind]:
                # A model span that already gave way to one inner call has nothing to give to the next.
                outer = above if kind is MODEL else self.resolve(span_id)
                if outer.kind is kind and outer is not inner and sameness.same_when_nested(outer, inner):
                    self._merge(outer, inner)
                return
            span_id = above.parent

    def _compare_times(self, step: Step) -> None:
        kind = step.kind
        if kind not in self._by_start:
            self._source[kind] = None
            self._by_start[kind] = sorted(
                (one for one in self.standing[kind].values() if one.id != step.id), key=_start
            )
        by_start = self._by_start[kind]
        at = bisect_left(by_start, step.start, key=_start)
        this, ends_early = self.resolve(step.id), step.source in ENDS_BEFORE_THE_STREAM
        twins = [
            other
            for neighbour in by_start[max(at - _NEIGHBOURS, 0) : at + _NEIGHBOURS]
            if neighbour.source != step.source
            and (
                (neighbour.start <= step.end and step.start <= neighbour.end)
                or ends_early
                or neighbour.source in ENDS_BEFORE_THE_STREAM
            )
            and (other := self.resolve(neighbour.id)) is not this
            and self.sources_of(this).isdisjoint(self.sources_of(other))
            and (
                sameness.same_by_timing(this, other)
                or sameness.announces(this, other)
                or sameness.announces(other, this)
            )
        ]
        insort(by_start, step, key=_start)
        if twins:
            self._merge(*sameness.outer_and_inner(this, min(twins, key=lambda twin: sameness.distance(this, twin))))

    def sources_of(self, step: Step) -> frozenset[str]:
        return self._sources.get(step.id) or frozenset((step.source,))

    def _merge(self, outer: Step, inner: Step) -> None:
        combined = sameness.combine(outer, inner)
        combined.span = b""  # a save takes the span only out of the step that came
        kept, echo = (outer, inner) if combined.id == outer.id else (inner, outer)
        standing = self.standing[combined.kind]
        self._sources[combined.id] = self.sources_of(outer) | self.sources_of(inner)
        self.steps[combined.id] = standing[combined.id] = combined
        self.steps[echo.id] = replace(echo, kind=ECHO, span=b"")
        del standing[echo.id]
        self.stands_for[echo.id] = combined.id
        self._merges.append((kept, echo, combined))
