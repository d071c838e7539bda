"""The pages, their files, and signing in. All addresses are relative, so a proxy may serve them under any path."""

from pathlib import Path
from typing import Any

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import HttpUrl
from starlette.staticfiles import StaticFiles

from outrider_access.guard import Denied, Guard
from outrider_access.passes import LIFETIME_SECONDS, cookie_name
from outrider_web.common import Json

_UI = Path(__file__).with_name("ui")
_PAGES = ("/trajectories", "/trajectories/{id}", "/trajectories/{id}/stop", "/calls", "/history", "/outcomes", "/holds")
_PAGE_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def routes(guard: Guard, grafana_url: HttpUrl | None, tempo_uid: str) -> APIRouter:
    router = APIRouter()
    files, shell = StaticFiles(directory=_UI), (_UI / "index.html").read_text()
    grafana = {"url": str(grafana_url).rstrip("/"), "tempo_uid": tempo_uid} if grafana_url else None

    def with_cookie(response: Response, request: Request, value: str, seconds: int = LIFETIME_SECONDS) -> Response:
        seen_as = (request.url.scheme, request.headers.get("x-forwarded-proto", ""), request.headers.get("origin", ""))
        # Without a path, the browser takes the folder of the address that it asked, sub-path included.
        options: dict[str, Any] = {"path": None, "secure": any(one.startswith("https") for one in seen_as)}
        response.set_cookie(cookie_name(request.headers), value, seconds, httponly=True, samesite="lax", **options)
        return response

    async def page(request: Request) -> Response:
        """The pages. Their HTML holds no data, and shows the sign-in form when the request is refused."""
        html = shell.replace("{root}", "../" * (request.scope["route"].path.count("/") - 1))
        try:
            guard.role_of_person(request.headers)
        except Denied as denied:
            return HTMLResponse(html, denied.http_status, _PAGE_HEADERS | {"WWW-Authenticate": "Bearer"})
        return HTMLResponse(html, headers=_PAGE_HEADERS)

    for path in _PAGES:
        router.add_api_route(path, page)

    @router.get("/")
    async def front() -> Response:
        """Redirects to the list of active trajectories."""
        return RedirectResponse("trajectories")

    @router.get("/ui/{path:path}")
    async def file(path: str, request: Request) -> Response:
        """The pages' scripts, styles and icons."""
        if not path.endswith((".js", ".css", ".svg")):
            raise HTTPException(404)
        response = await files.get_response(path, request.scope)
        response.headers["Cache-Control"] = "no-cache"
        return response

    @router.get("/api/session")
    async def session(request: Request) -> Response:
        """The caller's `role`, and Grafana's address for links to traces."""
        return Json({"role": guard.role_of_person(request.headers), "grafana": grafana})

    @router.post("/sign-in")
    async def sign_in(request: Request) -> Response:
        """Trades the viewer or the operator token for a signed cookie that lasts 12 hours."""
        # The token alone counts here: a cookie cannot renew itself.
        role = guard.role_of_person({"authorization": request.headers.get("authorization", "")})
        return with_cookie(Json({"role": role}), request, guard.passes.issue(role))

    @router.get("/sign-in")
    async def sign_in_by_link(request: Request, ticket: str = "") -> Response:
        """Sets that cookie from the signed `ticket` in the link that `outrider demo` prints."""
        onward = RedirectResponse("trajectories", 303, {"Cache-Control": "no-store"})
        return with_cookie(onward, request, ticket) if guard.passes.role_in(ticket) else onward

    @router.delete("/sign-in")
    async def sign_out(request: Request) -> Response:
        """Removes the cookie from the browser."""
        return with_cookie(Json({}), request, "", 0)

    return router
