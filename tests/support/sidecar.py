"""The real `outrider serve`, in a process of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack

import grpc
import httpx2
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.support.programs import eventually, free_port, running
from tests.support.samples import Samples

OUTRIDER = [sys.executable, "-m", "outrider_cli"]
EXPORT = "/opentelemetry.proto.collector.trace.v1.TraceService/Export"
PROTOBUF = {"content-type": "application/x-protobuf"}


def clean_environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith(("OUTRIDER_", "OTEL_"))} | extra


def outrider(*arguments, env=None):
    command = [*OUTRIDER, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(**env or {}), timeout=60)


class Sidecar:
    def __init__(self, directory, env=None, command="serve", **config):
        self.data_dir = directory / "data"
        self.log = directory / "sidecar.log"
        self.config_file = directory / "outrider.yml"
        self.config_file.write_text(yaml.safe_dump(config))
        self.grpc, self.http, self.control, self.web = (f"127.0.0.1:{free_port()}" for _ in range(4))
        self.url = f"http://{self.web}"
        self.arguments = [command, "--config", self.config_file, "--data-dir", self.data_dir]
        self.arguments += [
            "--otlp-grpc",
            self.grpc,
            "--otlp-http",
            self.http,
            "--control",
            self.control,
            "--web",
            self.web,
        ]
        self.env = clean_environment(**env or {})
        self.client = httpx2.Client(timeout=60)
        self._running = ExitStack()

    def start(self, wait=True, under=(), **options):
        ready_url = f"{self.url}/readyz" if wait else None
        program = running([*under, *OUTRIDER, *self.arguments], self.log, ready_url, env=self.env, **options)
        self.process = self._running.enter_context(program)
        return self

    def kill(self):
        self._running.close()
        return self

    def terminate(self):
        self.process.terminate()
        assert self.process.wait(30) == 0, self.log.read_text()
        return self

    def secret(self, name):
        return self.env.get(f"OUTRIDER_{name.upper()}") or (self.data_dir / name).read_text().strip()

    def bearer(self, role):
        return {"authorization": f"Bearer {self.secret(f'{role}_token')}"}

    def post(self, body, headers=None, signal="traces"):
        return self.client.post(f"http://{self.http}/v1/{signal}", content=body, headers=PROTOBUF | (headers or {}))

    def send(self, *requests, tenant=None):
        for request in requests:
            self.post(request, {"x-scope-orgid": tenant} if tenant else None).raise_for_status()
        return self

    def export(self, body, method=EXPORT, **options):
        with grpc.insecure_channel(self.grpc) as channel:
            return channel.unary_unary(method)(body, timeout=60, **options)

    def get(self, path, **params):
        return self.client.get(self.url + path, params=params, headers=self.bearer("viewer"))

    def listed(self, **params):
        return self.get("/api/trajectories", **params).raise_for_status().json()["trajectories"]

    def show(self, trace_id):
        return self.get(f"/api/trajectories/{trace_id.hex()}").raise_for_status().json()

    def when(self, trace_id, status, timeout=30):
        return eventually(lambda: (shown := self.show(trace_id))["status"] == status and shown, timeout)

    def scrape(self, user_agent):
        reply = self.client.get(f"{self.url}/metrics", headers={"user-agent": user_agent})
        return Samples(text_string_to_metric_families(reply.raise_for_status().text))

    @property
    def metrics(self):
        """As a scraper never seen before gets them: with their true values."""
        return self.scrape(os.urandom(8).hex())

    def cli(self, *arguments):
        return outrider(*arguments, "--url", self.url, "--data-dir", self.data_dir)
