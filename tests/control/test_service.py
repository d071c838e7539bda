"""The control port, and who may use each route."""

import os
import queue

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha.proto_reflection_descriptor_database import ProtoReflectionDescriptorDatabase

from outrider._internal.protocol.control_pb2 import FromSdk, Hello, StopReply, StopRequest
from tests.control.operating import Hanging, audited, connected, stop
from tests.support.programs import eventually

SERVICE = "outrider.control.v1.Control"
ID = "ab" * 16
ROUTES = [
    ("POST", f"trajectories/{ID}/stop", {"operator"}),
    ("POST", f"trajectories/{ID}/resume", {"operator"}),
    ("POST", "agents/stop", {"operator"}),
    ("POST", "holds", {"operator"}),
    ("POST", "holds/lift", {"operator"}),
    ("POST", "alerts", {"webhook", "operator"}),
    ("GET", "holds", {"viewer", "operator"}),
    ("GET", "audit", {"viewer", "operator"}),
    ("GET", "sdks", {"viewer", "operator"}),
    ("GET", "gate", {"ingest"}),
]


@pytest.fixture
def channel(shared_sidecar):
    with grpc.insecure_channel(shared_sidecar.control) as opened:
        yield opened


def call_stop(channel, headers, **request):
    method = channel.unary_unary(f"/{SERVICE}/Stop", StopRequest.SerializeToString, StopReply.FromString)
    try:
        reply = method(StopRequest(**request), metadata=tuple(headers.items()), timeout=60)
    except grpc.RpcError as error:
        return error.code().name
    return reply.result, list(reply.apps)


def test_grpc_stop_needs_the_operator_and_the_key_and_is_audited(shared_sidecar, channel, launch, model):
    run = Hanging.start(launch(shared_sidecar), model)
    operator = shared_sidecar.bearer("operator") | {"x-outrider-user": "ada"}
    request = {"trajectory_id": run.id.hex(), "key": shared_sidecar.secret("stop_key"), "reason": "by gRPC"}

    assert call_stop(channel, {}, **request) == "UNAUTHENTICATED"
    assert call_stop(channel, shared_sidecar.bearer("ingest"), **request) == "PERMISSION_DENIED"
    assert call_stop(channel, operator, **request | {"trajectory_id": "nonsense"}) == "INVALID_ARGUMENT"
    assert call_stop(channel, operator, **request | {"key": "wrong"}) == ("key_error", [])
    assert run.request.disconnected_at is None
    assert call_stop(channel, operator, **request) == ("success", ["shop"])

    assert run.assert_cut().reason == "by gRPC"
    results = [result for _, result in audited(shared_sidecar, run.id.hex())]
    assert results == ["denied", "denied", "key_error", "success (shop)"]
    [latest] = shared_sidecar.get("/api/audit", target=run.id.hex(), limit=1).json()["entries"]
    assert latest["who"] == "ada at 127.0.0.1" and latest["reason"] == "by gRPC" and latest["time"].endswith("Z")


@pytest.mark.parametrize("service", ["", SERVICE])
def test_health(channel, service):
    reply = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service), timeout=60)

    assert reply.status == health_pb2.HealthCheckResponse.SERVING


def test_reflection_describes_the_service(channel):
    database = ProtoReflectionDescriptorDatabase(channel)

    assert {SERVICE, "grpc.health.v1.Health"} <= set(database.get_services())
    assert [method.name for method in database.FindFileContainingSymbol(SERVICE).service[0].method] == [
        "Connect",
        "Stop",
    ]


def test_a_stream_that_sends_nonsense_is_ended_and_vouches_for_nothing(shared_sidecar, channel):
    outgoing, trace_id = queue.Queue(), os.urandom(16)
    first = FromSdk(hello=Hello(service="odd"), joined=[trace_id, b"short"], left=[b"x"], spans=b"\xff\xff")
    outgoing.put(first.SerializeToString())
    replies = channel.stream_stream(f"/{SERVICE}/Connect")(iter(outgoing.get, None), timeout=60)
    try:
        next(replies)
        outgoing.put(b"\xff\xff\xff")
        assert list(replies) == []
    finally:
        outgoing.put(None)

    eventually(lambda: "odd" not in shared_sidecar.get("/api/sdks").text)
    assert stop(shared_sidecar, trace_id) == ("no_target", [])


def test_each_route_takes_only_its_roles_and_so_does_the_stream(new_sidecar, launch):
    sidecar = new_sidecar(env={"OUTRIDER_INGEST_TOKEN": "for-ingest"}).start()
    for method, path, roles in ROUTES:
        url = f"{sidecar.url}/api/{path}"
        assert sidecar.client.request(method, url).status_code == 401, path
        for role in ("viewer", "webhook", "operator", "ingest"):
            status = sidecar.client.request(method, url, headers=sidecar.bearer(role)).status_code
            assert status in ((200, 204, 400) if role in roles else (403,)), (path, role)
    assert audited(sidecar, ID).count(("resume", "denied")) == audited(sidecar, ID).count(("stop", "denied")) == 4

    refused, admitted = launch(sidecar), launch(sidecar, OUTRIDER_INGEST_TOKEN="for-ingest")

    eventually(lambda: "this needs the ingest token" in refused.stderr)
    assert [connected(sidecar, admitted)] == sidecar.get("/api/sdks").json()["sdks"]


@pytest.mark.parametrize(
    ("path", "body", "status"),
    [
        (f"trajectories/{ID}/stop", b"{", 400),
        (f"trajectories/{ID}/stop", b'{"key": 7}', 400),
        (f"trajectories/{ID}/resume", b'{"note": "%b"}' % (b"x" * 5_000_000), 413),
        ("trajectories/nonsense/stop", b"{}", 404),
        ("agents/stop", b'{"agent": ""}', 400),
        ("holds", b'{"agent": "a", "user": "u"}', 400),
        ("holds", b'{"agent": "a", "enviroment": "staging"}', 400),
        ("holds", b'{"agent": "a\\u0000"}', 400),
        ("holds", b'{"agent": "a", "seconds": NaN}', 400),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_bad_order_is_refused_with_a_reason(shared_sidecar, path, body, status):
    headers = shared_sidecar.bearer("operator")

    reply = shared_sidecar.client.post(f"{shared_sidecar.url}/api/{path}", content=body, headers=headers)

    assert reply.status_code == status and reply.json()["error"]
    assert shared_sidecar.get("/api/holds").json() == {"holds": []}
