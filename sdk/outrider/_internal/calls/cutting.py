"""Ways of ending a call from another thread."""

import socket
from contextlib import suppress
from typing import Protocol

from outrider._internal.signals import Signal


class Cutter(Protocol):
    def cut(self) -> Signal | None:
        """Never blocks. A signal means that the cut is still under way."""

    def release(self) -> None: ...


class HasDescriptor(Protocol):
    def fileno(self) -> int: ...


class SocketCutter:
    """Shuts an HTTP/1.1 connection down, which both tells the server and wakes the reader. Closing does neither."""

    def __init__(self, connection: HasDescriptor) -> None:
        # A duplicate goes beneath TLS, and cannot come to mean a neighbour's connection once the original is closed.
        # The flag keeps Python from applying a default timeout, which would change the original's blocking mode.
        kind = socket.SOCK_STREAM | getattr(socket, "SOCK_NONBLOCK", 0)
        self._socket = socket.socket(type=kind, fileno=socket.dup(connection.fileno()))

    def cut(self) -> None:
        with suppress(OSError):  # Disconnected already.
            self._socket.shutdown(socket.SHUT_RDWR)

    def release(self) -> None:
        self._socket.close()
