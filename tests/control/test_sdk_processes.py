"""The SDK's other processes, services and transports, against the real sidecar."""

import threading
from functools import partial
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import outrider
from tests.control.operating import connected, steps_of, stop
from tests.sdk import clients
from tests.sdk import test_workers as workers
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS
from tests.support.programs import eventually

pytestmark = pytest.mark.xdist_group("the SDK with the real sidecar")


def cut(sidecar, model, tag):
    request = model.held(tag)
    answer = stop(sidecar, trace_id := bytes.fromhex(request.trajectory_id))
    model.disconnected(request)
    return trace_id, answer


def assert_one_stopped_call(sidecar, model, tag, trace_id):
    shown = sidecar.when(trace_id, "stopped")
    assert (shown["name"], shown["user_id"], shown["llm_calls"]) == ("support-bot", "u-7", 1)
    assert [step["agent_id"] for step in steps_of(shown, "model")] == ["support-bot"]
    assert len(model.requests(tag)) == 1


@pytest.mark.parametrize("hand_over", [workers.in_bare_fork, workers.in_process_pool, workers.in_subprocess])
def test_a_stop_reaches_another_process(shared_sidecar, launch, model, hand_over):
    tag = new_tag()
    job = launch(shared_sidecar).start(workers.delegating_agent, hand_over, model.url, prompt(tag, mode="hang"))
    trace_id, answer = cut(shared_sidecar, model, tag)
    assert (answer, stop_of(job).code) == (("success", ["shop"]), "operator")
    assert_one_stopped_call(shared_sidecar, model, tag, trace_id)


@pytest.mark.parametrize("serve", [workers.serve_asgi, workers.serve_wsgi])
def test_a_stop_reaches_another_service(shared_sidecar, launch, model, serve):
    billing, shop, tag = launch(shared_sidecar, "billing"), launch(shared_sidecar), new_tag()
    address = f"http://127.0.0.1:{billing.run(serve, model.url)}"
    job = shop.start(workers.calling_agent, address, prompt(tag, mode="hang"))
    # The answer names only the services that have reported the run.
    eventually(lambda: all(connected(shared_sidecar, app)["open_trajectories"] for app in (billing, shop)))
    trace_id, answer = cut(shared_sidecar, model, tag)
    assert answer == ("success", ["billing", "shop"])
    assert [(status, body["code"]) for status, body in job.result(PATIENCE_SECONDS)] == [(409, "operator")] * 2
    assert_one_stopped_call(shared_sidecar, model, tag, trace_id)


def test_blocked_users(shared_sidecar, launch, model):
    def init():
        outrider.init(blocked_users=["mallory"])

    app, tag = launch(shared_sidecar, init=init), new_tag()
    as_user = partial(app.run, clients.as_agent, clients.plain, model.url, prompt(tag), name=tag)
    with pytest.raises(RuntimeError, match=r"ConnectError: .* listed in blocked_users"):
        as_user(user_id="mallory")
    assert as_user(user_id="alice") == TEXT
    assert len(model.requests(tag)) == 1
    outcomes = ("agent_invocations_total", "outcome")
    eventually(lambda: shared_sidecar.metrics.by(*outcomes, agent_id=tag) == {"error": 1, "success": 1})
    runs = {run["user_id"]: shared_sidecar.show(bytes.fromhex(run["id"])) for run in shared_sidecar.listed(q=tag)}
    assert {user: run["llm_calls"] for user, run in runs.items()} == {"mallory": 0, "alice": 1}
    assert [step["name"] for step in steps_of(runs["mallory"], "message")] == ["Model call blocked"]


def talkative_run():
    with outrider.agent("talkative") as run:
        for _ in range(20):
            outrider.thought("words " * 1_000).record()
    return run.trajectory_id, outrider.flush(30)


def over_http(address):
    return {"OTEL_EXPORTER_OTLP_PROTOCOL": "http/protobuf", "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{address}"}


@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_a_batch_above_the_receivers_limit_arrives_in_parts(new_sidecar, launch, transport):
    sidecar = new_sidecar(max_request_size="20kB").start()
    _, delivered = launch(sidecar, **over_http(sidecar.http) if transport == "http" else {}).run(talkative_run)
    assert delivered and sidecar.metrics.by("outrider_received_items_total", "transport") == {transport: 21}


def test_a_redirect_to_a_sign_in_page_is_no_delivery(shared_sidecar, launch, cleanup):
    class Proxy(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("content-length", 0)))
            self.wfile.write(b"HTTP/1.0 %d X\r\nLocation: /in\r\n\r\n" % (200 if self.path == "/in" else 302))

        do_POST = do_GET

    proxy = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Proxy))
    threading.Thread(target=proxy.serve_forever, args=[0.01], daemon=True).start()
    cleanup.callback(proxy.shutdown)
    app = launch(shared_sidecar, **over_http(f"127.0.0.1:{proxy.server_port}"))
    assert not app.run(talkative_run)[1] and "HTTP 302" in app.stderr
