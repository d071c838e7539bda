"""The stops in force, and which of them have not ended their run."""

from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from outrider._internal.protocol.control_pb2 import StopOrder
from outrider_control.results import Result
from outrider_control.storage import Backlog
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.run import Run
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.unfinished import unfinished_services
from outrider_core.catalogue import Reading
from outrider_store.orders import PENDING, Orders, Stop

# As many as an SDK remembers.
MOST_KNOWN = 10_000
_LONGEST_REASON_SENT = 256
# Seconds. Spans from before a stop may still be in an exporter's queue for the first.
_IN_TRANSIT, _GRACE, _SILENCE = 10, 30, 300


@dataclass(slots=True)
class _Followed:
    labels: tuple[str, str, str]
    ordered_at: float
    heard_at: float


def as_order(stop: Stop, number: int = 0) -> StopOrder:
    return StopOrder(order=number, trace_id=stop.trace_id, reason=stop.reason[:_LONGEST_REASON_SENT], code=stop.code)


class Stops:
    def __init__(self, orders: Orders, vouched: Container[bytes], counts_here: Callable[[bytes], bool]) -> None:
        """`counts_here` says of a trajectory whether this replica is the one to show it in a gauge."""
        self.known: dict[bytes, Stop] = {}
        self._vouched = vouched
        self._counts_here = counts_here
        self._followed: dict[bytes, _Followed] = {}
        self._backlog = Backlog[bytes, Stop](lambda stops: orders.save_stops(stops.values()))
        self.save = self._backlog.save

    def add(self, stop: Stop) -> bool:
        """Whether it is new."""
        if stop.trace_id in self.known:
            return False
        self._put(stop)
        self._forget_the_oldest()
        return True

    def take(self, stored: Iterable[Stop], active: Mapping[bytes, tuple[str, str, str]]) -> list[Stop]:
        """Returns those that are new. `active` has the scope and the agent of the ones that have not ended."""
        new = [stop for stop in stored if self.known.setdefault(stop.trace_id, stop) is stop]
        for trace_id, labels in active.items():
            if stop := self.known.get(trace_id):
                self._followed.setdefault(trace_id, _Followed(labels, stop.ordered_at, stop.ordered_at))
        self._forget_the_oldest()
        return new

    def _forget_the_oldest(self) -> None:
        while len(self.known) > MOST_KNOWN:
            oldest = next(iter(self.known))
            del self.known[oldest]
            self._followed.pop(oldest, None)

    def _put(self, stop: Stop) -> None:
        self.known[stop.trace_id] = self._backlog.unsaved[stop.trace_id] = stop

    def note_acknowledged(self, trace_id: bytes) -> None:
        if (stop := self.known.get(trace_id)) and not stop.acknowledged_at:
            self._put(replace(stop, acknowledged_at=time.time()))

    def note_result(self, trace_id: bytes, result: Result) -> None:
        """That a repeat found the run gone does not replace what came of the stop."""
        if (stop := self.known.get(trace_id)) and (result is not Result.NO_TARGET or stop.result == PENDING):
            self._put(replace(stop, result=str(result)))

    def follow(self, stop: Stop, summary: Summary) -> None:
        followed = _Followed((*summary.scope, summary.agent_id), stop.ordered_at, stop.ordered_at)
        self._followed.setdefault(stop.trace_id, followed)

    def note_activity(self, run: Run) -> None:
        if followed := self._followed.get(run.id):
            followed.heard_at = time.time() if unfinished_services(run.trajectory) else followed.ordered_at

    def readings(self) -> Iterator[Reading]:
        now, outlived = time.time(), Counter[tuple[str, str, str]]()
        for trace_id, stop in self._followed.items():
            sends_spans = stop.heard_at > max(stop.ordered_at + _IN_TRANSIT, now - _SILENCE)
            lives = now > stop.ordered_at + _GRACE and (sends_spans or trace_id in self._vouched)
            outlived[stop.labels] += lives and self._counts_here(trace_id)
        return ((catalogue.STOPS_OUTLIVED, labels, count) for labels, count in outlived.items())
