"""What the sidecar does with the webhooks of Alertmanager and Grafana."""

import asyncio
import os
from hashlib import sha256
from unittest.mock import Mock

import pytest

from outrider_control.alerts import Webhook
from outrider_store.database import StoreError
from tests.control.clocked import Clocked
from tests.control.spending import PROD, dollar, gate, holds
from tests.support.programs import eventually
from tests.support.spans import agent, request

pytestmark = pytest.mark.xdist_group("webhook")
HOUR = 3_600


def alert(name, status="firing", starts_at="2026-06-01T00:00:00.5Z", annotations=None, **labels):
    labels = {"alertname": "Overspending", "outrider_action": "stop", "agent_id": name} | labels
    labels = {key: value for key, value in labels.items() if value is not None}
    return {
        "status": status,
        "labels": labels,
        "annotations": annotations or {"summary": "It spent too much."},
        "startsAt": starts_at,
        "endsAt": "0001-01-01T00:00:00Z" if status == "firing" else "2026-06-01T01:00:00Z",
        "generatorURL": "",
        "fingerprint": sha256(repr(labels).encode()).hexdigest()[:16],
    }


def alertmanager(*alerts):
    groups = {"groupLabels": {}, "commonLabels": {}, "commonAnnotations": {}, "groupKey": "{}:{}", "externalURL": ""}
    status = "firing" if any(one["status"] == "firing" for one in alerts) else "resolved"
    return {"version": "4", "truncatedAlerts": 0, "receiver": "stop", "status": status, "alerts": alerts, **groups}


def grafana(*alerts):
    more = {"values": {"A": 6.5}, "valueString": "[ var='A' value=6.5 ]", "silenceURL": "", "dashboardURL": ""}
    own = {"version": "1", "orgId": 1, "state": "alerting", "title": "[FIRING:1]", "message": "**Firing**"}
    return alertmanager(*(one | more for one in alerts)) | own


@pytest.fixture
def sidecar(shared_sidecar):
    return shared_sidecar


@pytest.fixture
def name():
    return f'R&D "{os.urandom(4).hex()}" $|'


def post(sidecar, **body):
    return sidecar.client.post(f"{sidecar.url}/api/alerts", headers=sidecar.bearer("webhook"), **body)


def deliver(sidecar, *alerts, sender=alertmanager):
    return post(sidecar, json=sender(*alerts)).raise_for_status().json()["results"]


def running(sidecar, name, resource=None, tenant=None):
    sidecar.send(request(dollar(run := agent(name), name), resource=resource), tenant=tenant)
    return run


@pytest.mark.parametrize("sender", [alertmanager, grafana])
def test_it_stops_and_holds_the_agent_in_its_scope_until_it_resolves(sidecar, name, sender):
    target, spared = running(sidecar, name, PROD), [running(sidecar, name), running(sidecar, name, PROD, "acme")]
    spared.append(running(sidecar, "another", PROD))
    assert deliver(sidecar, alert(name, environment="prod"), sender=sender) == ["stopped"]
    assert gate(sidecar, span=target) == gate(sidecar, name, environment="prod") == "alert"
    assert [gate(sidecar, name, run) for run in spared] == [None] * 3
    assert [hold["reason"] for hold in holds(sidecar, name)] == ["Overspending: It spent too much."]
    assert deliver(sidecar, alert(name, environment="prod"), sender=sender) == ["repeated"]
    eventually(lambda: sidecar.metrics.by("agent_stops_total", "action", agent_id=name) == {"alert": 1})
    assert deliver(sidecar, alert(name, "resolved", environment="prod"), sender=sender) == ["resolved"]
    assert (gate(sidecar, name, environment="prod"), gate(sidecar, span=target)) == (None, "alert")


def test_each_alert_goes_by_its_own_status_and_holds_for_itself(sidecar, name):
    deliver(sidecar, alert(name), alert(name, alertname="Looping"))
    assert deliver(sidecar, alert(name, "resolved"), alert(name, alertname="Looping")) == ["resolved", "repeated"]
    assert [hold["reason"].partition(":")[0] for hold in holds(sidecar, name)] == ["Looping"]


def test_news_of_an_earlier_firing_neither_lifts_the_hold_nor_undoes_an_unblock(sidecar, name):
    deliver(sidecar, alert(name, starts_at="2026-06-01T02:00:00.123456789Z"))
    assert (deliver(sidecar, alert(name, "resolved")), gate(sidecar, name)) == (["ignored"], "alert")
    assert sidecar.cli("unblock", "--agent", name).returncode == 0
    earlier = alert(name, starts_at="2026-06-01T03:59:50+02:00")
    assert (deliver(sidecar, earlier), gate(sidecar, name)) == (["repeated"], None)
    assert deliver(sidecar, earlier | {"status": "resolved", "endsAt": "2026-06-01T03:00:00Z"}) == ["resolved"]


def test_alerts_that_the_sender_left_out_are_reported(sidecar, name):
    post(sidecar, json=alertmanager(alert(name)) | {"truncatedAlerts": 3}).raise_for_status()
    assert sidecar.metrics.total("outrider_webhook_alerts_total", result="truncated") == 3
    assert "3 alerts were left out" in sidecar.log.read_text() and gate(sidecar, name) == "alert"


def test_every_scope(sidecar, name):
    runs = [running(sidecar, name), running(sidecar, name, PROD, "acme")]
    everywhere = alert(name, environment="staging", outrider_scope="all")
    assert deliver(sidecar, everywhere) == ["stopped"]
    assert [gate(sidecar, span=run) for run in runs] == ["alert"] * 2
    assert gate(sidecar, name, environment="any", tenant="any") == "alert"

    assert sidecar.cli("unblock", "--agent", name, "--environment", "prod", "--for", "1h").returncode == 0
    let_through = running(sidecar, name, PROD)
    assert deliver(sidecar, everywhere) == ["repeated"]
    assert (gate(sidecar, name, let_through, "prod"), gate(sidecar, name)) == (None, "alert")


def test_a_repeat_does_not_undo_an_unblock_even_after_a_restart(new_sidecar, name):
    sidecar = new_sidecar().start()
    deliver(sidecar, alert(name))
    assert gate(sidecar.kill().start(), name) == "alert"
    assert sidecar.cli("unblock", "--agent", name).returncode == 0
    run = running(sidecar.kill().start(), name)
    assert (deliver(sidecar, alert(name)), gate(sidecar, name, run)) == (["repeated"], None)
    assert deliver(sidecar, alert(name, starts_at="2026-06-01T02:00:00Z")) == ["stopped"]
    assert gate(sidecar, name) == "alert"


@pytest.mark.parametrize(
    "differs",
    [
        {"alertname": "DatasourceError", "rulename": "Overspending"},
        {"alertname": "DatasourceNoData"},
        {"annotations": {"grafana_state_reason": "Error"}},
        {"annotations": {"grafana_state_reason": "NoData"}},
        {"outrider_action": None},
        {"outrider_action": "notify"},
        {"agent_id": None},
        {"agent_id": ""},
        {"agent_id": "other"},
        {"tenant": "other"},
    ],
    ids=str,
)
def test_what_stops_nothing(sidecar, name, differs):
    runs, before = [running(sidecar, name), running(sidecar, "other")], sidecar.get("/api/holds").json()
    assert deliver(sidecar, alert(name, **differs), sender=grafana) == ["ignored"]
    assert ([gate(sidecar, span=run) for run in runs], sidecar.get("/api/holds").json()) == ([None, None], before)


def test_a_malformed_webhook_changes_nothing(sidecar, name):
    run, good = running(sidecar, name), alert(name)
    beside_a_good_one = [good | {"status": "pending"}, good | {"labels": ["a"]}, {"status": "firing"}, None]
    bodies = [{"content": text} for text in (b"", b"{", b"[]", b"null", b"\xff", b'{"alerts": "x"}', b"[" * 10**5)]
    bodies += [{"json": {"alerts": [good, bad]}} for bad in beside_a_good_one]
    assert [post(sidecar, **body).status_code for body in bodies] == [400] * len(bodies)
    assert sidecar.client.post(f"{sidecar.url}/api/alerts", json=alertmanager(good)).status_code == 401
    assert gate(sidecar, name, run) is None


def test_an_alert_that_matched_nothing_is_logged_counted_and_still_holds(sidecar, name):
    before = sidecar.metrics.total("outrider_webhook_alerts_total", result="unmatched")
    assert deliver(sidecar, alert(name)) == ["unmatched"]
    assert sidecar.metrics.total("outrider_webhook_alerts_total", result="unmatched") == before + 1
    assert f"matched no running trajectory of {name!r}" in sidecar.log.read_text()
    assert gate(sidecar, name) == "alert"


def test_a_hold_lapses_five_hours_after_the_last_repeat(rig, monkeypatch):
    world, webhook = Clocked(rig, monkeypatch), Webhook.model_validate(alertmanager(alert("a")))
    asyncio.run(world.alerts.receive(webhook))
    asyncio.run(world.until(4 * HOUR).alerts.receive(webhook))
    assert world.until(9 * HOUR - 1).held == {("a", "alert")}
    assert not world.until(9 * HOUR).held


@pytest.mark.parametrize("runs_can_be_read", [True, False])
def test_an_alert_that_could_not_be_stored_holds_only_while_its_sender_tries(rig, monkeypatch, runs_can_be_read):
    def receive(*names):
        asyncio.run(world.alerts.receive(Webhook.model_validate(alertmanager(*map(alert, names)))))

    def holds_at(seconds):
        asyncio.run(world.until(seconds).holds.save())
        asyncio.run(world.holds.reload())
        return {name for name, _ in world.held}

    world = Clocked(rig, monkeypatch)
    receive("delivered before")
    with monkeypatch.context() as outage:
        outage.setattr(rig.store.orders, "replace_holds", Mock(side_effect=StoreError("away")))
        outage.setattr(world.relay.stop_agent, "side_effect", None if runs_can_be_read else StoreError("away"))
        for seconds in (HOUR, HOUR + 300):
            world.until(seconds)
            with pytest.raises(StoreError):
                receive("delivered before", "delivered later", "ended meanwhile")
    assert holds_at(HOUR + 899) == {"delivered before", "delivered later", "ended meanwhile"}
    receive("delivered later")
    assert holds_at(HOUR + 900) == holds_at(5 * HOUR - 1) == {"delivered before", "delivered later"}
    assert holds_at(5 * HOUR) == {"delivered later"}
