"""gRPC on a private event loop.

grpclib is pure Python. grpcio's C core, with a stream open, skips its fork handlers and shares its poller with the
child, which a library that lives in other people's worker processes cannot have.
"""

import asyncio
import contextvars
import encodings.idna  # noqa: F401 - a fork while another thread imports it would deadlock the child
import selectors
import signal
import socket
import sys
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType
from typing import Any

from grpclib.client import Channel
from grpclib.encoding.base import CodecBase

from outrider._internal.settings import Target

# A sidecar that vanished without closing the connection is noticed within about half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 15, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3, "TCP_USER_TIMEOUT": 30_000}
_CONNECT_SECONDS = 5.0
# Crash reporters and profilers need these in every thread.
_SIGNALS_OF_A_THREAD = ("SIGABRT", "SIGBUS", "SIGFPE", "SIGILL", "SIGPROF", "SIGSEGV")


def _is_finaliser(code: CodeType) -> bool:
    return code.co_name == "__del__" or code is weakref.finalize.__call__.__code__


class PrivateLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        # Unlike epoll, poll keeps no state in the kernel that a forked child would share.
        super().__init__(getattr(selectors, "PollSelector", selectors.SelectSelector)())
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()
        self.set_exception_handler(lambda loop, details: None)  # Callers see and report the failures that matter.

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        # The garbage collector runs here too, and a forgotten model client's finaliser closes it on any running loop.
        # From this thread that comes late, and deafens the application's next connection with the same descriptor.
        if any(_is_finaliser(frame.f_code) for frame, _ in traceback.walk_stack(sys._getframe())):
            coro.close()
            coro = asyncio.sleep(0)
        return super().create_task(coro, **options)

    async def sock_connect(self, sock: socket.socket, address: Any) -> None:
        self._sockets.add(sock)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):
                sock.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
        async with asyncio.timeout(_CONNECT_SECONDS):
            await super().sock_connect(sock, address)

    async def getaddrinfo(self, host: Any, port: Any, **hints: Any) -> Any:
        # The default executor takes no work once the interpreter is exiting, which is when the last spans go.
        return socket.getaddrinfo(host, port, **hints)

    def abandon(self) -> None:
        """In a forked child: lets go of the parent's connections, so that they end when the parent does."""
        for inherited in list(self._sockets):
            inherited.close()
        _abandoned.append(self)


# Kept so that no finaliser runs on a parent's objects.
_abandoned: list[PrivateLoop] = []


class _Bytes(CodecBase):
    __content_subtype__ = "proto"

    def encode(self, message: bytes, message_type: object) -> bytes:
        return message

    def decode(self, data: bytes, message_type: object) -> bytes:
        return data


def open_channel(target: Target) -> Channel:
    """A channel that carries encoded messages. Call it on the loop that will use it."""
    context = None
    if target.tls:
        context = target.tls.ssl_context()
        context.set_alpn_protocols(["h2"])
    return Channel(target.host, target.port, ssl=context, codec=_Bytes())


def start_thread(name: str, work: Callable[[], object]) -> None:
    """Starts a daemon thread that belongs to no run."""
    if sys.is_finalizing():  # Python 3.11 would wait for ever for it to begin.
        return
    with _signals_blocked():
        contextvars.Context().run(threading.Thread(name=name, target=work, daemon=True).start)


@contextmanager
def _signals_blocked() -> Iterator[None]:
    """A new thread inherits this. Otherwise it would take, and die of, a signal that the application has blocked."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    try:
        spared = {getattr(signal, name) for name in _SIGNALS_OF_A_THREAD}
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals() - spared)
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
