"""Makes a sync HTTP/2 connection of httpcore safe to write a reset to, while another thread reads from it."""

import inspect
import selectors
import ssl
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

Result = TypeVar("Result")
# Windows has no poll, and select refuses high descriptors. Epoll would need a descriptor of its own.
_Selector = getattr(selectors, "PollSelector", selectors.SelectSelector)


def guard(connection: Any) -> None:
    with connection._state_lock:
        if isinstance(connection._h2_state, _SharedState):
            return
        connection._h2_state = _SharedState(connection._h2_state)
        stream = connection._network_stream
        socket = stream.get_extra_info("socket")
        if isinstance(socket, ssl.SSLSocket) and type(stream).__name__ == "SyncStream":
            # A twin of the stream keeps the library's own errors.
            twin = type(stream)(_SharedTls(socket))
            stream.read, stream.write = twin.read, twin.write


class _SharedState:
    """h2's state, one call at a time. Unguarded, a reset could lose frames."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self._lock = threading.RLock()

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._state, name)
        return partial(self._call, found) if inspect.ismethod(found) else found

    def _call(self, method: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._lock:
            return method(*args, **kwargs)


class _SharedTls:
    """OpenSSL's state, one call at a time. Unguarded, a write makes a waiting read report the end of the connection."""

    def __init__(self, socket: ssl.SSLSocket) -> None:
        self._socket = socket
        self._lock = threading.RLock()
        self._this_thread = threading.local()

    def settimeout(self, seconds: float | None) -> None:
        self._this_thread.timeout = seconds

    def recv(self, size: int) -> bytes:
        return self._when_ready(partial(self._socket.recv, size))

    def send(self, data: bytes) -> int:
        return self._when_ready(partial(self._socket.send, data))

    def _when_ready(self, attempt: Callable[[], Result]) -> Result:
        timeout, began = self._this_thread.timeout, time.monotonic()
        while True:
            try:
                with self._lock:
                    self._socket.setblocking(False)
                    return attempt()
            except ssl.SSLWantReadError:
                event = selectors.EVENT_READ
            except ssl.SSLWantWriteError:
                event = selectors.EVENT_WRITE
            # A socket closed meanwhile cannot be registered, and the next attempt says so.
            with _Selector() as selector, suppress(ValueError):
                selector.register(self._socket, event)
                if not selector.select(None if timeout is None else began + timeout - time.monotonic()):
                    raise TimeoutError("timed out")
