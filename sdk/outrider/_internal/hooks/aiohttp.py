"""aiohttp, beneath the async clients of google-genai and litellm."""

import sys
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

from outrider._internal.calls.call import ModelCall
from outrider._internal.calls.cutting import SocketCutter
from outrider._internal.calls.outgoing import Outgoing
from outrider._internal.calls.request import HttpRequest
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, argument, patch_http_library

_sending: ContextVar[ModelCall | None] = ContextVar("outrider_aiohttp_call", default=None)
_READS = frozenset({"read", "readany", "readchunk", "readexactly", "readline", "readuntil"})
_ITERATORS = frozenset({"iter_any", "iter_chunked", "iter_chunks"})


def install() -> None:
    connections = {"ClientRequest.send": _send, "client_proto.ResponseHandler.connection_lost": _connection_lost}
    patch_http_library("aiohttp", {"ClientSession._request": _request}, connections)


async def _request(original: Original, session: Any, args: Args, kwargs: Kwargs) -> Any:
    def describe() -> HttpRequest:
        url = session._build_url(argument(args, kwargs, 1, "str_or_url"))
        headers = session._prepare_headers(kwargs.get("headers"))
        method, body = argument(args, kwargs, 0, "method"), kwargs.get("json") or kwargs.get("data")
        return HttpRequest(method, url.host or "", url.raw_path, headers.get, lambda: body)

    outgoing = Outgoing("aiohttp", describe, lambda reason: sys.modules["aiohttp"].ClientConnectionError(reason))
    call = await outgoing.admit_async()
    with Contained("Amending an HTTP request"):
        if outgoing.headers:
            headers = sys.modules["multidict"].CIMultiDict(kwargs.get("headers") or ())
            headers.update(outgoing.headers)
            kwargs = {**kwargs, "headers": headers}
    if call is None:
        return await original(*args, **kwargs)
    token = _sending.set(call)
    try:
        with call.guarding():
            response = await original(*args, **kwargs)
    finally:
        _sending.reset(token)
    with Contained("Following a model's response"):
        call.responded(response.status, response.headers.get)
        response.content = _Body(response.content, call)
    return response


def _send(original: Original, request: Any, args: Args, kwargs: Kwargs) -> Any:
    connection = argument(args, kwargs, 0, "conn")
    if (call := _sending.get()) and request.method != "CONNECT" and getattr(connection, "transport", None):
        call.attach(partial(_cutter, connection, call))
    return original(*args, **kwargs)


def _cutter(connection: Any, call: ModelCall) -> SocketCutter:
    protocol = connection.protocol
    keep_out_of_pool = protocol.force_close
    protocol._outrider_call = call

    def release() -> None:
        protocol._outrider_call = None
        # The event loop may not have seen the shutdown yet, and would hand the connection to a neighbour.
        if call.detach():
            keep_out_of_pool()

    connection.add_callback(release)
    return SocketCutter(connection.transport.get_extra_info("socket"))


def _connection_lost(original: Original, protocol: Any, args: Args, kwargs: Kwargs) -> Any:
    # After the session's `close`, the cutter's duplicate of the socket would keep the model generating.
    if call := getattr(protocol, "_outrider_call", None):
        call.detach()
    return original(*args, **kwargs)


class _Body:
    """Stands in for the response's `StreamReader`."""

    def __init__(self, reader: Any, call: ModelCall) -> None:
        self._reader = reader
        self._call = call

    def __getattr__(self, name: str) -> Any:
        if name in _ITERATORS:  # These are built on the reads.
            return partial(getattr(type(self._reader), name), self)
        found = getattr(self._reader, name)
        return partial(self._read, found) if name in _READS else found

    def __aiter__(self) -> Any:
        return type(self._reader).__aiter__(self)

    def __del__(self) -> None:
        self._call.finish()

    def read_nowait(self, n: int = -1) -> bytes:
        data: bytes = self._reader.read_nowait(n)
        self._note(data)
        return data

    def set_exception(self, *args: Any) -> None:
        """How the response tells its reader that it was closed."""
        self._call.finish()
        self._reader.set_exception(*args)

    async def _read(self, read: Callable[..., Awaitable[Any]], *args: Any, **kwargs: Any) -> Any:
        with self._call.guarding():
            result = await read(*args, **kwargs)
            self._note(result[0] if isinstance(result, tuple) else result)
        return result

    def _note(self, data: bytes) -> None:
        self._call.received(data)
        if self._reader.at_eof():
            self._call.reached_end()
