"""The application on the web port."""

from collections.abc import Awaitable, Callable, Iterable

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from starlette.exceptions import HTTPException

from outrider_access.guard import Denied, Guard
from outrider_access.listeners import Address
from outrider_store.database import StoreError
from outrider_web.common import Json
from outrider_web.stream_guard import StreamGuard

# Takes the scraper's address and user agent, its Accept and Accept-Encoding, and a way to ask whether it has left.
# Gives the body and its headers.
Scrape = Callable[[tuple[str, str], str, str, Callable[[], Awaitable[bool]]], Awaitable[tuple[bytes, dict[str, str]]]]


def create_app(
    guard: Guard, address: Address, scrape: Scrape, is_ready: Callable[[], bool], routers: Iterable[APIRouter]
) -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.state.guard, app.state.address = guard, address
    app.add_middleware(StreamGuard, guard, address)

    @app.get("/healthz")
    async def healthz() -> Response:
        """Answers 200 while the process runs."""
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    async def readyz() -> Response:
        """Answers 200 once every port serves, and 503 otherwise."""
        return PlainTextResponse("ready\n") if is_ready() else PlainTextResponse("not ready\n", 503)

    @app.get("/metrics")
    async def metrics(request: Request) -> Response:
        """The metrics, as Prometheus text or OpenMetrics."""
        header = request.headers.get
        scraper = (request.client.host if request.client else "", header("user-agent", "")[:200])
        body, headers = await scrape(
            scraper, header("accept", ""), header("accept-encoding", ""), request.is_disconnected
        )
        return Response(body, headers=headers)

    for router in routers:
        app.include_router(router)
    for error in (Denied, StoreError, TimeoutError, HTTPException, RequestValidationError):
        app.add_exception_handler(error, _explain)
    return app


async def _explain(_: Request, error: Exception) -> Response:
    match error:
        case Denied():
            return Json({"error": str(error)}, error.http_status, {"WWW-Authenticate": "Bearer"})
        case HTTPException():
            return Json({"error": error.detail}, error.status_code, error.headers)
        case RequestValidationError():
            faults = {".".join(map(str, fault["loc"][1:])) or "body": fault["msg"] for fault in error.errors()}
            told = (f"{where}: {why.removeprefix('Value error, ')}" for where, why in faults.items())
            return Json({"error": "; ".join(told)}, 400)
    return Json({"error": f"the store is not available: {str(error) or 'no answer'}"}, 503)
