"""What spans cost among replicas, and what faults under load do to the totals."""

import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from math import isclose
from typing import Any, NamedTuple

import psutil

from bench import peers
from bench.load import Load
from bench.replicas_cluster import cpu_seconds, replicas, steady, table
from outrider_core.wire import IdRequest

_SPANS_A_REQUEST = 2_048
# By that second, runs are ending too.
_FAULT_RATE, _FAULT_AFTER = 4_000, 7


class Cost(NamedTuple):
    """Per span: microseconds of CPU, and bytes."""

    replicas: float
    database: float
    wal: float
    stored: float
    spans_a_trajectory: float


def _await_the_end(cluster: Any, load: Load) -> None:
    ended = (
        "SELECT count(*) FILTER (WHERE owner IS NULL AND marks IS NULL), (SELECT count(*) FROM mail) FROM trajectories"
    )
    peers.wait_until(lambda: cluster.sql(ended) == [(load.totals.runs, 0)], "not every trajectory ended", every=1)


def _check_the_store(cluster: Any, load: Load) -> None:
    for query in (
        "SELECT sum(llm_calls), sum(cost_usd) FROM trajectories WHERE status = 'completed'",
        "SELECT sum(calls), sum(cost_usd) FROM daily_spend",
    ):
        [(calls, cost)] = cluster.sql(query)
        if calls != load.totals.calls or not isclose(cost, load.totals.cost, rel_tol=1e-9):
            sys.exit(f"FAILED: sent {load.totals}, but `{query}` gives {calls} and {cost}")


def cost_of(database: Any, count: int, spans: int, prompts: bool) -> Cost:
    load, destination = Load(prompts, _SPANS_A_REQUEST), peers.Destination()
    with replicas(database, count, destination.address) as cluster, cluster.collector():
        own = [psutil.Process(one.process.pid) for one in cluster]

        def used() -> tuple[float, ...]:
            [(wal, size)] = cluster.sql(
                "SELECT pg_current_wal_lsn() - '0/0', "
                "pg_total_relation_size('trajectories') + pg_total_relation_size('segments')"
            )
            server = database.process
            return 1e6 * cpu_seconds(*own), 1e6 * cpu_seconds(server, *server.children()), float(wal), size

        peers.send(cluster.front, load.requests(8 * _SPANS_A_REQUEST))  # to warm up
        _await_the_end(cluster, load)
        before, warming = used(), load.totals.spans
        peers.send(cluster.front, load.requests(spans))
        _await_the_end(cluster, load)
        peers.wait_until(lambda: destination.spans >= load.totals.spans + load.totals.runs, "spans were not forwarded")
        spent = [
            (after - earlier) / (load.totals.spans - warming) for earlier, after in zip(before, used(), strict=True)
        ]
        _check_the_store(cluster, load)
        # On a busy machine the Collector runs out of patience and sends requests again.
        spent[0] *= (load.totals.spans - warming) / (cluster.metrics.total("outrider_received_items_total") - warming)
    return Cost._make([*spent, load.totals.spans / load.totals.runs])


def costs(database: Any, spans: int, rounds: int) -> dict[tuple[bool, int], Cost]:
    """By whether spans have prompts, and the number of replicas: the medians over the rounds."""
    cases = [(prompts, count) for prompts in (False, True) for count in (1, 3)]
    runs = [
        {case: cost_of(database, case[1], spans // (1 + case[0]), case[0]) for case in cases} for _ in range(rounds)
    ]
    return {case: Cost._make(map(statistics.median, zip(*(run[case] for run in runs), strict=True))) for case in cases}


def transactions(database: Any, seconds: float = 8) -> str:
    rows: list[tuple[object, ...]] = [("spans a second", "transactions a second, for each of 3 replicas")]
    destination = peers.Destination()
    counted = "SELECT xact_commit + xact_rollback FROM pg_stat_database WHERE datname = current_database()"
    with replicas(database, 3, destination.address) as cluster, cluster.collector():
        for rate in (0, 1_000, 20_000):
            load = Load(prompts=False)
            began, before = time.monotonic(), cluster.sql(counted)[0][0]
            peers.send(cluster.front, steady(load, rate, seconds)) if rate else time.sleep(seconds)
            took = time.monotonic() - began
            rows.append((f"{load.totals.spans / took:,.0f}", f"{(cluster.sql(counted)[0][0] - before) / took / 3:.0f}"))
    return table(*rows)


class _Distinct(peers.Destination):
    def __init__(self) -> None:
        self.seen: set[tuple[bytes, bytes]] = set()
        super().__init__()

    def export(self, request: bytes, _: object = None) -> bytes:
        ids = IdRequest.FromString(request).resources.scopes.spans
        self.seen.update(zip(ids.trace_ids, ids.span_ids, strict=True))
        return super().export(request)


def _kill(cluster: Any, _: Any, reroute: Callable[[], None]) -> None:
    cluster[0].kill()
    reroute()
    time.sleep(18)  # until the others have taken over
    cluster[0].start()
    reroute()


def _add(cluster: Any, _: Any, reroute: Callable[[], None]) -> None:
    cluster.add()
    reroute()


def _restart_postgresql(_: Any, database: Any, __: Callable[[], None]) -> None:
    with database.down():
        time.sleep(5)


# Each with the seconds for which the load goes on.
_FAULTS = {
    "`kill -9` of a replica, back after 18 s": (_kill, 25),
    "a fourth replica": (_add, 8),
    "a crash of PostgreSQL, back after 5 s": (_restart_postgresql, 10),
}


def faults(database: Any) -> str:
    head = "fault", "spans", "lost", "forwarded twice", "store and ledger", "calls counted twice", "runs counted twice"
    return table(head, *((name, *_under_load(database, *fault)) for name, fault in _FAULTS.items()))


def _under_load(database: Any, fault: Callable[..., None], seconds: float) -> tuple[object, ...]:
    load, destination = Load(prompts=False), _Distinct()
    with replicas(database, 3, destination.address) as cluster, ExitStack() as routing, ThreadPoolExecutor(1) as pool:

        def reroute() -> None:
            """As a change in DNS would. Requests that were under way are sent again."""
            routing.close()
            routing.enter_context(cluster.collector())

        reroute()
        sending = pool.submit(peers.send, cluster.front, steady(load, _FAULT_RATE, _FAULT_AFTER + seconds))
        time.sleep(_FAULT_AFTER)
        fault(cluster, database, reroute)
        sending.result()
        _await_the_end(cluster, load)
        totals, due = load.totals, load.totals.spans + load.totals.runs
        peers.wait_until(lambda: len(destination.seen) >= due, "an acknowledged span was lost", 60)
        time.sleep(2)
        _check_the_store(cluster, load)
        metrics = cluster.metrics
        excess = metrics.calls - totals.calls, metrics.total("agent_trajectories_total") - totals.runs
    lost, twice = due - len(destination.seen), destination.spans - len(destination.seen)
    return f"{totals.spans:,}", lost, f"{twice:,}", "exact", *(f"{one:,.0f}" for one in excess)
