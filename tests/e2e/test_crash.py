import random
import resource
import sqlite3
import threading
import time
from contextlib import closing, suppress

import httpx2
from pytest import approx

from tests.support.programs import eventually
from tests.support.spans import CHAT_USD, request, run


def test_kill_9_under_load_with_tempo_down_loses_and_doubles_nothing(new_sidecar, new_sink):
    sink, chance = new_sink(), random.Random(5)
    sidecar = new_sidecar(forward=sink.url).start()
    sent, done, seen_costs = [], threading.Event(), []

    def send_like_an_exporter():
        while not done.is_set():
            runs = [run(calls=3) for _ in range(20)]
            for part in (slice(0, 2), slice(2, 4)):
                body = request(*(one for spans in runs for one in spans[part]))
                eventually(lambda body=body: sidecar.send(body), timeout=60)
            sent.extend(runs)
            time.sleep(0.05)

    senders = [threading.Thread(target=send_like_an_exporter) for _ in range(3)]
    for sender in senders:
        sender.start()
    for lifetime in (0.5, 1.5, 7, 2, 6.5, 1):
        time.sleep(lifetime + chance.random())
        with suppress(httpx2.HTTPError):
            seen_costs.append(sidecar.metrics.cost)
        sidecar.kill().start()
        seen_costs.append(sidecar.metrics.cost)
    done.set()
    for sender in senders:
        sender.join()
    sidecar.kill().start()
    sink.start()

    eventually(lambda: sidecar.metrics.total("agent_trajectories_total") >= len(sent), timeout=60)
    metrics = sidecar.metrics
    assert len(sent) > 1000 and seen_costs == sorted(seen_costs) and seen_costs[-1] > 0
    assert (metrics.calls, metrics.cost) == (3 * len(sent), approx(3 * len(sent) * CHAT_USD, rel=1e-9))
    assert metrics.outcomes == {("support", "success"): len(sent)}
    assert metrics.total("agent_trajectories_total") == len(sent)
    eventually(lambda: sidecar.metrics.total("outrider_forward_backlog_bytes") == 0, timeout=60)
    assert sink.span_ids() == {one.span_id for spans in sent for one in spans}
    assert len({span.span_id for span, _ in sink.summaries()}) == len(sent)


def test_a_disk_that_takes_no_more_refuses_and_then_recovers(new_sidecar, new_sink):
    sink = new_sink()
    sidecar = new_sidecar(forward=sink.url).start()
    _, unlimited = resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (150_000, unlimited))
    runs = [run(calls=20) for _ in range(80)]
    statuses = [sidecar.post(request(*spans)).status_code for spans in runs]
    assert set(statuses) == {200, 503}
    eventually(lambda: sidecar.metrics.total("outrider_store_failures_total"))
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    sink.start()
    taken = [spans for spans, status in zip(runs, statuses, strict=True) if status == 200]
    eventually(lambda: sidecar.metrics.calls == 20 * len(taken))
    eventually(lambda: sink.span_ids() == {one.span_id for spans in taken for one in spans})


def test_a_stop_while_the_store_is_locked_loses_and_doubles_nothing(new_sidecar, new_sink):
    sink, runs = new_sink().start(), [run(calls=3) for _ in range(40)]
    sidecar = new_sidecar(forward=sink.url).start().send(*(request(*spans) for spans in runs[:20]))
    eventually(lambda: len(sidecar.listed()) == 20)
    with closing(sqlite3.connect(sidecar.data_dir / "outrider.db", timeout=30)) as other:
        other.execute("BEGIN IMMEDIATE")
        sidecar.send(*(request(*spans) for spans in runs[10:]))
        eventually(lambda: sink.span_ids() == {one.span_id for spans in runs for one in spans})
        sidecar.process.terminate()
        time.sleep(6)  # longer than the sidecar waits for its last save
    assert sidecar.process.wait(60) == 0
    sidecar.start()
    eventually(lambda: sidecar.metrics.total("agent_trajectories_total") >= 40)
    assert (sidecar.metrics.calls, sidecar.metrics.outcomes) == (120, {("support", "success"): 40})
    eventually(lambda: len({span.span_id for span, _ in sink.summaries()}) == 40)
