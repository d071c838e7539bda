"""Reading a request's JSON body, and the fields that several bodies share."""

from codecs import BOM_UTF8
from typing import Annotated

from fastapi import HTTPException, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

Name = Annotated[str, Field(max_length=256, pattern=r"^[^\x00]*$")]
_LARGEST_BODY = 4 * 2**20


class Scoped(BaseModel):
    # A misspelt scope would otherwise widen the order to every scope.
    model_config = ConfigDict(extra="forbid")

    environment: Name | None = None
    """Only this environment. If unset, all."""
    tenant: Name | None = None
    """Only this tenant. If unset, all."""


async def read_body[Body: BaseModel](request: Request, shape: type[Body]) -> Body:
    """Not left to FastAPI, which reads a body of any size before it checks the token."""
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > _LARGEST_BODY:
                raise HTTPException(413, f"the body is larger than {_LARGEST_BODY} bytes")
    except ClientDisconnect:
        raise HTTPException(400, "the body was cut short") from None
    try:
        # Windows tools save JSON with a byte order mark.
        return shape.model_validate_json(body.removeprefix(BOM_UTF8) or b"{}")
    except ValidationError as error:
        raise RequestValidationError(
            [fault | {"loc": ("body", *fault["loc"])} for fault in error.errors()[:5]]
        ) from None
