"""Finds one model call in two traces: an instrumentor that cannot see the framework's span starts its own."""

from collections import deque
from dataclasses import dataclass

from outrider_core.assembly import sameness
from outrider_core.step import MODEL, Step

_GENERATION_CALLS = 10_000
_UNINDEXED_TRACES = 1_000
_CANDIDATES = 64


@dataclass(slots=True, frozen=True)
class Twin:
    lone_trace: bytes
    lone: Step
    host_trace: bytes
    host: Step


class _Recent:
    """The latest calls by service and input tokens. When the young generation is full, the old one is forgotten."""

    def __init__(self) -> None:
        self.young: dict[tuple[str, int | None], list[tuple[bytes, Step]]] = {}
        self.old: dict[tuple[str, int | None], list[tuple[bytes, Step]]] = {}
        self._size = 0

    def add(self, key: tuple[str, int | None], entry: tuple[bytes, Step]) -> None:
        self._size += 1
        if self._size > _GENERATION_CALLS:
            self.old, self.young, self._size = self.young, {}, 0
        self.young.setdefault(key, []).append(entry)

    def get(self, key: tuple[str, int | None]) -> list[tuple[bytes, Step]]:
        return self.old.get(key, [])[-_CANDIDATES:] + self.young.get(key, [])[-_CANDIDATES:]


class LoneCalls:
    def __init__(self) -> None:
        self._lone = _Recent()
        self._placed = _Recent()
        # Most deployments never send a lone call. Until one comes, the latest traces are kept but not indexed.
        self._unindexed: deque[tuple[bytes, list[Step]]] | None = deque(maxlen=_UNINDEXED_TRACES)
        # The libraries that have recorded each matched call, and the lone calls that have been given away.
        self._taken: dict[tuple[bytes, str | None], bytes] = {}

    def match(self, trace_id: bytes, steps: list[Step], twins: list[Twin]) -> None:
        if self._unindexed is not None:
            self._unindexed.append((trace_id, steps))
            for step in steps:
                if not step.parent and step.kind is MODEL:
                    earlier, self._unindexed = self._unindexed, None
                    for entry in earlier:
                        self._index(*entry, twins)
                    break
            return
        self._index(trace_id, steps, twins)

    def _index(self, trace_id: bytes, steps: list[Step], twins: list[Twin]) -> None:
        for step in steps:
            if step.kind is not MODEL or not step.end:
                continue
            key = (step.origin.service, step.usage.input if step.usage else None)
            entry = (trace_id, step)
            if step.parent:
                self._placed.add(key, entry)
                self._pair(entry, self._lone.get(key), twins)
            elif not self._pair(entry, self._placed.get(key) + self._lone.get(key), twins):
                self._lone.add(key, entry)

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
