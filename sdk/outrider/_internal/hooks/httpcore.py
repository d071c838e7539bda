"""httpcore and httpcore2, beneath httpx: the openai, anthropic, google-genai and litellm clients."""

import sys
from collections.abc import AsyncIterator, Callable, Iterator
from functools import partial
from typing import Any

from outrider._internal.calls.call import ModelCall
from outrider._internal.calls.cutting import SocketCutter
from outrider._internal.calls.outgoing import Outgoing
from outrider._internal.calls.request import HttpRequest
from outrider._internal.faults import Contained
from outrider._internal.hooks import http2
from outrider._internal.hooks.http2 import CALL_EXTENSION, call_of
from outrider._internal.hooks.patching import Args, Kwargs, Original, argument, patch_http_library


def install() -> None:
    for library in ("httpcore", "httpcore2"):
        pools = {
            "ConnectionPool.handle_request": partial(_handle_request, library),
            "AsyncConnectionPool.handle_async_request": partial(_handle_async_request, library),
        }
        connections = {
            "HTTP11Connection._send_request_headers": _send_request_headers,
            "HTTP11Connection._receive_response_headers": _receive_response_headers,
            "HTTP11Connection._response_closed": _response_closed,
            "HTTP11Connection.close": _close,
            "AsyncHTTP11Connection._send_request_headers": _send_request_headers,
            "AsyncHTTP11Connection._receive_response_headers": _receive_response_headers_async,
            "AsyncHTTP11Connection._response_closed": _response_closed,
            "AsyncHTTP11Connection.aclose": _close,
        }
        patch_http_library(library, pools, connections, http2.WRAPPERS)


def _handle_request(library: str, original: Original, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    request = argument(args, kwargs, 0, "request")
    outgoing = _inspect(library, request)
    call = outgoing.admit()
    _amend(request, outgoing.headers, call)
    if call is None:
        return original(*args, **kwargs)
    with call.guarding():
        return _follow(original(*args, **kwargs), call, _Body)


async def _handle_async_request(library: str, original: Original, pool: Any, args: Args, kwargs: Kwargs) -> Any:
    request = argument(args, kwargs, 0, "request")
    outgoing = _inspect(library, request)
    call = await outgoing.admit_async()
    _amend(request, outgoing.headers, call)
    if call is None:
        return await original(*args, **kwargs)
    with call.guarding():
        return _follow(await original(*args, **kwargs), call, _AsyncBody)


def _inspect(library: str, request: Any) -> Outgoing:
    def body() -> bytes | None:
        # Any other stream can be read only once.
        return b"".join(request.stream) if type(request.stream).__name__ == "ByteStream" else None

    def describe() -> HttpRequest:
        host, target = request.url.host.decode("latin-1"), request.url.target.decode("latin-1")
        return HttpRequest(request.method.decode(), host, target, partial(_header, request.headers), body)

    return Outgoing(library, describe, lambda reason: sys.modules[library].ConnectError(reason))


def _header(headers: list[tuple[bytes, bytes]], name: str) -> str | None:
    wanted = name.encode()
    return next((value.decode("latin-1") for key, value in headers if key.lower() == wanted), None)


def _amend(request: Any, headers: dict[str, str], call: ModelCall | None) -> None:
    if not (headers or call):
        return
    with Contained("Amending an HTTP request"):
        added = {name.encode(): value.encode() for name, value in headers.items()}
        request.headers = [*(pair for pair in request.headers if pair[0].lower() not in added), *added.items()]
        request.extensions = {**request.extensions, CALL_EXTENSION: call}


def _follow(response: Any, call: ModelCall, body: Callable[[Any, ModelCall], object]) -> Any:
    with Contained("Following a model's response"):
        call.responded(response.status, partial(_header, response.headers))
        response.stream = body(response.stream, call)
    return response


def _send_request_headers(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    call = connection._outrider_call = call_of(args, kwargs)
    if call:
        call.attach(lambda: SocketCutter(connection._network_stream.get_extra_info("socket")))
    return original(*args, **kwargs)


def _receive_response_headers(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    head = original(*args, **kwargs)
    _let_go_of_tunnel(args, kwargs)
    return head


async def _receive_response_headers_async(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    head = await original(*args, **kwargs)
    _let_go_of_tunnel(args, kwargs)
    return head


def _let_go_of_tunnel(args: Args, kwargs: Kwargs) -> None:
    """Neighbours may come to share a proxy's tunnel, and one that is cut in its handshake stays in httpcore's pool."""
    if (call := call_of(args, kwargs)) and argument(args, kwargs, 0, "request").method == b"CONNECT" and call.detach():
        call.raise_if_stopped()


def _response_closed(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    call = vars(connection).pop("_outrider_call", None)
    if call and call.detach():
        return connection.aclose() if hasattr(connection, "aclose") else connection.close()
    return original(*args, **kwargs)


def _close(original: Original, connection: Any, args: Args, kwargs: Kwargs) -> Any:
    # The cutter's duplicate of the socket would keep the connection open, and the model generating.
    if call := getattr(connection, "_outrider_call", None):
        call.detach()
    return original(*args, **kwargs)


class _FollowedBody:
    def __init__(self, stream: Any, call: ModelCall) -> None:
        self._stream = stream
        self._call = call

    def __del__(self) -> None:
        self._call.finish()


class _Body(_FollowedBody):
    def __iter__(self) -> Iterator[bytes]:
        try:
            with self._call.guarding():
                for chunk in self._stream:
                    self._call.received(chunk)
                    yield chunk
                    self._call.raise_if_stopped()
                self._call.reached_end()
        finally:
            if self._call.stop:
                self._stream.close()

    def close(self) -> None:
        self._call.finish()
        self._stream.close()


class _AsyncBody(_FollowedBody):
    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            with self._call.guarding():
                async for chunk in self._stream:
                    self._call.received(chunk)
                    yield chunk
                    self._call.raise_if_stopped()
                self._call.reached_end()
        finally:
            if self._call.stop:
                await self._stream.aclose()

    async def aclose(self) -> None:
        self._call.finish()
        await self._stream.aclose()
