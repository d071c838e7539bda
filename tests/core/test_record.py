import gc
import json
import weakref

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from outrider_core.replay.record import Record
from outrider_core.settings import CoreSettings
from outrider_core.step import Kind, Origin, State, Step, Usage
from outrider_core.view import View
from outrider_core.wire import Span, attribute
from tests.core.test_events import segments, step
from tests.support import corpus
from tests.support.spans import agent, request
from tests.support.work import lines_run

SETTINGS, HERE, TRACE = CoreSettings(), Origin("shop", "", ""), bytes(16)
GROUPS = ("cards", "steps", "content")


class Page:
    """Adds frames up, as the browser does."""

    def __init__(self, *frames):
        self.record, self.has = Record(TRACE, SETTINGS), {"events": [], "graphs": []} | {one: {} for one in GROUPS}
        for frame in frames:
            self.take(frame)

    def take(self, stored):
        for steps, spans in stored:
            self.record.extend(steps, spans)
        changes = msgspec.json.decode(msgspec.json.encode(self.record.changes()))
        for group in GROUPS:
            self.has[group] = {key: one for key, one in (self.has[group] | changes[group]).items() if one is not None}
        self.has["events"] += changes["events"]
        self.has["graphs"] = self.has["graphs"] if changes["graphs"] is None else changes["graphs"]
        return changes

    def shows(self):
        drawn = self.has["cards"] | self.has["steps"]
        return self.has | {"content": {key: one for key, one in self.has["content"].items() if key in drawn}}


def stored(rig, trace_id):
    return [(one.steps, one.spans) for one in segments(rig, trace_id)]


def made(number, parent, kind, start, end, name="", **facts):
    ids = (one.to_bytes(8) if one else b"" for one in (number, parent))
    return Step(*ids, start, end, kind, HERE, name or kind.name, **facts)


def without_spans(*steps):
    return [(list(steps), [b""] * len(steps))]


@pytest.mark.parametrize("declared", [{"nodes": 5, "edges": [1, ["a"], {}]}, [], "text", {"edges": [[None, {}]]}])
def test_a_senseless_declaration_still_draws_the_steps(rig, declared):
    root = agent(attrs={"outrider.graph": json.dumps(declared)})
    rig.send(request(root, step("node", "a", root, (1, 2)), step("node", "b", root, (3, 4)))).save()
    [graph] = Page(stored(rig, root.trace_id)).has["graphs"]
    assert ("a", "b") in [(edge["from"], edge["to"]) for edge in graph["edges"]]


def test_declared_nodes_are_found_below_a_frameworks_own_span(rig):
    root = agent(attrs={"outrider.graph": json.dumps({"edges": [["a", "b"], ["a", "c"]]})})
    wrapper = step("node", "framework", root, (1, 9))
    rig.send(request(root, wrapper, step("node", "a", wrapper, (1, 2)), step("node", "b", wrapper, (3, 4)))).save()
    page = Page(stored(rig, root.trace_id)).has
    [graph] = page["graphs"]
    assert [node["name"] for node in graph["nodes"]] == ["a", "b", "c"]
    assert {one["name"]: one.get("came_from") for one in page["steps"].values()} == {
        "framework": None,
        "a": [],
        "b": ["a"],
    }


@pytest.mark.parametrize("case", corpus.CASES, ids=lambda case: case.name)
def test_changes_add_up_to_the_whole(rig, case):
    for single in corpus.one_span_each(case):
        rig.send(single).save()
    for listed in rig.wait().listed():
        saves = stored(rig, bytes.fromhex(listed["id"]))
        whole = Page(saves).shows()
        assert Page(*([one] for one in saves)).shows() == whole
        assert sum(one["kind"] == "model" for one in whole["steps"].values()) == listed["llm_calls"]


@st.composite
def odd_saves(draw):
    """Any tree, with gaps, cycles, twins, skewed clocks and reported starts, in any order."""
    reports, count = [], draw(st.integers(1, 14))
    for number in range(1, count + 1):
        parent = draw(st.integers(0, number - 1) | st.integers(0, count + 2))
        kind = draw(
            st.sampled_from([Kind.NODE, Kind.MODEL, Kind.AGENT]) | st.sampled_from(Kind).filter(Kind.ECHO.__ne__)
        )
        start, name = draw(st.integers(1, 12)), draw(st.sampled_from("abc"))
        facts = {"agent": name if kind is Kind.AGENT else draw(st.sampled_from(["", "a"]))}
        facts |= {"source": draw(st.sampled_from("xy")), "usage": Usage(1, draw(st.integers(1, 2)) * 9)}
        values = {"outrider.graph": '{"edges": [["a", "b"]]}'} if draw(st.booleans()) else {}
        values["gen_ai.input.messages"] = json.dumps([{"role": "user", "content": one} for one in ("hello", name)])
        span = Span(attributes=[attribute(*pair) for pair in values.items()]).SerializeToString()
        state = draw(st.sampled_from([State.OK] * 9 + [State.STOPPED]))
        reports.append(
            ([made(number, parent, kind, start, start + draw(st.integers(0, 6)), name, state=state, **facts)], [span])
        )
        if draw(st.booleans()):
            early = draw(st.sampled_from([kind, Kind.ORDINARY]))
            reports.append(([made(number, parent, early, draw(st.sampled_from([start, 1])), 0, name)], [span]))
    return draw(st.permutations(reports))


@settings(deadline=None, derandomize=True, max_examples=200)
@given(odd_saves())
def test_a_page_that_follows_shows_what_a_fresh_one_does(saves):
    following = Page()
    for at, one in enumerate(saves, 1):
        following.take([one])
        assert following.shows() == Page(saves[:at]).shows()


@pytest.mark.parametrize("with_starts", [False, True], ids=["parents last", "with an SDK"])
def test_a_frame_takes_as_much_work_late_in_a_run_as_early(with_starts):
    def turn(number):
        at = 10 * number
        node = made(at, 1, Kind.NODE, at, at + 9, "ab"[number % 2])
        helper = made(at + 1, at, Kind.AGENT, at + 1, at + 8, agent="helper")
        steps = [made(at + 2, at + 1, Kind.MODEL, at + 2, at + 3), helper, node]
        starts = [msgspec.structs.replace(one, end=0) for one in reversed(steps)]
        for one in starts * with_starts + steps:
            record.extend([one], [b""])
            record.changes()

    record, work = Record(TRACE, SETTINGS), []
    if with_starts:
        record.extend([made(1, 0, Kind.AGENT, 1, 0, agent="top")], [b""])
    for number in range(1, 401):
        work.append(lines_run(turn, number)) if number in (40, 400) else turn(number)
    assert work[1] <= work[0]


def test_a_view_and_a_record_are_freed_without_the_collector():
    steps = [made(1, 0, Kind.AGENT, 1, 9), made(2, 1, Kind.MODEL, 2, 3)]
    gc.disable()
    try:
        view, page = View(TRACE, steps, [], SETTINGS), Page(without_spans(*steps))
        view.transactions()
        left = [weakref.ref(one) for one in (view, page.record, page.record._view)]
        del view, page
        assert [one() for one in left] == [None] * 3
    finally:
        gc.enable()
