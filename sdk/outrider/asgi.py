"""For FastAPI, Starlette and other ASGI applications."""

from collections.abc import Awaitable, Callable, MutableMapping
from typing import Any, TypeAlias

from outrider._internal import inbound, propagation
from outrider._internal.stopped import find_stop

__all__ = ["StopMiddleware"]

_Message: TypeAlias = MutableMapping[str, Any]
_Receive: TypeAlias = Callable[[], Awaitable[_Message]]
_Send: TypeAlias = Callable[[_Message], Awaitable[None]]
_POLICY_VIOLATION = 1008


class StopMiddleware:
    """Joins the caller's run, and answers a stop with 409. A response that has begun is broken off instead.

    app.add_middleware(outrider.asgi.StopMiddleware)
    """

    def __init__(self, app: Callable[[Any, _Receive, _Send], Awaitable[None]]) -> None:
        self.app = app

    async def __call__(self, scope: _Message, receive: _Receive, send: _Send) -> None:
        if scope["type"] not in ("http", "websocket"):
            await self.app(scope, receive, send)
            return
        has_begun = False

        async def send_and_note(message: _Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            with inbound.joining_caller(_trace_headers(scope), scope.get("method", "WEBSOCKET")):
                await self.app(scope, receive, send_and_note)
        except BaseException as error:
            if (stop := find_stop(error)) is None:
                raise
            if scope["type"] == "websocket":
                await send({"type": "websocket.close", "code": _POLICY_VIOLATION, "reason": "stopped"})
            elif not has_begun:
                headers, body = inbound.refusal(stop)
                encoded = [(name.encode(), value.encode()) for name, value in headers]
                await send({"type": "http.response.start", "status": inbound.CONFLICT, "headers": encoded})
                await send({"type": "http.response.body", "body": body})


def _trace_headers(scope: _Message) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope.get("headers", ()):
        if (name := raw_name.decode("latin-1").lower()) in propagation.HEADERS:
            headers[name] = ",".join(filter(None, (headers.get(name), raw_value.decode("latin-1"))))
    return headers
