"""Real replicas on one PostgreSQL database."""

from contextlib import contextmanager
from pathlib import Path

import psycopg
import yaml

from tests.support.programs import eventually, free_port, need, running
from tests.support.samples import Samples
from tests.support.sidecar import Sidecar

SECRETS = {f"OUTRIDER_{name}_TOKEN": name.lower() * 4 for name in ("VIEWER", "WEBHOOK", "OPERATOR")} | {
    "OUTRIDER_STOP_KEY": "stop" * 4,
    "OUTRIDER_INGEST_TOKEN": "ingest" * 4,
    "OUTRIDER_INGEST_OPEN": "true",
}
_SHIPPED_COLLECTOR = Path(__file__).parents[2] / "compose/replicas/collector.yml"


class Cluster(list):
    def __init__(self, url, new_folder, **config):
        self.url, self._new_folder, self._config = url, new_folder, config
        self.front = f"127.0.0.1:{free_port()}"  # the Collector's, for gRPC

    def add(self, count=1, env=SECRETS):
        """They start together."""
        added = [Sidecar(self._new_folder(), env, store={"url": self.url}, **self._config) for _ in range(count)]
        self.extend(one.start(wait=False) for one in added)
        for one in added:
            eventually(lambda one=one: one not in self.alive or one.client.get(f"{one.url}/readyz").is_success, 120)
            assert one in self.alive, one.log.read_text()
        return self

    def met(self):
        for one in self.alive:
            eventually(lambda one=one: check(one, "replicas")["finding"] == f"{len(self.alive)} running", 60)
        return self

    @property
    def alive(self):
        return [one for one in self if one.process.poll() is None]

    @property
    def metrics(self):
        """Of all that run, as Prometheus would sum them."""
        samples = Samples([])
        samples.all = [sample for one in self.alive for sample in one.metrics.all]
        return samples

    def sql(self, statement, *values):
        with psycopg.connect(self.url, autocommit=True) as connection:
            return connection.execute(statement, values).fetchall()

    def close(self):
        logs = "\n".join(one.kill().log.read_text() for one in self)
        assert "Traceback" not in logs, logs

    @contextmanager
    def collector(self, **exporter):
        """With the configuration that is shipped, in front of those that run. Yields its URL for OTLP over HTTP."""
        config, folder, address = yaml.safe_load(_SHIPPED_COLLECTOR.read_text()), self._new_folder(), free_port()
        protocols = config["receivers"]["otlp"]["protocols"]
        protocols["grpc"]["endpoint"] = self.front
        protocols["http"]["endpoint"] = f"127.0.0.1:{address}"
        config["exporters"]["load_balancing"]["resolver"] = {"static": {"hostnames": [one.grpc for one in self.alive]}}
        config["exporters"]["load_balancing"] |= exporter
        # These senders have no token or tenant to pass on.
        del config["extensions"], config["service"]["extensions"]
        del config["exporters"]["load_balancing"]["protocol"]["otlp"]["auth"]
        (folder / "collector.yml").write_text(yaml.safe_dump(config))
        with running([need("otelcol"), "--config", folder / "collector.yml"], folder / "log") as process:
            eventually(lambda: process.poll() is not None or "Everything is ready" in (folder / "log").read_text(), 60)
            assert process.poll() is None, (folder / "log").read_text()
            yield f"http://127.0.0.1:{address}/v1/traces"


def check(sidecar, name):
    [found] = [one for one in sidecar.get("/api/doctor").json()["checks"] if one["name"] == name]
    return found


def ledger(sidecar, **only):
    """The calls and the dollars."""
    rows = sidecar.get("/api/cost", **only).raise_for_status().json()["rows"]
    return sum(row["calls"] for row in rows), sum(row["cost_usd"] or 0 for row in rows)


def stored(sidecar, trace_id):
    return eventually(lambda: sidecar.show(trace_id))
