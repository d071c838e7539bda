"""An event stream or an export lasts no longer than the token or the cookie that opened it."""

import asyncio
import time

import httpx2
import pytest
from fastapi import APIRouter
from fastapi.responses import StreamingResponse
from sse_starlette import EventSourceResponse

from outrider_access.guard import Guard, Role
from outrider_access.listeners import Address
from outrider_access.passes import LIFETIME_SECONDS
from outrider_access.settings import AccessSettings
from outrider_cli.http_server import HttpServer
from outrider_web.app import create_app
from outrider_web.common import needs
from tests.support.programs import free_port
from tests.support.spans import agent, chat, request, tool


@pytest.mark.parametrize("kind", ["events", "frames"])
def test_withdrawing_a_token_ends_its_streams_alone(new_sidecar, tmp_path, cleanup, kind):
    (file := tmp_path / "viewer").write_text("old\nnew\n")
    sidecar, root = new_sidecar(viewer_token_file=str(file)).start(), agent()
    sidecar.env["OUTRIDER_VIEWER_TOKEN"] = "new"
    sidecar.send(request(chat(root))).when(root.trace_id, "running")
    url = f"{sidecar.url}/api/trajectories/{root.trace_id.hex()}/{kind}"
    old = {"authorization": "Bearer old"}
    cookie = {
        "cookie": httpx2.post(f"{sidecar.url}/sign-in", headers=old, timeout=60).headers["set-cookie"].partition(";")[0]
    }
    *withdrawn, kept = (
        cleanup.enter_context(sidecar.client.stream("GET", url, headers=headers)).raise_for_status()
        for headers in (old, cookie, sidecar.bearer("viewer"))
    )

    (draft := tmp_path / "draft").write_text("new\n")
    draft.replace(file)  # a file found empty halfway would be logged as an error

    for stream in withdrawn:
        stream.read()
    assert sidecar.show(root.trace_id)["status"] == "running"
    assert [sidecar.client.get(url, headers=headers).status_code for headers in (old, cookie)] == [401, 401]
    sidecar.send(request(tool(root, "afterwards")))
    assert any("afterwards" in line for line in kept.iter_lines())
    assert "ERROR" not in sidecar.log.read_text()


def test_a_stream_ends_with_its_cookie(tmp_path, monkeypatch):
    guard, router, later = Guard(AccessSettings(), tmp_path), APIRouter(), time.time() + LIFETIME_SECONDS + 3_600

    async def endless():
        yield "the first"
        monkeypatch.setattr(time, "time", lambda: later)
        await asyncio.Event().wait()

    router.get("/stream", dependencies=[needs(Role.VIEWER)])(lambda: EventSourceResponse(endless()))
    app = create_app(guard, Address.parse("127.0.0.1:0"), None, None, [router])

    async def read_twice():
        cookies = {"outrider": guard.passes.issue(Role.VIEWER)}
        async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), cookies=cookies) as client:
            return [await asyncio.wait_for(client.get("http://outrider/stream"), 60) for _ in range(2)]

    first, second = asyncio.run(read_twice())
    assert ("the first" in first.text, second.status_code) == (True, 401)


@pytest.mark.parametrize("kind", ["application/x-ndjson", "text/csv"])
def test_an_export_breaks_off_with_its_cookie(tmp_path, monkeypatch, kind):
    guard, router, later = Guard(AccessSettings(), tmp_path), APIRouter(), time.time() + LIFETIME_SECONDS + 3_600
    address = Address.parse(f"127.0.0.1:{free_port()}")

    async def endless():
        yield "the first"
        monkeypatch.setattr(time, "time", lambda: later)
        await asyncio.Event().wait()

    router.get("/export", dependencies=[needs(Role.VIEWER)])(lambda: StreamingResponse(endless(), media_type=kind))

    async def download():
        server = HttpServer(create_app(guard, address, None, None, [router]), address, "--web", None)
        serving = asyncio.create_task(server.run_until_told())
        cookies = {f"outrider_{address.port}": guard.passes.issue(Role.VIEWER)}
        async with httpx2.AsyncClient(cookies=cookies, timeout=60) as client:
            with pytest.raises(httpx2.RemoteProtocolError, match="without sending complete message body"):
                (await client.get(f"http://{address}/export")).raise_for_status()
        server.should_exit = True
        await serving

    asyncio.run(download())
