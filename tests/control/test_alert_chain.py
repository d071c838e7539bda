"""Real agents, Outrider, Prometheus and Alertmanager, on the generated rules and route."""

import re

import yaml

from tests.control.spending import PRICES, holds, in_environment, patient_init, run_agent, spend
from tests.dashboards.grafana import interpolate, legend, panels
from tests.sdk.model_server import new_tag, prompt
from tests.support.programs import eventually
from tests.support.prometheus import alertmanager, prometheus
from tests.support.sidecar import outrider
from tests.support.spans import agent, request, tool

SPENDER = 'R&D "$1"|bot'


def watch(sidecar, budgets, directory, cleanup):
    alerts = {
        "webhook_url": f"{sidecar.url}/api/alerts",
        "webhook_token_file": str(sidecar.data_dir / "webhook_token"),
    }
    (config := directory / "rules.yml").write_text(yaml.safe_dump({"budgets": budgets, "alerts": alerts}))
    assert outrider("generate", "--config", config, "--out", directory / "out", "--only", "alerts").returncode == 0
    rules = directory / "out/prometheus/outrider.rules.yml"
    rules.write_text(re.sub(r"(?m)^  interval: \w+$", "  interval: 1s", rules.read_text()))
    router = cleanup.enter_context(alertmanager(directory, directory / "out/alertmanager/outrider.yml"))
    return cleanup.enter_context(prometheus(directory, [sidecar.web], [rules], router))


def test_an_alert_ends_the_agent_that_overspends_and_no_other(new_sidecar, launch, model, tmp_path, cleanup):
    # The budget is in the rules alone, so that nothing but the alert can stop the agent.
    sidecar = new_sidecar(prices=PRICES).start()
    watch(sidecar, [{"agent": SPENDER, "usd_per_hour": 2.5}], tmp_path, cleanup)
    prod, staging = (launch(sidecar, init=patient_init, **in_environment(name)) for name in ("prod", "staging"))
    tag = new_tag()
    target, *spared = (
        application.start(run_agent, name, model.url, prompt(tag, mode="hang"), 1)
        for application, name in ((prod, SPENDER), (prod, "another"), (staging, SPENDER))
    )
    eventually(lambda: len(model.requests(tag)) == 3)
    assert spend(prod, model, "another", 3) == spend(prod, model, SPENDER, 3) == (None, 3)

    assert target.result(90) == "alert"
    eventually(lambda: sum(bool(one.disconnected_at) for one in model.requests(tag)) == 1)
    assert spend(prod, model, SPENDER, 1) == ("alert", 0)
    assert [(hold["source"], hold["environment"]) for hold in holds(sidecar, SPENDER)] == [("alert", "prod")]
    model.release(tag)
    assert [run.result(30) for run in spared] == [None, None]
    assert spend(prod, model, "another", 1) == spend(staging, model, SPENDER, 1) == (None, 1)


def test_panels_and_rules_see_what_a_ledger_budget_did(new_sidecar, launch, model, tmp_path, cleanup):
    sidecar = new_sidecar(prices=PRICES, budgets=[{"agent": "a", "usd_per_hour": 1.6, "usd_per_day": 2}]).start()
    peer = watch(sidecar, [], tmp_path, cleanup)
    assert spend(launch(sidecar, init=patient_init), model, "a", 5)[1] == 2
    sidecar.send(request(*(tool(loop, "fetch", "{}") for loop in [agent()] * 5)))

    def shown(dashboard, title):
        [target] = panels(dashboard)[title]["targets"]
        query = interpolate(target["expr"], dashboard, agent=["a", "shop"], __rate_interval="1h", __range="1h")
        return {legend(target["legendFormat"], labels): value for labels, value in peer.query(query)}

    limits = ["a usd_per_hour (stop)", "a usd_per_day (stop)"]
    eventually(lambda: shown("cost", "Budget used") == dict(zip(limits, (1.25, 1), strict=True)))
    eventually(lambda: shown("cost", "Budgets crossed").keys() == set(limits))
    eventually(lambda: shown("sidecar", "Stops").get("budget success"))
    eventually(lambda: shown("agent", "Looping now") == {"looping": 1})
    # After a scrape that timed out, a gauge has no value until the next.
    eventually(lambda: shown("agent", "Holds") == {"budget": 2})
    eventually(lambda: shown("sidecar", "Stops outlived") == {"": 0})
    assert list(shown("sidecar", "Missed verdicts").values()) == [0]
    firing = {("AgentBudgetCrossed", "a"), ("AgentLooping", "shop")}
    eventually(lambda: {(one["alertname"], one["agent_id"]) for one in peer.firing()} == firing)
