"""What every route needs: a role check, ids, and JSON replies."""

from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response

from outrider_access.guard import Role
from outrider_core.words import parse_trajectory_id

Text = Annotated[str | None, Query(max_length=512, pattern=r"^[^\x00]*$")]


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return msgspec.json.encode(content)


def needs(role: Role) -> Any:
    async def check(request: Request) -> None:
        request.app.state.guard.require(role, request.headers, request.app.state.address)

    return Depends(check)


def unknown(trajectory_id: str) -> HTTPException:
    return HTTPException(404, f"no trajectory has the id {trajectory_id[:64]}")


async def _trace_id(id: str) -> bytes:
    if (trace_id := parse_trajectory_id(id)) is None:
        raise unknown(id)
    return trace_id


TraceId = Annotated[bytes, Depends(_trace_id)]
