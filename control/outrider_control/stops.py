"""The stops in force, and which of them have not ended their run."""

import time
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass

from outrider._internal.protocol.control_pb2 import StopOrder
from outrider_control.ports import Reading
from outrider_core import catalogue
from outrider_core.assembly.summary import Summary
from outrider_store.orders import Orders, Stop

# As many as an SDK remembers.
_MOST_KNOWN = 10_000
_LONGEST_REASON_SENT = 200
# Seconds. Spans from before a stop may still be in an exporter's queue for the first.
_IN_TRANSIT, _GRACE, _SILENCE = 10, 30, 300


@dataclass(slots=True)
class _Followed:
    labels: tuple[str, str, str]
    ordered_at: float
    heard_at: float


class Stops:
    def __init__(self, orders: Orders, vouched: Container[bytes]) -> None:
        self.known = {stop.trace_id: stop for stop in orders.latest_stops(_MOST_KNOWN)}
        self._vouched = vouched
        self._followed: dict[bytes, _Followed] = {}

    def add(self, stop: Stop) -> bool:
        """Whether it is new."""
        if stop.trace_id in self.known:
            return False
        self.known[stop.trace_id] = stop
        if len(self.known) > _MOST_KNOWN:
            oldest = next(iter(self.known))
            del self.known[oldest]
            self._followed.pop(oldest, None)
        return True

    def as_orders(self) -> list[StopOrder]:
        return [
            StopOrder(trace_id=stop.trace_id, reason=stop.reason[:_LONGEST_REASON_SENT], code=stop.code)
            for stop in self.known.values()
        ]

    def follow(self, stop: Stop, summary: Summary) -> None:
        followed = _Followed((*summary.scope, summary.agent_id), stop.ordered_at, stop.ordered_at)
        self._followed.setdefault(stop.trace_id, followed)

    def note_activity(self, trace_id: bytes) -> None:
        if followed := self._followed.get(trace_id):
            followed.heard_at = time.time()

    def readings(self) -> Iterator[Reading]:
        now, outlived = time.time(), Counter[tuple[str, str, str]]()
        for trace_id, stop in self._followed.items():
            sends_spans = stop.heard_at > max(stop.ordered_at + _IN_TRANSIT, now - _SILENCE)
            outlived[stop.labels] += now > stop.ordered_at + _GRACE and (sends_spans or trace_id in self._vouched)
        return ((catalogue.STOPS_OUTLIVED, labels, count) for labels, count in outlived.items())
