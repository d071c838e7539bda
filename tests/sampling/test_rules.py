"""Which traces are kept, and why."""

import random

import pytest
from pydantic import ValidationError

from outrider_core import catalogue
from outrider_core.sampling.ranking import Ranking
from outrider_core.sampling.settings import SamplingSettings
from outrider_core.words import DAY
from outrider_store.retention import prune
from outrider_store.settings import StoreSettings
from tests.support.spans import agent, chat, request, run, span, tool

HOUR = 3_600


def ended(replica, spans=None, **origin):
    """The fate of one run, checked against what was forwarded."""
    spans = spans or run()
    fate = replica.send(request(*spans, **origin)).wait().fate(spans[-1])
    assert replica.has(*spans) is (fate != "dropped")
    reasons = [one["outrider.sampling.reason"] for one in replica.summaries(spans[-1])]
    assert reasons == ([] if fate == "dropped" else [fate])
    return fate


def in_session(session, **more):
    return run(attrs={"session.id": session}, **more)


def test_an_agent_is_kept_whole_for_its_first_days_in_each_scope(new_replica):
    replica = new_replica(new_agent_days=14)
    assert ended(replica) == "new_agent"
    assert ended(replica.wait(14 * DAY - HOUR).restart()) == "new_agent"
    assert ended(replica.wait(HOUR).restart()) == "dropped"
    assert ended(replica, run("other")) == "new_agent"
    assert ended(replica, resource={"deployment.environment.name": "staging"}) == "new_agent"


def test_either_new_version_is_kept_for_its_first_hours(new_replica):
    replica = new_replica(new_version_hours=48)

    def release(service, own):
        return ended(replica, run(attrs={"gen_ai.agent.version": own}), resource={"service.version": service})

    assert ended(replica) == "dropped"
    for versions in (("1", None), ("2", None), ("2", "a"), ("3", "a"), ("3", "b")):
        assert release(*versions) == "new_version"
        replica.wait(47 * HOUR).restart()
        assert release(*versions) == "new_version"
        replica.wait(HOUR)
        assert release(*versions) == "dropped"
    assert release("1", "a") == "dropped"  # a rollback
    assert ended(replica, [chat()], resource={"service.version": "4"}) == "new_version"


def test_the_version_of_a_service_that_the_run_called_counts_after_a_restart(new_replica):
    replica, root = new_replica(new_version_hours=48), agent()
    replica.send(request(chat(root), service="billing", resource={"service.version": "9"})).restart()
    assert ended(replica, [root]) == "new_version"


def test_failures_and_stops_are_kept_but_a_failed_tool_alone_is_not(replica):
    assert ended(replica, run(error="boom")) == "failed"
    assert ended(replica, run(attrs={"outrider.stopped": True})) == "stopped"
    root = agent()
    assert ended(replica, [tool(root, error="refused"), root]) == "dropped"


def test_an_anomaly_is_released_at_once_and_the_summary_has_the_weightiest_reason(replica):
    root = agent(error="gave up")
    repeats = [tool(root, arguments="same") for _ in range(5)]
    assert not replica.send(request(*repeats[:4])).has(*repeats)
    assert replica.send(request(repeats[4])).has(*repeats) and replica.fate(root) == "loop"
    assert replica.accept(request(more := chat(root))).sort().has(more)
    assert ended(replica, [root]) == "failed"


def test_a_slow_run_is_kept(replica):
    replica.send(*(request(agent(at=(0, 5))) for _ in range(60))).wait()
    assert ended(replica, [agent(at=(0, 50))]) == "slow"


def test_a_session_is_kept_from_its_failure_on(replica):
    assert ended(replica, in_session("s")) == "dropped"
    assert ended(replica, in_session("s", error="boom")) == "failed"
    assert ended(replica.wait(3 * DAY).restart(), in_session("s")) == "failed_session"
    assert ended(replica, in_session("t")) == "dropped"
    assert ended(replica, in_session("s"), resource={"deployment.environment.name": "staging"}) == "dropped"
    assert ended(replica, run(error="boom")) == "failed" and ended(replica) == "dropped"


def test_a_conversation_stays_whole_across_agents_and_restarts(new_replica):
    replica, turns = new_replica(rest_percent=50), []
    for name in ("triage", "billing"):
        turns.append([agent(name, attrs={"session.id": f"s-{number}"}) for number in range(200)])
        replica.send(request(*turns[-1])).wait().restart()
    first, second = ([replica.fate(root) for root in turn] for turn in turns)
    assert first == second and 80 < first.count("rest") < 120 and set(first) == {"rest", "dropped"}


def test_the_ranking_of_costs_survives_a_restart(new_replica):
    replica = new_replica(costliest_percent=20)

    def costing(tokens):
        return [chat(root := agent(), (tokens, 0)), root]

    tokens = random.Random(1).sample(range(1000, 1200), 200)
    replica.send(*(request(*costing(one)) for one in tokens)).wait().restart()
    assert [ended(replica, costing(one)) for one in (1165, 1140)] == ["costliest", "dropped"]


@pytest.mark.parametrize("costs", [[0.01], [0.0], [0.01] * 3 + [0.02]], ids=["equal", "free", "wide tie at the top"])
def test_costs_that_tie_are_not_all_among_the_costliest(costs):
    ranking = Ranking()
    for cost in costs * 500:
        ranking.add(cost)
    assert not ranking.is_in_top(max(costs), 0.05) and ranking.is_in_top(0.03, 0.05)


def test_the_ranking_follows_a_price_cut():
    ranking, chance = Ranking(), random.Random(1)
    for scale in [10] * 2_000 + [1] * 150:
        ranking.add(scale * chance.lognormvariate(0, 0.3))
    assert ranking.is_in_top(1.7, 0.05) and not ranking.is_in_top(1.1, 0.05)


def test_the_metrics_account_for_every_span(replica):
    kept, dropped, ordinary = run(calls=2, error="boom"), run(calls=4), span("GET /")
    replica.send(*(sent := [request(*kept), request(*dropped), request(ordinary)])).wait()
    labels = [("kept", "failed"), ("dropped", "rest"), ("kept", "ordinary")]
    assert replica.counted(catalogue.SAMPLED_SPANS) == dict(zip(labels, (3, 5, 1), strict=True))
    assert replica.counted(catalogue.SAMPLED_BYTES) == dict(zip(labels, map(len, sent), strict=True))
    assert replica.counted(catalogue.SAMPLED_TRAJECTORIES) == dict.fromkeys(labels[:2], 1)
    assert replica.metrics.calls == 6


def test_no_exemplar_names_a_trace_that_waits_or_was_dropped(replica):
    def linked():
        return {one.exemplar.labels["trace_id"] for one in replica.metrics.all if one.exemplar}

    root = agent(error="boom")
    replica.send(request(chat(root))).wait(70)
    assert replica.metrics.calls == 1 and linked() == set()
    assert ended(replica, [root]) == "failed" and ended(replica) == "dropped"
    assert linked() == {root.trace_id.hex()}
    assert any(one.exemplar for one in replica.metrics.matching("agent_cost_usd_total"))


def test_a_verdict_goes_with_its_trajectory_but_the_clocks_stay(new_replica, url, calendar):
    replica, old = new_replica(url=url, new_agent_days=14), run()
    assert ended(replica, old) == "new_agent"
    assert ended(replica.wait(15 * DAY), recent := run()) == "dropped"
    prune(replica.store.database, StoreSettings(), calendar.now)
    assert (replica.fate(old[-1]), replica.fate(recent[-1])) == (None, "dropped")
    assert ended(replica.restart()) == "dropped"


@pytest.mark.parametrize("wrong", [{"rest_percent": 101}, {"new_agent_days": -1}, {"max_spool_size": "1kB"}])
def test_a_figure_out_of_range_is_refused(wrong):
    with pytest.raises(ValidationError, match=next(iter(wrong))):
        SamplingSettings(**wrong)
