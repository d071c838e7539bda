"""The pages over a real process whose model call hangs."""

import socket

import pytest

from tests.control.conftest import launch, model  # noqa: F401
from tests.control.operating import Hanging, frozen, store_locked
from tests.pages.browser import shows
from tests.pages.conftest import ACK_LIMIT, STORE_LIMIT
from tests.support.programs import eventually
from tests.support.spans import agent, chat, request

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.timeout(900)]


@pytest.fixture
def hanging(sidecar, launch, model):  # noqa: F811
    application = launch(sidecar)
    return application, Hanging.start(application, model).listed(sidecar)


@pytest.fixture
def dialog(page, visit, sidecar, hanging):
    """Open and filled in, but not confirmed."""
    visit(f"trajectories/{hanging[1].id.hex()}/stop", sidecar=sidecar)
    page.get_by_label("Stop key").fill(sidecar.secret("stop_key"))

    def confirm(*notice):
        page.keyboard.press("Enter")
        shows(page.locator(".notices"), *notice)

    return confirm


def test_a_call_in_flight_is_listed_and_leads_to_its_trajectory(page, visit, sidecar, hanging):
    visit("calls", sidecar=sidecar)
    page.locator("tbody tr").get_by_role("link").first.click()
    page.wait_for_url(f"**/trajectories/{hanging[1].id.hex()}?*")
    assert f"step={sidecar.show(hanging[1].id)['transactions'][0]['steps'][0]['id']}" in page.url


@pytest.mark.parametrize("usual_limit", [ACK_LIMIT])
def test_the_dialog_says_unconfirmed(dialog, hanging):
    with frozen(hanging[0]):
        dialog("not confirmed within 3 s", "(shop)")


@pytest.mark.parametrize("usual_limit", [STORE_LIMIT])
def test_the_dialog_says_what_went_wrong(dialog, sidecar):
    with store_locked(sidecar):
        dialog("The stop failed.", "the store is not available")


def test_the_dialog_says_that_the_run_has_ended_meanwhile(dialog, sidecar, hanging):
    _, run = hanging
    run.model.release(run.request.tag)
    sidecar.when(run.id, "completed")
    dialog("nothing to stop")


def test_a_browser_that_stops_reading_holds_up_no_ingest(sidecar):
    root = agent()
    sidecar.send(request(chat(root))).when(root.trace_id, "running")
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        stalled.connect(("127.0.0.1", int(sidecar.web.split(":")[1])))
        asked = f"GET /api/trajectories/{root.trace_id.hex()}/events HTTP/1.1\r\nHost: outrider\r\n"
        stalled.sendall(f"{asked}Authorization: {sidecar.bearer('viewer')['authorization']}\r\n\r\n".encode())
        assert stalled.recv(12) == b"HTTP/1.1 200"
        # Some 12 MB of events, which is more than the sockets can hold.
        sidecar.send(*(request(*(chat(root) for _ in range(500))) for _ in range(40)), request(root))
        eventually(lambda: sidecar.metrics.calls == 20_001, timeout=90)
