"""What can be told about the stacks without running them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from outrider_dashboards.settings import GrafanaSettings
from tests.compose.stack import COMPOSE, SECRETS, compose_config, services

VARIABLES = {
    "compose.yaml": SECRETS,
    "sidecar.yaml": {name: SECRETS[name] for name in ("OUTRIDER_INGEST_TOKEN", "OUTRIDER_WEBHOOK_TOKEN")}
    | {"OUTRIDER_NETWORK": "theirs", "OUTRIDER_FORWARD": "grpc://tempo:4317", "OUTRIDER_CONFIG_DIR": str(COMPOSE)},
}


@pytest.mark.parametrize("file", VARIABLES)
def test_ports_are_on_loopback_versions_are_pinned_and_mounts_exist(file):
    stack = services(file, VARIABLES[file]).values()
    assert {port["host_ip"] for service in stack for port in service.get("ports", [])} == {"127.0.0.1"}
    for service in stack:
        if "build" in service:
            recipe = Path(service["build"]["context"], service["build"]["dockerfile"]).read_text()
            assert all(re.search(r"^base$|:\d+\.\d+\.\d+", image) for image in re.findall(r"^FROM (\S+)", recipe, re.M))
        else:
            assert re.search(r":v?\d+\.\d+\.\d+$", service["image"])
        assert all(Path(one["source"]).exists() for one in service.get("volumes", []) if one["type"] == "bind")


@pytest.mark.parametrize(("file", "name"), [(file, name) for file in VARIABLES for name in VARIABLES[file]])
def test_no_secret_or_address_has_a_default(file, name):
    done = compose_config(file, VARIABLES[file] | {name: ""})
    assert done.returncode != 0
    assert name in done.stderr


def test_the_second_file_adds_outrider_alone():
    [(name, service)] = services("sidecar.yaml", VARIABLES["sidecar.yaml"]).items()
    assert (name, list(service["networks"])) == ("outrider", ["existing"])


def test_outrider_alone_takes_the_secrets_that_make_env_wrote():
    [service] = services("sidecar.yaml", VARIABLES["sidecar.yaml"] | SECRETS).values()
    ours = {name: secret for name, secret in SECRETS.items() if name.startswith("OUTRIDER_")}
    assert len(ours) == 5 and ours.items() <= service["environment"].items()


def test_the_image_does_not_run_as_root():
    assert int(re.findall(r"^USER (\d+)$", (COMPOSE / "Dockerfile").read_text(), re.MULTILINE)[-1]) > 0


def test_grafana_finds_the_dashboards_and_their_data_sources():
    settings, stack = GrafanaSettings(), services("compose.yaml", SECRETS)
    [generated] = [one["target"] for one in stack["grafana"]["volumes"] if one["source"] == "generated"]
    assert settings.dashboards_path == f"{generated}/dashboards"
    sources = {
        one["type"]: one for one in yaml.safe_load((COMPOSE / "grafana/datasources.yml").read_text())["datasources"]
    }
    assert (sources["prometheus"]["uid"], sources["tempo"]["uid"]) == (settings.prometheus_uid, settings.tempo_uid)
    assert {re.match(r"http://(\w+):", one["url"])[1] for one in sources.values()} <= stack.keys()


def test_grafana_has_the_sidecars_tokens_for_the_plugin_but_not_the_stop_key():
    stack = services("compose.yaml", SECRETS)
    [app] = yaml.safe_load((COMPOSE / "grafana/plugins.yml").read_text())["apps"]
    for name in (value.removeprefix("$") for value in app["secureJsonData"].values()):
        assert stack["grafana"]["environment"][name] == stack["outrider"]["environment"][name] == SECRETS[name]
    assert "OUTRIDER_STOP_KEY" not in stack["grafana"]["environment"]


def test_make_env_makes_private_secrets_and_keeps_those_it_finds(tmp_path):
    def make(directory):
        directory.mkdir(exist_ok=True)
        subprocess.run([shutil.copy(COMPOSE / "make-env", directory)], check=True)
        return dict(line.split("=") for line in (directory / ".env").read_text().splitlines())

    made = make(tmp_path / "new")
    assert made.keys() >= SECRETS.keys()
    assert [len(secret) for secret in set(made.values())] == [48] * len(made)
    assert (tmp_path / "new/.env").stat().st_mode & 0o777 == 0o600
    assert make(tmp_path / "new") == made

    (tmp_path / ".env").write_text("OUTRIDER_INGEST_TOKEN=mine")
    mixed = make(tmp_path)
    assert (mixed.keys(), mixed["OUTRIDER_INGEST_TOKEN"]) == (made.keys(), "mine")
