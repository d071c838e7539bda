"""Two replicas on one store."""

import pytest

from outrider_core.words import DAY
from tests.support.spans import agent, chat, request, run, span, tool


@pytest.fixture
def pair(new_replica, postgres_url):
    return new_replica(url=postgres_url), new_replica(url=postgres_url)


@pytest.mark.parametrize("at_once", [False, True])
@pytest.mark.parametrize("order", [1, -1], ids=["root last", "root first"])
def test_a_split_trace_is_kept_by_both(pair, at_once, order):
    (one, other), (first, second) = pair, run()[::order]
    one.accept(request(first))
    other.accept(request(second))
    if at_once:  # neither finds the other's row until it writes its own
        other.run(other.pipeline._assemble())
    one.save()
    assert other.save().has(second) and one.wait().wait().has(first) and one.fate(first) == "split"
    assert [summary["outrider.sampling.reason"] for summary in one.summaries(first)] == ["split"]


def announce(replica, root, **resource):
    """As an SDK reports the start of a run on its control stream."""
    started = type(root).FromString(root.SerializeToString())
    started.end_time_unix_nano = 0
    replica.send(request(started, resource=resource), live=True)


@pytest.mark.parametrize("owner", ["stream", "spans"])
def test_an_sdks_stream_at_another_replica_is_no_split(pair, owner):
    (stream, spans), plain, failed = pair, run(), run(error="boom")
    plain.insert(0, tool(plain[-1], error="tried again"))
    for its in (plain, failed):
        if owner == "spans":
            spans.send(request(*its[:-1]))
        announce(stream, its[-1])
        stream.send(request(its[0]), live=True)  # as for a budget check
        spans.send(request(*its))
    for _ in range(3):
        stream.wait(), spans.wait()
    assert [stream.fate(its[-1]) for its in (plain, failed)] == ["dropped", "failed"]
    assert spans.has(*failed) and not spans.has(*plain)
    assert [len(replica.sampler.sorter.spool.waiting(0, 9)) for replica in pair] == [0, 0]


def test_a_new_version_is_known_from_the_stream_alone(new_replica, postgres_url):
    (stream, spans), its = (new_replica(url=postgres_url, new_version_hours=48) for _ in range(2)), run()
    announce(stream, its[-1], **{"service.version": "2"})
    spans.send(request(*its, resource={"service.version": "2"}))
    assert stream.wait().wait().fate(its[-1]) == "new_version" and spans.wait().has(*its)


def test_an_ordinary_span_at_another_replica_splits_a_trace_too(pair):
    (one, other), spans = pair, run()
    one.send(request(*spans))
    other.send(request(query := span("SELECT", spans[-1])))
    assert other.has(query) and one.wait().wait().has(*spans)


def test_a_replica_that_was_taken_for_dead_forwards_its_part_when_it_is_back(pair):
    (one, other), (call, root) = pair, run()
    one.send(request(call))
    [(name, beat, *_)] = other.pipeline.sharing.roster.membership.others()
    other.pipeline.sharing._take_over(name, beat)
    assert other.send(request(root)).wait().has(root) and other.fate(root) == "split"
    assert one.restart().wait().has(call)


def test_late_spans_at_another_replica_follow_the_verdict(pair):
    (one, other), kept, dropped, failing = pair, run(error="boom"), run(), run()
    one.send(request(*kept, *dropped, *failing)).wait()
    late = [chat(kept[-1]), chat(dropped[-1]), chat(failing[-1], error="boom")]
    other.send(request(*late)).wait()
    assert [other.has(span) for span in late] == [True, False, True]
    assert [one.fate(span) for span in late] == ["failed", "dropped", "incomplete"]


def test_a_failure_at_one_replica_keeps_the_session_at_the_other(pair):
    one, other = pair
    before, failed, after = (agent(attrs={"session.id": "s"}, error=error) for error in (None, "boom", None))
    other.send(request(before)).wait()
    one.send(request(failed)).wait()
    other.send(request(after)).wait()
    assert [other.fate(root) for root in (before, after)] == ["dropped", "failed_session"]


def test_a_new_replica_starts_no_clock_anew(new_replica, postgres_url):
    url = postgres_url
    settings, release = {"new_agent_days": 14, "new_version_hours": 48}, {"service.version": "1" * 300}
    new_replica(url=url, **settings).send(request(*run(), resource=release)).wait().wait(14 * DAY)
    other = new_replica(url=url, **settings).send(request(*(spans := run()), resource=release)).wait()
    assert other.fate(spans[-1]) == "dropped"


def test_a_replica_that_leaves_a_shared_store_forwards_what_waits(new_replica, postgres_url):
    shared, alone, call = new_replica(url=postgres_url), new_replica(), chat(agent())
    for replica in (shared, alone):
        replica.send(request(call)).run(replica.sampler.leave())
    assert shared.has(call) and shared.fate(call) == "split"
    assert not alone.has(call) and alone.fate(call) == "waiting"
