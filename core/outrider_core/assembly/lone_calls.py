"""Finds one model call in two traces: an instrumentor that cannot see the framework's span starts its own."""

from collections import deque
from dataclasses import dataclass
from operator import attrgetter

from outrider_core.assembly import sameness
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.step import MODEL, Step

_GENERATION_CALLS = 10_000
_UNINDEXED_TRACES = 1_000
_CANDIDATES = 64
# In place of the input count: for the calls that have none, and for all the calls of a service.
_NO_INPUT, _ANY_INPUT = 0, None
_parent = attrgetter("parent")


@dataclass(slots=True, frozen=True)
class Twin:
    lone_trace: bytes
    lone: Step
    host_trace: bytes
    host: Step

    def holds(self, lone: Trajectory, host: Trajectory) -> bool:
        """Whether the match stands, given all else that the two traces say about these calls."""
        if len(lone.calls) != 1 or lone.tools or self.host.id not in host.steps:
            return False
        [one], other = lone.calls.values(), host.distinct.resolve(self.host.id)
        if one.key and other.key and one.key != other.key:
            return False
        return one.key == other.key != b"" or lone.distinct.sources_of(one).isdisjoint(host.distinct.sources_of(other))


class _Recent:
    """The latest calls by service and input tokens. When the young generation is full, the old one is forgotten."""

    def __init__(self) -> None:
        self.young: dict[tuple[str, int | None], list[tuple[bytes, Step]]] = {}
        self.old: dict[tuple[str, int | None], list[tuple[bytes, Step]]] = {}
        self._size = 0

    def add(self, entry: tuple[bytes, Step]) -> None:
        self._size += 1
        if self._size > _GENERATION_CALLS:
            self.old, self.young, self._size = self.young, {}, 0
        step = entry[1]
        for tokens in (_input(step), _ANY_INPUT):
            self.young.setdefault((step.origin.service, tokens), []).append(entry)

    def like(self, step: Step) -> list[tuple[bytes, Step]]:
        """Those that neither their input count nor their time rules out."""
        tokens, key = _input(step), step.key or None
        earliest, latest = step.start - sameness.SLACK_NS, step.end + sameness.SLACK_NS
        return [
            entry
            for wanted in ((tokens, _NO_INPUT if tokens else _ANY_INPUT))
            for generation in (self.old, self.young)
            for entry in generation.get((step.origin.service, wanted), ())[-_CANDIDATES:]
            if ((other := entry[1]).end >= earliest and other.start <= latest) or other.key == key
        ]


def _input(step: Step) -> int:
    return (step.usage and step.usage.input) or _NO_INPUT


class LoneCalls:
    def __init__(self) -> None:
        self._lone = _Recent()
        self._placed = _Recent()
        # Most deployments never send a lone call. Until one comes, the latest traces are kept but not indexed.
        self._unindexed: deque[tuple[bytes, list[Step]]] | None = deque(maxlen=_UNINDEXED_TRACES)
        # The libraries that have recorded each matched call, and the lone calls that have been given away.
        self._taken: dict[tuple[bytes, str | None], bytes] = {}

    def match(self, trace_id: bytes, steps: list[Step], twins: list[Twin]) -> None:
        calls = [step for step in steps if step.kind is MODEL]
        if self._unindexed is None:
            self._index(trace_id, calls, twins)
            return
        self._unindexed.append((trace_id, calls))
        if not all(map(_parent, calls)):
            earlier, self._unindexed = self._unindexed, None
            for entry in earlier:
                self._index(*entry, twins)

    def _index(self, trace_id: bytes, calls: list[Step], twins: list[Twin]) -> None:
        for step in calls:
            if not step.end:
                continue
            entry = (trace_id, step)
            if step.parent:
                self._placed.add(entry)
                self._pair(entry, self._lone.like(step), twins)
            elif not self._pair(entry, self._placed.like(step) + self._lone.like(step), twins):
                self._lone.add(entry)

    def _pair(self, entry: tuple[bytes, Step], candidates: list[tuple[bytes, Step]], twins: list[Twin]) -> bool:
        """Whether `entry` was given away."""
        trace_id, step = entry
        found = []
        for other_trace, other in candidates:
            if other_trace == trace_id or other.origin.scope != step.origin.scope:
                continue
            if not (sameness.same_key if step.key and step.key == other.key else sameness.same_by_timing)(step, other):
                continue
            hosts = bool(step.parent) or (not other.parent and sameness.by_duration(step, other)[0] is step)
            twin = Twin(other_trace, other, trace_id, step) if hosts else Twin(trace_id, step, other_trace, other)
            if self._is_free(twin):
                found.append(twin)
        if not found:
            return False
        twin = min(found, key=lambda twin: sameness.distance(twin.lone, twin.host))
        if len(self._taken) > 4 * _GENERATION_CALLS:
            self._taken = dict(list(self._taken.items())[-2 * _GENERATION_CALLS :])
        self._taken[twin.host.id, twin.lone.source] = twin.lone.id
        self._taken[twin.lone.id, None] = twin.host.id
        twins.append(twin)
        return twin.lone is step

    def _is_free(self, twin: Twin) -> bool:
        taken = self._taken
        return not (
            (twin.lone.id, None) in taken or (twin.host.id, None) in taken or (twin.host.id, twin.lone.source) in taken
        )
