from contextlib import nullcontext

import pytest

from outrider_core.words import Status
from outrider_store.queries import Filter
from tests.support.postgres import postgres
from tests.support.spans import EPOCH_NS, agent, chat, request


@pytest.mark.parametrize("database", [nullcontext, postgres], ids=["sqlite", "postgresql"])
def test_the_lists_filters(new_rig, cleanup, database):
    rig = new_rig(url=cleanup.enter_context(database()))
    for name, calls, start in (("early", 1, 0), ("late", 5, 100)):
        top = agent(name, at=(start, start + 9), error="no" if name == "late" else None)
        inside = {"at": (start + 1, start + 2)}
        spans = [top, agent(f"{name}-Helper", top, **inside), *(chat(top, **inside) for _ in range(calls))]
        rig.send(request(*spans), tenant=name)
    queries = rig.save().store.queries
    found, grades = queries.busiest(Filter())
    assert ([summary.name for summary, _ in found], grades) == (["late", "early"], {"light": 1, "middle": 1})
    assert [summary.name for summary, _ in queries.busiest(Filter(text="y-helper"))[0]] == ["early"]
    assert [(summary.name, len(steps)) for summary, steps in queries.active_with("late-Helper")] == [("late", 7)]
    assert queries.active_with("late-helper") == queries.calling(Filter()) == []
    assert queries.scopes() == [("", "early"), ("", "late")]
    rig.wait()
    middle = EPOCH_NS + 50 * 10**9
    for wanted in ({"scopes": (("", "late"), ("x", "early"))}, {"anomalous": True}, {"since_ns": middle}):
        assert [one["name"] for one in rig.listed(**wanted)] == ["late"]
    assert [one["name"] for one in rig.listed(until_ns=middle)] == ["early"]
    [late] = rig.listed(statuses=(Status.FAILED, Status.STOPPED))
    assert rig.listed(id_start=late["id"][:31].upper()) == rig.listed(text="LaT") == [late]
    assert rig.listed(id_start="late") == rig.listed(text="l_te") == rig.listed(text="%") == []


def test_calls_in_flight_are_found_behind_any_number_of_busier_runs(rig):
    busier = [agent() for _ in range(1_100)]
    rig.send(request(*(chat(root) for root in busier for _ in range(2))))
    returned, older, newer = (chat(agent(), at=(start, 9)) for start in (1, 2, 3))
    ended = request(returned)
    for call in (returned, older, newer):
        call.end_time_unix_nano = 0
    queries = rig.send(request(returned, newer, older), live=True).save().send(ended).save().store.queries
    assert {summary.id for summary, _ in queries.calling(Filter())} == {older.trace_id, newer.trace_id}
    assert [summary.id for summary, _ in queries.calling(Filter(limit=1))] == [older.trace_id]
