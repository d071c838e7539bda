"""A trajectory's steps as numbered events. They are derived on request; the order of saving fixes their numbers."""

from collections.abc import Iterable, Iterator
from typing import Any

from outrider_core.step import NODE, Step
from outrider_core.view import kind_of, status_of, timestamp


class EventLog:
    def __init__(self, trace_id: bytes) -> None:
        self._trace_id = trace_id.hex()
        self._seq = 0
        self._started: set[bytes] = set()
        self._ended: set[bytes] = set()

    def extend(self, segment: Iterable[Step]) -> Iterator[dict[str, Any]]:
        """The events of the next stored segment."""
        moments = []
        for step in segment:
            if step.kind < NODE:
                continue
            if step.id not in self._started:
                self._started.add(step.id)
                moments.append((step.start, False, step))
            if step.end and step.id not in self._ended:
                self._ended.add(step.id)
                moments.append((step.end, True, step))
        for time, ended, step in sorted(moments, key=lambda moment: moment[:2]):
            self._seq += 1
            yield {
                "seq": self._seq,
                "type": "ended" if ended else "started",
                "time": timestamp(time),
                "trace_id": self._trace_id,
                "span_id": step.id.hex(),
                "parent_id": step.parent.hex() or None,
                "kind": kind_of(step),
                "name": step.name,
                "status": status_of(step) if ended else "running",
            }
