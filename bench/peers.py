"""The programs under test, a sender and a destination, all on loopback."""

import gzip
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import grpc
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from bench.senders import SERVICE, Route
from bench.senders import send as send
from outrider_core.wire import IdRequest


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as taken:
        return f"127.0.0.1:{taken.getsockname()[1]}"


def wait_until(done: Callable[[], object], what: str, timeout: float = 300, every: float = 0.05) -> None:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        with suppress(OSError):
            if done():
                return
        time.sleep(every)
    sys.exit(f"FAILED: {what}")


class Destination:
    """Stands where Tempo would, and counts spans."""

    def __init__(self) -> None:
        self.address = free_address()
        self.spans = 0
        self._lock = threading.Lock()
        handler: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "Export": grpc.unary_unary_rpc_method_handler(self.export)
        }
        self._server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(SERVICE, handler)])
        self._server.add_insecure_port(self.address)
        self._server.start()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), partial(_Posts, self))
        self.url = f"http://127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, daemon=True).start()

    def address_for(self, route: Route) -> str:
        return self.address if route.protocol == "gRPC" else self.url

    def export(self, request: bytes, _: object = None) -> bytes:
        spans = len(IdRequest.FromString(request).resources.scopes.spans.span_ids)
        with self._lock:
            self.spans += spans
        return b""


class _Posts(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def __init__(self, destination: Destination, *connection: Any) -> None:
        self._destination = destination
        with suppress(ConnectionError):
            super().__init__(*connection)

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._destination.export(gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body)
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: application/x-protobuf\r\nContent-Length: 0\r\n\r\n")


@dataclass
class Program:
    process: psutil.Process
    otlp: str
    metrics_url: str
    control: str = ""
    otlp_http: str = ""

    def address_for(self, route: Route) -> str:
        return self.otlp if route.protocol == "gRPC" else self.otlp_http

    def wait_until_idle(self) -> None:
        """So that no work in the background goes uncounted."""
        before = -1.0
        while (now := self.cpu_seconds()) - before > 0.025:
            before = now
            time.sleep(1)

    def cpu_seconds(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def peak_megabytes(self) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def total(self, name: str) -> float:
        # As a new scraper each time, which is shown the true values.
        with urlopen(Request(self.metrics_url, headers={"User-Agent": str(time.time_ns())})) as reply:
            lines = [line for line in reply.read().decode().splitlines() if line.startswith(name)]
        families = text_string_to_metric_families("\n".join(lines))
        return sum(sample.value for family in families for sample in family.samples if sample.name == name)


@contextmanager
def _started(command: list[str], directory: Path, otlp: str, metrics_url: str, ready_url: str) -> Iterator[Program]:
    with (directory / "log").open("ab") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        try:
            wait_until(lambda: urlopen(ready_url).close() is None, f"{command[0]} did not start", 60)
            yield Program(psutil.Process(process.pid), otlp, metrics_url)
        finally:
            process.kill()


@contextmanager
def outrider(directory: Path, destination: str, settings: dict[str, Any] | None = None) -> Iterator[Program]:
    otlp, http, web, control = (free_address() for _ in range(4))
    (config := directory / "outrider.yml").write_text(yaml.safe_dump(settings or {}))
    command = [sys.executable, "-m", "outrider_cli", "serve", "--data-dir", str(directory), "--web", web]
    command += ["--otlp-grpc", otlp, "--otlp-http", http, "--control", control, "--config", str(config)]
    command += ["--forward", destination if "://" in destination else f"grpc://{destination}"]
    with _started(command, directory, otlp, f"http://{web}/metrics", f"http://{web}/readyz") as program:
        program.control, program.otlp_http = control, http
        yield program


def otelcol(directory: Path, config: dict[str, Any], otlp: str, web: str) -> AbstractContextManager[Program]:
    """`otlp` and `web` are where the configuration has it take spans and show metrics."""
    (path := directory / "collector.yml").write_text(yaml.safe_dump(config))
    url = f"http://{web}/metrics"
    return _started(["otelcol", "--config", str(path)], directory, otlp, url, url)


@contextmanager
def collector(directory: Path, destination: str, durable: bool, route: Route, batches: bool) -> Iterator[Program]:
    """Span metrics by agent, model and tool, and a queue in a file. Only a durable one syncs before it answers."""
    otlp, http, web = (free_address() for _ in range(3))
    dimensions = [{"name": name} for name in ("gen_ai.agent.name", "gen_ai.request.model", "gen_ai.tool.name")]
    queue = {"storage": "file_storage", "block_on_overflow": True}
    queue |= {"batch": {"flush_timeout": "20ms", "min_size": 512, "sizer": "items"}} if batches else {}
    compression = "gzip" if route.gzipped else "none"
    onward = {"endpoint": destination, "tls": {"insecure": True}, "compression": compression, "sending_queue": queue}
    exporter = "otlp_http" if "://" in destination else "otlp_grpc"
    config = {
        "extensions": {"file_storage": {"directory": str(directory), "fsync": durable}},
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp}, "http": {"endpoint": http}}}},
        "connectors": {"span_metrics": {"dimensions": dimensions, "metrics_flush_interval": "5s"}},
        "exporters": {exporter: onward, "prometheus": {"endpoint": web}},
        "service": {
            "extensions": ["file_storage"],
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": [exporter, "span_metrics"]},
                "metrics": {"receivers": ["span_metrics"], "exporters": ["prometheus"]},
            },
        },
    }
    with otelcol(directory, config, otlp, web) as program:
        program.otlp_http = http
        yield program
