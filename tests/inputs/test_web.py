"""Bodies and query strings get an answer, or a refusal that says why. On PostgreSQL, which is the stricter store."""

import json
import socket
from contextlib import suppress
from urllib.parse import urlencode

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.inputs.odd import fewer, spoilt, texts
from tests.inputs.watched import watch
from tests.outcomes.rig import exchange
from tests.support.programs import eventually
from tests.support.spans import request

RUN = exchange(session_id="s", user_id="u")
ID = RUN[0].trace_id.hex()
_labels = {"outrider_action": "stop", "agent_id": "other-bot", "alertname": "Costly", "environment": "e", "tenant": "t"}
_alert = {"status": "firing", "labels": _labels, "annotations": {"summary": "s"}, "startsAt": "0", "fingerprint": "f"}
_hold = {"user": "someone", "environment": "e", "tenant": "t", "reason": "r", "seconds": 5}
BODIES = {
    "alerts": {"alerts": [_alert]},
    "feedback": {"trajectory_id": ID, "score": 0.5, "comment": "c", "signal": "edited", "id": "i"},
    "feedback?": {"session_id": "s", "environment": "", "score": 1},
    "holds": _hold,
    "holds/lift": _hold,
    "outcomes/erase": {"user_ids": ["nobody"], "environment": "e", "tenant": "t"},
    f"trajectories/{ID}/resume": {"note": "n"},
}
_listed = "status grade q agent_id session_id environment tenant scopes anomalous since until before limit format"
QUERIES = {
    "trajectories": f"{_listed} id",
    "outcomes": f"{_listed} min_score max_score user_id order after",
    "cost": "by since until agent_id environment tenant",
    "audit": "limit target since until",
    "active": _listed,
    f"trajectories/{ID}/frame": "after whole",
}
_telling = ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00", "0001-01-01", "9999-12-31", "nan_1", "inf_-1"]
_telling += [
    "1e400_1",
    "_1",
    "a/b",
    "%00/%ff",
    "%ed%a0%80/",
    "csv",
    "chat",
    "weakest",
    "0",
    "1",
    str(2**63 - 1),
    "abcdef0",
]


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, postgres_server):
    for sidecar in watch(tmp_path_factory.mktemp("web"), store={"url": postgres_server}):
        sidecar.send(request(*RUN))
        eventually(lambda: sidecar.get(f"/api/outcomes/{ID}").is_success)  # noqa: B023
        yield sidecar


def post(sidecar, path, body):
    role = "ingest" if path.startswith("feedback") else "operator"
    return sidecar.client.post(f"{sidecar.url}/api/{path}", content=body, headers=sidecar.bearer(role))


def assert_answered(reply):
    assert reply.status_code == 200 or (reply.status_code == 400 and reply.json()["error"]), reply.text


@pytest.mark.parametrize("path", BODIES, ids=lambda path: path.replace(ID, "id"))
@fewer(3)
@given(st.data())
def test_bodies(sidecar, path, data):
    assert_answered(post(sidecar, path, json.dumps(data.draw(spoilt(BODIES[path], texts) | spoilt(BODIES[path])))))


@pytest.mark.parametrize("path", QUERIES, ids=lambda path: path.replace(ID, "id"))
@fewer(2)
@given(st.data())
def test_query_strings(sidecar, path, data):
    names, values = st.sampled_from(QUERIES[path].split()), st.sampled_from(_telling) | texts
    query = urlencode(data.draw(st.dictionaries(names, values, min_size=1, max_size=2)), errors="surrogatepass")
    assert_answered(sidecar.client.get(f"{sidecar.url}/api/{path}?{query}", headers=sidecar.bearer("viewer")))


def test_an_empty_score_is_no_filter_and_zero_is_one(sidecar):
    assert sidecar.get("/api/outcomes", max_score="", min_score="").json()["outcomes"]
    assert all(one["score"] == 0 for one in sidecar.get("/api/outcomes", max_score="0").json()["outcomes"])
    assert sidecar.get("/api/outcomes", max_score="2").json()["error"].startswith("max_score: ")


def test_bodies_too_large_too_deep_or_saved_on_windows(sidecar):
    for path, body in BODIES.items():
        assert post(sidecar, path, b" " * (4 * 2**20 + 1)).status_code == 413
        assert post(sidecar, path, b'{"a":' * 100_000).status_code == 400
        assert post(sidecar, path, json.dumps(body).encode("utf-8-sig")).status_code == 200


def connect(address):
    host, port = address.split(":")
    return socket.create_connection((host, int(port)), timeout=60)


def test_a_body_that_is_cut_short(sidecar):
    with connect(sidecar.web) as line:
        line.sendall(b"POST /api/feedback HTTP/1.1\r\nhost: localhost\r\ncontent-length: 99\r\n\r\n{")
    assert sidecar.get("/healthz").is_success


@pytest.mark.parametrize("port", ["web", "http"])
@pytest.mark.parametrize("start", [b"GET /healthz HTTP/1.1\r\ncookie: ", b"GET /healthz HTTP/1.1\r\n"])
def test_headers_without_end(sidecar, port, start):
    sent, more = 0, b"a: b\r\n" * 10_000 if start.endswith(b"\n") else b"a" * 60_000
    with connect(getattr(sidecar, port)) as line, suppress(ConnectionError):
        line.sendall(start)
        while sent < 2**25:
            sent += line.send(more)
    assert sent < 2**25


def test_an_erasure_finds_a_user_whose_id_was_cut(sidecar):
    spans = exchange(user_id="x" * 300)
    sidecar.send(request(*spans))
    assert post(sidecar, "outcomes/erase", json.dumps({"user_ids": ["x" * 300]})).json()["trajectories"] == 1


def test_long_texts_end_a_page_of_outcomes_early(sidecar):
    text = "\U0001f600" * 64_000
    sidecar.send(*(request(*exchange(text, text, "wordy")) for _ in range(70)))

    def pages():
        first = sidecar.get("/api/outcomes", agent_id="wordy").json()
        assert first["next_after"]
        second = sidecar.get("/api/outcomes", agent_id="wordy", after=first["next_after"]).json()
        assert len({one["trajectory_id"] for one in first["outcomes"] + second["outcomes"]}) == 70
        return len(first["outcomes"]), len(second["outcomes"]), second["next_after"]

    assert eventually(pages, 90, 3) == (66, 4, None)
