"""Stops through a proxy's tunnel."""

# ruff: noqa: F811

import importlib

import httpx2
import pytest

import outrider
from outrider._internal.hooks.http2 import _SPARE_PINGS
from tests.sdk import clients
from tests.sdk.clients import as_agent, case, needs
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.proxy import Proxy
from tests.sdk.stopping import cut, stop_of, stop_one_of_two
from tests.sdk.test_tls import HTTP2, authority, model  # noqa: F401
from tests.sdk.waiting import PATIENCE_SECONDS, until

pytestmark = pytest.mark.xdist_group("clients through a proxy")
STACKS = [clients.plain, clients.openai_async, clients.gemini_async, clients.boto3_converse, *HTTP2]
every_httpx = pytest.mark.parametrize("library", [pytest.param("httpx", marks=needs("httpx")), "httpx2"])


@pytest.fixture(scope="module")
def proxy():
    with Proxy() as server:
        yield server


@pytest.fixture(scope="module")
def app_variables(authority, proxy):
    with authority.cert_pem.tempfile() as path:
        yield {"SSL_CERT_FILE": path, "AWS_CA_BUNDLE": path, "HTTPS_PROXY": proxy.url}


@pytest.mark.parametrize("client", [case(client) for client in STACKS])
def test_a_stop_cuts_through_a_tunnel(app, sidecar, model, proxy, client):
    before = proxy.tunnels

    stop_one_of_two(lambda text: app.start(as_agent, client, model.url, text, True), sidecar, model, mode="stall")

    assert proxy.tunnels > before


def test_a_stop_ends_the_wait_for_a_tunnel(app, sidecar, model, proxy):
    def program(url, name):
        with outrider.agent(name):
            httpx2.post(url + "/v1/chat/completions", json={}, timeout=None)

    before, name = proxy.tunnels, new_tag()
    with proxy.congested():
        victim = app.start(program, model.url, name)
        until(lambda: proxy.tunnels > before, "the request for a tunnel")
        sidecar.stop(sidecar.start_of(f"invoke_agent {name}").trajectory_id)
        stop_of(victim)


@every_httpx
@pytest.mark.parametrize("is_async", [False, True], ids=["sync", "async"])
@pytest.mark.parametrize("moment", ["proxy.start_tls.started", "http2.send_request_headers.started"])
def test_a_stop_spares_the_tunnel_that_its_call_opened(app, model, proxy, library, is_async, moment):
    async def program(url, text):
        from outrider.testing import Operator

        def stop_at_the_moment(event, _):
            if event == moment:
                Operator().stop(run.trajectory_id)

        async def trace(*event):
            stop_at_the_moment(*event)

        async def post(**extensions):
            reply = client.post(url + "/v1/chat/completions", json={"messages": [text]}, extensions=extensions)
            return await reply if is_async else reply

        httpx = importlib.import_module(library)
        limits = httpx.Limits(max_connections=1, keepalive_expiry=None)
        kind = httpx.AsyncClient if is_async else httpx.Client
        client = kind(http2=True, limits=limits, timeout=httpx.Timeout(PATIENCE_SECONDS, pool=0))
        try:
            with pytest.raises(outrider.Stopped), outrider.agent("victim") as run:
                await post(trace=trace if is_async else stop_at_the_moment)
            return (await post()).status_code
        finally:
            await client.aclose() if is_async else client.close()

    before = proxy.tunnels

    assert app.run(program, model.url, prompt(new_tag())) == 200
    assert proxy.tunnels == before + 1


@pytest.mark.parametrize("client", [case(client) for client in HTTP2])
def test_a_stopped_call_wakes_although_its_first_pings_are_answered_late(app, sidecar, model, proxy, client):
    def held():
        tag = new_tag()
        return app.start(as_agent, client, model.url, prompt(tag, mode="hang")), model.held(tag)

    *neighbours, (victim, victims_call) = calls = [held() for _ in range(4)]
    first_pings = model.pings + len(calls) + _SPARE_PINGS
    with proxy.congested():
        cut(sidecar, model, victims_call.tag)
        until(lambda: model.pings > first_pings or victim.done(), "a further ping")

    stop_of(victim)
    # All at once: in httpcore, a call that waits for its answer can keep another from the one that has come.
    for _, call in neighbours:
        model.release(call.tag)
    for neighbour, call in neighbours:
        assert neighbour.result(PATIENCE_SECONDS) == TEXT
        assert model.requests(call.tag) == [call]
