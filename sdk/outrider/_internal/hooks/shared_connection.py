"""Makes a sync HTTP/2 connection of httpcore safe to write a reset to, while another thread reads from it."""

import inspect
import selectors
import ssl
import sys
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
        kind = type(stream).__name__
        if isinstance(socket, ssl.SSLSocket) and kind in ("SyncStream", "TLSinTLSStream"):
            shared = _SharedTls(socket) if kind == "SyncStream" else _SharedInnerTls(socket, stream)
            # A twin of the stream keeps the library's own errors.
            twin = sys.modules[type(stream).__module__].SyncStream(shared)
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


class _SharedInnerTls(_SharedTls):
    """The provider's TLS inside that of an `https://` proxy. httpcore lets in one reader and one writer at a time."""

    def __init__(self, socket: ssl.SSLSocket, stream: Any) -> None:
        super().__init__(socket)
        self._inner: ssl.SSLObject = stream.ssl_obj
        self._incoming: ssl.MemoryBIO = stream._incoming
        self._outgoing: ssl.MemoryBIO = stream._outgoing

    def recv(self, size: int) -> bytes:
        while True:
            with self._lock, suppress(ssl.SSLWantReadError):
                return self._inner.read(size)
            records = super().recv(size)
            with self._lock:
                if records:
                    self._incoming.write(records)
                else:
                    self._incoming.write_eof()

    def send(self, data: bytes) -> int:
        with self._lock:
            taken, records = self._inner.write(data), self._outgoing.read()
        while records:
            records = records[super().send(records) :]
        return taken
