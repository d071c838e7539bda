import asyncio
import gc

import pytest

from outrider_core import catalogue
from outrider_receiver.records import Entry, Kind, Record
from tests.receiver.test_faults import receiving
from tests.support.spans import request, span


async def append(receiver, spans, tenant=""):
    await receiver.journal.append(*(Record(Kind.OUTBOUND, tenant, request(one), 1, 0.0) for one in spans))


async def until(reached):
    while not reached():
        await asyncio.sleep(0.05)


def backlog(receiver):
    return sum(lane.backlog_bytes for lane in receiver.forwarder.lanes.values())


def test_what_waits_for_tempo_is_not_listed_in_memory_and_all_arrives(rig, tmp_path, new_sink, monkeypatch):
    monkeypatch.setattr("outrider_receiver.journal._RECENT_BYTES", 0)
    sink, spans = new_sink().start(), [span("GET /") for _ in range(24_000)]
    sink.refuse = lambda _: (503, "away")

    async def scenario():
        async with receiving(rig.store, tmp_path, forward=sink.url) as receiver:
            for at in range(0, len(spans), 4_000):
                await append(receiver, spans[at : at + 3_000], "a")
                await append(receiver, spans[at + 3_000 : at + 4_000], "b")
            await receiver.pipeline.saved()
            gc.collect()  # or earlier tests' entries would count
            listed = sum(type(one) is Entry for one in gc.get_objects())
            sink.refuse = lambda _: None
            await until(lambda: not backlog(receiver))
            return listed

    assert asyncio.run(scenario()) < 10_000
    assert len(sink.all_spans()) == len(spans)
    assert sink.span_ids("b") == {one.span_id for at, one in enumerate(spans) if at % 4_000 >= 3_000}
    assert sink.span_ids() == {one.span_id for one in spans}


@pytest.mark.parametrize("when_full", ["refuse", "drop"])
def test_unlisted_requests_do_not_pin_the_journals_old_end(rig, tmp_path, new_sink, when_full):
    sink, stuck = new_sink().start(), [span("GET /") for _ in range(6_000)]
    sink.refuse = lambda delivery: (401, "no") if delivery.tenant == "stuck" else None
    journal = {"max_size": "4MB", "when_full": when_full}

    async def scenario():
        async with receiving(rig.store, tmp_path, forward=sink.url, journal=journal) as receiver:
            await append(receiver, stuck, "stuck")
            end, size = receiver.journal.end, backlog(receiver)
            # In one write: on the way from half full to nearly full, what is stuck would be moved, not dropped.
            await append(receiver, [span("x" * 300_000) for _ in range(10)])
            await until(lambda: receiver.journal.start >= end)
            sink.refuse = lambda _: None
            await until(lambda: not backlog(receiver))
            return receiver.health.counters[catalogue.FORWARD_DROPPED, ("traces",)], size

    dropped, size = asyncio.run(scenario())
    if when_full == "drop":
        assert dropped >= size
    else:
        assert (dropped, sink.span_ids("stuck")) == (0, {one.span_id for one in stuck})
