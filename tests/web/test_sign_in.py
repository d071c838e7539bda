import re
import time
from functools import partial

import httpx2
import pytest

from outrider_access.passes import LIFETIME_SECONDS, Passes
from tests.support.programs import eventually

# Not the sidecar's client, which would keep cookies.
get, post = partial(httpx2.get, timeout=60), partial(httpx2.post, timeout=60)
OUR_PAGE = {"x-outrider-page": "1", "sec-fetch-site": "same-origin"}


def cookie_of(sidecar, role):
    given = post(f"{sidecar.url}/sign-in", headers=sidecar.bearer(role)).headers["set-cookie"]
    assert "HttpOnly" in given and "Max-Age=43200" in given and sidecar.secret(f"{role}_token") not in given
    return {"cookie": given.partition(";")[0]}


@pytest.mark.parametrize("path", ["/trajectories", "/trajectories/abc", "/trajectories/abc/stop"])
def test_pages_need_a_person(shared_sidecar, path):
    offers = [
        {},
        shared_sidecar.bearer("webhook"),
        shared_sidecar.bearer("viewer"),
        cookie_of(shared_sidecar, "viewer"),
    ]
    replies = [get(shared_sidecar.url + path, headers=headers) for headers in offers]
    assert [reply.status_code for reply in replies] == [401, 403, 200, 200]
    assert "default-src 'none'" in replies[-1].headers["content-security-policy"]


@pytest.mark.parametrize(
    ("role", "path", "headers", "status"),
    [
        ("operator", "/api/trajectories/abc/resume", OUR_PAGE, 200),
        ("operator", "/api/trajectories/abc/resume", {}, 403),
        ("operator", "/api/trajectories/abc/resume", OUR_PAGE | {"sec-fetch-site": "same-site"}, 403),
        ("viewer", "/api/trajectories/abc/resume", OUR_PAGE, 403),
        ("operator", "/api/alerts", OUR_PAGE, 401),
        ("operator", "/sign-in", OUR_PAGE, 401),
    ],
)
def test_what_a_cookie_may_change(shared_sidecar, role, path, headers, status):
    reply = post(shared_sidecar.url + path, headers=cookie_of(shared_sidecar, role) | headers)
    assert reply.status_code == status


def test_a_cookie_never_grants_ingest(shared_sidecar):
    assert shared_sidecar.post(b"", cookie_of(shared_sidecar, "operator") | OUR_PAGE).status_code == 401


def test_a_pass_ends_and_cannot_be_altered(monkeypatch):
    passes = Passes(lambda role: [f"the token of a {role}"])
    issued, later = passes.issue("viewer"), time.time() + LIFETIME_SECONDS + 1
    assert passes.role_in(issued) == "viewer"
    assert passes.role_in(issued.replace("viewer", "operator")) is None
    assert Passes(lambda role: ["changed"]).role_in(issued) is None
    monkeypatch.setattr(time, "time", lambda: later)
    assert passes.role_in(issued) is None


def test_the_demo_prints_a_link_that_signs_in(new_sidecar):
    demo = new_sidecar(command="demo").start()
    link = eventually(lambda: re.search(r"http\S+ticket=\S+", demo.log.read_text()))[0]
    assert get(link, follow_redirects=True).status_code == 200
    assert get(link[:-1], follow_redirects=True).status_code == 401
    assert eventually(lambda: demo.get("/api/calls").json()["calls"], 60)[0]["model"]
