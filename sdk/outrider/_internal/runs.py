"""Which traces this process has open, which are stopped, and who must hear of a stop. No I/O."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Protocol

from opentelemetry.sdk.trace import Span
from opentelemetry.trace import format_trace_id

from outrider._internal.attributes import Attributes
from outrider._internal.signals import Signal
from outrider._internal.stopped import Stopped

REMEMBERED_STOPS = 10_000


@dataclass
class Stop:
    trace_id: int
    reason: str
    code: str
    # Whether the message step has been recorded.
    announced: bool = False

    def exception(self) -> Stopped:
        return Stopped(self.reason, self.code, format_trace_id(self.trace_id))


@dataclass(frozen=True)
class CannotCut:
    """A call of this library runs on until its answer comes."""

    library: str


class Watcher(Protocol):
    """A model call in flight, or a wait for a person."""

    def interrupt(self, stop: Stop) -> Signal | CannotCut | None:
        """Ends the work without blocking. Where that takes a moment, the signal tells when it is done."""

    def resume(self, note: str) -> bool:
        """Whether this was waiting for a note."""


@dataclass(slots=True)
class Run:
    """This process's share of one trace."""

    # Weak, so that a span that its instrumentor forgot to end does not keep the run alive for ever.
    spans: dict[int, weakref.ref[Span]] = field(default_factory=dict)
    unreported: dict[int, weakref.ref[Span]] = field(default_factory=dict)
    # Open spans that `Stopped` is passing through.
    unwinding: set[int] = field(default_factory=set)
    # Open spans in which a model call was refused before it was sent, and the attributes that say so.
    around_refusal: dict[int, Attributes] = field(default_factory=dict)
    # Open spans in which a model call was sent for a verdict, and whether that call had usage.
    around_check: dict[int, bool] = field(default_factory=dict)
    is_agent_work: bool = False
    block_announced: bool = False


@dataclass
class Changes:
    joined: list[int] = field(default_factory=list)
    left: list[int] = field(default_factory=list)
    started: list[Span] = field(default_factory=list)


class Runs:
    def __init__(self, stops: Iterable[Stop] = ()) -> None:
        # Reentrant: the garbage collector may end a span at any point.
        self._shared_lock = threading.RLock()
        self._open: dict[int, Run] = {}
        self._stops = {stop.trace_id: stop for stop in stops}
        self._watchers: dict[int, set[Watcher]] = {}
        self._on_change: Callable[[], None] | None = None
        self._changed: set[int] = set()
        self._reported: set[int] = set()

    @property
    def _lock(self) -> "threading.RLock":
        # The last finalisers run alone, and a daemon thread may have died with the lock.
        return threading.RLock() if sys.is_finalizing() else self._shared_lock

    def after_fork(self) -> "Runs":
        """The child keeps the stops. Open spans and calls are the parent's, and the lock may be held."""
        return Runs(self._stops.values())

    def get(self, trace_id: int) -> Run | None:
        return self._open.get(trace_id)

    def span_started(self, span: Span, is_agent_work: bool) -> None:
        ids = span.get_span_context()
        with self._lock:
            run = self._open.get(ids.trace_id) or self._open.setdefault(ids.trace_id, Run())
            run.spans[ids.span_id] = run.unreported[ids.span_id] = weakref.ref(span)
            run.is_agent_work |= is_agent_work
            if run.is_agent_work:
                self._note_change(ids.trace_id)

    def span_ended(self, trace_id: int, span_id: int) -> None:
        with self._lock:
            if (run := self._open.get(trace_id)) is None:
                return
            run.spans.pop(span_id, None)
            run.unreported.pop(span_id, None)
            run.unwinding.discard(span_id)
            run.around_refusal.pop(span_id, None)
            run.around_check.pop(span_id, None)
            if not run.spans:
                self._open.pop(trace_id, None)
                if trace_id in self._reported:
                    self._note_change(trace_id)
                else:
                    self._changed.discard(trace_id)

    def forget_lost_spans(self) -> None:
        for trace_id, run in self._open.copy().items():
            for span_id, reference in run.spans.copy().items():
                if reference() is None:
                    self.span_ended(trace_id, span_id)

    def lineage(self, trace_id: int, span_id: int) -> Iterator[Span]:
        """That span and its ancestors, as far as they are open in this process."""
        spans = run.spans if (run := self._open.get(trace_id)) else {}
        for _ in range(len(spans)):
            if (reference := spans.get(span_id)) is None or (span := reference()) is None:
                return
            yield span
            span_id = span.parent.span_id if span.parent else 0

    def stop_of(self, trace_id: int) -> Stop | None:
        return self._stops.get(trace_id)

    def is_active(self, trace_id: int) -> bool:
        return trace_id in self._open or trace_id in self._watchers

    def stop(self, stop: Stop) -> list[Signal | CannotCut]:
        """Remembers the stop and interrupts the trace's work. Says what is not cut yet."""
        with self._lock:
            stop = self._stops.setdefault(stop.trace_id, stop)
            if len(self._stops) > REMEMBERED_STOPS:
                del self._stops[next((old for old in self._stops if not self.is_active(old)), stop.trace_id)]
            watchers = list(self._watchers.get(stop.trace_id, ()))
        return [outcome for watcher in watchers if (outcome := watcher.interrupt(stop))]

    def resume(self, trace_id: int, note: str) -> bool:
        with self._lock:
            watchers = list(self._watchers.get(trace_id, ()))
        resumed = [watcher for watcher in watchers if watcher.resume(note)]
        return bool(resumed)

    def claim_announcement(self, stop: Stop) -> bool:
        with self._lock:
            is_first, stop.announced = not stop.announced, True
        return is_first

    def watch(self, trace_ids: Iterable[int], watcher: Watcher) -> None:
        for trace_id in trace_ids:
            with self._lock:
                self._watchers.setdefault(trace_id, set()).add(watcher)
            if stop := self.stop_of(trace_id):
                watcher.interrupt(stop)

    def unwatch(self, trace_ids: Iterable[int], watcher: Watcher) -> None:
        with self._lock:
            for trace_id in trace_ids:
                watchers = self._watchers.get(trace_id, set())
                watchers.discard(watcher)
                if not watchers:
                    self._watchers.pop(trace_id, None)

    def report_to(self, on_change: Callable[[], None] | None) -> None:
        """Begins a new stream, to which all that is open is news. With `None`, changes are not collected."""
        with self._lock:
            self._on_change, self._changed, self._reported = on_change, set(), set()
            for trace_id, run in self._open.copy().items():
                if run.is_agent_work:
                    run.unreported = run.spans.copy()
                    self._note_change(trace_id)

    def take_changes(self) -> Changes:
        changes = Changes()
        with self._lock:
            changed, self._changed = self._changed, set()
            for trace_id in changed:
                run = self._open.get(trace_id)
                if run and run.is_agent_work:
                    unreported, run.unreported = run.unreported, {}
                    changes.started += [span for reference in unreported.values() if (span := reference())]
                    if trace_id not in self._reported:
                        self._reported.add(trace_id)
                        changes.joined.append(trace_id)
                elif trace_id in self._reported:
                    self._reported.remove(trace_id)
                    changes.left.append(trace_id)
        return changes

    def _note_change(self, trace_id: int) -> None:
        if self._on_change:
            self._changed.add(trace_id)
            self._on_change()
