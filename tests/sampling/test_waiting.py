"""What becomes of spans before, at and after their trajectory's verdict."""

import os
from unittest import mock

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from outrider_core.words import DAY
from outrider_receiver.sampling.spool import Spool
from outrider_store.database import StoreError
from tests.support import corpus
from tests.support.spans import agent, attributes_of, chat, request, run, span, tool


def placed(requests):
    """Each span with all that stands around it in its request."""
    return sorted(
        (
            scope.schema_url,
            resource.schema_url,
            *(part.SerializeToString() for part in (one, scope.scope, resource.resource)),
        )
        for encoded in requests
        for resource in ExportTraceServiceRequest.FromString(encoded).resource_spans
        for scope in resource.scope_spans
        for one in scope.spans
        if one.name != "outrider.summary"
    )


def bulky(parent, size):
    return chat(parent, attrs={"blob": os.urandom(size)})


def on_disk(replica):
    replica.sampler.sorter.spool.tidy()
    return b"".join(path.read_bytes() for path in (replica.directory / "spool").iterdir())


def test_the_corpus_goes_through_unchanged(new_replica):
    replica = new_replica(rest_percent=100)
    sent = [encoded for case in corpus.CASES for encoded in corpus.requests(case)]
    replica.send(*sent).wait().wait(700).wait()
    assert placed(encoded for _, encoded in replica.forwarded) == placed(sent)


def test_ordinary_spans_pass_without_assembly_or_the_store(replica):
    alone, beside, waiting = request(span("GET /")), span("GET /beside"), run()
    replica.accept(alone, request(waiting[0], beside, waiting[1]), tenant="team-a").sort()
    assert replica.forwarded[0][1].startswith(alone)
    assert [one.name for one in replica.spans("team-a")] == ["GET /", "GET /beside"]


def test_a_trajectorys_ordinary_spans_wait_once_it_has_shown_itself(replica):
    root = span("POST /chat")
    before, after, worker = span("auth", root), span("SELECT", root), agent(parent=root)
    replica.send(request(before)).send(request(chat(worker))).send(request(after, worker, root)).wait()
    assert replica.has(before) and not replica.has(after, worker, root)


def test_a_start_from_the_sdk_shows_a_trace_to_be_a_trajectory(replica):
    root = agent(error="boom")
    started = type(root)()
    started.CopyFrom(root)
    started.end_time_unix_nano = 0
    replica.send(request(started), live=True).send(request(query := span("SELECT", root)))
    assert replica.spans() == [] and replica.fate(root) == "waiting"
    assert [one.name for one in replica.send(request(root)).wait().spans()[:-1]] == [query.name, root.name]


def test_each_tenant_gets_its_own_spans(replica):
    root = agent(error="boom")
    replica.send(request(call := chat(root)), tenant="a").send(request(root), tenant="b").wait()
    assert replica.spans("a") == [call] and [one.name for one in replica.spans("b")] == [root.name, "outrider.summary"]


def test_an_error_long_after_the_first_span_keeps_the_whole_run(replica):
    """The Collector's tail sampler decides 30 s after a trace's first span, and derives no metrics meanwhile."""
    root, calls = agent(error="boom"), []
    for _ in range(6):
        calls.append(chat(root))
        replica.send(request(calls[-1])).wait(500)
        assert replica.metrics.calls == len(calls) and not replica.has(*calls)
    assert replica.send(request(root)).wait().has(root, *calls)
    assert [one["outrider.sampling.incomplete"] for one in replica.summaries(root)] == [False]


def test_an_abandoned_run_gets_its_verdict(new_replica):
    replica, call = new_replica(rest_percent=100), chat(agent())
    assert not replica.send(request(call)).wait(590).has(call)
    assert replica.wait(20).has(call)


def test_late_spans_follow_the_verdict_after_a_restart(replica):
    kept, dropped = run(error="boom"), run()
    replica.send(request(*kept, *dropped)).wait().restart(rest_percent=100)
    late = [[chat(spans[-1]), span("flush", spans[-1])] for spans in (kept, dropped)]
    replica.accept(*(request(one) for spans in late for one in spans), request(*dropped)).sort()
    assert replica.has(*late[0]) and not replica.wait().wait().has(*late[1], *dropped)
    assert replica.fate(dropped[-1]) == "dropped" and replica.metrics.calls == 4


def test_late_spans_follow_the_store_once_the_spool_has_forgotten(replica):
    kept, dropped, failing = run(error="boom"), run(), run()
    replica.send(request(*kept, *dropped, *failing)).wait().close()
    (replica.directory / "spool" / "spool.db").unlink()
    replica._start()
    late = [chat(kept[-1]), chat(dropped[-1]), chat(failing[-1], error="boom")]
    replica.send(request(*late)).wait()
    assert [replica.has(one) for one in late] == [True, False, True]
    assert [replica.fate(one) for one in late] == ["failed", "dropped", "incomplete"]


def test_an_error_that_follows_a_drop_is_forwarded_and_marked(replica):
    *calls, root = run()
    replica.send(request(*calls, root)).wait()
    error, later = tool(root, error="boom"), chat(root)
    replica.send(request(error)).send(request(later)).wait()
    assert replica.has(error, later) and not replica.has(*calls, root) and replica.fate(root) == "incomplete"
    assert [attributes_of(one)["outrider.sampling.incomplete"] for one in replica.spans()] == [True] * 3
    assert [one["outrider.llm_calls"] for one in replica.summaries(root)] == [2]


def test_an_error_that_comes_while_the_drop_is_being_saved_keeps_all(replica):
    spans = run()
    replica.send(request(*spans)).accept(request(error := span("flush", spans[-1], error="boom"))).sort()
    replica.pipeline._clock.now += 10
    replica.run(replica.pipeline._save())
    assert replica.wait().has(*spans, error)


def test_the_spool_is_reclaimed_while_a_run_waits_for_a_person(replica):
    root = agent(error="declined")
    asked = [chat(root), tool(root, "approve", exception="langgraph.errors.GraphInterrupt")]
    replica.send(request(*asked))
    for _ in range(4):
        passing = [[bulky(other := agent(), 100_000), other] for _ in range(20)]
        replica.send(*(request(*spans) for spans in passing))
        secret = attributes_of(passing[-1][0])["blob"][5_000:5_020]
        assert len(on_disk(replica)) > 2_000_000
        replica.wait(DAY // 5).run(replica.let_the_journal_rest())
        assert len(left := on_disk(replica)) < 300_000 and secret not in left and replica.journal.size < 100_000
    assert replica.fate(root) == "waiting" and replica.spans() == []
    assert replica.send(request(tool(root, "approve", at=(3_500, 3_501)), root)).wait().has(*asked, root)


def test_a_full_spool_keeps_and_forwards_the_oldest(new_replica):
    replica, roots = new_replica(max_spool_size="2MiB"), [agent() for _ in range(400)]
    calls = [bulky(root, 10_000) for root in roots]
    for at in range(0, 400, 20):
        replica.send(request(*calls[at : at + 20]))
        assert replica.sampler.sorter.spool.size <= 2 * 2**20
    replica.send(request(*roots)).wait()
    fates = [replica.fate(root) for root in roots]
    gave_way = fates.count("spool_full")
    assert 200 < gave_way < 360 and fates[gave_way:] == ["dropped"] * (400 - gave_way)
    assert replica.has(*calls[:gave_way], *roots[:gave_way]) and not replica.has(*calls[gave_way:])


def test_a_spool_that_cannot_be_written_loses_nothing(replica):
    held, through = run(), run()
    replica.send(request(held[0]))
    full = mock.Mock(side_effect=StoreError("database or disk is full"))
    with mock.patch.multiple(Spool, hold=full, hold_endings=full, apply=full):
        replica.send(request(held[1], *through)).wait()
        assert replica.has(*through) and len(replica.summaries(through[-1])) == 1
    assert replica.wait().has(*held) and replica.fate(held[-1]) == replica.fate(through[-1]) == "spool_full"


def test_a_request_that_sorting_would_blow_up_goes_on_whole(replica):
    calls = [chat(agent()) for _ in range(300)]
    replica.send(request(*calls, resource={"padding": "x" * 2**20}))
    assert replica.has(*calls) and replica.sampler.sorter.spool.size < 2**20


def test_a_trace_that_a_fault_took_from_assembly_is_kept(replica):
    replica.send(request(call := chat(agent())))
    del replica.pipeline.assembler.runs[call.trace_id]
    assert replica.wait().has(call) and replica.wait().fate(call) == "unsampled"


def test_switching_off_forwards_what_waits_and_removes_the_spool(replica):
    dropped, held, unsorted = run(), run(), run()
    replica.send(request(*dropped)).wait().send(request(held[0])).accept(request(*unsorted))
    replica.restart(enabled=False)
    assert replica.has(held[0], *unsorted) and not replica.has(*dropped)
    assert not (replica.directory / "spool").exists()
    assert replica.send(request(held[1])).wait().has(*held) and len(replica.summaries(held[1])) == 1
    assert [replica.fate(spans[-1]) for spans in (dropped, held, unsorted)] == ["dropped", "unsampled", None]


def test_switching_on_keeps_the_rest_of_what_has_gone_on(new_replica):
    replica, closed, still_open, unread = new_replica(enabled=False), run(), run(), run()
    replica.send(request(closed[1])).wait().send(request(still_open[0])).accept(request(unread[0]))
    replica.restart(enabled=True).send(request(closed[0], still_open[1], unread[1], *(new := run()))).wait()
    assert replica.has(*closed, *still_open, *unread) and not replica.has(*new)
    assert {replica.fate(spans[-1]) for spans in (closed, still_open, unread)} == {"unsampled"}
