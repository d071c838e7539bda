"""With the programs that stand around the sidecar in real life."""

import time

import pytest
import yaml
from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter as GrpcExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter as HttpExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from pytest import approx

from tests.support.programs import eventually, free_port, need, running
from tests.support.prometheus import prometheus
from tests.support.spans import CHAT_USD, EPOCH_NS, agent, chat, request, run, span
from tests.support.tempo import tempo


def run_agent(exporter, name):
    provider = TracerProvider()
    provider.add_span_processor(BatchSpanProcessor(exporter))
    tracer = provider.get_tracer("shop")
    usage = {
        "gen_ai.usage.input_tokens": 1000,
        "gen_ai.usage.output_tokens": 100,
        "gen_ai.request.model": "gpt-4o-mini",
    }
    with tracer.start_as_current_span(
        "run", attributes={"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": name}
    ):
        tracer.start_span("chat", attributes={"gen_ai.operation.name": "chat"} | usage).end()
    provider.shutdown()


def costs(sidecar):
    return sidecar.metrics.by("agent_cost_usd_total", "agent_id")


def test_the_python_exporters(sidecar):
    run_agent(GrpcExporter(f"http://{sidecar.grpc}"), "grpc")
    run_agent(HttpExporter(f"http://{sidecar.http}/v1/traces"), "http")
    eventually(lambda: costs(sidecar) == {"grpc": CHAT_USD, "http": CHAT_USD})


def test_a_collector_in_front(sidecar, tmp_path):
    front = f"127.0.0.1:{free_port()}"
    exporters = {
        "otlp_grpc": {"endpoint": sidecar.grpc, "tls": {"insecure": True}},
        "otlp_http/json": {"endpoint": f"http://{sidecar.http}", "encoding": "json"},
        "otlp_http/zstd": {"endpoint": f"http://{sidecar.http}", "compression": "zstd"},
    }
    pipeline = {"receivers": ["otlp"], "exporters": list(exporters)}
    config = {
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": front}}}},
        "exporters": exporters,
        "service": {"pipelines": {"traces": pipeline}, "telemetry": {"metrics": {"level": "none"}}},
    }
    (tmp_path / "collector.yml").write_text(yaml.safe_dump(config))
    with running([need("otelcol"), "--config", tmp_path / "collector.yml"], tmp_path / "log"):
        eventually(lambda: "Everything is ready" in (tmp_path / "log").read_text())
        run_agent(GrpcExporter(f"http://{front}"), "behind")
        eventually(lambda: costs(sidecar) == {"behind": CHAT_USD})
    assert sidecar.metrics.by("outrider_received_items_total", "transport") == {"grpc": 2, "http": 4}


def test_two_prometheus_servers_both_see_the_first_dollar(sidecar, tmp_path_factory):
    need("prometheus")
    # Scrapers differ by address, and on one machine a proxy is the way to give the second another.
    folder, port = tmp_path_factory.mktemp("nginx"), free_port()
    paths = " ".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths} server {{"
        f"listen 127.0.0.1:{port}; location / {{ proxy_bind 127.0.0.2; proxy_pass {sidecar.url}; }} }} }}"
    )
    with (
        running([need("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"], folder / "log"),
        prometheus(tmp_path_factory.mktemp("one"), [sidecar.web]) as one,
        prometheus(tmp_path_factory.mktemp("two"), [f"127.0.0.1:{port}"]) as two,
    ):
        root = agent()
        sidecar.send(request(root, chat(root, (400_000, 0), model="gpt-4o")))
        for server in (one, two):
            eventually(lambda server=server: server.query("count_over_time(agent_cost_usd_total[5m]) >= 8"))
            [(_, increase)] = server.query("increase(agent_cost_usd_total[5m])")
            # Prometheus extends the slope by up to a scrape interval.
            assert 1 <= increase < 1.25
        [found] = one.get("/api/v1/query_exemplars", query="agent_cost_usd_total")["data"]
        assert found["exemplars"][0]["labels"] == {"trace_id": root.trace_id.hex()}


@pytest.mark.parametrize("scheme", ["grpc", "http"])
def test_tempo_finds_a_trajectory_by_its_cost(new_sidecar, tmp_path, scheme):
    with tempo(tmp_path) as real:
        sidecar = new_sidecar(forward=f"{scheme}://{getattr(real, scheme)}").start()
        now = time.time() - EPOCH_NS / 1e9
        cheap, dear = agent(at=(now - 2, now)), agent(at=(now - 2, now))
        large = [span("large", at=(now - 1, now), attrs={"text": "x" * size}) for size in [300_000] * 20 + [5_000_000]]
        calls = chat(cheap, at=(now - 1, now)), chat(dear, (400_000, 0), model="gpt-4o", at=(now - 1, now))
        sidecar.send(request(cheap, dear, *calls, *large, *run()))
        [found] = eventually(lambda: real.search("{ span.outrider.cost_usd > 0.5 } | select(span.outrider.grade)"), 90)
        assert found["traceID"].zfill(32) == dear.trace_id.hex()
        assert {one["name"] for one in real.trace(dear.trace_id)} == {dear.name, "chat gpt-4o", "outrider.summary"}
        assert all(real.trace(one.trace_id) for one in large)
        assert sidecar.metrics.cost == approx(1 + 2 * CHAT_USD)
