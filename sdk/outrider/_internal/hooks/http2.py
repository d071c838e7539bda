"""HTTP/2 in httpcore. Neighbours share the connection, so a cut resets one stream and leaves the socket alone."""

import asyncio
import contextvars
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from h2.errors import ErrorCodes
from h2.events import StreamReset
from h2.exceptions import ProtocolError

from outrider._internal.calls.call import ModelCall
from outrider._internal.faults import Contained
from outrider._internal.hooks import shared_connection
from outrider._internal.hooks.patching import Args, Kwargs, Original, Wrapper, argument
from outrider._internal.sidecar.rpc import start_thread
from outrider._internal.signals import Signal, running_loop

CALL_EXTENSION = "outrider.call"
_PING_SECONDS = 0.01
_SPARE_PINGS = 30
_LATE_PING_SECONDS = 0.25
_HAND_OVER_SECONDS = 0.002
_PING = b"outrider"
_tasks: set[asyncio.Task[None]] = set()


def call_of(args: Args, kwargs: Kwargs) -> ModelCall | None:
    """From the arguments of a connection's method."""
    call: ModelCall | None = getattr(argument(args, kwargs, 0, "request"), "extensions", {}).get(CALL_EXTENSION)
    return call


class _StreamCutter:
    def __init__(self, connection: Any, request: Any, stream_id: int, call: ModelCall) -> None:
        self.call = call
        self.is_awaited = False
        self._connection = connection
        self._request = request
        self._stream_id = stream_id
        self._state, self._events = connection._h2_state, connection._events
        self._write = connection._write_outgoing_data
        self._reset_sent = Signal()
        self._is_reset = False
        vars(connection).setdefault("_outrider_cutters", {})[stream_id] = self

    def release(self) -> None:
        pass

    def _pings(self) -> Iterator[float]:
        """The caller is blocked in a read, or queues behind neighbours that are. Each answered ping moves one on."""
        for _ in range(len(self._events) + _SPARE_PINGS):
            yield _PING_SECONDS
            if self._stream_id not in self._events:
                return
        # A slow network answers late, or all of them in one read.
        while self.is_awaited:
            yield _LATE_PING_SECONDS

    def _queue_frames(self) -> None:
        # Either side may have closed the stream or the connection by now.
        with suppress(ProtocolError):
            if not self._is_reset:
                self._is_reset = True
                self._state.reset_stream(self._stream_id, ErrorCodes.CANCEL)
        with suppress(ProtocolError):
            if (events := self._events.get(self._stream_id)) is not None:
                events.append(_reset_event(self._stream_id))
                self._state.ping(_PING)


class _ThreadCutter(_StreamCutter):
    def __init__(self, connection: Any, request: Any, stream_id: int, call: ModelCall) -> None:
        shared_connection.guard(connection)
        super().__init__(connection, request, stream_id, call)

    def cut(self) -> Signal:
        start_thread("outrider-reset", self._reset_and_wake)
        return self._reset_sent

    def reset(self) -> None:
        with suppress(Exception):  # A connection that cannot be written to is as good as cut.
            self._queue_frames()
            self._write(self._request)
        self._reset_sent.set()

    def _reset_and_wake(self) -> None:
        waking = vars(self._connection).setdefault("_outrider_waking", set())
        waking.add(self)
        for pause in self._pings():
            self.reset()
            time.sleep(pause)
        waking.discard(self)


class _TaskCutter(_StreamCutter):
    def __init__(self, connection: Any, request: Any, stream_id: int, call: ModelCall) -> None:
        super().__init__(connection, request, stream_id, call)
        self._loop = running_loop()

    def cut(self) -> Signal | None:
        if self._loop is None or self._loop.is_closed():
            return None
        self._loop.call_soon_threadsafe(self._start_task, context=contextvars.Context())
        return self._reset_sent

    async def reset(self) -> None:
        with suppress(Exception):
            self._queue_frames()
            await self._write(self._request)
        self._reset_sent.set()

    def _start_task(self) -> None:
        task = asyncio.create_task(self._reset_and_wake())
        _tasks.add(task)
        task.add_done_callback(_tasks.discard)

    async def _reset_and_wake(self) -> None:
        for pause in self._pings():
            await self.reset()
            await asyncio.sleep(pause)


def _reset_event(stream_id: int) -> StreamReset:
    event = StreamReset.__new__(StreamReset)  # The constructor differs between versions of h2.
    event.stream_id, event.error_code, event.remote_reset = stream_id, ErrorCodes.CANCEL, False
    return event


def _send_request_body(
    cutter: type[_ThreadCutter | _TaskCutter], original: Original, connection: Any, args: Args, kwargs: Kwargs
) -> Any:
    # No earlier: until the headers are out, httpcore may give the same stream id to a neighbour.
    if call := call_of(args, kwargs):
        request, stream_id = argument(args, kwargs, 0, "request"), argument(args, kwargs, 1, "stream_id")
        call.attach(lambda: cutter(connection, request, stream_id, call))
    return original(*args, **kwargs)


@contextmanager
def _awaiting(connection: Any, args: Args, kwargs: Kwargs) -> Iterator[None]:
    cutter = vars(connection).get("_outrider_cutters", {}).get(argument(args, kwargs, 1, "stream_id"))
    if cutter is None:
        yield
        return
    cutter.is_awaited = True
    try:
        cutter.call.raise_if_stopped()
        yield
    finally:
        cutter.is_awaited = False


def _wait(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    with _awaiting(connection, args, kwargs):
        return original(*args, **kwargs)


async def _wait_async(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    with _awaiting(connection, args, kwargs):
        return await original(*args, **kwargs)


def _receive_events(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    # An upload that waits for flow control overlooks its stream's reset, and no window opens after one.
    if call := call_of(args, kwargs):
        call.raise_if_stopped()
    return original(*args, **kwargs)


def _write_outgoing_data(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> None:
    original(*args, **kwargs)
    # A reader gets here between two reads. Thread locks are unfair: without a pause it would keep the stopped one out.
    if vars(connection).get("_outrider_waking"):
        time.sleep(_HAND_OVER_SECONDS)


def _cutter_if_stopped(connection: Any, args: Args, kwargs: Kwargs) -> Any:
    """The caller can notice a stop before the reset has gone out, and httpcore itself never sends one."""
    with Contained("Releasing an HTTP/2 stream"):
        cutter = vars(connection).get("_outrider_cutters", {}).pop(argument(args, kwargs, 0, "stream_id"), None)
        if cutter and cutter.call.detach():
            return cutter
    return None


def _response_closed(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> None:
    if cutter := _cutter_if_stopped(connection, args, kwargs):
        cutter.reset()
    original(*args, **kwargs)


async def _response_closed_async(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> None:
    try:
        if cutter := _cutter_if_stopped(connection, args, kwargs):
            await cutter.reset()
    finally:
        await original(*args, **kwargs)


WRAPPERS: dict[str, Wrapper] = {
    "HTTP2Connection._send_request_body": partial(_send_request_body, _ThreadCutter),
    "HTTP2Connection._wait_for_outgoing_flow": _wait,
    "HTTP2Connection._receive_stream_event": _wait,
    "HTTP2Connection._receive_events": _receive_events,
    "HTTP2Connection._response_closed": _response_closed,
    "HTTP2Connection._write_outgoing_data": _write_outgoing_data,
    "AsyncHTTP2Connection._send_request_body": partial(_send_request_body, _TaskCutter),
    "AsyncHTTP2Connection._wait_for_outgoing_flow": _wait_async,
    "AsyncHTTP2Connection._receive_stream_event": _wait_async,
    "AsyncHTTP2Connection._receive_events": _receive_events,
    "AsyncHTTP2Connection._response_closed": _response_closed_async,
}
