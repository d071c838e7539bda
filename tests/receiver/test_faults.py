"""What goes wrong behind the journal costs no more than it must, and never the process."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from unittest.mock import AsyncMock

import pytest

from outrider_core import catalogue
from outrider_core.dialects import reader
from outrider_core.settings import CoreSettings
from outrider_core.wire import Envelope
from outrider_receiver import pipeline
from outrider_receiver.receiver import Receiver
from outrider_receiver.records import Kind, Record, Signal
from outrider_receiver.settings import ReceiverSettings
from outrider_store.store import Store
from outrider_store.writer import Writer
from tests.support.programs import eventually
from tests.support.spans import CHAT_USD, agent, chat, request, run

SECRET = "a secret"


@asynccontextmanager
async def receiving(store: Store, directory, **settings):
    receiver = Receiver(ReceiverSettings.model_validate(settings), CoreSettings(), store, directory)
    async with asyncio.timeout(30), asyncio.TaskGroup() as tasks:
        parts = [tasks.create_task(part.run()) for part in (receiver.journal, receiver.pipeline, receiver.forwarder)]
        yield receiver
        await receiver.forwarder.close(10)
        for part in parts:
            part.cancel()
    receiver.journal.files.close()


async def send(receiver, *spans):
    await receiver.intake.export(Signal.TRACES, request(*spans), "", "grpc")
    await receiver.pipeline.saved()


def faults(receiver):
    return receiver.health.counters[catalogue.FAULTS, ()]


def fail(*_):
    raise ValueError(SECRET)


def test_a_field_of_the_wrong_wire_type_is_skipped_as_protobuf_would(sidecar):
    odd = Envelope.FromString(request(*run()))
    odd.resources[0].scopes[0].items[0] += b"\x3a\x03odd"  # the start time, as a string
    sidecar.send(odd.SerializeToString(), request(*run()))
    eventually(lambda: sidecar.metrics.cost == 2 * CHAT_USD)


def test_a_span_that_cannot_be_read_costs_only_itself(rig, tmp_path, monkeypatch, caplog, new_sink):
    read_usage, root, sink = reader.read_usage, agent(), new_sink().start()
    monkeypatch.setattr(
        reader, "read_usage", lambda counts, *rest: (fail if 13 in counts else read_usage)(counts, *rest)
    )
    spans = [chat(root, attrs={"gen_ai.input.messages": "password=hunter2"}), chat(root, (13, 1)), chat(root), root]

    async def scenario():
        async with receiving(rig.store, tmp_path, forward=sink.url) as receiver:
            await send(receiver, *spans)
            return faults(receiver)

    assert (asyncio.run(scenario()), rig.only()["llm_calls"], sink.all_spans()) == (1, 2, spans)
    assert rig.steps(root.trace_id)[0]["input"] == "password=[redacted]"
    assert "ValueError" in caplog.text and SECRET not in caplog.text


@pytest.mark.parametrize("part", ["review", "consumer", "tally", "summary_requests"])
def test_a_fault_beside_assembly_costs_no_trajectory(rig, tmp_path, monkeypatch, new_sink, part):
    async def scenario():
        async with receiving(rig.store, tmp_path, forward=new_sink().start().url) as receiver:
            if part == "review":
                receiver.pipeline.assembler.on_change = fail
            elif part == "consumer":
                receiver.pipeline.consumers.append(type("Faulty", (), {"consume": fail})())
            else:
                monkeypatch.setattr(pipeline, part, fail)
            await send(receiver, *run())
            await asyncio.to_thread(eventually, lambda: faults(receiver))
            await send(receiver, *run())

    asyncio.run(scenario())
    assert [one["llm_calls"] for one in rig.listed()] == [1, 1]


@pytest.mark.parametrize("method", ["read", "delete_before"])
def test_a_passing_error_of_the_disk_is_waited_out(rig, tmp_path, monkeypatch, method):
    async def scenario():
        async with receiving(rig.store, tmp_path) as receiver:

            def fail_once(*_):
                monkeypatch.undo()
                raise OSError(24, "Too many open files")

            monkeypatch.setattr(receiver.journal.files, method, fail_once)
            monkeypatch.setattr("outrider_receiver.journal._RECENT_BYTES", 0)  # so that it is read from the disk
            await send(receiver, *run())
            await asyncio.to_thread(eventually, lambda: method not in vars(receiver.journal.files))
            await send(receiver, *run())

    asyncio.run(scenario())
    assert len(rig.listed()) == 2


def test_a_steady_flow_of_logs_does_not_stop_the_clock(rig, tmp_path, monkeypatch):
    async def scenario():
        async with receiving(rig.store, tmp_path) as receiver:
            journal, read = receiver.journal, receiver.journal.read

            async def read_while_more_comes(*arguments):
                found = await read(*arguments)
                await journal.append(Record(Kind.LOGS, "", b"", 1, time.time()))
                return found

            monkeypatch.setattr(journal, "read", read_while_more_comes)
            await send(receiver, *run())
            await asyncio.to_thread(eventually, lambda: catalogue.COST in receiver.counters.published, 20)

    asyncio.run(scenario())
    assert rig.only()["status"] == "completed"


def test_the_lag_shows_what_comes_while_the_store_hangs(rig, tmp_path, monkeypatch):
    asked, answered = threading.Event(), threading.Event()
    monkeypatch.setattr(Writer, "samples", lambda *_: (asked.set(), answered.wait(30), [])[-1])

    def lag(receiver):
        return sum(
            value for read in receiver.health.gauges for one, _, value in read() if one is catalogue.ASSEMBLY_LAG
        )

    async def scenario():
        async with receiving(rig.store, tmp_path) as receiver:
            await asyncio.to_thread(asked.wait, 30)
            await receiver.intake.export(Signal.TRACES, request(*run()), "", "grpc")
            while_hanging = lag(receiver)
            answered.set()
            await receiver.pipeline.saved()
            return while_hanging > 0, lag(receiver)

    assert asyncio.run(scenario()) == (True, 0)


def test_queries_that_hang_hold_up_neither_forwarding_nor_scrapes(rig, tmp_path, new_sink):
    sink, spans, answered = new_sink("http").start(), run(), threading.Event()

    async def scenario():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
        query = asyncio.get_running_loop().run_in_executor(None, answered.wait, 40)
        async with receiving(rig.store, tmp_path, forward=sink.url) as receiver:
            await send(receiver, *spans)
            body, _ = await receiver.exposition.scrape(("", ""), "", "", AsyncMock(return_value=False))
        answered.set()
        return body, await query

    body, was_still_waiting = asyncio.run(scenario())
    assert (sink.all_spans(), b"outrider_journal_bytes" in body, was_still_waiting) == (spans, True, True)
