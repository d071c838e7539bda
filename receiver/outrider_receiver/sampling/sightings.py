"""What sampling needs to know of a request's spans, from the same reading that assembly uses."""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass, field

from outrider_core.dialects.reader import Reader
from outrider_core.faults import OnFault
from outrider_core.sampling.policy import OF_AGENT, Version
from outrider_core.step import ERROR, WAIT
from outrider_receiver.pausing import in_slices
from outrider_receiver.reading import Traces, read_records
from outrider_receiver.records import Entry

# Further ahead of assembly than this, as when the store is away, requests are read twice instead.
_MOST_AHEAD_BYTES = 12 * 2**20


@dataclass(slots=True)
class Sighting:
    trajectories: set[bytes] = field(default_factory=set)
    with_errors: set[bytes] = field(default_factory=set)
    versions: dict[bytes, set[Version]] = field(default_factory=dict)  # of an agent, or else of its service

    @classmethod
    def of(cls, traces: Traces) -> Sighting:
        seen = cls()
        for trace_id, steps in traces.items():
            is_trajectory = False
            for step in steps:
                if step.kind >= WAIT:
                    is_trajectory = True
                if step.state >= ERROR:
                    seen.with_errors.add(trace_id)
                if step.version:
                    version = (OF_AGENT, step.agent or step.origin.service, step.version)
                    seen.versions.setdefault(trace_id, set()).add(version)
            if is_trajectory:
                seen.trajectories.add(trace_id)
        return seen


class SharedReading:
    """Assembly and sampling each follow the journal. The first to reach a record reads it for both."""

    def __init__(self, reader: Reader, on_fault: OnFault, sighted: int) -> None:
        self._reader = reader
        self._on_fault = on_fault
        self._turn = asyncio.Lock()
        # By the record's position.
        self._steps: dict[int, tuple[Traces, int]] = {}
        self._sightings: dict[int, Sighting] = {}
        self._sighted = sighted
        self._assembled = self._ahead_bytes = 0

    async def steps(self, records: list[tuple[Entry, bytes]]) -> Traces:
        traces: Traces = {}
        async with self._turn:
            await in_slices(self._gather_steps(records, traces))
            # After a restart, assembly may begin past records that were read for it.
            while self._steps and (oldest := next(iter(self._steps))) < self._assembled:
                self._ahead_bytes -= self._steps.pop(oldest)[1]
        return traces

    async def sightings(self, records: list[tuple[Entry, bytes]]) -> list[Sighting]:
        found: list[Sighting] = []
        async with self._turn:
            await in_slices(self._gather_sightings(records, found))
            while self._sightings and (oldest := next(iter(self._sightings))) < self._sighted:
                del self._sightings[oldest]
        return found

    def forget(self) -> None:
        self._steps = {}

    def _gather_steps(self, records: list[tuple[Entry, bytes]], traces: Traces) -> Iterator[object]:
        for entry, request in records:
            own, size = self._steps.pop(entry.position, ({}, 0))
            self._ahead_bytes -= size
            if not size:
                yield from read_records(self._reader, [(entry, request)], own, self._on_fault)
                if entry.position >= self._sighted:
                    self._sightings[entry.position] = Sighting.of(own)
            self._assembled = entry.end
            for trace_id, steps in own.items():
                if (earlier := traces.setdefault(trace_id, steps)) is not steps:
                    earlier += steps

    def _gather_sightings(self, records: list[tuple[Entry, bytes]], found: list[Sighting]) -> Iterator[object]:
        for entry, request in records:
            if (sighting := self._sightings.pop(entry.position, None)) is None:
                own: Traces = {}
                yield from read_records(self._reader, [(entry, request)], own, self._on_fault)
                sighting = Sighting.of(own)
                if entry.position >= self._assembled and self._ahead_bytes < _MOST_AHEAD_BYTES:
                    self._steps[entry.position] = own, entry.size
                    self._ahead_bytes += entry.size
            self._sighted = max(self._sighted, entry.end)
            found.append(sighting)
