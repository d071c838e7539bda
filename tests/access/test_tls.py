"""TLS and mutual TLS on all four listeners, with real clients."""

import shutil
import ssl
import sys
from contextlib import suppress

import grpc
import httpx2
import pytest
import yaml

from tests.sdk.waiting import BE_PATIENT
from tests.support.certificates import Authority
from tests.support.programs import eventually, running
from tests.support.prometheus import prometheus_from
from tests.support.sidecar import EXPORT, clean_environment, outrider

AGENT = """
import time, outrider
outrider.init()
try:
    with outrider.agent("secure") as run:
        print(run.trajectory_id, flush=True)
        while True:
            with outrider.llm_call("gpt-4o-mini"):
                time.sleep(0.2)
except outrider.Stopped:
    print("stopped, and delivered:", outrider.flush(30))
"""


@pytest.fixture
def ours(tmp_path):
    return Authority(tmp_path / "ours")


@pytest.fixture
def secure(new_sidecar, ours, tmp_path):
    def start(mutual, **more):
        live = shutil.copytree(ours.ca_file.parent, tmp_path / "live")
        tls = {"cert_file": f"{live}/tls.crt", "key_file": f"{live}/tls.key"}
        sidecar = new_sidecar(tls=tls | ({"client_ca_file": f"{live}/ca.crt"} if mutual else {}), **more)
        sidecar.url, sidecar.client = f"https://{sidecar.web}", httpx2.Client(verify=ours.context(ours), timeout=60)
        sidecar.start(wait=False)
        eventually(lambda: sidecar.client.get(f"{sidecar.url}/readyz").is_success, timeout=90)
        return sidecar

    return start


def variables(authority):
    return {f"OUTRIDER_{name.upper()}": path for name, path in authority.files().items()}


def reached(sidecar, trusted, showing):
    """How many of the four listeners answer a new connection."""

    def over_grpc(address, method):
        with trusted.channel(address, showing) as channel:
            return channel.unary_unary(method)(b"", timeout=30)

    calls = [
        lambda: httpx2.get(f"{sidecar.url}/readyz", verify=trusted.context(showing), timeout=60).raise_for_status(),
        lambda: httpx2.post(f"https://{sidecar.http}/v1/traces", json={}, verify=trusted.context(showing), timeout=60),
        lambda: over_grpc(sidecar.grpc, EXPORT),
        lambda: over_grpc(sidecar.control, "/grpc.health.v1.Health/Check"),
    ]
    answers = []
    for call in calls:
        with suppress(httpx2.TransportError, grpc.RpcError, ssl.SSLError):
            answers.append(call())
    return len(answers)


@pytest.mark.parametrize("mutual", [False, True])
def test_who_gets_in(secure, ours, tmp_path, mutual):
    sidecar, theirs = secure(mutual), Authority(tmp_path / "theirs")
    assert [reached(sidecar, ours, showing) for showing in (ours, theirs, None)] == ([4, 0, 0] if mutual else [4] * 3)
    with pytest.raises(grpc.RpcError):
        sidecar.export(b"")
    with pytest.raises(httpx2.TransportError):
        httpx2.get(f"http://{sidecar.web}/readyz")
    # A certificate is no token.
    assert sidecar.client.get(f"{sidecar.url}/api/holds").status_code == 401


def test_renewed_files_are_picked_up_once_they_fit_together(secure, ours, tmp_path):
    sidecar, renewed = secure(mutual=True), Authority(tmp_path / "renewed")
    shutil.copy(renewed.cert_file, tmp_path / "live")
    assert reached(sidecar, ours, ours) == 4
    assert sidecar.log.read_text().count("keeps its old certificate") == 4

    shutil.copytree(renewed.ca_file.parent, tmp_path / "live", dirs_exist_ok=True)
    assert [reached(sidecar, renewed, showing) for showing in (renewed, ours, None)] == [4, 0, 0]
    assert sidecar.client.get(f"{sidecar.url}/readyz").is_success, "a connection that was open stays open"
    sidecar.terminate()


@pytest.mark.parametrize("protocol", ["grpc", "http/protobuf"])
def test_the_command_line_stops_an_agent_over_mutual_tls(secure, ours, tmp_path, protocol):
    sidecar, output = secure(mutual=True), tmp_path / "agent.log"
    environment = clean_environment(
        OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
        OTEL_EXPORTER_OTLP_ENDPOINT=f"https://{sidecar.grpc if protocol == 'grpc' else sidecar.http}",
        OUTRIDER_CONTROL=f"grpcs://{sidecar.control}",
        **variables(ours),
    )
    with running([sys.executable, "-c", BE_PATIENT + AGENT], output, env=environment) as agent:
        [listed] = eventually(lambda: sidecar.listed(status="running"), timeout=60)
        eventually(lambda: sidecar.get("/api/sdks").json()["sdks"])
        stop = outrider("stop", listed["id"], "--url", sidecar.url, "--data-dir", sidecar.data_dir, env=variables(ours))
        assert (stop.returncode, agent.wait(60)) == (0, 0), stop.stderr
    assert output.read_text().splitlines() == [listed["id"], "stopped, and delivered: True"]


def test_the_command_line_says_what_it_lacks(secure, ours):
    sidecar = secure(mutual=True)

    def complaint(url, **given):
        return outrider("ps", "--url", url, "--data-dir", sidecar.data_dir, env=given).stderr

    assert "Set OUTRIDER_CA_FILE" in complaint(sidecar.url)
    assert "set OUTRIDER_CERT_FILE" in complaint(sidecar.url, OUTRIDER_CA_FILE=str(ours.ca_file))
    assert "OUTRIDER_CA_FILE: expected PEM" in complaint(sidecar.url, OUTRIDER_CA_FILE=str(sidecar.config_file))
    assert "give an https://" in complaint(sidecar.web)


def test_prometheus_and_the_demo_get_in_with_a_certificate(secure, ours, tmp_path):
    sidecar = secure(mutual=True, command="demo", env=variables(ours))
    job = {"scheme": "https", "tls_config": ours.files(), "static_configs": [{"targets": [sidecar.web]}]}
    config = {"global": {"scrape_interval": "1s"}, "scrape_configs": [{"job_name": "outrider", **job}]}
    (tmp_path / "prometheus.yml").write_text(yaml.safe_dump(config))
    with prometheus_from(tmp_path, tmp_path / "prometheus.yml") as peer:
        eventually(lambda: peer.query("outrider_received_items_total > 0"), timeout=90)
    eventually(lambda: sidecar.get("/api/sdks").json()["sdks"])


def test_a_key_that_does_not_fit_stops_the_start(new_sidecar, ours, tmp_path):
    tls = {"cert_file": str(ours.cert_file), "key_file": str(Authority(tmp_path / "theirs").key_file)}
    done = outrider(*new_sidecar(tls=tls).arguments)
    assert (done.returncode, done.stderr.startswith("outrider: tls: expected PEM")) == (1, True)
