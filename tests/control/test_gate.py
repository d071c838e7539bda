"""The gate, and the nginx example in front of a model server."""

import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import httpx2
import pytest

from tests.control.operating import frozen, gate, order, stop, traceparent_of
from tests.sdk.application import ROOT
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.support import spans
from tests.support.programs import eventually, free_port, need, running

API_KEY = "Bearer sk-of-the-model"


@pytest.fixture
def new_proxy(tmp_path_factory, cleanup, model):
    """Runs the example with its addresses changed, and gives a client of it."""

    def start(sidecar_address, **edits):
        folder, port = tmp_path_factory.mktemp("nginx"), free_port()
        example = (ROOT / "control/gate/nginx.conf").read_text()
        addresses = {"127.0.0.1:4380": sidecar_address, "https://api.openai.com": model.url, ":8480": f":{port}"}
        for old, new in (addresses | edits).items():
            assert old in example
            example = example.replace(old, new)
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        paths = "".join(f"{kind}_temp_path {folder}/{kind};" for kind in kinds)
        main = f"daemon off; master_process off; pid {folder}/pid; events {{}} http {{ access_log off; {paths}\n"
        (folder / "nginx.conf").write_text(f"{main}{example}}}")
        command = [need("nginx"), "-e", "stderr", "-p", folder, "-c", folder / "nginx.conf"]
        cleanup.enter_context(running(command, folder / "log"))
        cleanup.callback(lambda: print((folder / "log").read_text()))
        eventually(lambda: socket.create_connection(("127.0.0.1", port)).close() is None)
        client = httpx2.Client(base_url=f"http://127.0.0.1:{port}", headers={"authorization": API_KEY}, timeout=60)
        return cleanup.enter_context(client)

    return start


# So that a slow machine does not let a call through.
PATIENT = {"proxy_read_timeout 500ms": "proxy_read_timeout 30s", "250ms": "30s"}


def body(tag, stream=False, padding="", **script):
    return {
        "model": "gpt-4o",
        "stream": stream,
        "messages": [{"role": "user", "content": prompt(tag, **script) + padding}],
    }


def chat(proxy, tag="", padding="", **headers):
    return proxy.post("/v1/chat/completions?version=1", json=body(tag, padding=padding), headers=headers)


def test_the_proxy_refuses_a_stopped_run_with_the_reason_and_passes_its_neighbour(shared_sidecar, new_proxy, model):
    proxy, call, tag = new_proxy(shared_sidecar.web, **PATIENT), spans.chat(spans.agent()), new_tag()
    traced = {"traceparent": traceparent_of(call.trace_id), "baggage": "user.id=u-7"}
    shared_sidecar.send(spans.request(call, service="written-in-go"))
    assert TEXT in chat(proxy, tag, "x" * 3_000_000, **traced).text

    assert stop(shared_sidecar, call.trace_id, reason='over $5: "loops"\n') == ("send_failed", ["written-in-go"])

    refused = chat(proxy, tag, **traced)
    assert refused.status_code == 403
    assert refused.json()["error"] == {
        "type": "outrider_refused",
        "code": "operator",
        "message": "over $5: %22loops%22%0A",
    }
    [passed] = model.requests(tag)
    assert passed.headers["authorization"] == API_KEY and "baggage" not in passed.headers
    assert TEXT in chat(proxy, traceparent=traceparent_of(os.urandom(16))).text
    assert TEXT in chat(proxy).text


def test_the_proxy_has_its_own_scope_and_token(new_sidecar, new_proxy):
    sidecar = new_sidecar(env={"OUTRIDER_INGEST_TOKEN": "for-ingest"}).start()
    order(sidecar, "holds", agent="bot", environment="production", tenant="team-a", reason="loops")
    edits = {
        'Authorization ""': 'Authorization "Bearer for-ingest"',
        'OrgID ""': "OrgID team-a",
        "environment=;": "environment=production;",
    }
    proxy = new_proxy(sidecar.web, **PATIENT, **edits)

    assert chat(proxy, baggage="gen_ai.agent.name=bot", **{"x-scope-orgid": "b"}).json()["error"]["message"] == "loops"
    assert TEXT in chat(proxy, baggage="gen_ai.agent.name=other").text
    without_token = chat(new_proxy(sidecar.web, **PATIENT))
    assert without_token.status_code == 500 and "ingest token" in without_token.json()["error"]["message"]


def test_answers_are_streamed_and_the_models_own_refusals_are_left_alone(shared_sidecar, new_proxy, model):
    proxy, tag = new_proxy(shared_sidecar.web), new_tag()

    with proxy.stream("POST", "/v1/chat/completions", json=body(tag, True, mode="stall")) as reply:
        lines = reply.iter_lines()
        assert next(lines).startswith("data: ") and model.held(tag).finished_at is None
        model.release(tag)
        assert "data: [DONE]" in list(lines)

    for status in (401, 403, 500):
        reply = proxy.post("/v1/chat/completions", json=body(new_tag(), status=status))
        assert (reply.status_code, reply.json()["error"]["type"]) == (status, "scripted")


def test_calls_pass_while_the_sidecar_hangs_or_is_away(sidecar, new_proxy):
    proxy, held = new_proxy(sidecar.web), {"baggage": "gen_ai.agent.name=bot"}
    order(sidecar, "holds", agent="bot")
    eventually(lambda: chat(proxy, **held).status_code == 403)

    with frozen(sidecar):
        assert TEXT in chat(proxy, **held).text
    sidecar.kill()
    assert TEXT in chat(proxy, **held).text

    sidecar.start()
    eventually(lambda: chat(proxy, **held).status_code == 403)


def test_the_sidecar_sees_neither_key_nor_prompt_and_its_failure_passes_the_call(new_proxy, cleanup):
    asked = []

    class Failing(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append((self.path, {name.lower() for name in self.headers}))
            self.send_error(503)

    server = cleanup.enter_context(HTTPServer(("127.0.0.1", 0), Failing))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    cleanup.callback(server.shutdown)
    proxy = new_proxy(f"127.0.0.1:{server.server_port}", **PATIENT)

    reply = chat(proxy, traceparent=traceparent_of(os.urandom(16)), baggage="a=b", **{"x-api-key": "secret"})

    assert TEXT in reply.text
    assert asked == [("/api/gate?environment=", {"host", "traceparent", "baggage"})]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"baggage": "gen_ai.agent.name=night%20shift"}, 403),
        ({"baggage": "a=b, gen_ai.agent.name = night+shift;source=x"}, 403),
        ({"baggage": "agent_id=night%20shift"}, 403),
        ({"baggage": "user.id=a+b%40example.com"}, 204),
        ({"baggage": "user.id=a+b%40example.com,deployment.environment.name=staging"}, 403),
        ({"baggage": "user.id=night%20shift"}, 204),
        ({"baggage": "=,;%zz,agent", "traceparent": "00-nonsense"}, 204),
        ({}, 204),
    ],
)
def test_the_gate_reads_baggage_as_propagators_write_it(shared_sidecar, headers, status):
    order(shared_sidecar, "holds", agent="night shift")
    order(shared_sidecar, "holds", user="a+b@example.com", environment="staging")

    assert gate(shared_sidecar, **headers).status_code == status
