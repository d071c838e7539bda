"""The rendered pods' commands, variables and files in the real programs: only addresses and paths change."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import grpc
import httpx2
import psycopg
import pytest

from outrider_cli.config import load_settings
from tests.helm.api_server import ApiServer
from tests.helm.chart import HOST, MUTUAL_TLS, SEVERAL, Pod, render
from tests.support.certificates import Authority
from tests.support.collector import assert_valid, balancing_collector
from tests.support.postgres import postgres
from tests.support.programs import eventually, free_port, running
from tests.support.sidecar import EXPORT, PROTOBUF, clean_environment, outrider
from tests.support.spans import request, run

REPLICA = ("StatefulSet", "outrider")


@pytest.fixture
def new_replica(new_sidecar, tmp_path_factory):
    def make(objects, secrets):
        pod, sidecar = Pod(objects, REPLICA, tmp_path_factory.mktemp("pod"), secrets), new_sidecar()
        listeners = sidecar.arguments[sidecar.arguments.index("--otlp-grpc") :]
        sidecar.arguments, sidecar.env, sidecar.pod = pod.arguments + listeners, clean_environment(**pod.env), pod
        sidecar.secret = pod.secret
        return sidecar

    return make


def start_collector(cleanup, directory, objects, secrets, replicas):
    """Gives each replica an address of its own. Returns the Collector's two, and the API server."""
    port, over_grpc, over_http = free_port(), f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    for number, replica in enumerate(replicas, 2):
        replica.address = f"127.0.0.{number}"
        replica.arguments += ["--otlp-grpc", f"{replica.address}:{port}"]
        replica.start(wait=False)
    pod = Pod(objects, ("Deployment", "outrider-collector"), directory, secrets)
    assert_valid(config := pod.path("/etc/otelcol/collector.yml"))
    text = config.read_text().replace("0.0.0.0:4317", over_grpc).replace("0.0.0.0:4318", over_http)
    config.write_text(text.replace("- 4317", f"- {port}"))
    api = ApiServer(directory, objects["Service", "outrider-replicas"], {one.address: True for one in replicas})
    cleanup.enter_context(closing(api))
    command = [balancing_collector(), *pod.arguments]
    cleanup.enter_context(running(command, directory / "collector.log", env=clean_environment(**api.env)))
    for host, listening in (
        *(one.split(":") for one in (over_grpc, over_http)),
        *((r.address, port) for r in replicas),
    ):
        eventually(lambda at=(host, listening): socket.create_connection(at).close() is None, timeout=90)
    return over_grpc, over_http, api


def test_one_replica_serves_its_configuration_and_its_store_is_copied(new_replica, new_sink, cleanup, tmp_path):
    sink = new_sink("http").start()
    budgets = [{"usd_per_day": 0.5, "tokens_per_trajectory": 2_000_000}]
    values = {
        "config": {"forward": sink.url, "content": False, "budgets": budgets},
        "secretSettings": {"forward.headers.X-Api-Key": {"name": "cloud", "key": "key"}},
    }
    secrets = {"cloud": {"key": "k-1"}, "database": {"uri": cleanup.enter_context(postgres())}}
    sidecar = new_replica(render(values), secrets).start()
    settings = load_settings(sidecar.pod.path("/etc/outrider/config/outrider.yml"))
    assert (settings.budgets[0].usd_per_day, settings.budgets[0].tokens_per_trajectory) == (0.5, 2_000_000)
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        httpx2.get(sidecar.url + sidecar.pod.container[probe]["httpGet"]["path"]).raise_for_status()

    statuses = [sidecar.post(request(*run()), headers).status_code for headers in ({}, sidecar.bearer("ingest"))]
    assert statuses == [401, 200]
    assert eventually(lambda: sink.accepted)[0].headers["x-api-key"] == "k-1"
    eventually(lambda: "support" in outrider("ps", "--url", sidecar.url, env=sidecar.env).stdout)

    sidecar.terminate()
    copying = render(values | {"postgresql": {"existingSecret": "database", "copyStore": True}})
    job = Pod(copying, ("Job", "outrider-copy-store"), tmp_path, secrets)
    job.path("/var/lib/outrider/data").symlink_to(sidecar.pod.path("/var/lib/outrider/data"))
    assert copying[REPLICA]["spec"]["replicas"] == 0
    assert " 1  trajectories" in outrider(*job.arguments, env=job.env).stdout


def test_no_acknowledged_span_or_its_tenant_is_lost_as_replicas_leave(new_replica, new_sink, cleanup, tmp_path):
    sink, url = new_sink().start(), cleanup.enter_context(postgres())
    objects, secrets = render(SEVERAL | {"config": {"forward": sink.url}}), {"database": {"uri": url}}
    staying, leaving, crashing = replicas = [new_replica(objects, secrets) for _ in range(3)]
    over_grpc, over_http, api = start_collector(cleanup, tmp_path, objects, secrets, replicas)
    channel = cleanup.enter_context(grpc.insecure_channel(over_grpc))
    sent, done = {"team-a": [], "team-b": [], "": []}, threading.Event()

    def post(body, headers):
        return httpx2.post(f"http://{over_http}/v1/traces", content=body, headers=PROTOBUF | headers, timeout=60)

    def send(tenant):
        """Never tries twice."""
        headers = staying.bearer("ingest") | ({"x-scope-orgid": tenant} if tenant else {})
        while not done.wait(0.1):
            runs = [run(calls=2) for _ in range(6)]
            body = request(*(one for spans in runs for one in spans))
            if tenant == "team-a":
                channel.unary_unary(EXPORT)(body, metadata=list(headers.items()), timeout=60)
            else:
                post(body, headers).raise_for_status()
            sent[tenant] += runs

    def each_sends_more():
        before = {tenant: len(runs) for tenant, runs in sent.items()}
        eventually(lambda: all(len(sent[tenant]) > before[tenant] + 20 for tenant in sent), timeout=60)

    refused = [post(request(*run()), headers).status_code for headers in ({}, staying.bearer("viewer"))]
    assert refused == [401, 403]
    with ThreadPoolExecutor() as pool:
        senders = [pool.submit(send, tenant) for tenant in sent]
        try:
            each_sends_more()
            assert all(one.metrics.total("outrider_received_items_total") for one in replicas)
            api.announce({one.address: one is not leaving for one in replicas})
            leaving.terminate()
            each_sends_more()
            crashing.kill()
            eventually(lambda: "Will retry" in (tmp_path / "collector.log").read_text())
            api.announce({one.address: one is staying for one in replicas})
            each_sends_more()
            crashing.start()
        finally:
            done.set()
            for sender in senders:
                sender.result()

    expected = {tenant: {one.span_id for spans in runs for one in spans} for tenant, runs in sent.items()}
    eventually(lambda: {tenant: sink.span_ids(tenant) for tenant in sent} == expected, timeout=60)
    with psycopg.connect(url, autocommit=True) as connection:
        totals = "SELECT tenant, sum(llm_calls) FROM trajectories GROUP BY tenant"
        calls = {tenant: 2 * len(runs) for tenant, runs in sent.items()}
        eventually(lambda: dict(connection.execute(totals).fetchall()) == calls, timeout=60)


def test_a_span_passes_the_collector_with_mutual_tls_on_both_sides(new_replica, cleanup, tmp_path):
    ours, objects = Authority(tmp_path / "tls", HOST), render(SEVERAL | MUTUAL_TLS)
    secrets = {
        "database": {"uri": cleanup.enter_context(postgres())},
        "certificate": {path.name: path.read_text() for path in (tmp_path / "tls").iterdir()},
    }
    replica = new_replica(objects, secrets)
    over_grpc, _, _ = start_collector(cleanup, tmp_path, objects, secrets, [replica])

    def export(showing):
        with ours.channel(over_grpc, showing) as channel:
            channel.unary_unary(EXPORT)(request(*run()), metadata=list(replica.bearer("ingest").items()), timeout=60)

    export(ours)
    with pytest.raises(grpc.RpcError):
        export(None)
    eventually(lambda: "support" in outrider("ps", "--url", f"https://{replica.web}", env=replica.env).stdout)
    assert "tcpSocket" in replica.pod.container["readinessProbe"]
