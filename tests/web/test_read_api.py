import json
from contextlib import contextmanager

import pytest

from tests.support.programs import eventually
from tests.support.spans import CHAT_USD, agent, chat, request, run, tool


def events(reply):
    for line in reply.iter_lines():
        if line.startswith("id: "):
            seq = int(line[4:])
        elif line.startswith("data: "):
            event = json.loads(line[6:])
            assert event["seq"] == seq
            yield event


def stream(sidecar, trace_id, **headers):
    url = f"{sidecar.url}/api/trajectories/{trace_id.hex()}/events"
    return sidecar.client.stream("GET", url, headers=sidecar.bearer("viewer") | headers)


@contextmanager
def stream_of_frames(sidecar, path, after):
    with sidecar.client.stream("GET", f"{sidecar.url}{path}s?after={after}", headers=sidecar.bearer("viewer")) as reply:
        yield (json.loads(line[6:]) for line in reply.iter_lines() if line.startswith("data: "))


def test_list_and_detail(shared_sidecar):
    spans = run("listed", 5, {"user.id": "u-7", "session.id": "s-42"})
    spans[0].trace_id = trace_id = b"\0\0" + spans[0].trace_id[2:]
    for one in spans:
        one.trace_id = trace_id
    shown = shared_sidecar.send(request(*spans)).when(trace_id, "completed")
    [card], stop = shown.pop("transactions"), shown.pop("stop")
    assert stop is None
    assert shared_sidecar.listed(q="LISTED", status="completed", grade="middle") == [shown]
    assert shared_sidecar.listed(q="listed", status="running,waiting") == []
    assert shown.items() >= {"name": "listed", "user_id": "u-7", "session_id": "s-42", "llm_calls": 5}.items()
    assert (card["outcome"], [step["cost_usd"] for step in card["steps"]]) == ("success", [CHAT_USD] * 5)
    assert shared_sidecar.get(f"/api/trajectories/{trace_id.hex().lstrip('0').upper()}").json()["id"] == trace_id.hex()


@pytest.mark.parametrize(
    ("path", "params", "status", "cause"),
    [
        ("/" + "a" * 32, {}, 404, "no trajectory"),
        ("/not-hex", {}, 404, "no trajectory"),
        ("/" + "a" * 32 + "/events", {}, 404, "no trajectory"),
        ("", {"status": "runing"}, 400, "running"),
        ("", {"limit": "0"}, 400, "limit"),
        ("", {"q": "\0"}, 400, "q"),
    ],
)
def test_bad_requests_name_the_cause(shared_sidecar, path, params, status, cause):
    reply = shared_sidecar.get("/api/trajectories" + path, **params)
    assert reply.status_code == status and cause in reply.json()["error"]


def test_events_run_from_history_into_live_and_end_with_the_trajectory(shared_sidecar):
    root = agent()
    first, second = chat(root), tool(root, error="no")
    eventually(lambda: shared_sidecar.send(request(first)).show(root.trace_id))
    with stream(shared_sidecar, root.trace_id) as reply:
        live = events(reply)
        seen = [next(live), next(live)]
        shared_sidecar.send(request(second, root, first))
        seen += live
    assert [event["seq"] for event in seen] == [1, 2, 3, 4, 5, 6]
    assert {(event["span_id"], event["type"]) for event in seen} == {
        (one.span_id.hex(), moment) for one in (root, first, second) for moment in ("node.started", "node.completed")
    } ^ {(second.span_id.hex(), moment) for moment in ("node.completed", "node.failed")}
    assert shared_sidecar.show(root.trace_id)["status"] == "completed"
    with stream(shared_sidecar, root.trace_id, **{"last-event-id": "4"}) as reply:
        assert list(events(reply)) == seen[4:]


def test_frames_hold_only_what_the_page_lacks(shared_sidecar):
    root = agent()
    first, second = chat(root), tool(root)
    eventually(lambda: shared_sidecar.send(request(first)).show(root.trace_id))
    path = f"/api/trajectories/{root.trace_id.hex()}/frame"
    whole = shared_sidecar.get(path).json()
    same = shared_sidecar.get(path, after=whole["version"]).json()
    assert (list(whole["steps"]), same["steps"], same["events"]) == ([first.span_id.hex()], {}, [])
    assert (same.keys(), same["version"]) == (whole.keys(), whole["version"])
    with stream_of_frames(shared_sidecar, path, whole["version"]) as frames:
        assert next(frames)["events"] == []
        shared_sidecar.send(request(second))
        news = next(frame for frame in frames if frame["events"])
    assert [(event["seq"], event["span_id"]) for event in news["events"]] == [(n, second.span_id.hex()) for n in (3, 4)]
    assert news["steps"][second.span_id.hex()]["came_from"] == ["gpt-4o-mini"]


def test_pages_that_poll_a_long_run_each_get_what_they_lack(shared_sidecar):
    root = agent()
    path = f"/api/trajectories/{root.trace_id.hex()}/frame"

    def add(*spans):
        shared_sidecar.send(request(*spans))
        ids = [one.span_id.hex() for one in spans]
        eventually(lambda: shared_sidecar.show(root.trace_id)["transactions"][0]["steps"][-1]["id"] == ids[-1])
        return ids

    def poll(after):
        frame = shared_sidecar.get(path, after=after).json()
        return frame["version"], list(frame["steps"])

    add(*(tool(root, at=(at, at + 0.5)) for at in range(1, 502)))
    assert shared_sidecar.get(path, whole=False).json()["content"] == {}
    first, _ = poll(0)
    one = add(tool(root, at=(600, 601)))
    second, news = poll(first)
    assert (news, poll(second)) == (one, (second, []))
    two = add(tool(root, at=(602, 603)))
    assert (poll(second)[1], poll(first)[1], poll(second)[1]) == (two, one + two, two)
    with stream_of_frames(shared_sidecar, path, poll(second)[0]) as frames:
        assert next(frames)["steps"] == {}
        three = add(tool(root, at=(604, 605)))
        assert list(next(frame for frame in frames if frame["events"])["steps"]) == three


@pytest.mark.parametrize(
    ("path", "misspelt", "meant"),
    [
        ("cost", "agent", "agent_id"),
        ("outcomes", "userid", "user_id"),
        ("trajectories", "Status", "status"),
        ("active", "scope", "scopes"),
        ("audit", "from", "since"),
        ("holds", "tenant", "none"),
    ],
)
def test_a_misspelt_filter_is_refused_and_not_answered_for_everything(shared_sidecar, path, misspelt, meant):
    reply = shared_sidecar.get(f"/api/{path}", **{misspelt: "x"})

    fault, _, takes = reply.json()["error"].partition(", which takes ")
    assert (reply.status_code, fault) == (400, f"{misspelt} is not a parameter of this route")
    assert meant in takes.split(", ")
