"""Replicas that leave, crash or freeze, and a PostgreSQL that is away."""

from concurrent.futures import ThreadPoolExecutor, wait

import pytest
from msgspec import msgpack
from pytest import approx

from bench.load import Load
from tests.control import spending
from tests.control.operating import Hanging, connected, frozen, gate, order, stop
from tests.replicas.cluster import check, ledger, stored
from tests.support.programs import eventually
from tests.support.sidecar import outrider
from tests.support.spans import CHAT_USD, agent, chat, request, run

pytestmark = pytest.mark.xdist_group("replicas that come and go")


def counted(cluster):
    metrics = cluster.metrics
    return [metrics.total(f"agent_{what}") for what in ("llm_calls_total", "trajectories_total", "trajectories_active")]


def test_a_departing_replica_drains_its_journal_and_hands_over(new_cluster, new_sink):
    sink, load, root = new_sink().start(), Load(prompts=False), agent()
    cluster = new_cluster(forward=sink.url).add(2).met()
    leaving, staying = cluster
    leaving.send(request(chat(root)), *load.requests(10_240)).terminate()
    assert len(sink.all_spans()) - len(sink.summaries()) == load.totals.spans + 1
    assert cluster.sql("SELECT sum(llm_calls) FROM trajectories") == [(load.totals.calls + 1,)]
    staying.send(request(root)).when(root.trace_id, "completed")
    eventually(lambda: not staying.listed(status="running"))
    assert ledger(staying) == (load.totals.calls + 1, approx(load.totals.cost + CHAT_USD))
    leaving.start()
    assert counted(cluster.met()) == [load.totals.calls + 1, load.totals.runs + 1, 0]


def test_the_others_close_what_a_crashed_replica_had_open(new_cluster, launch, model):
    cluster = new_cluster().add(3).met()
    a, b, crashing = cluster
    reachable, lost = (
        Hanging.start(launch(one, name), model).listed(a) for one, name in ((b, "shop"), (crashing, "desk"))
    )
    eventually(lambda: len(a.get("/api/sdks").json()["sdks"]) == 2)
    saved, journaled = run("saved"), run("journaled")
    stored(crashing.send(request(*saved)), saved[0].trace_id)
    crashing.send(request(*journaled)).kill()

    assert stop(a, lost.id) == ("unconfirmed", ["desk"])
    assert stop(a, reachable.id) == ("success", ["shop"])
    reachable.assert_cut()
    a.when(saved[0].trace_id, "completed", 60)
    assert (stop(a, lost.id), gate(b, lost.id).status_code) == (("send_failed", ["desk"]), 403)

    crashing.start()
    lost.assert_cut()
    a.when(lost.id, "stopped")
    a.when(journaled[0].trace_id, "completed")
    eventually(lambda: counted(cluster) == [4, 4, 0])
    assert ledger(a)[0] == 4


def test_a_stop_is_unconfirmed_though_the_last_heartbeat_is_read_during_it(new_cluster, launch, model):
    cluster = new_cluster().add(2).met()
    staying, crashing = cluster
    call = Hanging.start(launch(crashing), model).listed(staying)
    eventually(lambda: staying.get("/api/sdks").json()["sdks"])
    [(name, about)] = cluster.sql("SELECT name, about FROM replicas WHERE position('shop' IN about) > 0")
    crashing.kill()
    beat, about = "UPDATE replicas SET beat = beat + 1, about = %s WHERE name = %s RETURNING 1", msgpack.decode(about)
    with ThreadPoolExecutor(1) as pool:
        answer = pool.submit(stop, staying, call.id)
        while not wait([answer], 0.1).done:
            about["sdks"][0]["open_trajectories"] += 1
            cluster.sql(beat, msgpack.encode(about), name)
    assert answer.result() == ("unconfirmed", ["shop"])


def test_a_replica_that_was_taken_for_dead_counts_nothing_twice(new_cluster):
    cluster, spans = new_cluster().add(2).met(), run()
    freezing, other = cluster
    stored(freezing.send(request(spans[0])), spans[0].trace_id)
    with frozen(freezing):
        other.send(request(spans[1])).when(spans[0].trace_id, "completed", 60)
    eventually(lambda: freezing.log.read_text().count("ready: ") == 2, 90)
    later = run()
    freezing.send(request(*later)).when(later[0].trace_id, "completed")
    eventually(lambda: counted(cluster) == [2, 2, 0])
    assert ledger(other)[0] == 2


@pytest.mark.parametrize("fault", ["down", "hung"])
def test_all_catches_up_after_postgresql_was_away(new_cluster, new_sink, database, launch, model, fault):
    sink = new_sink().start()
    cluster = new_cluster(forward=sink.url).add(2).met()
    a, b = cluster
    call, spans = Hanging.start(application := launch(a), model).listed(b), run()
    order(a, "holds", agent="held")
    eventually(lambda: b"held" in (b.data_dir / "orders").read_bytes())
    with getattr(database, fault)():
        a.send(request(spans[0]))
        reply = b.get("/api/trajectories")
        assert reply.status_code == 503 and "the store is not available" in reply.json()["error"]
        assert stop(a, call.id)[0] == "error"
        call.assert_cut()
        assert (gate(a, call.id).status_code, spending.gate(b, "held")) == (403, "operator")

        b.kill().start().send(request(spans[1]))
        eventually(lambda: sink.span_ids() >= {one.span_id for one in spans})
        assert (spending.gate(b, "held"), b.get("/api/trajectories").status_code) == ("operator", 503)
    b.when(spans[0].trace_id, "completed", 60)
    assert b.when(call.id, "stopped")["stop"]["result"] == "error"
    eventually(lambda: gate(b, call.id).status_code == 403 and counted(cluster) == [2, 2, 0])
    connected(b, application)
    assert ledger(b)[0] == 2


def test_a_database_that_refuses_outrider_is_an_error_at_the_start(database, tmp_path):
    ended = outrider("serve", "--data-dir", tmp_path, env={"OUTRIDER_STORE": f'{{"url": "{database.url}_misspelt"}}'})
    assert ended.returncode == 1 and '"postgres_misspelt" does not exist' in ended.stderr


def test_replicas_that_made_their_own_tokens_say_so(new_cluster):
    one, _ = new_cluster().add(2, env={})
    eventually(lambda: check(one, "replicas")["state"] == "fail")
    assert "other tokens" in one.log.read_text()


def test_an_sqlite_file_has_one_sidecar_which_closes_what_the_last_left_open(new_sidecar, tmp_path):
    store, spans = {"url": f"sqlite:///{tmp_path}/store.db"}, run()
    first = new_sidecar(store=store).start()
    stored(first.send(request(spans[0])), spans[0].trace_id)
    second = new_sidecar(store=store).start()
    second.send(request(spans[1])).when(spans[0].trace_id, "completed")
    assert ledger(second)[0] == 1
    assert first.process.wait(30) == 1 and "replicas need PostgreSQL" in first.log.read_text()
