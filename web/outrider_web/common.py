"""What every route needs: a role check, ids, and JSON replies."""

import re
from typing import Annotated, Any

import msgspec
from fastapi import Depends, HTTPException, Query, Request, Response

from outrider_access.guard import Role

Text = Annotated[str | None, Query(max_length=512, pattern=r"^[^\x00]*$")]
_HEX_ID = re.compile(r"[0-9a-fA-F]{1,32}")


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
    if not _HEX_ID.fullmatch(id):
        raise unknown(id)
    # Tempo's search results leave out leading zeros.
    return bytes.fromhex(id.rjust(32, "0"))


TraceId = Annotated[bytes, Depends(_trace_id)]
