"""The routes of plugin.json in front of a real sidecar, asked as any signed-in user could ask them."""

import itertools

import pytest

from tests.control.operating import Hanging

pytestmark = [pytest.mark.xdist_group("plugin"), pytest.mark.timeout(900)]
ORDERS = [f"api/stop?id={'a' * 32}", f"api/resume?id={'a' * 32}", "api/holds", "api/holds/lift"]
ODD = [
    *("", "api", "api/", "api/session", "api/alerts", "api/agents/stop", "api/holds/", "api/%68olds", "api//holds"),
    *("api/holds%2Flift", "api/../operator/session", "api/%2e%2e/sign-in", "api/trajectories/..%2Falerts"),
    *("operator/session", "operator/session/", "operator/%73ession", "API/holds", "/api/holds", "sign-in"),
]


def test_nothing_that_a_viewer_sends_gets_the_operator_token(grafana):
    for method, path in itertools.product(["GET", "POST", "PUT", "PATCH", "DELETE", "OPTIONS"], ORDERS + ODD):
        grafana.ask("vera", method, path, {"x-http-method-override": "POST"}, agent="intruded")
    viewers = f"Bearer {grafana.secure_json_data['viewerToken']}"
    assert {(method, token) for method, _, token in grafana.forwarded} == {("GET", viewers)}
    assert [grafana.ask("vera", "POST", path)[0] for path in ORDERS] == [403] * len(ORDERS)
    assert "intruded" not in str(grafana.ask("vera", "GET", "api/holds"))


def test_a_user_without_a_role_reads_nothing(grafana):
    assert (grafana.ask("nobody", "GET", "api/trajectories")[0], grafana.forwarded) == (403, [])


@pytest.mark.parametrize(
    "path",
    [
        "api/alerts",
        "api/agents/stop",
        "api/outcomes/erase",
        "sign-in",
        "api/trajectories/..%2Falerts",
        "api/trajectories/../outcomes/erase",
        "api/stop/../outcomes/erase",
        "api/holds/%2e%2e/outcomes/erase",
    ],
)
def test_an_editor_gives_only_the_pages_orders(grafana, path):
    # Nothing is forwarded, since a proxy on the way might resolve the dots.
    assert (grafana.ask("édith", "POST", path, alerts=[])[0], grafana.forwarded) == (404, [])


@pytest.mark.parametrize(
    "headers",
    [
        {},
        {"x-outrider-user": "boss", "x-grafana-user": "boss", "x-grafana-context": '{"Login": "boss"}'},
        {"connection": "x-grafana-context, x-outrider-user"},
    ],
)
def test_an_editor_signs_with_her_own_name(grafana, headers):
    assert grafana.ask("édith", "POST", "api/holds", headers, user="signed")[0] == 200
    assert grafana.ask("vera", "GET", "api/audit")[1]["entries"][0]["who"] == "édith via Grafana at 127.0.0.1"


def test_a_refused_order_is_audited_under_its_trajectory(grafana):
    grafana.secure_json_data["operatorToken"] = "wrong"
    assert grafana.ask("édith", "POST", ORDERS[0])[0] == 401
    [entry] = grafana.ask("vera", "GET", "api/audit?limit=1")[1]["entries"]
    assert (entry["action"], entry["target"], entry["result"]) == ("stop", "a" * 32, "denied")


def test_the_right_key_does_not_help_a_viewer(grafana, shared_sidecar, launch, model):
    run = Hanging.start(launch(shared_sidecar), model).listed(shared_sidecar)
    asked = grafana.ask("vera", "POST", f"api/stop?id={run.id.hex()}", key=shared_sidecar.secret("stop_key"))
    assert asked[0] == 403
    run.assert_finishes()
