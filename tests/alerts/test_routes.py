"""How a stop alert reaches the webhook, from Alertmanager and from Grafana."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from outrider_alerts.files import Places, alert_files, rule_groups
from outrider_alerts.settings import AlertSettings, seconds
from outrider_core.settings import Budget
from tests.support.programs import eventually, need
from tests.support.prometheus import alertmanager

STOP = {"alertname": "AgentOverHourlyBudgetStop", "outrider_action": "stop"}
HOURLY = [Budget(agent="$HOME", usd_per_hour=5)]


def files(budgets=HOURLY, webhook="http://127.0.0.1:4380/api/alerts", **settings):
    return alert_files(AlertSettings(**settings), budgets, Places("http://localhost", webhook, "$5 agents", "metrics"))


def rules_in(document):
    return {rule.get("alert") or rule["title"]: rule for group in document["groups"] for rule in group["rules"]}


def route_file(directory, **options):
    (directory / "route.yml").write_text(yaml.safe_dump(files(**options)["alertmanager/outrider.yml"]))
    return directory / "route.yml"


@pytest.mark.parametrize(
    ("labels", "receiver"), [(STOP, "outrider-stop"), ({"alertname": "AgentOverHourlyBudget"}, "default")]
)
def test_amtool_accepts_and_follows_the_route(tmp_path, labels, receiver):
    amtool, route = need("amtool"), route_file(tmp_path)
    subprocess.run([amtool, "check-config", route], check=True)
    command = [amtool, "config", "routes", "test", f"--config.file={route}", *map("=".join, labels.items())]
    assert subprocess.check_output(command, text=True).strip() == receiver


def test_alertmanager_delivers_each_agent_at_once_and_then_its_end(tmp_path, new_sink):
    webhook = new_sink("http").start()
    (tmp_path / "token").write_text("the-token\n")
    route = route_file(tmp_path, webhook=f"{webhook.url}/api/alerts", webhook_token_file=str(tmp_path / "token"))
    first, second = STOP | {"agent_id": 'a"$&|b', "environment": "prod"}, STOP | {"agent_id": "second"}

    def delivered():
        return [(one["status"], one["labels"]) for call in webhook.accepted for one in json.loads(call.body)["alerts"]]

    with alertmanager(tmp_path, route) as peer:
        peer.fire({"alertname": "AgentLooping", "agent_id": "second"})
        for labels in (first, second):
            peer.fire(labels)
            eventually(lambda labels=labels: ("firing", labels) in delivered())
        peer.fire(first, endsAt=peer.get("/api/v2/alerts")[0]["updatedAt"])
        eventually(lambda: ("resolved", first) in delivered())
    assert delivered() == [("firing", first), ("firing", second), ("resolved", first)]
    assert len({json.loads(call.body)["groupKey"] for call in webhook.accepted}) == 2
    assert "group_wait: 0s" in route.read_text()
    assert {(call.path, call.headers["authorization"]) for call in webhook.accepted} == {
        ("/api/alerts", "Bearer the-token")
    }


def test_repeats_come_before_a_hold_lapses():
    written = files()
    [route] = written["alertmanager/outrider.yml"]["route"]["routes"]
    in_grafana = rules_in(written["grafana/alerting/outrider.yml"])[STOP["alertname"]]["notification_settings"]
    assert max(seconds(one["repeat_interval"]) for one in (route, in_grafana)) < 5 * 3600 / 2


@pytest.mark.parametrize(
    "options",
    [
        {"budgets": []},
        {"budgets": [Budget(usd_per_hour=5, action="alert"), Budget(usd_per_day=5)]},
        {"disabled": [STOP["alertname"]]},
    ],
)
def test_nothing_stops_an_agent_without_an_hourly_stop_budget(options):
    written = files(**options)
    grafana = written["grafana/alerting/outrider.yml"]
    assert "outrider_action" not in json.dumps([written["prometheus/outrider.rules.yml"], grafana])
    earlier = rules_in(files()["grafana/alerting/outrider.yml"])[STOP["alertname"]]
    assert earlier["uid"] in [one["uid"] for one in grafana["deleteRules"]]


def test_grafana_has_the_same_rules_as_prometheus():
    written = files(stop_interval="1s")
    grafana = written["grafana/alerting/outrider.yml"]
    theirs, ours = rules_in(grafana), rules_in(written["prometheus/outrider.rules.yml"])
    assert theirs.keys() == ours.keys()
    for name, rule in theirs.items():
        query, condition = rule["data"]
        assert (query["model"]["expr"], rule["for"], rule["labels"]) == tuple(
            ours[name][key] for key in ("expr", "for", "labels")
        )
        assert (query["datasourceUid"], rule["condition"]) == ("metrics", condition["refId"])
        assert re.fullmatch(r"[\w-]{1,40}", rule["uid"])
        assert not re.search(r"\$value\b", json.dumps(rule["annotations"]))
    assert len({rule["uid"] for rule in theirs.values()}) == len(theirs)
    assert {(seconds(group["interval"]) % 10, group["folder"]) for group in grafana["groups"]} == {(0, "$$5 agents")}
    assert grafana["deleteRules"] == []


def test_in_grafana_only_the_stop_rule_calls_the_webhook_and_never_on_an_error():
    grafana = files()["grafana/alerting/outrider.yml"]
    [rule] = [rule for rule in rules_in(grafana).values() if "notification_settings" in rule]
    [contact_point] = grafana["contactPoints"]
    assert (rule["labels"]["outrider_action"], rule["noDataState"], rule["execErrState"]) == ("stop", "OK", "OK")
    assert rule["notification_settings"]["receiver"] == contact_point["name"]
    assert contact_point["receivers"][0]["settings"]["authorization_credentials"] == "$OUTRIDER_WEBHOOK_TOKEN"
    assert "policies" not in grafana


def test_each_rule_has_a_runbook_entry():
    manual = (Path(__file__).parents[2] / "docs/alerts.md").read_text()
    entries = re.findall(r"^### (\w+)\n[^#]*\*\*First check\.\*\*[^#]*\*\*Remedy\.\*\*", manual, re.MULTILINE)
    assert sorted(entries) == sorted(
        rule.name for group in rule_groups(AlertSettings(), HOURLY) for rule in group.rules
    )
