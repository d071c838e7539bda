"""Ends an event stream or an export once its token has been withdrawn, or its cookie has expired."""

import asyncio
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from outrider_access.guard import Denied, Guard, Role
from outrider_access.listeners import Address
from outrider_web.common import EXPORT_TYPES

_EVENTS = "text/event-stream"
_GUARDED = (_EVENTS, *EXPORT_TYPES.values())


class StreamGuard:
    """A stream ends in good order, so its reader dials again and is told why. An export must not look complete."""

    def __init__(self, app: ASGIApp, guard: Guard, address: Address) -> None:
        self._app = app
        self._guard = guard
        self._address = address

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        allowed = asyncio.timeout(None)
        watching: asyncio.Task[None] | None = None
        has_ended, kind = False, ""

        async def watch() -> None:
            with suppress(Denied):
                await self._guard.keep_requiring(Role.VIEWER, Headers(scope=scope), self._address)
            allowed.reschedule(0)

        async def send_and_note(message: Message) -> None:
            nonlocal watching, has_ended, kind
            await send(message)
            if message["type"] != "http.response.start":
                has_ended = not message.get("more_body")
            elif (kind := Headers(raw=message["headers"]).get("content-type", "")).startswith(_GUARDED):
                watching = asyncio.create_task(watch())

        try:
            async with allowed:
                await self._app(scope, receive, send_and_note)
        except TimeoutError:
            if not allowed.expired():
                raise
            if kind.startswith(_EVENTS) and not has_ended:
                await send({"type": "http.response.body"})
        finally:
            if watching:
                watching.cancel()
