"""A call that a budget, a hold or a stop refuses was never sent, whatever an instrumentor had begun to record."""

from contextlib import suppress

import pytest

import outrider
from tests.control.operating import order
from tests.control.spending import PRICES, patient_init
from tests.control.test_frameworks import LANGGRAPH, OPENAI_INSTRUMENTOR, every_framework, init_with_openai_instrumentor
from tests.sdk import agents_of_frameworks as frameworks
from tests.sdk import clients
from tests.sdk.agents_of_frameworks import Plan
from tests.sdk.model_answers import INPUT_TOKENS, OUTPUT_TOKENS
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar

pytestmark = [OPENAI_INSTRUMENTOR, pytest.mark.xdist_group("refused")]
# Each lets two calls through. A dollar limit refuses the third before its span begins, and a count of calls after.
BUDGETS = [{"agent": "spender", "usd_per_trajectory": 1.5}, {"agent": "caller", "llm_calls_per_trajectory": 2}]


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), prices=PRICES, budgets=BUDGETS).start()
    yield sidecar
    sidecar.kill()


def init():
    patient_init()
    init_with_openai_instrumentor()


@pytest.fixture
def check(sidecar, launch, model):
    """Runs a program as each agent. The program takes the agent's name, the model's URL and a prompt."""

    def run(program, *arguments, script=None, status="ok", agents=("spender", "caller")):
        app = launch(sidecar, init=init, OTEL_EXPORTER_OTLP_HEADERS=f"X-Scope-OrgID={(tenant := new_tag())}")
        for agent in agents:
            stop_of(app.start(program, agent, model.url, prompt(tag := new_tag(), **script or {}), *arguments))
            assert len(model.requests(tag)) == 2

        def have_ended():
            listed = sorted((one["agent_id"], one["status"]) for one in sidecar.listed(tenant=tenant))
            assert listed == [(agent, "stopped") for agent in sorted(agents)]
            return sidecar.metrics.total("agent_trajectories_total", tenant=tenant) == len(agents)

        eventually(have_ended, timeout=60)
        metrics = sidecar.metrics
        calls = metrics.by("agent_llm_calls_total", "agent_id", "status", tenant=tenant)
        assert calls == {(agent, status): 2 for agent in agents}
        assert metrics.by("agent_invocations_total", "outcome", tenant=tenant) == {"stopped": len(agents)}
        assert metrics.total("agent_unpriced_calls_total", tenant=tenant) == 0
        assert [one["llm_calls"] for one in sidecar.listed(tenant=tenant)] == [2] * len(agents)

    return run


@pytest.fixture
def check_blocked(sidecar, launch):
    order(sidecar, "holds", user="banned")

    def run(program, *arguments):
        app = launch(sidecar, init=init, OTEL_EXPORTER_OTLP_HEADERS=f"X-Scope-OrgID={(tenant := new_tag())}")
        app.run(as_blocked_user, program, *arguments)
        eventually(lambda: sidecar.metrics.total("agent_trajectories_total", tenant=tenant), timeout=60)
        [listed] = sidecar.listed(tenant=tenant)
        assert (listed["status"], listed["llm_calls"]) == ("completed", 0)
        assert sidecar.metrics.total("agent_llm_calls_total", tenant=tenant) == 0
        assert "Model call not sent" in sidecar.get(f"/api/trajectories/{listed['id']}").text

    return run


def calling(agent, url, text, client):
    with outrider.agent(agent):
        while True:
            clients.call(client, url, text, False)


def in_llm_call(url, text, stream):
    with outrider.llm_call("gpt-4o") as call:
        clients.openai_sync(url, text, stream)
        call.set_usage(INPUT_TOKENS, OUTPUT_TOKENS)


def in_llm_call_past_an_http_instrumentor(url, text, stream):
    from opentelemetry.instrumentation.requests import RequestsInstrumentor

    RequestsInstrumentor().instrument()
    with outrider.llm_call("gpt-4o"):
        clients.requests_plain(url, text, stream)


def streaming_from_langchain(url, text, stream):
    list(frameworks.chat_model(url).stream(text))


def on_framework(agent, url, text, framework):
    frameworks.run(framework, Plan(url, text, name=agent))


@pytest.mark.parametrize("client", [clients.openai_sync, in_llm_call])
def test_a_client(check, client):
    check(calling, client)


@clients.needs("opentelemetry.instrumentation.requests")
def test_a_plain_span_between_two_records_of_a_call(check):
    check(calling, in_llm_call_past_an_http_instrumentor)


@LANGGRAPH
def test_two_instrumentors_that_do_not_see_each_other(check):
    check(calling, streaming_from_langchain)


def test_a_refused_retry_leaves_the_failed_attempts_as_they_were(check):
    check(calling, clients.openai_sync, script={"status": 429}, status="error", agents=["caller"])


@every_framework
def test_a_framework(check, framework):
    check(on_framework, framework, script={"tools": "lookup", "turns": 9})


def as_blocked_user(program, *arguments):
    with outrider.agent("polite", user_id="banned"), suppress(Exception):
        clients.call(program, *arguments)


def test_a_blocked_users_call_through_a_client(check_blocked, model):
    check_blocked(clients.openai_sync, model.url, prompt(new_tag()), False)


@every_framework
def test_a_blocked_users_call_through_a_framework(check_blocked, model, framework):
    check_blocked(framework, Plan(model.url, prompt(new_tag())))
