"""One model call in flight: its span, its response so far, and the means to cut it."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from opentelemetry import trace

from outrider._internal import attributes, enforcement
from outrider._internal.calls.cutting import Cutter
from outrider._internal.calls.request import ModelRequest
from outrider._internal.calls.response import ModelResponse
from outrider._internal.faults import Contained, warn_once
from outrider._internal.hooks.patching import report_cannot_cut
from outrider._internal.runs import CannotCut, Stop
from outrider._internal.signals import Signal
from outrider._internal.state import sdk
from outrider._internal.whereabouts import Identity, Place

# Each is called, in the caller's context, when a model begins a successful answer.
on_answer: list[Callable[[], None]] = []
_reading = Contained("Reading a model's response")


class ModelCall:
    def __init__(self, library: str, request: ModelRequest, parent: Place, identity: Identity) -> None:
        self._library = library
        self._parent = parent
        values = identity.as_attributes() | attributes.bands_attribute(sdk.settings.grade_bands)
        with Contained("Reading a model request"):
            values |= request.as_attributes()
        name = f"{request.operation} {request.model or ''}".strip()
        self.span = sdk.tracer.start_span(name, parent.context, trace.SpanKind.CLIENT, values)
        self.place = Place.of(trace.set_span_in_context(self.span, parent.context))
        self._trace_ids = {*self.place.trace_ids, *parent.trace_ids}
        # Held while cutting, so that a connection is never cut once it has gone back to its pool.
        self._lock = threading.RLock()
        self._cutter: Cutter | None = None
        self._had_connection = False
        self._response: ModelResponse | None = None
        self._http_error: str | None = None
        self._is_finished = False
        self.stop: Stop | None = None
        sdk.runs.watch(self._trace_ids, self)

    def interrupt(self, stop: Stop) -> Signal | CannotCut | None:
        with self._lock:
            if self._is_finished or self.stop:
                return None
            self.stop = stop
            if self._cutter:
                return self._cutter.cut()
            # With no connection yet, the call is refused when it gets one.
            return CannotCut(self._library) if self._library in sdk.cannot_cut else None

    def resume(self, note: str) -> bool:
        return False

    def attach(self, make_cutter: Callable[[], Cutter]) -> None:
        """The call has a connection. Raises `Stopped` if the stop came while it was waiting for one."""
        with self._lock:
            self.detach()
            self._had_connection = True
            try:
                self._cutter = make_cutter()
            except OSError as error:
                warn_once("descriptor", f"a stop cannot cut a model call in flight: {error}")
            except Exception as error:
                report_cannot_cut(self._library, str(error))
        self.raise_if_stopped()

    def detach(self) -> bool:
        """Call this before the connection returns to its pool. True if it was cut and must not be used again."""
        with self._lock:
            cutter, self._cutter = self._cutter, None
            if cutter:
                cutter.release()
            return self.stop is not None

    def responded(self, status: int, header: Callable[[str], str | None]) -> None:
        with _reading:
            if not self._had_connection:
                report_cannot_cut(self._library, "a model call went out on a connection that the SDK never saw")
            if status >= 400:
                self._http_error = str(status)
                return
            self._response = ModelResponse(header)
            for notify in on_answer:
                notify()

    def received(self, data: bytes) -> None:
        if self._response and data:
            response, self._response = self._response, None
            with _reading:  # After a fault the rest of the body is left unread.
                response.feed(data)
                self._response = response
        self.raise_if_stopped()

    def reached_end(self) -> None:
        """A cut connection can look like the end of the body."""
        self.finish(reached_end=True)
        self.raise_if_stopped()

    def raise_if_stopped(self) -> None:
        if self.stop:
            self.finish()
            enforcement.raise_stop(self.stop, self._parent)

    @contextmanager
    def guarding(self) -> Iterator[None]:
        """Around the library's I/O. Whatever error a cut causes there becomes `Stopped`."""
        try:
            yield
        except BaseException as error:
            self.finish(error)
            if isinstance(error, Exception):
                self.raise_if_stopped()
            raise

    def finish(self, error: BaseException | None = None, *, reached_end: bool = False) -> None:
        with self._lock:
            if self._is_finished:
                return
            self._is_finished = True
            was_stopped = self.detach()
        sdk.runs.unwatch(self._trace_ids, self)
        with _reading:
            if self._response:
                self.span.set_attributes(self._response.finish(reached_end and not was_stopped))
        with Contained("Ending a model call's span"):
            if was_stopped:
                self.span.set_attribute(attributes.STOPPED, True)
            else:
                self._record_failure(error)
            self.span.end()

    def _record_failure(self, error: BaseException | None) -> None:
        error_type = self._http_error or (self._response and self._response.error_type)
        if error and not isinstance(error, GeneratorExit | asyncio.CancelledError):
            error_type = type(error).__name__
        if error_type:
            self.span.set_attribute(attributes.ERROR_TYPE, error_type)
            self.span.set_status(trace.StatusCode.ERROR, error_type)
