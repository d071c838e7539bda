"""Shapes and sizes that no sound sender produces, against the real sidecar."""

import gzip
import os
import random

import grpc
import pytest
import zstandard
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceResponse
from prometheus_client.parser import text_string_to_metric_families
from pytest import approx

from outrider_receiver.otlp.census import MOST_ITEMS
from outrider_receiver.otlp.validation import LARGE_REQUEST, check_in_parts
from outrider_receiver.records import Signal
from tests.inputs.watched import assert_well, capped, watch
from tests.outcomes.rig import evaluated, evaluation, talk
from tests.support.programs import eventually
from tests.support.samples import Samples
from tests.support.spans import CHAT_USD, agent, chat, request, run, span, tool

MIB = 2**20
JSON = {"content-type": "application/json"}
IS_LONG = os.environ.get("HYPOTHESIS_PROFILE") == "long"
pytestmark = pytest.mark.timeout(900)


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    yield from watch(tmp_path_factory.mktemp("extremes"))


def assert_counted_and_shown(sidecar, spans, calls):
    """Children go first, as exporters send them."""
    tenant, path = os.urandom(4).hex(), f"/api/trajectories/{spans[0].trace_id.hex()}"
    sidecar.send(*(request(*spans[::-1][at : at + 5_000]) for at in range(0, len(spans), 5_000)), tenant=tenant)
    eventually(lambda: sidecar.listed(tenant=tenant, status="completed"), 120, 0.5)
    eventually(lambda: sidecar.metrics.total("agent_llm_calls_total", tenant=tenant) == calls)
    shown = sidecar.show(spans[0].trace_id)
    assert (shown["llm_calls"], shown["cost_usd"]) == (calls, approx(calls * CHAT_USD))
    assert sum(step["kind"] == "model" for card in shown["transactions"] for step in card["steps"]) == calls
    assert sidecar.get(f"{path}/events").text.count("\ndata: ") >= 2 * calls
    assert sum(step["kind"] == "model" for step in sidecar.get(f"{path}/frame").json()["steps"].values()) == calls
    assert sidecar.get(path.replace("trajectories", "outcomes")).json()["status"] == "completed"


def test_parent_cycles(sidecar):
    spans = [root := agent()]
    for make in (lambda parent: agent("inner", parent), tool, lambda parent: span("plain", parent)):
        for size in (1, 2, 500):
            ring = [make(root) for _ in range(size)]
            for one, parent in zip(ring, [*ring[1:], ring[0]], strict=True):
                one.parent_span_id = parent.span_id
            spans += [*ring, chat(ring[0])]
    assert_counted_and_shown(sidecar, spans, 9)


def test_a_chain_10_000_deep(sidecar):
    chain = [agent()]
    for depth in range(10_000):
        chain.append(
            agent("inner", chain[-1])
            if depth % 3 == 0
            else tool(chain[-1])
            if depth % 3 == 1
            else span("plain", chain[-1])
        )
    assert_counted_and_shown(sidecar, [*chain, *(chat(one) for one in chain[::100])], 101)


def test_a_huge_trace(sidecar):
    root, calls = agent(), 50_000 if IS_LONG else 5_000
    assert_counted_and_shown(sidecar, [root, *(make(root) for _ in range(calls) for make in (chat, tool))], calls)


@pytest.mark.parametrize(("encoding", "compress"), [("gzip", gzip.compress), ("zstd", zstandard.compress)])
def test_decompression_bombs(sidecar, encoding, compress):
    def post(body):
        return sidecar.post(body, {"content-encoding": encoding})

    assert post(compress(bytes(8 * MIB)) * 1_000).status_code == 413
    assert post(compress(b"") * 200_000 + compress(request(*run()))).status_code in (200, 413)
    assert post(compress(request(*run())) * 3).status_code == 200


def test_a_decompression_bomb_over_grpc(sidecar):
    with pytest.raises(grpc.RpcError) as refusal:
        sidecar.export(bytes(65 * MIB), compression=grpc.Compression.Gzip)
    assert refusal.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def field(number, body):
    size = bytes(len(body) >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))
    return bytes([number << 3 | 2]) + size + body


@pytest.mark.parametrize("signal", ["traces", "logs"])
def test_64_mib_of_empty_items(sidecar, signal):
    reply = sidecar.post(field(1, field(2, b"\x12\0" * (32 * MIB - 8))), signal=signal)
    assert reply.status_code == 413 and b"250,000 spans" in reply.content


def one_call(more, resource=b""):
    call = chat()
    return call.trace_id, field(1, field(1, resource) + field(2, field(2, call.SerializeToString() + more)))


@pytest.mark.parametrize("place", ["attributes", "events", "an array", "the resource"])
def test_60_mib_of_empty_fields_in_one_span(sidecar, place):
    many = 30 * MIB
    _, body = {
        "attributes": lambda: one_call(b"\x4a\0" * many),
        "events": lambda: one_call(b"\x5a\0" * many),
        "an array": lambda: one_call(field(9, field(2, field(5, b"\x0a\0" * many)))),
        "the resource": lambda: one_call(b"", b"\x0a\0" * many),
    }[place]()
    reply = sidecar.post(body)
    assert reply.status_code == 413 and b"1,000,000 fields" in reply.content


def test_a_span_with_200_000_attributes_is_counted(sidecar):
    pairs = (field(9, field(1, b"key.%d" % number) + field(2, field(1, b"text"))) for number in range(200_000))
    trace_id, body = one_call(b"".join(pairs))
    assert len(body) > LARGE_REQUEST
    sidecar.send(body)
    assert eventually(lambda: sidecar.show(trace_id), 120)["cost_usd"] == CHAT_USD


def test_a_large_request_loses_only_its_invalid_span(new_sidecar, new_sink):
    sidecar, root = new_sidecar(forward=(sink := new_sink().start()).url).start(), agent()
    calls = [chat(root, attrs={"padding": "x" * 9_000}) for _ in range(1_000)]
    calls[700].span_id = bytes(8)
    reply = ExportTraceServiceResponse.FromString(sidecar.export(request(*calls, root)))
    assert reply.partial_success.rejected_spans == 1
    eventually(lambda: sink.span_ids() == {one.span_id for one in (*calls, root)} - {bytes(8)})
    assert sidecar.when(root.trace_id, "completed")["cost_usd"] == approx(999 * CHAT_USD)


def test_a_large_resource_is_not_repeated_for_each_span():
    body = request(*(span("GET /") for _ in range(1_000)), resource={"padding": "x" * LARGE_REQUEST})
    assert sum(len(part.request) for part in check_in_parts(Signal.TRACES, body)) < 2 * len(body)


def test_json_of_empty_or_endlessly_nested_items(sidecar):
    around = b'{"resourceSpans": [{"scopeSpans": [{"spans": [%b{}]}]}]}'
    assert "objects and arrays" in sidecar.post(around % (b"{}," * 20 * MIB), JSON).json()["message"]
    assert "250,000 spans" in sidecar.post(around % (b"{}," * MOST_ITEMS), JSON).json()["message"]
    assert "nested too deeply" in sidecar.post(b"[" * MIB, JSON).json()["message"]


def test_a_request_of_many_trajectories(sidecar):
    count = MOST_ITEMS if IS_LONG else 5_000
    spans = [span("", attrs={"gen_ai.operation.name": "invoke_agent"}) for _ in range(count)]
    assert sidecar.post(request(*spans) * (MOST_ITEMS // count) + request(spans[0])).status_code == 413
    sidecar.send(request(*spans), tenant="many")
    eventually(lambda: sidecar.metrics.total("agent_invocations_total", tenant="many") == count, 800, 2)


def named_run(names):
    root = agent(next(names), attrs={"session.id": next(names), "user.id": next(names)} | talk())
    priced = evaluated(chat(root), evaluation(next(names)))
    resource = {"deployment.environment.name": next(names), "service.version": next(names)}
    spans = priced, chat(root, model=next(names)), tool(root, next(names)), root
    return request(*spans, service=next(names), scope=next(names), resource=resource)


def without_buckets(sidecar):
    """Which are most of a scrape, and slow to parse."""
    text = sidecar.client.get(f"{sidecar.url}/metrics", headers={"user-agent": os.urandom(8).hex()}).text
    return Samples(
        text_string_to_metric_families("\n".join(line for line in text.split("\n") if "_bucket{" not in line))
    )


def test_endless_and_long_names_keep_their_totals(tmp_path, cleanup, url):
    sidecar = capped(tmp_path, store={"url": url})
    runs = 12_000 if IS_LONG else 1_100 if url.startswith("sqlite") else 20
    cleanup.callback(sidecar.kill)
    chance = random.Random(0)
    short = iter(lambda: chance.randbytes(6).hex(), None)
    # Four bytes a character, and nothing for PostgreSQL to compress.
    long = iter(lambda: "".join(chr(chance.randrange(0x20000, 0x2A000)) for _ in range(300)), None)
    sidecar.send(named_run(long), tenant=chance.randbytes(75).hex())
    for _ in range(runs // 10):
        sidecar.send(b"".join(named_run(short) for _ in range(10)), tenant=next(short))
    runs += 1
    eventually(lambda: len(sidecar.get("/api/outcomes", format="jsonl").text.splitlines()) == runs, 600, 2)
    eventually(lambda: without_buckets(sidecar).total("agent_outcome_score_count") == 5 * runs, 60, 2)
    metrics = without_buckets(sidecar)
    assert (metrics.calls, metrics.cost) == (2 * runs, approx(runs * CHAT_USD))
    assert metrics.total("agent_sessions_total") == metrics.total("agent_tool_calls_total") == runs
    assert (
        max(len({one.labels.get(name) for one in metrics.all}) for name in ("agent_id", "model", "environment")) < 1_005
    )
    assert sum(row["calls"] for row in sidecar.get("/api/cost", by="agent,user").json()["rows"]) == 2 * runs
    assert_well(sidecar)
