"""The stack with three replicas."""

import shutil
import subprocess
from pathlib import Path

import httpx2
import pytest
import yaml

from outrider_access.secrets import NAMES
from tests.compose.stack import COMPOSE, services
from tests.support.collector import assert_valid, balancing_collector
from tests.support.programs import eventually, free_port, need, running
from tests.support.sidecar import PROTOBUF
from tests.support.spans import request, run

REPLICAS = ["outrider-1", "outrider-2", "outrider-3"]


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    """With the secrets that make-env makes, and no others."""
    directory = tmp_path_factory.mktemp("env")
    subprocess.run([shutil.copy(COMPOSE / "make-env", directory)], check=True)
    return services("replicas.yaml", dict(line.split("=") for line in (directory / ".env").read_text().splitlines()))


def mounted(service, target):
    [source] = [one["source"] for one in service["volumes"] if one["target"] == target]
    return source


def test_the_replicas_share_their_secrets_and_store_but_no_volume_or_port(stack):
    first, *others = replicas = [stack[name] for name in REPLICAS]
    assert [one["environment"] for one in others] == [first["environment"]] * 2
    assert {f"OUTRIDER_{name.upper()}" for name in NAMES} < first["environment"].keys()
    password = stack["postgres"]["environment"]["POSTGRES_PASSWORD"]
    assert first["environment"]["OUTRIDER_STORE__URL"] == f"postgresql://outrider:{password}@postgres/outrider"
    assert len({mounted(one, "/var/lib/outrider") for one in replicas}) == 3
    ports = [(port["host_ip"], port["published"]) for service in stack.values() for port in service.get("ports", [])]
    assert (len(set(ports)), {host for host, _ in ports}) == (len(ports), {"127.0.0.1"})


def test_prometheus_scrapes_each_replica(stack):
    config = Path(mounted(stack["prometheus"], "/etc/prometheus/prometheus.yml"))
    subprocess.run([need("promtool"), "check", "config", "--syntax-only", config], check=True)
    [job] = yaml.safe_load(config.read_text())["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"{name}:4380" for name in REPLICAS]}]


def test_the_collector_finds_the_replicas_by_their_alias_and_passes_the_token_on(stack, new_sidecar, tmp_path):
    sidecar = new_sidecar(env={"OUTRIDER_INGEST_TOKEN": "closes-loopback"}).start()
    assert_valid(config := Path(mounted(stack["collector"], "/etc/otelcol/collector.yml")))
    settings = yaml.safe_load(config.read_text())
    dns = settings["exporters"]["load_balancing"]["resolver"]["dns"]
    assert [stack[name]["networks"]["default"]["aliases"] for name in REPLICAS] == [[dns["hostname"]]] * 3

    dns["hostname"], dns["port"] = sidecar.grpc.split(":")
    for listener in (protocols := settings["receivers"]["otlp"]["protocols"]).values():
        listener["endpoint"] = f"127.0.0.1:{free_port()}"
    (tmp_path / "collector.yml").write_text(yaml.safe_dump(settings))
    url, headers = f"http://{protocols['http']['endpoint']}/v1/traces", PROTOBUF | {"X-Scope-OrgID": "team-a"}
    with running([balancing_collector(), f"--config={tmp_path}/collector.yml"], tmp_path / "collector.log"):
        eventually(lambda: httpx2.post(url, content=request(*run()), headers=headers).status_code == 401)
        httpx2.post(url, content=request(*run()), headers=headers | sidecar.bearer("ingest")).raise_for_status()
    assert [one["tenant"] for one in eventually(sidecar.listed)] == ["team-a"]
