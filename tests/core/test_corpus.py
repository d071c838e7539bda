import random

import pytest

from outrider_core.assembly import shelf
from tests.support import corpus

pytestmark = pytest.mark.parametrize("case", corpus.CASES, ids=lambda case: case.name)


def check(case, rig):
    rig.wait(10 if "run_failed" not in corpus.truth(case)["not_in_spans"] else 700)
    corpus.assert_truth(case, rig.metrics, rig.only())
    assert rig.metrics.total("agent_trajectories_total") == rig.metrics.total("agent_sessions_total") == 1
    assert not rig.assembler.runs and not rig.assembler.sealed
    assert not any(rig.assembler.active.values())


def test_in_arrival_order(case, rig):
    for request in corpus.requests(case):
        rig.send(request).wait(1)
    check(case, rig)


@pytest.mark.parametrize("seed", range(4))
def test_shuffled_span_by_span_with_repeats(case, rig, seed, monkeypatch):
    chance = random.Random(seed)
    if seed % 2:
        monkeypatch.setattr(shelf, "_UNPACKED_SPANS", 0)
    spans = corpus.one_span_each(case)
    spans += chance.choices(spans, k=len(spans) // 2)
    chance.shuffle(spans)
    for request in spans:
        rig.now += 4 / len(spans)
        rig.send(request).save()
    check(case, rig)


def test_resent_after_it_closed_and_a_restart(case, rig):
    rig.send(*corpus.requests(case)).wait(700).restart()
    check(case, rig.send(*corpus.requests(case)))


def test_with_a_restart_after_every_request(case, rig):
    for request in corpus.requests(case):
        rig.send(request).wait(1).restart()
    check(case, rig)


def test_the_view_shows_each_call_once_with_its_prompt(case, rig):
    trajectory = rig.send(*corpus.requests(case)).wait().only()
    steps = rig.steps(bytes.fromhex(trajectory["id"]))
    calls = [step for step in steps if step["kind"] == "model"]
    assert len(calls) == trajectory["llm_calls"]
    assert sum(call["cost_usd"] or 0 for call in calls) == pytest.approx(trajectory["cost_usd"] or 0)
    assert sum(step["kind"] == "tool" for step in steps) == trajectory["tool_calls"]
    if "not on spans" not in corpus.truth(case)["notes"]:
        assert "A-1001" in str(calls[0]["input"])
