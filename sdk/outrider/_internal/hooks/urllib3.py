"""urllib3 2, beneath boto3 and requests."""

import sys
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from typing import Any

from outrider._internal.calls.call import ModelCall
from outrider._internal.calls.cutting import SocketCutter
from outrider._internal.calls.outgoing import Outgoing
from outrider._internal.calls.request import HttpRequest
from outrider._internal.faults import Contained
from outrider._internal.hooks.patching import Args, Kwargs, Original, argument, patch_http_library

_sending: ContextVar[ModelCall | None] = ContextVar("outrider_urllib3_call", default=None)


def install() -> None:
    responses = {
        "connectionpool.HTTPConnectionPool._make_request": _make_request,
        "response.HTTPResponse.__init__": _response_created,
        "response.HTTPResponse._raw_read": _raw_read,
        "response.HTTPResponse.read_chunked": _read_chunked,
        "response.HTTPResponse._handle_chunk": _handle_chunk,
        "response.HTTPResponse.release_conn": _release_conn,
        "response.HTTPResponse.close": _close,
    }
    connections = {
        "connection.HTTPConnection._new_conn": _new_conn,
        "connection.HTTPConnection.request": _request,
    }
    patch_http_library("urllib3", responses, connections)


def _make_request(original: Original, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    def describe() -> HttpRequest:
        method, url = argument(args, kwargs, 1, "method"), argument(args, kwargs, 2, "url")
        # Through a forwarding proxy, the pool's host is the proxy's.
        host = pool.host if url.startswith("/") else sys.modules["urllib3"].util.parse_url(url).host
        headers = kwargs.get("headers") or {}
        return HttpRequest(method, host, url, lambda name: _header(headers, name), lambda: kwargs.get("body"))

    def connection_error(reason: str) -> Any:
        return sys.modules["urllib3"].exceptions.NewConnectionError(argument(args, kwargs, 0, "conn"), reason)

    outgoing = Outgoing("urllib3", describe, connection_error)
    call = outgoing.admit()
    with Contained("Amending an HTTP request"):
        if outgoing.headers and "headers" in kwargs:
            headers = sys.modules["urllib3"].HTTPHeaderDict() if kwargs["headers"] is None else kwargs["headers"].copy()
            for name in [name for name in headers if _text(name).lower() in outgoing.headers]:
                del headers[name]
            headers.update(outgoing.headers)
            kwargs = {**kwargs, "headers": headers}
    if call is None:
        return original(*args, **kwargs)
    token = _sending.set(call)
    try:
        with call.guarding():
            return original(*args, **kwargs)
    finally:
        _sending.reset(token)


def _text(value: object) -> str:
    return value.decode("latin-1") if isinstance(value, bytes) else str(value)


def _header(headers: Mapping[Any, Any], name: str) -> str | None:
    return next((_text(value) for key, value in headers.items() if _text(key).lower() == name), None)


def _new_conn(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    opened = original(*args, **kwargs)
    if call := _sending.get():
        try:
            call.attach(lambda: SocketCutter(opened))
        except BaseException:
            opened.close()
            raise
    return opened


def _request(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    if (call := _sending.get()) and (opened := getattr(connection, "sock", None)):
        call.attach(lambda: SocketCutter(opened))
    return original(*args, **kwargs)


def _call_of(response: Any) -> ModelCall | None:
    return getattr(response, "_outrider_call", None)


class _Ending:
    """Dies with its response. In a cycle, that may find its file closed already, and then never calls `close`."""

    def __init__(self, call: ModelCall) -> None:
        self._call = call

    def __del__(self) -> None:
        self._call.finish()


def _response_created(original: Original, response: Any, args: Args, kwargs: Kwargs) -> None:
    # Before the constructor, which may read the whole body.
    if call := _sending.get():
        response._outrider_call, response._outrider_ending = call, _Ending(call)
        call.responded(kwargs.get("status", 0), lambda name: _header(kwargs.get("headers") or {}, name))
    original(*args, **kwargs)


def _raw_read(original: Original, response: Any, args: Args, kwargs: Kwargs) -> Any:
    if (call := _call_of(response)) is None:
        return original(*args, **kwargs)
    try:
        with call.guarding():
            data = original(*args, **kwargs)
            call.received(data)
            if response.isclosed():
                call.reached_end()
            return data
    finally:
        if call.stop:
            response.close()
            response.release_conn()


def _read_chunked(original: Original, response: Any, args: Args, kwargs: Kwargs) -> Any:
    def chunks(call: ModelCall) -> Iterator[bytes]:
        with call.guarding():
            yield from original(*args, **kwargs)
            call.reached_end()

    return chunks(call) if (call := _call_of(response)) else original(*args, **kwargs)


def _handle_chunk(original: Original, response: Any, args: Args, kwargs: Kwargs) -> Any:
    chunk = original(*args, **kwargs)
    if call := _call_of(response):
        call.received(chunk)
    return chunk


def _release_conn(original: Original, response: Any, args: Args, kwargs: Kwargs) -> Any:
    if (call := _call_of(response)) and call.detach() and (connection := response.connection):
        connection.close()
    return original(*args, **kwargs)


def _close(original: Original, response: Any, args: Args, kwargs: Kwargs) -> Any:
    if call := _call_of(response):
        call.finish()
    return original(*args, **kwargs)
