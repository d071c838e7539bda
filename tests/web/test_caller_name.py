"""Whose name the audit log gets."""

import pytest

from tests.support.programs import eventually


def hold(sidecar, role, user, headers):
    return sidecar.client.post(f"{sidecar.url}/api/holds", json={"user": user}, headers=sidecar.bearer(role) | headers)


def entries(sidecar, **query):
    return sidecar.get("/api/audit", **query).json()["entries"]


@pytest.mark.parametrize(
    ("headers", "who"),
    [
        ({"x-grafana-context": '{"UserID": 3, "Login": "zoë"}'.encode()}, "zoë via Grafana"),
        ({"x-grafana-user": "zoë".encode()}, "zoë via Grafana"),
        ({"x-grafana-context": '{"Login": "", "IsAnonymous": true}'}, "operator"),
        ({"x-grafana-context": '{"Login": 7}', "x-outrider-user": "sam"}, "sam"),
        ({"x-grafana-context": b'{"Login": "\xff"}'}, "operator"),
        ({"x-grafana-context": '{"x":' + "[" * 20_000}, "operator"),
    ],
)
def test_an_operator_names_the_user(shared_sidecar, headers, who):
    assert hold(shared_sidecar, "operator", "named", headers).status_code == 200
    assert entries(shared_sidecar)[0]["who"] == f"{who} at 127.0.0.1"


def test_a_name_without_the_operator_token_is_not_recorded(shared_sidecar):
    before = len(entries(shared_sidecar))
    forged = {"x-grafana-context": '{"Login": "framed"}', "x-grafana-user": "framed", "x-outrider-user": "framed"}
    assert hold(shared_sidecar, "viewer", "other", forged).status_code == 403
    eventually(lambda: len(entries(shared_sidecar)) > before)
    assert "framed" not in str(entries(shared_sidecar))


def test_the_audit_log_takes_a_time_range(shared_sidecar):
    hold(shared_sidecar, "operator", "timed", {})
    past, future = "2020-01-01T00:00:00Z", "2999-01-01T00:00:00Z"
    assert entries(shared_sidecar, since=past, until=future) == entries(shared_sidecar)
    assert entries(shared_sidecar, until=past) == entries(shared_sidecar, since=future) == []
