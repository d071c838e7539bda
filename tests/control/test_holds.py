"""`block`, `unblock` and `stop --agent`, through the command line."""

import json

import httpx2
import pytest

import outrider
from tests.control.operating import Hanging, audited, gate, order, steps_of
from tests.sdk import clients
from tests.sdk.model_server import new_tag, prompt
from tests.support.programs import eventually

STAGING = {"OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=staging"}
TEAM_B = {"OTEL_EXPORTER_OTLP_HEADERS": "X-Scope-OrgID=team-b"}


def attempt(url, text, name, user):
    try:
        with outrider.agent(name, user_id=user):
            clients.plain(url, text)
    except outrider.Stopped as stop:
        return f"stopped: {stop.reason}"
    except httpx2.ConnectError:
        return "connection error"
    return "answered"


@pytest.fixture
def tries(model):
    def run(app, name="bot", user=None):
        result = app.run(attempt, model.url, prompt(tag := new_tag()), name, user)
        assert len(model.requests(tag)) == (result == "answered")
        return result

    return run


def command(sidecar, *arguments):
    done = sidecar.cli(*arguments, "--json")
    assert done.returncode == 0, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_a_blocked_users_calls_fail_unsent_until_the_block_is_lifted(shared_sidecar, launch, tries):
    app, user = launch(shared_sidecar), new_tag()

    [hold] = command(shared_sidecar, "block", "--user", user, "--reason", "abuse")["holds"]

    assert (hold["user"], hold["until"], hold["source"]) == (user, None, "operator")
    eventually(lambda: tries(app, user=user) == "connection error")
    assert tries(app, user="someone else") == "answered"
    assert gate(shared_sidecar, baggage=f"user.id={user}").json()["reason"] == "abuse"
    latest = bytes.fromhex(eventually(lambda: shared_sidecar.listed(q=user, status="failed"))[0]["id"])
    assert [step["output"] for step in steps_of(shared_sidecar.show(latest), "message")] == [
        "Model call blocked: abuse"
    ]
    assert user in shared_sidecar.cli("holds").stdout

    assert command(shared_sidecar, "unblock", "--user", user)["holds"] == [hold]
    eventually(lambda: tries(app, user=user) == "answered")
    assert command(shared_sidecar, "unblock", "--user", user)["holds"] == []
    assert audited(shared_sidecar, f"user {user}") == [
        ("block", "held"),
        ("unblock", "lifted"),
        ("unblock", "no_target"),
    ]


def test_a_hold_ends_by_itself(shared_sidecar, launch, tries):
    app, name = launch(shared_sidecar), new_tag()
    assert command(shared_sidecar, "block", "--agent", name, "--for", "1h30m", "--reason", "loops")["holds"][0]["until"]
    eventually(lambda: tries(app, name) == "stopped: loops")
    assert shared_sidecar.metrics.by("agent_holds_active", "action", agent_id=name) == {"operator": 1}

    command(shared_sidecar, "block", "--agent", name, "--for", "1s")

    eventually(lambda: tries(app, name) == "answered")
    eventually(lambda: not shared_sidecar.metrics.matching("agent_holds_active", agent_id=name))


def test_holds_survive_both_sides_and_apply_while_the_sidecar_is_away(sidecar, launch, tries):
    for subject in ({"agent": "bot"}, {"user": "u-7"}, {"agent": "lifted"}):
        order(sidecar, "holds", reason="loops", **subject)
    order(sidecar, "holds/lift", agent="lifted")
    expected = ["stopped: loops", "connection error", "answered"]

    app = launch(sidecar.kill().start())

    assert [tries(app), tries(app, "other", "u-7"), tries(app, "lifted")] == expected
    eventually(lambda: sidecar.metrics.outcomes.get(("bot", "stopped")) == 1)
    sidecar.kill()
    assert [tries(app), tries(app, "other", "u-7"), tries(app, "lifted")] == expected


def test_a_hold_keeps_to_its_scope(shared_sidecar, launch, tries):
    name = new_tag()
    command(shared_sidecar, "block", "--agent", name, "--environment", "staging", "--reason", "staging")
    command(shared_sidecar, "block", "--agent", name, "--tenant", "team-b", "--reason", "team-b")
    apps = [launch(shared_sidecar, **variables) for variables in ({}, STAGING, TEAM_B)]

    assert [tries(app, name) for app in apps] == ["answered", "stopped: staging", "stopped: team-b"]

    command(shared_sidecar, "unblock", "--agent", name, "--environment", "staging")
    eventually(lambda: [tries(app, name) for app in apps] == ["answered", "answered", "stopped: team-b"])


def test_unblock_for_a_time_keeps_automatic_holds_off_but_not_an_operators(shared_sidecar, launch, tries):
    def fire(since):
        labels = {"alertname": "Runaway", "outrider_action": "stop", "agent_id": name}
        order(shared_sidecar, "alerts", alerts=[{"status": "firing", "labels": labels, "startsAt": since}])

    app, name = launch(shared_sidecar), new_tag()
    fire("2026-06-01T10:00:00Z")
    eventually(lambda: tries(app, name).startswith("stopped"))

    command(shared_sidecar, "unblock", "--agent", name, "--for", "1h")

    fire("2026-06-01T11:00:00Z")
    eventually(lambda: tries(app, name) == "answered")
    assert gate(shared_sidecar, baggage=f"gen_ai.agent.name={name}").status_code == 204
    order(shared_sidecar, "holds", agent=name, reason="by hand")
    eventually(lambda: tries(app, name) == "stopped: by hand")


def test_stop_agent_stops_its_runs_in_the_scope_and_holds_nothing(shared_sidecar, launch, model, tries):
    def as_sub_agent(url, text, name):
        with outrider.agent("supervisor"):
            return clients.as_agent(clients.plain, url, text, name=name)

    app, staging, name, tag = launch(shared_sidecar), launch(shared_sidecar, **STAGING), new_tag(), new_tag()
    job = staging.start(as_sub_agent, model.url, prompt(tag, mode="hang"), name)
    doomed = [Hanging(model, job, model.held(tag)), *(Hanging.start(staging, model, name=name) for _ in range(30))]
    spared = [Hanging.start(app, model, name=name), Hanging.start(staging, model)]
    for run in doomed + spared:
        run.listed(shared_sidecar)

    answer = command(shared_sidecar, "stop", "--agent", name, "--environment", "staging")

    assert answer == {
        "result": "success",
        "apps": ["shop"],
        "trajectories": {run.id.hex(): "success" for run in doomed},
    }
    for run in doomed:
        run.assert_cut()
    for run in spared:
        run.assert_finishes()
    assert tries(staging, name) == "answered"
    assert audited(shared_sidecar, f"agent {name}") == [("stop", "success (shop)")]
    assert f"agent {name}" in shared_sidecar.cli("audit").stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["block"], "either --agent or --user"),
        (["block", "--agent", "a", "--for", "soon"], "expected a duration"),
        (["block", "--agent", "a", "--for", "0s"], "greater than 0"),
        (["stop"], "either a trajectory's id or --agent"),
        (["stop", "ab" * 16, "--environment", "staging"], "go with --agent"),
        (["stop", "--agent", "a", "--key", "wrong"], "key_error"),
    ],
)
def test_a_mistaken_command_says_why_and_fails(shared_sidecar, arguments, complaint):
    done = shared_sidecar.cli(*arguments)

    assert done.returncode and complaint in done.stdout + done.stderr
    assert gate(shared_sidecar, baggage="agent=a").status_code == 204
