import os
import socket

import grpc
import pytest
import trustme
from google.rpc.error_details_pb2 import RetryInfo
from google.rpc.status_pb2 import Status
from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import ExportLogsServiceRequest

from tests.support.programs import eventually
from tests.support.spans import CHAT_USD, agent, attributes_of, chat, request, run, span, spans_in

both_transports = pytest.mark.parametrize("scheme", ["grpc", "http"])


def ids(spans):
    return {one.span_id for one in spans}


def heavy(kilobytes=100):
    return span("heavy", attrs={"text": os.urandom(kilobytes * 500).hex()})


@pytest.mark.parametrize("scheme", ["grpc", "grpcs", "http", "https"])
def test_the_very_bytes_go_on_with_headers_and_their_own_tenant(new_sidecar, new_sink, scheme, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    sink = new_sink(scheme, authority.issue_cert("127.0.0.1") if scheme.endswith("s") else None).start()
    forward = {
        "endpoint": sink.url,
        "headers": {"Authorization": "Basic abc"},
        "tls": {"ca_file": str(tmp_path / "ca.pem")},
    }
    sidecar = new_sidecar(forward=forward).start()
    sent = {tenant: request(span("GET", attrs={"password": "kept for Tempo"})) for tenant in ("a", "b", "")}
    for tenant, encoded in sent.items():
        sidecar.send(encoded, tenant=tenant)
    eventually(lambda: {one.tenant: one.body for one in sink.accepted} == sent)
    assert {one.headers["authorization"] for one in sink.accepted} == {"Basic abc"}
    assert scheme.startswith("grpc") or sink.accepted[0].headers["content-encoding"] == "gzip"


def test_an_unknown_authority_gets_nothing(new_sidecar, new_sink):
    sink = new_sink("https", trustme.CA().issue_cert("127.0.0.1")).start()
    sidecar = new_sidecar(forward=sink.url).start().send(request(span("GET")))
    eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in sidecar.log.read_text())
    assert sink.accepted == []


def test_the_summary_span_and_only_own(new_sidecar, new_sink):
    sink = new_sink().start()
    sidecar = new_sidecar(
        forward={"endpoint": sink.url, "only_own": True, "headers": {"X-Scope-OrgID": "fixed"}}
    ).start()
    call, root = run(attrs={"session.id": "s-1", "user.id": "u-1"}, error="boom")
    sidecar.send(request(call, root, resource={"deployment.environment.name": "prod"}), tenant="own")
    [summary] = eventually(lambda: sink.all_spans("fixed"))
    assert (summary.trace_id, summary.parent_span_id) == (root.trace_id, root.span_id)
    assert {key.removeprefix("outrider."): value for key, value in attributes_of(summary).items()} == {
        "trajectory_id": root.trace_id.hex(),
        "name": "support",
        "agent_id": "support",
        "service": "shop",
        "environment": "prod",
        "tenant": "own",
        "status": "failed",
        "grade": "light",
        "cost_usd": CHAT_USD,
        "llm_calls": 1,
        "unpriced_calls": 0,
        "tool_calls": 0,
        "input_tokens": 1000,
        "output_tokens": 100,
        "session_id": "s-1",
        "user_id": "u-1",
        "anomalous": True,
        "anomalies": "failed",
    }
    assert len(sink.accepted) == 1


@both_transports
def test_big_batches_are_split_and_a_giant_span_is_cut_to_fit(new_sidecar, new_sink, scheme):
    sink = new_sink(scheme).start()
    spans = [*(heavy(120) for _ in range(143)), heavy(5000)]
    sidecar = new_sidecar(forward=sink.url).start()
    assert sidecar.export(request(*spans)) == b""
    eventually(lambda: sink.span_ids() == ids(spans))
    arrived = {one.span_id: one for one in sink.all_spans()}
    assert len(sink.all_spans()) == 144 and all(arrived[one.span_id] == one for one in spans[:143])
    assert attributes_of(sink.all_spans()[143])["text"] == attributes_of(spans[143])["text"][:2048]


@both_transports
@pytest.mark.parametrize(
    "refusal", [(503, "down"), (429, "RATE_LIMITED: ingestion rate limit"), (401, "no"), (500, "bug"), (400, "any")]
)
def test_retried_until_delivered(new_sidecar, new_sink, scheme, refusal):
    sink = new_sink(scheme).start()
    sink.refuse = lambda _: refusal
    spans = [span("GET") for _ in range(5)]
    sidecar = new_sidecar(forward=sink.url).start().send(*map(request, spans))
    eventually(lambda: sidecar.metrics.total("outrider_forward_failures_total") >= 3)
    assert sidecar.metrics.total("outrider_forward_backlog_bytes") == sum(len(request(one)) for one in spans)
    sink.refuse = lambda _: None
    eventually(lambda: sink.span_ids() == ids(spans))
    eventually(lambda: sidecar.metrics.total("outrider_journal_bytes") == 0)


@both_transports
def test_a_batch_above_tempos_burst_is_split_and_paced(new_sidecar, new_sink, scheme):
    sink, calls = new_sink(scheme).start(), []

    def limited(delivery):
        calls.append(delivery)
        if len(delivery.body) > 250_000:
            return 429, f"RATE_LIMITED: batch size ({len(delivery.body)} bytes) exceeds ingestion limit"
        return (429, "RATE_LIMITED: ingestion rate limit exceeded") if len(calls) % 3 == 0 else None

    sink.refuse = limited
    spans = [heavy() for _ in range(12)]
    new_sidecar(forward=sink.url).start().send(request(*spans))
    eventually(lambda: sink.span_ids() == ids(spans))


@both_transports
def test_a_span_that_the_destination_refuses_is_set_aside_alone(new_sidecar, new_sink, scheme):
    sink = new_sink(scheme).start()
    sink.refuse = lambda delivery: (400, "bad span") if b"poison" in delivery.body else None
    good, bad = [span("GET") for _ in range(30)], span("poison")
    sidecar = new_sidecar(forward=sink.url).start().send(request(*good[:11], bad, *good[11:]))
    eventually(lambda: sink.span_ids() == ids(good))
    [kept] = (sidecar.data_dir / "refused").iterdir()
    assert spans_in(kept.read_bytes()) == [bad]
    assert sidecar.metrics.total("outrider_forward_refused_items_total") == 1


def test_a_batch_that_always_fails_holds_up_no_other(new_sidecar, new_sink):
    sink = new_sink().start()
    sink.refuse = lambda delivery: (500, "panic") if b"poison" in delivery.body else None
    good, bad = [span("GET") for _ in range(9)], span("poison")
    new_sidecar(forward=sink.url).start().send(*map(request, [*good[:4], bad, *good[4:]]))
    eventually(lambda: sink.span_ids() == ids(good))
    sink.refuse = lambda _: None
    eventually(lambda: bad.span_id in sink.span_ids())


def send_patiently(sidecar, one, tenant=""):
    eventually(lambda: sidecar.send(request(one), tenant=tenant))


def test_a_refused_tenant_neither_blocks_nor_crowds_out_the_rest(new_sidecar, new_sink):
    sink = new_sink().start()
    sink.refuse = lambda delivery: (429, "RATE_LIMITED") if delivery.tenant == "stuck" else None
    sidecar = new_sidecar(forward=sink.url, journal={"max_size": "4MB"}).start()
    stuck, healthy = [], [heavy() for _ in range(120)]
    for one in healthy:
        send_patiently(sidecar, one, "healthy")
        offered = heavy(50)
        stuck += [offered] * sidecar.post(request(offered), {"x-scope-orgid": "stuck"}).is_success
    eventually(lambda: sink.span_ids("healthy") == ids(healthy))
    assert 20 < len(stuck) < 120
    sidecar.kill().start()
    sink.refuse = lambda _: None
    eventually(lambda: sink.span_ids("stuck") == ids(stuck))


def test_a_full_journal_refuses_in_a_way_that_senders_retry(new_sidecar, new_sink):
    sink = new_sink()
    sidecar = new_sidecar(forward=sink.url, journal={"max_size": "2MB"}).start()
    offered = [heavy() for _ in range(30)]
    replies = [sidecar.post(request(one)) for one in offered]
    assert (replies[0].status_code, replies[-1].status_code, replies[-1].headers["retry-after"]) == (200, 503, "2")
    with pytest.raises(grpc.RpcError) as refused:
        sidecar.export(request(span("GET")))
    details = Status.FromString(dict(refused.value.trailing_metadata())["grpc-status-details-bin"]).details
    assert refused.value.code() is grpc.StatusCode.UNAVAILABLE and details[0].Unpack(RetryInfo())
    sink.start()
    eventually(
        lambda: sink.span_ids() == ids(one for one, reply in zip(offered, replies, strict=True) if reply.is_success)
    )
    send_patiently(sidecar, heavy())


def test_or_gives_up_forwarding_and_goes_on_counting(new_sidecar, new_sink):
    sidecar = new_sidecar(forward=new_sink().url, journal={"max_size": "2MB", "when_full": "drop"}).start()
    root = agent()
    for _ in range(60):
        send_patiently(sidecar, chat(root, attrs={"padding": os.urandom(50_000).hex()}))
    eventually(lambda: sidecar.show(root.trace_id)["llm_calls"] == 60)
    eventually(lambda: sidecar.metrics.total("outrider_forward_dropped_bytes_total") > 3_000_000)


def test_a_clean_stop_delivers_and_repeats_nothing(new_sidecar, new_sink):
    sink, spans = new_sink().start(), [span("GET") for _ in range(50)]
    sidecar = new_sidecar(forward=sink.url).start().send(*map(request, spans)).terminate()
    assert sink.all_spans() == spans
    sidecar.start().send(request(later := span("GET"))).terminate()
    assert sink.all_spans() == [*spans, later]


def test_a_span_that_always_fails_holds_up_no_other_of_its_request(new_sidecar, new_sink):
    sink = new_sink().start()
    sink.refuse = lambda delivery: (500, "panic") if b"poison" in delivery.body else None
    good, bad = [span("GET") for _ in range(9)], span("poison")
    new_sidecar(forward=sink.url).start().send(request(*good[:4], bad, *good[4:]))
    eventually(lambda: sink.span_ids() == ids(good))
    sink.refuse = lambda _: None
    eventually(lambda: bad.span_id in sink.span_ids())
    assert len(sink.all_spans()) == 10


def test_tenants_that_are_refused_halfway_through_a_request_block_no_other(new_sidecar, new_sink):
    sink, sent = new_sink().start(), {f"stuck-{number}": [heavy(1), heavy(1), heavy(1)] for number in range(20)}
    sink.refuse = lambda delivery: (429, "RATE_LIMITED") if sink.all_spans(delivery.tenant) else None
    sidecar = new_sidecar(forward={"endpoint": sink.url, "max_request_size": 1500}).start()
    for tenant, spans in sent.items():
        sidecar.send(request(*spans), tenant=tenant)
    sidecar.send(request(span("GET")), tenant="healthy")
    eventually(lambda: len(sink.accepted) == 21)
    sink.refuse = lambda _: None
    eventually(lambda: all(sink.span_ids(tenant) == ids(spans) for tenant, spans in sent.items()))
    assert len(sink.all_spans()) == 61


def test_a_silent_destination_for_logs_holds_up_no_spans(new_sidecar, new_sink, cleanup):
    sink, silent = new_sink().start(), cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
    logs = ExportLogsServiceRequest(resource_logs=[{"scope_logs": [{"log_records": [{}]}]}]).SerializeToString()
    sidecar = new_sidecar(forward={"endpoint": sink.url, "logs": f"http://127.0.0.1:{silent.getsockname()[1]}"}).start()
    for number in range(20):
        sidecar.post(logs, {"x-scope-orgid": str(number)}, "logs").raise_for_status()
    sidecar.send(request(span("GET")))
    eventually(lambda: sink.accepted, timeout=25)  # the logs time out after 30


def test_an_unforeseen_error_in_sending_is_a_failure_like_any_other(new_sidecar, new_sink):
    # gRPC raises TypeError for text under a name with this ending.
    sidecar = new_sidecar(forward={"endpoint": new_sink().start().url, "headers": {"key-bin": "hunter2"}}).start()
    sidecar.send(request(span("GET")))
    eventually(lambda: sidecar.metrics.total("outrider_forward_failures_total") >= 3)
    assert "hunter2" not in sidecar.terminate().log.read_text()


def test_spaces_around_a_tenant_do_not_travel_on(new_sidecar, new_sink):
    sink = new_sink("http").start()
    new_sidecar(forward=sink.url).start().export(request(span("GET")), metadata=[("x-scope-orgid", " a ")])
    eventually(lambda: sink.span_ids("a"))
