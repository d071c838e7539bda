"""The programs under test, a sender and a destination, all on loopback."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.request import Request, urlopen

import grpc
import psutil
import yaml
from prometheus_client.parser import text_string_to_metric_families

from outrider_core.wire import IdRequest

_SERVICE = "opentelemetry.proto.collector.trace.v1.TraceService"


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
            "Export": grpc.unary_unary_rpc_method_handler(self._export)
        }
        self._server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler(_SERVICE, handler)])
        self._server.add_insecure_port(self.address)
        self._server.start()

    def _export(self, request: bytes, _: object) -> bytes:
        spans = len(IdRequest.FromString(request).resources.scopes.spans.span_ids)
        with self._lock:
            self.spans += spans
        return b""


def send(address: str, requests: Iterable[bytes], senders: int = 4) -> None:
    """As an exporter would: a refusal that may be retried is retried."""
    requests, lock = iter(requests), threading.Lock()

    def send_all(_: int) -> None:
        with grpc.insecure_channel(address) as channel:
            export: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(f"/{_SERVICE}/Export")
            while True:
                with lock:
                    request = next(requests, None)
                if request is None:
                    return
                wait_until(lambda: _is_taken(export, request), "a request was never taken")  # noqa: B023

    with ThreadPoolExecutor(senders) as pool:
        list(pool.map(send_all, range(senders)))


def _is_taken(export: Callable[[bytes], bytes], request: bytes) -> bool:
    try:
        export(request)
    except grpc.RpcError as error:
        if error.code() is not grpc.StatusCode.UNAVAILABLE:
            raise
        return False
    return True


@dataclass
class Program:
    process: psutil.Process
    otlp: str
    metrics_url: str
    control: str = ""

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
def outrider(directory: Path, destination: str) -> Iterator[Program]:
    otlp, web, control = free_address(), free_address(), free_address()
    command = [sys.executable, "-m", "outrider_cli", "serve", "--data-dir", str(directory), "--web", web]
    command += ["--forward", f"grpc://{destination}", "--otlp-grpc", otlp, "--otlp-http", free_address()]
    command += ["--control", control]
    with _started(command, directory, otlp, f"http://{web}/metrics", f"http://{web}/readyz") as program:
        program.control = control
        yield program


@contextmanager
def collector(directory: Path, destination: str, durable: bool) -> Iterator[Program]:
    """Span metrics by agent, model and tool, and a queue in a file. Only a durable one syncs before it answers."""
    otlp, web = free_address(), free_address()
    dimensions = [{"name": name} for name in ("gen_ai.agent.name", "gen_ai.request.model", "gen_ai.tool.name")]
    queue = {"storage": "file_storage", "block_on_overflow": True}
    onward = {"endpoint": destination, "tls": {"insecure": True}, "compression": "none", "sending_queue": queue}
    config = {
        "extensions": {"file_storage": {"directory": str(directory), "fsync": durable}},
        "receivers": {"otlp": {"protocols": {"grpc": {"endpoint": otlp}}}},
        "connectors": {"span_metrics": {"dimensions": dimensions, "metrics_flush_interval": "5s"}},
        "exporters": {"otlp_grpc": onward, "prometheus": {"endpoint": web}},
        "service": {
            "extensions": ["file_storage"],
            "telemetry": {"metrics": {"level": "none"}},
            "pipelines": {
                "traces": {"receivers": ["otlp"], "exporters": ["otlp_grpc", "span_metrics"]},
                "metrics": {"receivers": ["span_metrics"], "exporters": ["prometheus"]},
            },
        },
    }
    (directory / "collector.yml").write_text(yaml.safe_dump(config))
    url = f"http://{web}/metrics"
    with _started(["otelcol", "--config", str(directory / "collector.yml")], directory, otlp, url, url) as program:
        yield program
