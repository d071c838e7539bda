"""The listeners' answers, through the real sidecar."""

import base64
import gzip
import json
import os

import grpc
import pytest
import zstandard
from google.protobuf import json_format
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest, ExportLogsServiceResponse
from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import (
    ExportMetricsServiceRequest,
    ExportMetricsServiceResponse,
)
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)

from outrider_receiver.otlp.from_json import to_protobuf
from outrider_receiver.records import Signal
from tests.support import corpus
from tests.support.programs import eventually
from tests.support.spans import agent, chat, request, run, span, spans_in

JSON = {"content-type": "application/json"}
MIB = 2**20
LOGS = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [{}, {"severity_text": "x"}]}]}])
METRICS = ExportMetricsServiceRequest(
    resource_metrics=[{"scope_metrics": [{"metrics": [{"name": "m", "gauge": {"data_points": [{}, {}, {}]}}]}]}]
)


def as_json(encoded, spell_id=bytes.hex):
    def respell(level):
        for key, value in level.items():
            if key.endswith("Id"):
                level[key] = spell_id(base64.b64decode(value))
        return level

    text = json_format.MessageToJson(ExportTraceServiceRequest.FromString(encoded), use_integers_for_enums=True)
    return json.loads(text, object_hook=respell)


def json_body(encoded):
    return json.dumps(as_json(encoded)).encode()


def two_frames(body):
    return zstandard.compress(body[:50]) + zstandard.compress(body[50:])


@pytest.mark.parametrize(("encoding", "compress"), [("", bytes), ("gzip", gzip.compress), ("zstd", two_frames)])
@pytest.mark.parametrize(
    ("media_type", "encode", "answer"),
    [("application/x-protobuf", bytes, b""), ("application/json; charset=utf-8", json_body, b"{}")],
)
def test_http_answers_in_the_requests_own_type(shared_sidecar, encoding, compress, media_type, encode, answer):
    spans = run(calls=2)
    reply = shared_sidecar.post(
        compress(encode(request(*spans))), {"content-type": media_type, "content-encoding": encoding}
    )
    assert (reply.status_code, reply.headers["content-type"], reply.content) == (200, media_type.split(";")[0], answer)
    eventually(lambda: shared_sidecar.show(spans[0].trace_id)["input_tokens"] == 2000)


@pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
def test_grpc(shared_sidecar, compression):
    spans = run()
    assert shared_sidecar.export(request(*spans), compression=compression) == b""
    eventually(lambda: shared_sidecar.show(spans[0].trace_id)["llm_calls"] == 1)


def test_empty_requests_succeed(shared_sidecar):
    assert shared_sidecar.export(b"") == b""
    assert [shared_sidecar.post(*empty).status_code for empty in ([b""], [b"{}", JSON], [b"", JSON])] == [200] * 3


@pytest.mark.parametrize(
    "spell_id", [bytes.hex, lambda raw: raw.hex().upper(), lambda raw: base64.b64encode(raw).decode()]
)
def test_json_ids_in_every_spelling(spell_id):
    root = agent()
    sent = request(
        root, chat(root, attrs={"raw": b"\xfb\xff"}, links=[{"trace_id": os.urandom(16), "span_id": b"12345678"}])
    )
    converted, unreadable = to_protobuf(Signal.TRACES, json.dumps(as_json(sent, spell_id)).encode())
    assert (spans_in(converted), unreadable) == (spans_in(sent), 0)


def test_json_gives_the_same_message_as_protobuf_on_the_corpus():
    for encoded in (one for case in corpus.CASES for one in corpus.requests(case)):
        converted = to_protobuf(Signal.TRACES, b"\xef\xbb\xbf" + json_body(encoded))[0]
        assert ExportTraceServiceRequest.FromString(converted) == ExportTraceServiceRequest.FromString(encoded)


def test_json_values_as_senders_really_write_them(shared_sidecar):
    spans = run(calls=6)
    document = as_json(request(*spans)) | {"newField": [1]}
    sent = document["resourceSpans"][0]["scopeSpans"][0]["spans"]
    counts = [
        {"intValue": "177"},
        {"intValue": 177},
        {"stringValue": "177"},
        {"intValue": "NaN"},
        {"doubleValue": float("nan")},
    ]
    for one, count in zip(sent, counts, strict=False):
        one["attributes"][2]["value"] = count
    sent[0] |= {"kind": "SPAN_KIND_CLIENT", "name": "cut in half \ud83d", "status": None, "events": None}
    sent[5]["startTimeUnixNano"] = "yesterday"
    partial = shared_sidecar.post(json.dumps(document).encode(), JSON).json()["partialSuccess"]
    assert partial["rejectedSpans"] == "1"
    shown = eventually(lambda: shared_sidecar.show(spans[0].trace_id))
    assert (shown["llm_calls"], shown["input_tokens"], shown["unpriced_calls"]) == (5, 3 * 177, 2)


@pytest.mark.parametrize(
    ("body", "headers", "status", "cause"),
    [
        (b"\x0a\xff\xff", {}, 400, "not an OTLP traces request"),
        (b"{", JSON, 400, "not JSON"),
        (b"[]", JSON, 400, "must be an object"),
        (b'{"resourceSpans": 5}', JSON, 400, "resourceSpans must be an array"),
        (b"[" * 100_000, JSON, 400, "recursion"),
        (b"plain", {"content-encoding": "gzip"}, 400, "not valid gzip"),
        (gzip.compress(request(*run()))[:-20], {"content-encoding": "gzip"}, 400, "not valid gzip"),
        (zstandard.compress(request(*run()))[:-20], {"content-encoding": "zstd"}, 400, "not valid zstd"),
        (b"", {"content-encoding": "br"}, 415, "Content-Encoding"),
        (b"", {"content-type": "text/plain"}, 415, "Content-Type"),
        (b"", {"x-scope-orgid": "t" * 151}, 400, "X-Scope-OrgID"),
    ],
    ids=lambda given: given if isinstance(given, str) else "",
)
def test_a_malformed_request_gets_a_status_that_names_the_cause(shared_sidecar, body, headers, status, cause):
    reply = shared_sidecar.post(body, headers)
    is_json = "content-type" in headers
    assert reply.status_code == status
    assert cause in (reply.json()["message"] if is_json else Status.FromString(reply.content).message)


def test_malformed_grpc(shared_sidecar):
    with pytest.raises(grpc.RpcError) as refused:
        shared_sidecar.export(b"\x0a\xff\xff")
    assert refused.value.code() is grpc.StatusCode.INVALID_ARGUMENT


def test_the_limit_is_64_mib_after_decompression(shared_sidecar):
    def sized(mebibytes):
        return request(span("big", attrs={"text": "x " * (mebibytes * MIB // 2)}))

    assert shared_sidecar.export(sized(63), compression=grpc.Compression.Gzip) == b""
    assert shared_sidecar.post(zstandard.compress(sized(63)), {"content-encoding": "zstd"}).status_code == 200
    for encoding, compress in (("gzip", gzip.compress), ("zstd", zstandard.compress), ("", bytes)):
        assert shared_sidecar.post(compress(sized(65)), {"content-encoding": encoding}).status_code == 413
    with pytest.raises(grpc.RpcError) as refused:
        shared_sidecar.export(sized(65), compression=grpc.Compression.Gzip)
    assert refused.value.code() is grpc.StatusCode.RESOURCE_EXHAUSTED


def test_a_bad_span_costs_only_itself(new_sidecar, new_sink):
    sink = new_sink().start()
    sidecar = new_sidecar(forward=sink.url).start()
    root = agent(links=[{"trace_id": b"short"}])
    good, bad = [root, chat(root)], [chat(root) for _ in range(4)]
    bad[0].trace_id, bad[1].span_id, bad[2].span_id, bad[3].parent_span_id = b"short", bytes(8), b"", b"odd"
    partial = ExportTraceServiceResponse.FromString(sidecar.export(request(*bad, *good))).partial_success
    assert partial.rejected_spans == 4 and "span id" in partial.error_message
    assert eventually(sink.span_ids) == {one.span_id for one in good}
    assert (sink.all_spans()[0].links, sink.all_spans()[0].dropped_links_count) == ([], 1)
    eventually(lambda: sidecar.show(root.trace_id)["llm_calls"] == 1)


def test_logs_and_metrics_without_a_destination_are_counted_and_rejected(shared_sidecar):
    logs = shared_sidecar.export(LOGS.SerializeToString(), "/opentelemetry.proto.collector.logs.v1.LogsService/Export")
    partial = ExportLogsServiceResponse.FromString(logs).partial_success
    assert partial.rejected_log_records == 2 and "forward.logs.endpoint" in partial.error_message
    metrics = shared_sidecar.post(METRICS.SerializeToString(), signal="metrics").content
    assert ExportMetricsServiceResponse.FromString(metrics).partial_success.rejected_data_points == 3
    as_text = shared_sidecar.post(json_format.MessageToJson(METRICS).encode(), JSON, "metrics").json()["partialSuccess"]
    assert as_text["rejectedDataPoints"] == "3" and "forward.metrics.endpoint" in as_text["errorMessage"]
    rejected = shared_sidecar.metrics.by("outrider_rejected_items_total", "signal", reason="no_destination")
    assert rejected == {"logs": 2, "metrics": 6}


def test_logs_and_metrics_go_on_to_their_own_endpoints(new_sidecar, new_sink):
    logs, metrics = new_sink("http").start(), new_sink("grpc").start()
    sidecar = new_sidecar(forward={"logs": logs.url + "/otlp", "metrics": {"endpoint": metrics.url}}).start()
    for signal, sent, sink in (("logs", LOGS, logs), ("metrics", METRICS, metrics)):
        assert sidecar.post(sent.SerializeToString(), {"x-scope-orgid": "a"}, signal).content == b""
        [delivery] = eventually(lambda sink=sink: sink.accepted)
        assert (delivery.body, delivery.tenant) == (sent.SerializeToString(), "a")
    assert (logs.accepted[0].path, metrics.accepted[0].path.split(".")[-1]) == (
        "/otlp/v1/logs",
        "MetricsService/Export",
    )
