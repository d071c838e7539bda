"""What the fault runs share: traffic that remembers its ids, a destination that does too, and the final audit."""

import os
import sys
import threading
import time
from base64 import b64decode
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any

import grpc
import httpx2
import yaml

from bench import peers
from bench.gauging import expect
from bench.load import Load
from bench.senders import SERVICE
from outrider_core.sampling.verdicts import DROPPED
from outrider_core.wire import Envelope, IdRequest, Resource, Span, attribute
from outrider_store.database import Database

# The tests' `outrider serve`, which can start again on the same ports.
Sidecar: Any = import_module("tests.support.sidecar").Sidecar
Ids = defaultdict[bytes, set[bytes]]
_Export = Callable[..., bytes]

# As after an agent's first days.
SAMPLING = {"enabled": True, "new_agent_days": 0, "new_version_hours": 0}
_SPANS_PER_REQUEST, _ORDINARY_SPANS = 128, 8
_RETRYABLE = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED, grpc.StatusCode.CANCELLED)


def note_ids(request: bytes, ids: Ids) -> None:
    spans = IdRequest.FromString(request).resources.scopes.spans
    for trace_id, span_id in zip(spans.trace_ids, spans.span_ids, strict=True):
        ids[trace_id].add(span_id)


class Tempo(peers.Destination):
    def __init__(self) -> None:
        self.ids: Ids = defaultdict(set)
        self.delay = 0.0
        self.refusal: grpc.StatusCode | None = None
        super().__init__()
        self.endpoint = f"grpc://{self.address}"

    def export(self, request: bytes, context: Any = None) -> bytes:
        time.sleep(self.delay)
        if self.refusal:
            context.abort(self.refusal, "not now")
        with self._lock:
            note_ids(request, self.ids)
        return b""

    def span_ids(self, trace_id: bytes) -> set[bytes]:
        return self.ids.get(trace_id, set())


class RealTempo:
    def __init__(self, peer: Any) -> None:
        self._peer = peer
        self.endpoint: str = peer.forward

    def span_ids(self, trace_id: bytes) -> set[bytes]:
        with suppress(httpx2.HTTPStatusError):  # it does not have the trace
            return {b64decode(span["spanId"]) for span in self._peer.trace(trace_id)}
        return set()


@contextmanager
def destination(directory: Path, is_real: bool) -> Iterator[Tempo | RealTempo]:
    if not is_real:
        yield Tempo()
        return
    with import_module("tests.support.tempo").tempo(directory) as peer:
        yield RealTempo(peer)


class Traffic:
    """Agent runs and some ordinary traces, from an exporter that retries each request until it is taken."""

    def __init__(self, prompts: bool = False, spans_per_request: int = _SPANS_PER_REQUEST) -> None:
        self._load = Load(prompts, spans_per_request)
        self._spans_per_request = spans_per_request
        self._url = [attribute("url.full", "https://shop.example/?q=" + "x" * (1_000 if prompts else 10))]
        self.totals = self._load.totals
        self.ids: Ids = defaultdict(set)
        self.ordinary: set[bytes] = set()
        self.taken = 0
        self.refusals: set[str] = set()

    def requests(self, spans: int) -> Iterator[bytes]:
        for request in self._load.requests(spans):
            note_ids(mixed := request + self._ordinary_trace(), self.ids)
            yield mixed

    def _ordinary_trace(self) -> bytes:
        self.ordinary.add(trace_id := os.urandom(16))
        same = {"start_time_unix_nano": time.time_ns(), "end_time_unix_nano": time.time_ns(), "attributes": self._url}
        spans = [Span(trace_id=trace_id, span_id=os.urandom(8), name=b"GET /", **same) for _ in range(_ORDINARY_SPANS)]
        request, resource = Envelope(), Resource(attributes=[attribute("service.name", "front")])
        scopes = request.resources.add(resource=resource.SerializeToString()).scopes
        scopes.add(items=[span.SerializeToString() for span in spans])
        return bytes(request.SerializeToString())

    def send(self, address: str, spans: int, rate: float = float("inf"), senders: int = 1) -> None:
        requests, lock = self.requests(spans), threading.Lock()

        def following() -> bytes | None:
            with lock:
                return next(requests, None)

        def send_all(export: _Export) -> None:
            for request in iter(following, None):
                due = time.monotonic() + senders * self._spans_per_request / rate
                while not self._offer(export, request):
                    if time.monotonic() > due + 600:
                        raise TimeoutError("a request was never taken")
                    time.sleep(0.05)
                with lock:
                    self.taken += 1
                time.sleep(max(due - time.monotonic(), 0))

        options = [(f"grpc.{which}_reconnect_backoff_ms", 100) for which in ("initial", "max")]
        with grpc.insecure_channel(address, options) as channel, ThreadPool(senders) as pool:
            pool.map(send_all, [channel.unary_unary(f"/{SERVICE}/Export")] * senders, 1)

    def _offer(self, export: _Export, request: bytes) -> bool:
        try:
            export(request, timeout=30)
        except grpc.RpcError as error:
            if error.code() not in _RETRYABLE:
                raise
            self.refusals.add(error.details() or "")
            return False
        return True

    @contextmanager
    def flowing(self, address: str, rate: float) -> Iterator[None]:
        """Each run that has begun is sent whole, so the sidecar must be up at the end."""
        done, failures = threading.Event(), []

        def flow() -> None:
            try:
                while not done.is_set():
                    self.send(address, 8 * self._spans_per_request, rate)
            except Exception as failure:
                failures.append(failure)

        (thread := threading.Thread(target=flow, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
        thread.join()
        if failures:
            raise failures[0]


@contextmanager
def serving(directory: Path, tempo: Tempo | RealTempo, **settings: Any) -> Iterator[Any]:
    """Not started yet."""
    sidecar = Sidecar(directory, forward={"endpoint": tempo.endpoint}, **settings)
    try:
        yield sidecar
    except BaseException:
        print(sidecar.log.read_text()[-4_000:], file=sys.stderr)
        raise
    finally:
        sidecar.kill()


def query(sidecar: Any, statement: str) -> list[Any]:
    url = yaml.safe_load(sidecar.config_file.read_text()).get("store", {}).get("url")
    with closing(Database(url or sidecar.data_dir / "outrider.db")) as store, store.reading() as connection:
        return [tuple(row) for row in connection.exec_driver_sql(statement)]


def audit_counters(sidecar: Any, traffic: Traffic, timeout: float = 120) -> None:
    totals = traffic.totals

    def has_caught_up() -> bool:
        metrics = sidecar.metrics
        waiting = metrics.total("outrider_forward_backlog_bytes") + metrics.total("outrider_sampling_waiting_traces")
        return bool(metrics.total("agent_trajectories_total") >= totals.runs and not waiting)

    peers.wait_until(has_caught_up, f"not all of {totals.runs} runs ended and were forwarded", timeout, every=0.5)
    metrics = sidecar.metrics
    expect("the count of runs", metrics.by("agent_trajectories_total", "status"), {"completed": totals.runs})
    expect("the count of invocations", metrics.total("agent_invocations_total"), totals.runs)
    expect("the count of model calls", metrics.calls, totals.calls)
    expect("the count of tool calls", metrics.total("agent_tool_calls_total"), totals.calls - totals.runs)
    expect("the counted cost", metrics.cost, totals.cost)
    expect("the number of faults", metrics.total("outrider_faults_total"), 0)
    ((calls, cost),) = query(sidecar, "SELECT sum(calls), sum(cost_usd) FROM daily_spend")
    expect("the ledger's calls", calls, totals.calls)
    expect("the ledger's cost", cost, totals.cost)


def audit_forwarding(traffic: Traffic, tempo: Tempo | RealTempo, dropped: set[bytes]) -> None:
    missing, deadline = traffic.ids.keys() - dropped, 0.0
    while missing := {one for one in missing if not traffic.ids[one] <= tempo.span_ids(one)}:
        if time.monotonic() > (deadline := deadline or time.monotonic() + 60):
            break
        time.sleep(0.2)
    expect("the traces that lack a span in Tempo", [one.hex() for one in missing], [])


def audit(sidecar: Any, traffic: Traffic, tempo: Tempo | RealTempo, timeout: float = 120) -> None:
    """For a store that retention has left alone."""
    audit_counters(sidecar, traffic, timeout)
    totals, runs = traffic.totals, traffic.ids.keys() - traffic.ordinary
    stored = dict(query(sidecar, "SELECT id, steps FROM trajectories"))
    expect("the runs that are not stored", runs ^ stored.keys(), set())
    ((calls, tools, cost),) = query(sidecar, "SELECT sum(llm_calls), sum(tool_calls), sum(cost_usd) FROM trajectories")
    expect("the stored calls", (calls, tools), (totals.calls, totals.calls - totals.runs))
    expect("the stored cost", cost, totals.cost)
    expect("the runs without an outcome", runs ^ {one for (one,) in query(sidecar, "SELECT id FROM outcomes")}, set())
    dropped = query(sidecar, f"SELECT id FROM sampling_verdicts WHERE verdict = {DROPPED}")
    audit_forwarding(traffic, tempo, {one for (one,) in dropped})
