"""What every route needs: a role check, ids, and JSON replies."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response
from fastapi.dependencies.models import Dependant

from outrider_access.guard import Denied, Role
from outrider_control.control import Control
from outrider_core.dialects.values import as_name
from outrider_core.words import parse_trajectory_id

EXPORT_TYPES = {"jsonl": "application/x-ndjson", "chat": "application/x-ndjson", "csv": "text/csv"}
Text = Annotated[str | None, Query(max_length=512, pattern=r"^[^\x00]*$")]


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def _require(role: Role, request: Request) -> None:
    request.app.state.guard.require(role, request.headers, request.app.state.address)


def needs(role: Role) -> Any:
    async def check(request: Request) -> None:
        _require(role, request)

    return Depends(check)


async def _refuse_unknown_parameters(request: Request) -> None:
    """A misspelt filter would otherwise answer for everything."""
    known = set(_parameters(request.scope["route"].dependant))
    if unknown := next((name for name in request.query_params if name not in known), None):
        takes = ", ".join(sorted(known)) or "none"
        raise HTTPException(400, f"{unknown[:64]} is not a parameter of this route, which takes {takes}")


def _parameters(dependant: Dependant) -> Iterator[str]:
    yield from (parameter.alias for parameter in dependant.query_params)
    for inner in dependant.dependencies:
        yield from _parameters(inner)


FOR_VIEWERS = (needs(Role.VIEWER), Depends(_refuse_unknown_parameters))


def as_operator(control: Control, action: str) -> Any:
    """Gives the caller's name for the audit log, in which it notes a denial itself."""

    async def who(request: Request) -> str:
        address = request.client.host if request.client else "an unknown address"
        try:
            _require(Role.OPERATOR, request)
        except Denied:
            target = request.path_params.get("id") or request.query_params.get("id") or request.url.path
            await control.audit.note_denial(address, action, target)
            raise
        # The token is shared, so the name is only the caller's word.
        return f"{caller_name(request.headers)} at {address}"

    return Depends(who)


class _GrafanaUser(msgspec.Struct, rename="pascal"):
    login: str = ""


def caller_name(headers: Mapping[str, str]) -> str:
    """The caller's own word, so ask only once it has shown the operator token.

    Grafana's plugin proxy overwrites both of its headers, and so they beat one that its user may have added.
    """
    login = headers.get("x-grafana-user", "").encode("latin-1").decode(errors="replace")
    with suppress(msgspec.DecodeError, UnicodeError, RecursionError):
        context = headers.get("x-grafana-context", "").encode("latin-1")
        login = msgspec.json.decode(context, type=_GrafanaUser).login or login
    return f"{as_name(login)} via Grafana" if login else as_name(headers.get("x-outrider-user")) or "operator"


def unknown(trajectory_id: str) -> HTTPException:
    return HTTPException(404, f"no trajectory has the id {trajectory_id[:64]}")


async def _trace_id(id: str) -> bytes:
    if (trace_id := parse_trajectory_id(id)) is None:
        raise unknown(id)
    return trace_id


TraceId = Annotated[bytes, Depends(_trace_id)]
