"""Sampling in the real `outrider serve`."""

import random
import sqlite3
import threading
import time
from contextlib import closing

import psycopg
import yaml
from playwright.sync_api import expect

from tests.pages.browser import sign_in
from tests.pages.conftest import browser, page  # noqa: F401
from tests.sampling.replica import KEEP_NOTHING
from tests.support.programs import eventually
from tests.support.spans import agent, chat, request, run, span


def ids(*spans):
    return {one.span_id for one in spans}


def sampling(new_sidecar, sink, others=None, **figures):
    return new_sidecar(forward=sink.url, sampling={"enabled": True} | KEEP_NOTHING | figures, **others or {}).start()


def test_spans_wait_through_a_kill_and_the_api_tells_what_became_of_them(new_sidecar, new_sink):
    sidecar = sampling(new_sidecar, sink := new_sink().start())
    failed, usual, unfinished, ordinary = run(error="boom"), run(), run(), span("GET /")
    sidecar.send(request(failed[0], usual[0], unfinished[0], ordinary))
    assert sidecar.when(failed[0].trace_id, "running")["sampling"] == "waiting"
    eventually(lambda: sink.span_ids() == ids(ordinary))

    sidecar.kill().start().send(request(failed[1], usual[1]))
    assert sidecar.when(usual[0].trace_id, "completed")["sampling"] == "dropped"
    [(_, summary)] = eventually(sink.summaries)
    assert summary["outrider.sampling.reason"] == "failed" and sink.span_ids() == ids(ordinary, *failed)
    listed = {one["id"]: (one["sampling"], one["sampling_reason"]) for one in sidecar.listed()}
    frame = sidecar.get(f"/api/trajectories/{usual[0].trace_id.hex()}/frame").json()
    assert listed[failed[0].trace_id.hex()] == ("kept", "failed") and frame["trajectory"]["sampling"] == "dropped"
    eventually(lambda: sidecar.metrics.by("outrider_sampling_spans_total", "reason") == {"failed": 2, "rest": 2})

    sidecar.terminate().config_file.write_text(yaml.safe_dump({"forward": sink.url}))
    assert unfinished[0].span_id not in sink.span_ids()
    sidecar.start()
    eventually(lambda: sink.span_ids() == ids(ordinary, *failed, unfinished[0]))
    eventually(lambda: not (sidecar.data_dir / "spool").exists())
    assert sidecar.show(unfinished[0].trace_id)["sampling_reason"] == "unsampled"
    assert "Traceback" not in sidecar.terminate().log.read_text()


def test_kills_under_load_lose_no_span_of_a_kept_trace(new_sidecar, new_sink):
    sidecar = sampling(new_sidecar, sink := new_sink().start(), rest_percent=30)
    runs, done = [], threading.Event()

    def send():
        carried = []
        while carried or not done.is_set():
            new = [] if done.is_set() else [run(calls=3, error="boom" if not n else None) for n in range(4)]
            body = request(*carried, *(one for spans in new for one in spans[:2]))
            eventually(lambda: sidecar.send(body), 120)  # noqa: B023
            runs.extend(new)
            carried = [one for spans in new for one in spans[2:]]
            time.sleep(0.05)

    (sender := threading.Thread(target=send)).start()
    try:
        for _ in range(3):  # long enough for verdicts, so that each kill finds runs at every stage
            time.sleep(random.uniform(5.5, 7))
            sidecar.kill().start()
    finally:
        done.set()
        sender.join()
    eventually(lambda: sidecar.metrics.total("agent_trajectories_total") == len(runs), 90, 0.5)
    fates = {spans[0].trace_id: sidecar.show(spans[0].trace_id)["sampling_reason"] for spans in runs}
    kept = [spans for spans in runs if fates[spans[0].trace_id]]
    assert set(fates.values()) == {"failed", "rest", None} and {fates[spans[0].trace_id] for spans in runs[::4]} == {
        "failed"
    }
    eventually(lambda: sink.span_ids() == ids(*(one for spans in kept for one in spans)))
    eventually(lambda: {one.trace_id for one, _ in sink.summaries()} == {spans[0].trace_id for spans in kept})
    assert sidecar.metrics.calls == 3 * len(runs)


def test_other_traces_and_late_spans_go_on_while_the_store_hangs(new_sidecar, new_sink):
    sidecar = sampling(new_sidecar, sink := new_sink().start())
    kept, meanwhile = run(error="boom"), agent(error="boom")
    sidecar.send(request(*kept))
    eventually(sink.summaries)
    with closing(sqlite3.connect(sidecar.data_dir / "outrider.db", timeout=30)) as blocker:
        blocker.execute("BEGIN IMMEDIATE")
        sidecar.send(request(meanwhile))
        eventually(lambda: sidecar.metrics.total("outrider_assembly_lag_seconds") > 2)
        sidecar.send(request(*(passing := [span("GET /"), chat(kept[-1])])))
        eventually(lambda: sink.span_ids() == ids(*kept, *passing))
    eventually(lambda: meanwhile.span_id in sink.span_ids())


def test_two_replicas_keep_a_split_trace_and_outlast_postgresql(new_sidecar, new_sink, postgres_server, postgres_url):
    sink, database = new_sink().start(), postgres_url.rpartition("/")[2]
    one, other = (sampling(new_sidecar, sink, {"store": {"url": postgres_url}}) for _ in range(2))
    split, usual, failed, unfinished, ordinary = run(), run(), run(error="boom"), run(), span("GET /")
    one.send(request(split[0], *usual))
    other.send(request(split[1]))
    eventually(lambda: sink.span_ids() == ids(*split))
    assert [summary["outrider.sampling.reason"] for _, summary in eventually(sink.summaries)] == ["split"]
    assert other.when(usual[0].trace_id, "completed")["sampling"] == "dropped"

    with psycopg.connect(postgres_server, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS false")
        admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [database])
        one.send(request(*failed, unfinished[0]))
        eventually(lambda: one.metrics.total("outrider_store_failures_total"))
        one.send(request(ordinary))
        eventually(lambda: sink.span_ids() == ids(*split, ordinary))
        admin.execute(f"ALTER DATABASE {database} ALLOW_CONNECTIONS true")
    eventually(lambda: sink.span_ids() == ids(*split, ordinary, *failed))

    one.terminate()
    assert unfinished[0].span_id in sink.span_ids()
    other.send(request(unfinished[1]))
    eventually(lambda: sink.span_ids() == ids(*split, ordinary, *failed, *unfinished))


def test_a_page_links_only_to_a_trace_that_is_kept(new_sidecar, new_sink, page):  # noqa: F811
    sidecar = sampling(new_sidecar, new_sink().start(), {"grafana": {"url": "https://grafana.example.com/"}})
    link, facts = page.get_by_role("link", name="Open in Explore"), page.locator("dl.facts").first
    usual, failed = run(), run(error="boom")
    sidecar.send(request(usual[0], *failed)).when(usual[0].trace_id, "running")
    page.goto(f"{sidecar.url}/trajectories/{usual[0].trace_id.hex()}")
    sign_in(page, sidecar.secret("viewer_token"))
    expect(facts).to_contain_text("Held for sampling")
    expect(link).to_have_count(0)
    sidecar.send(request(usual[1])).when(usual[0].trace_id, "completed")
    expect(facts).to_contain_text("Dropped by sampling")
    expect(link).to_have_count(0)
    page.goto(f"{sidecar.url}/trajectories/{failed[0].trace_id.hex()}")
    expect(link).to_be_visible()
