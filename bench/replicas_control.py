"""Stops and budgets across replicas."""

import multiprocessing
import socket
import statistics
import time
from collections import Counter
from contextlib import ExitStack, nullcontext
from typing import Any

import httpx2

import outrider
from bench import overshoot, peers, stop
from bench.replicas_cluster import replicas, table

_PATIENCE_SECONDS = 60
_RATES = (0, 5_000, 20_000)
# Seconds. A run is over sooner than the stops and saves that it causes, which would fall into the next.
_BETWEEN_RUNS = 1
_UNTIL_RUNS_END = 7
_spawning = multiprocessing.get_context("spawn")


def stops(database: Any, count: int) -> str:
    """The agent's stream is at one replica, the order goes to another, and spans go through the Collector."""
    rows: list[tuple[object, ...]] = [("spans a second", "disconnect p50", "p99", "answer p50", "p99")]
    with ExitStack() as stack:
        destination: multiprocessing.Queue[str] = _spawning.Queue()
        stack.enter_context(stop.beside(stop.receive_forwarded, destination))
        cluster = stack.enter_context(replicas(database, 3, destination.get(timeout=_PATIENCE_SECONDS)))
        stack.enter_context(cluster.collector())
        model = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        model.settimeout(_PATIENCE_SECONDS)
        for one in cluster:
            stack.enter_context(stop.beside(stop.hold_streams, one.control, 67))
        model_url = f"http://127.0.0.1:{model.getsockname()[1]}"
        stack.enter_context(stop.beside(stop.run_away, cluster.front, cluster[0].control, model_url))
        peers.wait_until(lambda: cluster.metrics.total("outrider_sdk_streams") > 201, "the streams did not open", 60, 1)
        operator = stop.Operator(cluster[1].web, cluster[1].secret, model)
        rows += [_stop_many(cluster, operator, count, rate) for rate in _RATES]
    return table(*rows)


def _stop_many(cluster: Any, operator: stop.Operator, count: int, rate: float) -> tuple[object, ...]:
    with stop.beside(stop.keep_busy, cluster.front, rate) if rate else nullcontext():
        time.sleep(_UNTIL_RUNS_END if rate else 0)
        received, began = cluster.metrics.total("outrider_received_items_total"), time.monotonic()
        times = operator.stop_many(count)
        taken = (cluster.metrics.total("outrider_received_items_total") - received) / (time.monotonic() - began)
    cut, answer = (statistics.quantiles(each, n=100, method="inclusive") for each in zip(*times, strict=True))
    return f"{taken:,.0f}", f"{cut[49]:.1f}", f"{cut[98]:.1f}", f"{answer[49]:.0f}", f"{answer[98]:.0f}"


def _spend(otlp: str, control: str, model_url: str, orders: Any, together: Any) -> None:
    outrider.init(service_name="bench", endpoint=f"http://{otlp}", control=control)
    client = httpx2.Client(base_url=model_url, trust_env=False)
    for agent, lanes in orders:
        together.wait()
        overshoot.run_until_stopped(agent, lanes, client)
        outrider.flush()
        together.wait()


def overshoots(database: Any, runs: int) -> str:
    """One process at each of three replicas spends the same agent's budget."""
    rows: list[tuple[object, ...]] = [("calls at a time", "bound", "median", "most", "missed verdicts")]
    model, destination, together = overshoot.Model(0.05), peers.Destination(), _spawning.Barrier(4)
    agents = {lanes: [f"{lanes} lanes, run {number}" for number in range(runs)] for lanes in (1, 4)}
    orders = [(agent, lanes) for lanes, its in agents.items() for agent in its]
    with ExitStack() as stack:
        cluster = stack.enter_context(replicas(database, 3, destination.address, overshoot.CONFIG))
        stack.enter_context(cluster.collector())
        model_url, missed = f"http://127.0.0.1:{model.server_port}", 0.0
        for one in cluster:
            stack.enter_context(stop.beside(_spend, cluster.front, one.control, model_url, orders, together))
        for lanes, its in agents.items():
            for _ in its:
                time.sleep(_BETWEEN_RUNS)
                together.wait(_PATIENCE_SECONDS)  # to start
                together.wait(_PATIENCE_SECONDS)  # until all have been stopped
            calls = Counter(model.agents)
            over = [calls[agent] - overshoot.BUDGET_USD for agent in its]
            before, missed = missed, cluster.metrics.total("outrider_missed_verdicts_total")
            rows.append((3 * lanes, 3 * lanes - 1, f"{statistics.median(over):g}", max(over), f"{missed - before:g}"))
    return table(*rows)
