"""The real Tempo, alone and on loopback."""

from contextlib import contextmanager
from pathlib import Path

import httpx2
import yaml

from tests.support.programs import free_port, need, running

STACK_CONFIG = Path(__file__).parents[2] / "compose" / "tempo.yml"


class Tempo:
    def __init__(self):
        self.http_port = free_port()
        self.url = f"http://127.0.0.1:{self.http_port}"
        self.grpc, self.http = (f"127.0.0.1:{free_port()}" for _ in range(2))
        self.forward = f"grpc://{self.grpc}"

    def search(self, query, tenant=None, **params):
        """The matching traces. A trace is searchable some seconds after it came."""
        reply = httpx2.get(f"{self.url}/api/search", params={"q": query, **params}, headers=_tenant(tenant), timeout=30)
        assert reply.is_success, reply.text
        return reply.json().get("traces", [])

    def trace(self, trace_id, tenant=None):
        """The trace's spans, as OTLP's JSON."""
        reply = httpx2.get(f"{self.url}/api/traces/{trace_id.hex()}", headers=_tenant(tenant), timeout=30)
        batches = reply.raise_for_status().json()["batches"]
        return [span for batch in batches for scope in batch["scopeSpans"] for span in scope["spans"]]


def _tenant(tenant):
    return {"x-scope-orgid": tenant} if tenant else {}


@contextmanager
def tempo(directory, **more):
    """Runs the compose stack's configuration, moved to loopback and to `directory`. Keywords add to it."""
    program, peer, grpc_port = need("tempo", may_skip_in_ci=True), Tempo(), free_port()
    config = yaml.safe_load(STACK_CONFIG.read_text().replace("/var/tempo", str(directory / "tempo")))
    protocols = config["distributor"]["receivers"]["otlp"]["protocols"]
    protocols["grpc"]["endpoint"], protocols["http"]["endpoint"] = peer.grpc, peer.http
    config["server"] |= {
        "http_listen_address": "127.0.0.1",
        "http_listen_port": peer.http_port,
        "grpc_listen_address": "127.0.0.1",
        "grpc_listen_port": grpc_port,
    }
    config["memberlist"] = {"bind_addr": ["127.0.0.1"], "advertise_addr": "127.0.0.1", "bind_port": free_port()}
    config["memberlist"]["advertise_port"] = config["memberlist"]["bind_port"]
    for part in ("distributor", "metrics_generator", "backend_worker", "live_store"):
        config.setdefault(part, {})["ring"] = {"instance_addr": "127.0.0.1"}
    config["live_store"] |= {
        "wal": {"path": str(directory / "live")},
        "shutdown_marker_dir": str(directory / "marker"),
        "max_trace_idle": "1s",
        "flush_check_period": "1s",
    }
    config["backend_scheduler"] = config.get("backend_scheduler", {}) | {"local_work_path": str(directory / "work")}
    config["block_builder"] = {"wal": {"path": str(directory / "builder")}}
    config["query_frontend"] = {"query_end_cutoff": "0s"}
    (directory / "tempo.yml").write_text(yaml.safe_dump(config | more))
    with running([program, "-config.file", directory / "tempo.yml"], directory / "tempo.log", f"{peer.url}/ready"):
        yield peer
