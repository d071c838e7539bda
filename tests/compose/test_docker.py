"""The whole stack under Docker. It takes the stack's own ports, so a stack that is running must go down first."""

import os
import subprocess

import httpx2
import pytest
from testcontainers.compose import DockerCompose

from outrider_dashboards.files import dashboard_files
from outrider_dashboards.frame import Site
from tests.compose.stack import COMPOSE, SECRETS
from tests.support.programs import eventually, need


@pytest.fixture
def grafana(monkeypatch, cleanup):
    docker = need("docker", may_skip_in_ci=True)
    for command, lack in (
        (["compose", "version"], "Docker has no Compose plugin"),
        (["info"], "no Docker engine runs"),
    ):
        if subprocess.run([docker, *command], capture_output=True, timeout=30).returncode:
            pytest.skip(lack)
    # A project of its own, since its volumes are removed afterwards.
    for name, value in (SECRETS | {"COMPOSE_PROJECT_NAME": f"outrider-test-{os.getpid()}"}).items():
        monkeypatch.setenv(name, value)
    stack = DockerCompose(COMPOSE, compose_file_name="compose.yaml", build=True, wait=False)
    cleanup.callback(stack.stop)
    stack.start()
    client = httpx2.Client(base_url="http://127.0.0.1:3000/api", auth=("admin", SECRETS["GRAFANA_ADMIN_PASSWORD"]))
    cleanup.enter_context(client)

    def get(path, **params):
        return client.get(path, params=params).raise_for_status().json()

    eventually(lambda: get("/health"), timeout=180)
    return get


@pytest.mark.timeout(1200)
def test_the_sample_agents_show_in_grafana(grafana):
    def through(source, path, **params):
        return grafana(f"/datasources/proxy/uid/{source}/api/{path}", **params)

    uids = {model["uid"] for model in dashboard_files(Site()).values() if "uid" in model}
    eventually(lambda: {one["uid"] for one in grafana("/search", tag="outrider")} == uids)
    eventually(
        lambda: through("prometheus", "v1/query", query="sum(agent_cost_usd_total) > 0")["data"]["result"], 180, 2
    )
    eventually(lambda: through("tempo", "search", q='{ name = "outrider.summary" }').get("traces"), 180, 2)
    assert grafana("/plugin-proxy/outrider-agents-app/api/trajectories")["trajectories"]
    assert "outrider-agents" in [group["name"] for group in through("prometheus", "v1/rules")["data"]["groups"]]
    assert through("prometheus", "v1/alertmanagers")["data"]["activeAlertmanagers"]
    assert {"name": "outrider-stop"} in through("alertmanager", "v2/receivers")
