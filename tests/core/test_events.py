import pytest

from outrider_core.content import ContentReader
from outrider_core.events import PublicEvents
from tests.support.spans import agent, request, span, tool


def step(kind, name, parent, at, **facts):
    attrs = {f"outrider.{key.replace('__', '.')}": value for key, value in facts.items()}
    return span(name, parent, attrs | {"outrider.step.kind": kind}, at=at)


def segments(rig, trace_id):
    return rig.store.queries.trajectory(trace_id, spans=True)[1]


def events(rig, root):
    log = PublicEvents(root.trace_id, ContentReader(rig.settings))
    return [event for one in segments(rig, root.trace_id) for event in log.extend(one.steps, one.spans)]


def test_rounds_pair_by_span_and_path_and_edges_fan_out_and_join(rig):
    root = agent()
    times = [("plan", (1, 2)), ("left", (3, 5)), ("right", (3.5, 6)), ("plan", (7, 8))]
    nodes = [step("node", name, root, at, input=f"in {at}", output=f"out {at}") for name, at in times]
    seen = events(rig.send(request(root, *nodes)).save(), root)
    edges = [(event["from"], event["to"]) for event in seen if event["type"] == "edge.traversed"]
    assert edges == [("plan", "left"), ("plan", "right"), ("left", "plan"), ("right", "plan")]
    started, completed = (one for one in seen if one["path"] == "support/plan[2]" and "node." in one["type"])
    assert (started["input"], completed["delta"]) == ("in (7, 8)", "out (7, 8)")


def test_late_spans_change_no_earlier_event(rig):
    root = agent()
    early = events(rig.send(request(tool(root, at=(3, 4)))).save(), root)
    later = events(rig.send(request(root, step("node", "a", root, (1, 2)))).save(), root)
    assert later[:2] == early and [event["seq"] for event in later] == [1, 2, 3, 4, 5, 6]


@pytest.mark.parametrize(("timed_out", "reply"), [(False, ["human_reply"]), (True, [])])
def test_waits_and_stops(rig, timed_out, reply):
    root = agent(attrs={"outrider.stopped": True})
    seen = events(rig.send(request(root, step("wait", "ask", root, (1, 2), wait__timed_out=timed_out))).save(), root)
    told = [event["type"] for event in seen if not event["type"].startswith("node.")]
    assert told == ["run.waiting", "run.resumed", *reply, "run.stopped"]
