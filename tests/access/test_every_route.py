"""Whatever the running sidecar serves is tried by every kind of caller, so a new route cannot be left open."""

import re
import sys
from pathlib import Path

import grpc
import httpx2
import pytest

from tests.support.programs import running
from tests.support.sidecar import Sidecar

ROLES = ("viewer", "webhook", "operator", "ingest")
ANYONE = {"nobody", "stranger", *ROLES}
READERS, OPERATOR, INGEST = {"viewer", "operator"}, {"operator"}, {"ingest"}
# Any other GET is for readers, and anything else for the operator.
EXPECTED = {
    "GET /healthz": ANYONE,
    "GET /readyz": ANYONE,
    "GET /metrics": ANYONE,
    "GET /": ANYONE,
    "GET /ui/{path:path}": ANYONE,
    "GET /sign-in": ANYONE,
    "DELETE /sign-in": ANYONE,
    "POST /sign-in": READERS,
    "POST /api/alerts": {"webhook", "operator"},
    "GET /api/gate": INGEST,
    "POST /api/feedback": INGEST,
    "POST /v1/traces": INGEST,
    "POST /v1/logs": INGEST,
    "POST /v1/metrics": INGEST,
    "gRPC /opentelemetry.proto.collector.trace.v1.TraceService/Export": INGEST,
    "gRPC /opentelemetry.proto.collector.logs.v1.LogsService/Export": INGEST,
    "gRPC /opentelemetry.proto.collector.metrics.v1.MetricsService/Export": INGEST,
    "gRPC /outrider.control.v1.Control/Connect": INGEST,
    "gRPC /grpc.health.v1.Health/Check": ANYONE,
    "gRPC /grpc.health.v1.Health/Watch": ANYONE,
    "gRPC /grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo": ANYONE,
}
_STATUSES = {"UNAUTHENTICATED": 401, "PERMISSION_DENIED": 403, "UNIMPLEMENTED": None}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("routes"), env={"OUTRIDER_INGEST_TOKEN": "closes-loopback"})
    command = [sys.executable, Path(__file__).with_name("listing.py"), *sidecar.arguments]
    with running(command, sidecar.log, f"{sidecar.url}/readyz", env=sidecar.env):
        routes = re.findall(r"^serves (.+)$", sidecar.log.read_text(), re.MULTILINE)
        # grpcio registers this one, and answers it with UNIMPLEMENTED.
        yield sidecar, [route for route in routes if route != "gRPC /grpc.health.v1.Health/List"]


def over_http(client, address, method, path, headers):
    url = f"http://{address}" + re.sub(r"\{.*?\}", "a" * 32, path.replace("{path:path}", "app.js"))
    with client.stream(method, url, headers=headers) as reply:
        is_elsewhere = reply.status_code == 404 and b"Not Found" in reply.read()
        return None if is_elsewhere else reply.status_code


def over_grpc(address, path, headers):
    with grpc.insecure_channel(address) as channel:
        try:
            next(channel.stream_stream(path)(iter([b""]), metadata=list(headers.items()), timeout=30), None)
        except grpc.RpcError as error:
            return _STATUSES.get(error.code().name, 400)
    return 200


def refusal(sidecar, route, headers):
    """401, 403, or None if it was let in, at the one listener that knows the route."""
    method, path = route.split()
    if method == "gRPC":
        answers = [over_grpc(address, path, headers) for address in (sidecar.grpc, sidecar.control)]
    else:
        answers = [over_http(sidecar.client, one, method, path, headers) for one in (sidecar.http, sidecar.web)]
    [status] = filter(None, answers)
    assert status < 500, route
    return status if status in (401, 403) else None


def admitted(route):
    return EXPECTED.get(route, READERS if route.startswith(("GET", "HEAD")) else OPERATOR)


def test_every_route_admits_its_roles_and_no_others(served):
    sidecar, routes = served
    assert {"POST /v1/logs", "GET /api/trajectories/{id}/events", "gRPC /outrider.control.v1.Control/Stop"} < {*routes}
    callers = {role: sidecar.bearer(role) for role in ROLES} | {"nobody": {}, "stranger": {"authorization": "Bearer x"}}
    assert {route: {who: refusal(sidecar, route, callers[who]) for who in callers} for route in routes} == {
        route: {who: None if who in admitted(route) else 403 if who in ROLES else 401 for who in callers}
        for route in routes
    }


@pytest.mark.parametrize("role", sorted(READERS))
def test_another_site_changes_nothing_with_a_persons_cookie(served, role):
    sidecar, routes = served
    cookie = (
        httpx2.post(f"{sidecar.url}/sign-in", headers=sidecar.bearer(role), timeout=60)
        .headers["set-cookie"]
        .partition(";")[0]
    )
    let_in = {route for route in routes if not refusal(sidecar, route, {"cookie": cookie})}
    reading = {route for route in routes if admitted(route) == READERS} - {"POST /sign-in"}
    assert let_in == reading | {route for route in routes if admitted(route) == ANYONE}
