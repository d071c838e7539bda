"""Budgets against agents that only send OTLP, and ask the gate."""

import pytest

from tests.control.spending import PRICES, PROD, audit, dollar, gate, holds, just_now, spent
from tests.support.programs import eventually
from tests.support.spans import agent, request


@pytest.fixture
def start(new_sidecar):
    return lambda *budgets: new_sidecar(budgets=list(budgets), prices=PRICES).start()


def test_each_limit_closes_the_gate_with_its_code(start):
    limits = {
        "usd_per_hour": 2.5,
        "usd_per_day": 2.5,
        "usd_per_month": 2.5,
        "usd_per_trajectory": 2.5,
        "tokens_per_trajectory": 250,
        "llm_calls_per_trajectory": 2,
    }
    sidecar = start(*({"agent": limit, "environment": "prod", limit: allowed} for limit, allowed in limits.items()))
    for limit in limits:
        run, elsewhere = agent(limit), agent(limit)
        sidecar.send(request(*(dollar(elsewhere, limit) for _ in range(5))))
        sidecar.send(request(dollar(run, limit), dollar(run, limit), resource=PROD))
        eventually(lambda run=run: sidecar.show(run.trace_id))
        assert gate(sidecar, limit, run, "prod") is None
        sidecar.send(request(dollar(run, limit), resource=PROD))
        eventually(lambda run=run, limit=limit: gate(sidecar, span=run) == limit)
        assert gate(sidecar, limit, agent(limit), "prod") == (None if "trajectory" in limit else limit)
        assert gate(sidecar, limit, elsewhere) is gate(sidecar, limit, environment="prod", tenant="acme") is None
    eventually(lambda: sidecar.metrics.by("agent_stops_total", "agent_id").keys() == limits.keys())
    assert sidecar.metrics.by("agent_stops_total", "agent_id") == dict.fromkeys(limits, 1)
    assert sidecar.metrics.by("agent_budget_breaches_total", "limit") == dict.fromkeys(limits, 1)


def test_a_silent_run_is_stopped_when_its_time_is_up(start):
    sidecar, run = start({"seconds_per_trajectory": 1}), agent()
    sidecar.send(request(dollar(run, "support")))
    eventually(lambda: gate(sidecar, span=run) == "seconds_per_trajectory")


def test_a_hold_stops_the_agents_other_runs(start):
    sidecar, idle, busy, other = start({"agent": "a", "usd_per_hour": 3}), agent("a"), agent("a"), agent("b")
    sidecar.send(request(dollar(idle, "a"), dollar(other, "b")), request(dollar(busy, "a"), dollar(busy, "a")))
    eventually(lambda: gate(sidecar, span=idle) == gate(sidecar, span=busy) == "usd_per_hour")
    assert gate(sidecar, "b", other) is None


def test_an_unpriced_call_counts_at_the_assumed_price_and_says_so(new_sidecar):
    prices = {"assumed": {"input": 10_000, "output": 40_000}}
    sidecar = new_sidecar(budgets=[{"usd_per_day": 2}], prices=prices).start()
    sidecar.send(request(dollar(run := agent("a", at=just_now()), model="arn:opaque"), run))
    eventually(lambda: gate(sidecar, "a") == "usd_per_day")
    eventually(lambda: sidecar.metrics.unpriced == {"unknown_model": 1})
    assert (sidecar.metrics.cost, spent(sidecar, "a", "usd_per_day")) == (0, 2)
    [row] = sidecar.get("/api/cost").json()["rows"]
    assert (row["cost_usd"], row["assumed_usd"]) == (None, 2)


def test_spend_and_holds_survive_kill_9(start):
    def finished_run(name, calls):
        root = agent(name, at=just_now())
        return request(*(dollar(root) for _ in range(calls)), root)

    sidecar = start({"usd_per_hour": 10, "usd_per_month": 100})
    sidecar.send(settled := finished_run("a", 3), finished_run("held", 10))
    eventually(lambda: sidecar.metrics.cost == 13)
    sidecar.send(request(dollar(unfinished := agent("a"), "a")))
    eventually(lambda: sidecar.show(unfinished.trace_id))
    sidecar.send(only_journalled := finished_run("a", 2)).kill().start()

    assert gate(sidecar, "held") == "usd_per_hour"
    eventually(lambda: spent(sidecar, "a") == 6)
    sidecar.send(settled, only_journalled)
    eventually(lambda: sidecar.metrics.cost == 16)
    assert (spent(sidecar, "a"), spent(sidecar, "a", "usd_per_month"), holds(sidecar, "a")) == (6, 6, [])
    sidecar.kill().start().send(finished_run("a", 4))
    eventually(lambda: gate(sidecar, "a") == "usd_per_hour")
    eventually(lambda: sidecar.metrics.cost == 20)
    assert spent(sidecar, "a") == 10
    assert sidecar.metrics.by("agent_budget_breaches_total", "agent_id") == {"a": 1, "held": 1}
    assert audit(sidecar, "agent held") == [("block", "held")]


def test_a_budgeted_agent_keeps_its_name_among_too_many(start):
    sidecar = start({"agent": "zz", "usd_per_hour": 1}, {"usd_per_day": 2})
    sidecar.send(request(*(dollar(agent(), f"agent {number}") for number in range(1_100))))
    eventually(lambda: sidecar.metrics.cost == 1_100, every=1)
    sidecar.send(request(dollar(agent(), "zz"), dollar(agent(), "one more"), dollar(agent(), "one more")))
    eventually(lambda: sidecar.metrics.total("agent_cost_usd_total", agent_id="zz") == 1, every=1)
    assert spent(sidecar, "zz") == 1
    assert [gate(sidecar, name) for name in ("zz", "one more", "other")] == ["usd_per_hour", "usd_per_day", None]
