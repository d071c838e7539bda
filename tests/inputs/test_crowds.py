"""Many senders at once, and senders that stall."""

import asyncio
import threading
from contextlib import ExitStack

import grpc
import psutil
import pytest

from outrider_receiver.otlp import room
from outrider_receiver.otlp.refusals import Busy
from tests.support.programs import eventually
from tests.support.sidecar import EXPORT
from tests.support.spans import chat, request, run, span

MIB = 2**20
OK, UNAVAILABLE = grpc.StatusCode.OK, grpc.StatusCode.UNAVAILABLE


def test_a_crowd_of_the_largest_grpc_requests_is_taken_or_told_to_retry(new_sidecar):
    sidecar = new_sidecar(max_request_size=16 * MIB).start()
    process, body = psutil.Process(sidecar.process.pid), request(span("GET /", attrs={"page": "x" * (MIB - 999)})) * 16
    before, sizes = process.memory_info().rss, []
    with grpc.insecure_channel(sidecar.grpc) as channel:
        calls = [channel.unary_unary(EXPORT).future(body) for _ in range(60)]
        eventually(lambda: sizes.append(process.memory_info().rss) or all(call.done() for call in calls), 240, 0.02)
    codes = [call.code() for call in calls]
    assert set(codes) <= {OK, UNAVAILABLE}
    assert max(sizes) - before < 45 * len(body)  # about 24; reading them all at once takes about 100
    sidecar.export(body)
    assert sidecar.metrics.total("outrider_received_items_total") == 16 * (codes.count(OK) + 1)


def test_senders_that_stall_give_way(sidecar):
    done = threading.Event()
    with grpc.insecure_channel(sidecar.grpc) as channel, ExitStack() as stack:
        stack.callback(done.set)
        calls = [channel.stream_unary(EXPORT).future(iter(done.wait, True)) for _ in range(room.MOST_READ + 1)]
        refused = eventually(lambda: next((call for call in calls if call.done()), None), 120)
        assert refused.code() is UNAVAILABLE and "while others waited" in refused.details()
        sidecar.export(request(*(spans := run())))
    eventually(lambda: sidecar.show(spans[0].trace_id)["llm_calls"] == 1)


def test_a_call_without_a_request_is_refused(sidecar):
    with grpc.insecure_channel(sidecar.grpc) as channel, pytest.raises(grpc.RpcError, match="has no request"):
        channel.stream_unary(EXPORT)(iter(()))
    sidecar.export(b"")
    sidecar.export(request(chat()))


def test_a_slow_sender_has_time_while_nobody_waits(monkeypatch):
    monkeypatch.setattr(room, "PATIENCE", 0)

    async def read(turns):
        async with turns.take():
            await asyncio.sleep(0.01)

    async def read_together(count):
        turns = room.Turns()
        return await asyncio.gather(*(read(turns) for _ in range(count)), return_exceptions=True)

    assert asyncio.run(read_together(room.MOST_READ)) == [None] * room.MOST_READ
    assert str(asyncio.run(read_together(room.MOST_READ + room.MOST_WAITING + 1))[-1]) == "too many requests at once"


def test_room_is_given_back():
    shared = room.Room(largest := room.LEAST_ROOM)
    for _ in range(2):
        with shared.place() as first, shared.place() as second:
            first(largest + 1)
            with pytest.raises(Busy):
                second(largest)
            first(largest)
            second(largest)
