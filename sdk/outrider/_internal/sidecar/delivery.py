"""Gets finished spans to the sidecar within a moment, and holds a bounded backlog while it is away.

OpenTelemetry's batch processor would wait five seconds, drop what it cannot send, and hold up an exit for ten.
"""

import queue
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from typing import NoReturn

from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import ReadableSpan

from outrider._internal.faults import Contained, rearm_warning, warn_once
from outrider._internal.settings import Target
from outrider._internal.sidecar import own_exporters
from outrider._internal.sidecar.otlp import Rejected, TooLarge, sender_for
from outrider._internal.sidecar.rpc import start_thread
from outrider._internal.signals import Signal

MAX_QUEUED_SPANS = 8_192
MAX_BACKLOG_BYTES = 32 * 2**20
_SPANS_PER_REQUEST = 256
_MAX_REQUEST_BYTES = 3 * 2**20
_GATHER_SECONDS = 0.1
_LONGEST_RETRY_SECONDS = 2.0


class Delivery:
    def __init__(self, target: Target, provider: object, *, always: bool) -> None:
        """Unless `always`, an exporter of the application's to the same target is flushed instead."""
        self._target = target
        self._provider = provider
        self._always = always
        self._sender = sender_for(target)
        self._spans: deque[ReadableSpan] = deque(maxlen=MAX_QUEUED_SPANS)
        self._own: deque[ReadableSpan] = deque(maxlen=MAX_QUEUED_SPANS)
        self._backlog: deque[bytes] = deque()
        self._has_agent_work = False
        # `None` wakes the thread; a signal asks it to send now. This queue is safe to use from a finaliser.
        self._calls: queue.SimpleQueue[Signal | None] = queue.SimpleQueue()
        self._is_awake = False
        self._unstarted = threading.Lock()
        # Whether a flush has timed out, with no success since.
        self.is_stalled = False
        self._was_rejected = False

    def after_fork(self) -> "Delivery":
        self._sender.abandon()
        return Delivery(self._target, self._provider, always=self._always)

    def add(self, span: ReadableSpan, is_agent_work: bool) -> None:
        if len(self._spans) == MAX_QUEUED_SPANS:
            self._warn_of_loss()
        self._spans.append(span)
        self._has_agent_work |= is_agent_work
        self._wake()

    def add_own(self, span: ReadableSpan) -> None:
        """For a span that the application's exporters never see."""
        self._own.append(span)
        self._wake()

    def _wake(self) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._calls.put(None)
            self.start()

    def start(self) -> None:
        if self._unstarted.acquire(blocking=False):
            start_thread("outrider-delivery", self._work)

    def flush(self, timeout: float) -> bool:
        """Whether all was delivered. A refused connection answers at once."""
        if not self._unstarted.locked():
            return True
        attempted = Signal()
        self._calls.put(attempted)
        if not attempted.wait(timeout):
            self.is_stalled = True
        return attempted.is_set and not self._backlog and not self._was_rejected

    def _work(self) -> NoReturn:
        pause = _GATHER_SECONDS
        while True:
            flush = None if self._backlog else self._calls.get()
            if flush is None:
                with suppress(queue.Empty):
                    while (flush := self._calls.get(timeout=pause)) is None:
                        pass
            self._is_awake = False
            with Contained("Delivering spans"):
                self._take_spans()
                self._send_backlog()
            pause = min(2 * pause, _LONGEST_RETRY_SECONDS) if self._backlog else _GATHER_SECONDS
            if flush:
                flush.set()

    def _take_spans(self) -> None:
        has_agent_work, self._has_agent_work = self._has_agent_work, False
        spans = [self._spans.popleft() for _ in range(len(self._spans))]
        if not self._always and (processors := own_exporters.exporting_to(self._target, self._provider)):
            for processor in processors if has_agent_work else ():
                processor.force_flush()
            spans = []
        spans += [self._own.popleft() for _ in range(len(self._own))]
        for offset in range(0, len(spans), _SPANS_PER_REQUEST):
            self._backlog.extend(_encode(spans[offset : offset + _SPANS_PER_REQUEST]))
        excess = sum(map(len, self._backlog)) - MAX_BACKLOG_BYTES
        while excess > 0:
            excess -= len(self._backlog.popleft())
            self._warn_of_loss()

    def _send_backlog(self) -> None:
        while self._backlog:
            try:
                self._sender.send(self._backlog[0])
                self._was_rejected = False
            except Rejected as refusal:
                if isinstance(refusal, TooLarge) and (halves := _halves(self._backlog[0])):
                    self._backlog[0] = halves[1]
                    self._backlog.appendleft(halves[0])
                    continue
                self._was_rejected = True
                warn_once("rejected", f"{self._target} rejected spans: {refusal}. See OUTRIDER_INGEST_TOKEN.")
            except Exception as error:
                warn_once("delivery", f"cannot send spans to {self._target}: {error!r}. Keeping them and trying again.")
                return
            self._backlog.popleft()
            self.is_stalled = False
            rearm_warning("delivery")

    def _warn_of_loss(self) -> None:
        warn_once("loss", f"more spans are waiting for {self._target} than can be kept; dropping the oldest.")


def _halves(request: bytes) -> list[bytes]:
    """None of a single span."""
    halves = [ExportTraceServiceRequest.FromString(request) for _ in range(2)]
    firsts, seconds = ([scope.spans for one in half.resource_spans for scope in one.scope_spans] for half in halves)
    if not (wanted := sum(map(len, firsts)) // 2):
        return []
    for first, second in zip(firsts, seconds, strict=True):
        del first[wanted:], second[:wanted]
        wanted -= len(first)
    return [half.SerializeToString() for half in halves]


def _encode(spans: list[ReadableSpan]) -> Iterator[bytes]:
    """Halves a batch that is too big, or that holds a span that cannot be encoded."""
    request = None
    with Contained("Encoding a span"):
        request = encode_spans(spans).SerializeToString()
    if len(spans) > 1 and (request is None or len(request) > _MAX_REQUEST_BYTES):
        yield from _encode(spans[: len(spans) // 2])
        yield from _encode(spans[len(spans) // 2 :])
    elif request:
        yield request
