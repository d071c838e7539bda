import json

import pytest

from outrider_core.content import ContentReader
from outrider_core.events import PublicEvents
from outrider_core.replay.record import Record
from tests.support import corpus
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


@pytest.mark.parametrize("declared", [{"nodes": 5, "edges": [1, ["a"], {}]}, [], "text", {"edges": [[None, {}]]}])
def test_a_senseless_declaration_still_draws_the_steps(rig, declared):
    root = agent(attrs={"outrider.graph": json.dumps(declared)})
    rig.send(request(root, step("node", "a", root, (1, 2)), step("node", "b", root, (3, 4)))).save()
    record = Record(root.trace_id, rig.settings)
    [only] = segments(rig, root.trace_id)
    record.extend(only.steps, only.spans)
    [graph] = record.changes()["graphs"]
    assert ("a", "b") in [(edge["from"], edge["to"]) for edge in graph["edges"]]


@pytest.mark.parametrize("case", corpus.CASES, ids=lambda case: case.name)
def test_changes_add_up_to_the_whole(rig, case):
    for single in corpus.one_span_each(case):
        rig.send(single).save()
    for listed in rig.wait().listed():
        trace_id = bytes.fromhex(listed["id"])
        live, whole = Record(trace_id, rig.settings), Record(trace_id, rig.settings)
        summed = {"cards": {}, "steps": {}}
        for one in segments(rig, trace_id):
            live.extend(one.steps, one.spans)
            whole.extend(one.steps, one.spans)
            changes = live.changes()
            summed = {group: known | changes[group] for group, known in summed.items()}
        at_once = whole.changes()
        for group, known in summed.items():
            assert {key: item for key, item in known.items() if item} == at_once[group]
        assert sum(one["kind"] == "model" for one in at_once["steps"].values()) == listed["llm_calls"]
