"""Stops beneath TLS, as every real provider has it. Over HTTP/2, threads then share one TLS connection."""

import ssl

import httpx2
import pytest
import trustme

from tests.sdk import clients
from tests.sdk.clients import as_agent, case
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import ModelServer, new_tag, prompt
from tests.sdk.stopping import cut, stop_of, stop_one_of_two
from tests.sdk.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.xdist_group("clients beneath TLS")
HTTP2 = [clients.httpx_http2, clients.openai_http2, clients.openai_http2_async]


@pytest.fixture(scope="module")
def authority():
    return trustme.CA()


@pytest.fixture(scope="module")
def app_variables(authority):
    with authority.cert_pem.tempfile() as path:
        yield dict.fromkeys(["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "AWS_CA_BUNDLE"], path)


def server_context(authority, *protocols):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    context.set_alpn_protocols(protocols)
    return context


@pytest.fixture(scope="module")
def model(authority):
    with ModelServer(tls=server_context(authority, "h2", "http/1.1")) as server:
        yield server


@pytest.mark.parametrize("client", [case(client) for client in clients.ALL])
@pytest.mark.parametrize("mode", ["hang", "stall"], ids=["before-headers", "mid-stream"])
def test_a_stop_cuts_beneath_tls(app, sidecar, model, client, mode):
    stop_one_of_two(
        lambda text: app.start(as_agent, client, model.url, text, mode == "stall"), sidecar, model, mode=mode
    )


@pytest.mark.parametrize("client", [case(client) for client in HTTP2])
def test_resets_sent_while_a_neighbour_reads_do_not_end_its_call(app, sidecar, model, client):
    def held():
        tag = new_tag()
        return app.start(as_agent, client, model.url, prompt(tag, mode="hang")), model.held(tag)

    neighbour, neighbours_call = held()
    for _ in range(10):
        victims = [held() for _ in range(20)]
        for _, call in victims:
            assert (call.http_version, call.connection) == ("2", neighbours_call.connection)
            sidecar.stop(call.trajectory_id)
        for victim, _ in victims:
            stop_of(victim)

    model.release(neighbours_call.tag)
    assert neighbour.result(PATIENCE_SECONDS) == TEXT
    assert model.requests(neighbours_call.tag) == [neighbours_call]


@pytest.mark.parametrize("client", [case(client) for client in HTTP2])
def test_a_stop_ends_an_upload_that_waits_for_flow_control(app, sidecar, model, client):
    neighbour_tag, victim_tag = new_tag(), new_tag()
    neighbour = app.start(as_agent, client, model.url, prompt(neighbour_tag, mode="hang"))
    neighbours_call = model.held(neighbour_tag)
    victim = app.start(as_agent, client, model.url, prompt(victim_tag, mode="hang", upload="stall") + "word " * 50_000)

    assert cut(sidecar, model, victim_tag).connection == neighbours_call.connection

    stop_of(victim)
    model.release(neighbour_tag)
    assert neighbour.result(PATIENCE_SECONDS) == TEXT
    assert model.requests(neighbour_tag) == [neighbours_call]


def test_a_shared_connection_carries_a_long_prompt_and_keeps_the_clients_timeout(app, model):
    def program(url, long_prompt, unanswered):
        with httpx2.Client(http2=True, base_url=url, timeout=PATIENCE_SECONDS) as client:
            answer = client.post("/v1/chat/completions", json={"messages": [long_prompt]})
            with pytest.raises(httpx2.ReadTimeout):
                client.post("/v1/chat/completions", json={"messages": [unanswered]}, timeout=0.2)
        return answer.http_version, answer.json()["choices"][0]["message"]["content"]

    long_prompt = "word " * 500_000 + prompt(new_tag())

    assert app.run(program, model.url, long_prompt, prompt(new_tag(), mode="hang")) == ("HTTP/2", TEXT)
