"""Each real client library, unmodified: its calls are recorded, cut and blocked."""

import json
import random
import time
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

import outrider
from outrider._internal.protocol.control_pb2 import Hold, Policy
from tests.sdk import clients, model_answers
from tests.sdk.clients import as_agent, case, needs
from tests.sdk.fake_sidecar import of_kind
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_one_of_two
from tests.sdk.waiting import PATIENCE_SECONDS

pytestmark = pytest.mark.xdist_group("clients")
every_client = pytest.mark.parametrize("client", [case(client) for client in clients.ALL])
every_stack = pytest.mark.parametrize(
    "client", [case(client) for client in (clients.plain, clients.litellm_async, clients.boto3_converse)]
)


def spans_of(sidecar, model, tag):
    return sidecar.finished(model.requests(tag)[0].trajectory_id)


@every_client
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_a_call_is_recorded_with_its_true_usage(app, sidecar, model, client, stream):
    tag = new_tag()

    assert app.run(as_agent, client, model.url, prompt(tag), stream, user_id="u-7", session_id="s-42") == TEXT

    [call] = of_kind(spans_of(sidecar, model, tag), "chat")
    recorded = call.attributes
    assert recorded["gen_ai.usage.input_tokens"] == model_answers.INPUT_TOKENS
    assert recorded["gen_ai.usage.output_tokens"] == model_answers.OUTPUT_TOKENS
    assert recorded["gen_ai.usage.cache_read.input_tokens"] == model_answers.CACHE_READ_TOKENS
    if client.__name__.startswith(("anthropic", "boto3")):
        assert recorded["gen_ai.usage.cache_write.input_tokens"] == model_answers.CACHE_WRITE_TOKENS
    else:
        assert recorded["gen_ai.usage.reasoning.output_tokens"] == model_answers.REASONING_TOKENS
    if client.__name__.startswith("anthropic"):
        assert recorded["gen_ai.usage.cache_write_1h.input_tokens"] == model_answers.CACHE_WRITE_1H_TOKENS
    assert recorded["gen_ai.request.model"].startswith(("gpt-4o", "claude-", "gemini-2.5-flash", "us.anthropic."))
    assert [recorded[key] for key in ("gen_ai.agent.name", "user.id", "session.id")] == ["support-bot", "u-7", "s-42"]
    asked = {"role": "user", "parts": [{"type": "text", "content": prompt(tag)}]}
    assert json.loads(recorded["gen_ai.input.messages"]) == [asked]
    assert json.loads(recorded["gen_ai.output.messages"])[0]["parts"] == [{"type": "text", "content": TEXT}]


@every_client
@pytest.mark.parametrize("mode", ["hang", "stall"], ids=["before-headers", "mid-stream"])
def test_a_stop_cuts_the_call_and_spares_the_neighbour(app, sidecar, model, client, mode):
    stop_one_of_two(
        lambda text: app.start(as_agent, client, model.url, text, mode == "stall"), sidecar, model, mode=mode
    )


@every_stack
def test_a_cut_body_that_ends_with_its_connection_is_not_taken_for_success(app, sidecar, model, client):
    stop_one_of_two(
        lambda text: app.start(as_agent, client, model.url, text, True), sidecar, model, mode="stall", framing="close"
    )


@pytest.mark.parametrize("client", [case(clients.plain), case(clients.litellm_async)])
@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
def test_usage_is_read_from_a_gzipped_body(app, sidecar, model, client, stream):
    tag = new_tag()

    assert app.run(as_agent, client, model.url, prompt(tag, framing="gzip"), stream) == TEXT

    [call] = of_kind(spans_of(sidecar, model, tag), "chat")
    assert call.attributes["gen_ai.usage.output_tokens"] == model_answers.OUTPUT_TOKENS


@every_stack
def test_a_refused_request_is_a_failed_call(app, sidecar, model, client):
    tag = new_tag()

    with pytest.raises(RuntimeError, match=r"400|scripted|script asked"):
        app.run(as_agent, client, model.url, prompt(tag, status=400))

    calls = of_kind(spans_of(sidecar, model, tag), "chat")
    assert [(call.is_error, call.attributes["error.type"]) for call in calls] == [(True, "400")] * 2


def test_a_retry_after_the_end_of_a_block_is_a_model_call(app, sidecar, model):
    def program(url, text):
        from outrider.testing import Operator

        with outrider.agent("bot", user_id="mallory"), outrider.llm_call("wrapped"):
            with Operator() as operator, pytest.raises(httpx2.ConnectError):
                operator.block_user("mallory")
                clients.plain(url, text)
            clients.plain(url, text)

    tag = new_tag()
    app.run(program, model.url, prompt(tag))

    assert [span.name for span in of_kind(spans_of(sidecar, model, tag), "chat")] == ["chat gpt-4o", "chat wrapped"]


@needs("openai")
def test_a_call_outside_any_scope_is_a_run_that_can_be_stopped(app, sidecar, model):
    stop_one_of_two(lambda text: app.start(clients.openai_sync, model.url, text, False), sidecar, model, mode="hang")


@needs("openai")
def test_a_stream_that_is_dropped_unread_ends_its_span_without_usage(app, sidecar, model):
    def program(url, text):
        import gc

        clients.openai_client(url).chat.completions.create(model="gpt-4o", messages=[text], stream=True)
        gc.collect()

    tag = new_tag()
    app.run(program, model.url, prompt(tag, mode="stall"))

    [call] = spans_of(sidecar, model, tag)
    assert not call.is_error
    assert "gen_ai.usage.input_tokens" not in call.attributes


@needs("openai")
def test_embeddings_are_recorded(app, sidecar, model):
    def program(url, text):
        clients.openai_client(url).embeddings.create(model="text-embedding-3-small", input=text)

    tag = new_tag()
    app.run(program, model.url, prompt(tag))

    [call] = of_kind(spans_of(sidecar, model, tag), "embeddings")
    assert call.attributes["gen_ai.usage.input_tokens"] == model_answers.INPUT_TOKENS


@pytest.mark.parametrize(
    ("client", "error"),
    [
        case(clients.plain, "httpx2.ConnectError"),
        case(clients.openai_sync, "openai.APIConnectionError"),
        case(clients.anthropic_async, "anthropic.APIConnectionError"),
        case(clients.gemini_async, "aiohttp.client_exceptions.ClientConnectionError"),
        case(clients.boto3_converse, "botocore.exceptions.EndpointConnectionError"),
    ],
)
def test_a_blocked_user_gets_the_librarys_own_connection_error(app, sidecar, model, client, error):
    def program(url, text, user):
        with outrider.agent("support-bot", user_id=user) as run:
            try:
                return run.trajectory_id, clients.call(client, url, text, False)
            except Exception as failure:
                return run.trajectory_id, f"{type(failure).__module__}.{type(failure).__name__}"

    sidecar.set_policy(Policy(holds=[Hold(user="mallory", reason="abuse")]))
    tag = new_tag()

    trajectory_id, outcome = app.run(program, model.url, prompt(tag), "mallory")

    assert outcome == error
    assert model.requests(tag) == []
    spans = sidecar.finished(trajectory_id)
    assert [span.attributes["outrider.output"] for span in of_kind(spans, "message")] == ["Model call blocked: abuse"]
    assert not of_kind(spans, "chat") and not any(span.is_stopped for span in spans)
    assert app.run(program, model.url, prompt(tag), "alice")[1] == TEXT


@pytest.mark.parametrize(
    ("client", "stops"),
    [
        case(clients.plain, 400),
        case(clients.openai_async, 150),
        case(clients.openai_http2_async, 150),
        case(clients.gemini_async, 150),
        case(clients.boto3_converse, 150),
    ],
)
def test_a_thousand_randomly_timed_stops_harm_no_neighbour(app, sidecar, model, client, stops):
    def victim(url, text, name):
        with outrider.agent(name):
            while True:
                clients.call(client, url, text, random.random() < 0.5)

    def neighbour(url, text):
        with outrider.agent("neighbour"):
            return [clients.call(client, url, text, stream) for stream in (True, False)]

    def stop_at_random(seed):
        name, neighbour_tag = new_tag(), new_tag()
        doomed = app.start(victim, model.url, prompt(name, delay=0.001), name)
        trajectory_id = sidecar.start_of(f"invoke_agent {name}").trajectory_id
        beside = app.start(neighbour, model.url, prompt(neighbour_tag, delay=0.001))
        time.sleep(random.Random(seed).uniform(0, 0.03))
        sidecar.stop(trajectory_id)
        assert isinstance(doomed.exception(PATIENCE_SECONDS), outrider.Stopped)
        assert beside.result(PATIENCE_SECONDS) == [TEXT, TEXT]
        # A client's silent retry would hide the harm, but not from the server.
        assert len(model.requests(neighbour_tag)) == 2
        return any(request.disconnected_at for request in model.requests(name))

    app.run(as_agent, client, model.url, prompt(new_tag()))
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(stop_at_random, range(stops))))
