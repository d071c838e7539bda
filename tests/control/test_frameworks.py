"""What the real sidecar makes of each client's and framework's calls: every one counts once, for the right agent."""

import itertools
from collections import Counter
from contextlib import nullcontext

import pytest

import outrider
from tests.control.operating import steps_of, stop
from tests.control.spending import patient_init
from tests.sdk import agents_of_frameworks as frameworks
from tests.sdk import clients
from tests.sdk.agents_of_frameworks import Plan
from tests.sdk.clients import needs
from tests.sdk.model_answers import INPUT_TOKENS, OUTPUT_TOKENS, TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS
from tests.support import spans
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar

BOTH = (False, True)
LANGGRAPH = needs("langchain", "langchain_openai", "openinference.instrumentation.langchain")
OPENAI_INSTRUMENTOR = needs("openai", "openinference.instrumentation.openai")


class Books:
    """Runs things in one application, and keeps what the sidecar should make of them."""

    def __init__(self, sidecar, launch, model, init=outrider.init):
        self.sidecar, self.model, self.service = sidecar, model, f"shop-{new_tag()}"
        tenant = f"X-Scope-OrgID={self.service}"
        self.app = launch(sidecar, self.service, init=init, OTEL_EXPORTER_OTLP_HEADERS=tenant)
        self.calls, self.outcomes, self.runs = Counter(), Counter(), {}

    def expect(self, case, agent, requests, status="completed", failed=0, cut=0, **sub_agents):
        """`requests` are all that one trajectory sent; `sub_agents` says how many of them were whose."""
        answered = len(requests) - failed - cut
        grade = "light" if len(requests) < 5 else "middle"
        facts = (status, agent, len(requests), answered * INPUT_TOKENS, answered * OUTPUT_TOKENS, grade)
        self.runs[requests[-1].trajectory_id] = case, facts
        self.calls.update({(agent, "ok"): answered - sum(sub_agents.values()), (agent, "error"): failed})
        self.calls.update({(agent, "stopped"): cut} | {(name, "ok"): count for name, count in sub_agents.items()})
        outcome = {"completed": "partial" if failed else "success", "failed": "error", "stopped": "stopped"}[status]
        self.outcomes.update([(agent, outcome), *((name, "success") for name in sub_agents)])

    def watch(self, case, agent, tag, calls):
        """While the last of `calls` is in flight."""
        trace_id = bytes.fromhex(self.model.held(tag).trajectory_id)
        answered = calls - 1
        grade = "light" if calls < 5 else "middle"
        expected = ("running", agent, calls, answered * INPUT_TOKENS, answered * OUTPUT_TOKENS, grade)

        def is_right():
            assert (case, _facts(self.sidecar.show(trace_id))) == (case, expected)
            return True

        eventually(is_right)
        return trace_id

    def check(self):
        eventually(self._is_right, every=0.5)
        assert "Outrider:" not in self.app.stderr

    def _is_right(self):
        listed = {one["id"]: _facts(one) for one in self.sidecar.listed(tenant=self.service)}
        wrong = [(case, seen, facts) for id, (case, facts) in self.runs.items() if (seen := listed.pop(id, 0)) != facts]
        assert not wrong and not listed, "\n".join(map(str, [*wrong, *listed.values()]))
        metrics, own = self.sidecar.metrics, {"tenant": self.service}
        assert metrics.by("agent_llm_calls_total", "agent_id", "status", **own) == +self.calls
        assert metrics.by("agent_invocations_total", "agent_id", "outcome", **own) == self.outcomes
        answered = {agent: count for (agent, status), count in (+self.calls).items() if status == "ok"}
        for direction, each in (("input", INPUT_TOKENS), ("output", OUTPUT_TOKENS)):
            tokens = metrics.by("agent_tokens_consumed_sum", "agent_id", direction=direction, **own)
            assert tokens == {agent: count * each for agent, count in answered.items()}
        assert metrics.by("agent_cost_usd_total", "agent_id", **own).keys() == answered.keys()
        unpriced = metrics.by("agent_unpriced_calls_total", "agent_id", **own)
        assert unpriced == {agent: count for (agent, status), count in (+self.calls).items() if status == "stopped"}
        ended = Counter((facts[1], facts[5], facts[0]) for _, facts in self.runs.values())
        assert metrics.by("agent_trajectories_total", "agent_id", "grade", "status", **own) == ended
        return True


def _facts(shown):
    return tuple(shown[name] for name in ("status", "agent_id", "llm_calls", "input_tokens", "output_tokens", "grade"))


def within(agent, function, *arguments):
    with outrider.agent(agent) if agent else nullcontext():
        return clients.call(function, *arguments)


def init_with_openai_instrumentor():
    from openinference.instrumentation.openai import OpenAIInstrumentor

    outrider.init()
    clients.call(_nothing)  # The shared loop must not start inside a run.
    OpenAIInstrumentor().instrument()


def init_plainly():
    outrider.init()
    clients.call(_nothing)


async def _nothing():
    pass


@pytest.mark.parametrize(
    ("library", "init"),
    [
        ("plain", init_plainly),
        pytest.param("openai", init_plainly, marks=needs("openai")),
        pytest.param("openai", init_with_openai_instrumentor, marks=OPENAI_INSTRUMENTOR),
        pytest.param("anthropic", init_plainly, marks=needs("anthropic")),
        pytest.param("gemini", init_plainly, marks=needs("google.genai")),
        pytest.param("litellm", init_plainly, marks=needs("litellm")),
        pytest.param("litellm", init_with_openai_instrumentor, marks=[needs("litellm"), OPENAI_INSTRUMENTOR]),
        pytest.param("boto3", init_plainly, marks=needs("boto3")),
    ],
)
def test_a_clients_calls_count_once(shared_sidecar, launch, model, library, init):
    books = Books(shared_sidecar, launch, model, init)
    its_clients = [client for client in clients.ALL if client.__name__.startswith(library)]
    for client, stream, in_scope in itertools.product(its_clients, BOTH, BOTH):
        case, tag = f"{client.__name__}-{stream=}-{in_scope=}", new_tag()
        agent = case if in_scope else books.service
        job = books.app.start(
            within, in_scope and agent, client, model.url, prompt(tag, mode="hang", delay=0.01), stream
        )
        if stream:
            books.watch(case, agent, tag, calls=1)
        model.release(tag)
        assert job.result(PATIENCE_SECONDS) == TEXT
        books.expect(case, agent, model.requests(tag))
    # The others leave retrying to their caller.
    for client in its_clients if library not in ("plain", "gemini") else ():
        case, tag = f"{client.__name__}-retried", new_tag()
        assert books.app.run(within, case, client, model.url, prompt(tag, fails=1), False) == TEXT
        books.expect(case, case, model.requests(tag), failed=1)
    for client in its_clients:
        case, tag = f"{client.__name__}-stopped", new_tag()
        job = books.app.start(within, case, client, model.url, prompt(tag, mode="stall"), True)
        assert stop(shared_sidecar, bytes.fromhex(model.held(tag).trajectory_id)) == ("success", [books.service])
        stop_of(job)
        books.expect(case, case, model.requests(tag), "stopped", cut=1)

    books.check()


def in_workflow(framework, plan):
    return frameworks.run(framework, plan, in_scope=True)


every_framework = pytest.mark.parametrize(
    "framework",
    [
        pytest.param(frameworks.langgraph_sync, marks=LANGGRAPH),
        pytest.param(frameworks.langgraph_async, marks=LANGGRAPH),
        pytest.param(frameworks.pydantic_ai, marks=needs("pydantic_ai", "openai")),
        pytest.param(frameworks.openai_agents, marks=needs("agents", "openinference.instrumentation.openai_agents")),
    ],
)


def exercise(books, framework, scope, instrumented):
    """A long run watched live, a streamed one, one with a client's retry, and a stopped one."""
    model = books.model

    def start(what, stream=False, **script):
        agent, tag = f"{scope}-{what}", new_tag()
        plan = Plan(model.url, prompt(tag, tools="lookup", **script), stream, name=agent, instrumented=instrumented)
        if scope == "workflow":
            return agent, tag, books.app.start(in_workflow, framework, plan)
        return agent, tag, books.app.start(within, scope == "agent" and agent, framework, plan)

    agent, tag, job = start("long", turns=4, mode="hang")
    books.watch(agent, agent, tag, calls=5)
    model.release(tag)
    assert job.result(PATIENCE_SECONDS) == TEXT
    books.expect(agent, agent, model.requests(tag))

    for what, stream, failed in (("streamed", True, 0), ("retried", False, 1)):
        agent, tag, job = start(what, stream, fails=failed)
        assert job.result(PATIENCE_SECONDS) == TEXT
        books.expect(agent, agent, model.requests(tag), failed=failed)

    agent, tag, job = start("stopped", True, mode="stall")
    assert stop(books.sidecar, books.watch(agent, agent, tag, calls=2)) == ("success", [books.service])
    stop_of(job)
    books.expect(agent, agent, model.requests(tag), "stopped", cut=1)


@every_framework
@pytest.mark.parametrize("init", [init_plainly, pytest.param(init_with_openai_instrumentor, marks=OPENAI_INSTRUMENTOR)])
def test_an_instrumented_frameworks_calls_count_once(shared_sidecar, launch, model, framework, init):
    books = Books(shared_sidecar, launch, model, init)
    for scope in ("bare", "workflow", "agent"):
        exercise(books, framework, scope, instrumented=True)
    outer, inner = new_tag(), new_tag()
    plan = Plan(model.url, prompt(outer, tools="delegate"), delegated_prompt=prompt(inner))
    assert books.app.run(frameworks.run, framework, plan) == TEXT
    books.expect("delegated", "triage", model.requests(inner) + model.requests(outer), billing=1)

    books.check()

    shown = shared_sidecar.show(bytes.fromhex(model.requests(outer)[0].trajectory_id))
    assert sorted(step["agent_id"] for step in steps_of(shown, "model")) == ["billing", "triage", "triage"]
    assert [step["name"] for step in steps_of(shown, "tool")] == ["delegate"]


@every_framework
def test_a_framework_without_its_instrumentor_counts_by_its_requests(shared_sidecar, launch, model, framework):
    books = Books(shared_sidecar, launch, model, init_plainly)
    exercise(books, framework, "agent", instrumented=False)
    tag = new_tag()
    plan = Plan(model.url, prompt(tag, tools="lookup"), instrumented=False)
    assert books.app.run(frameworks.run, framework, plan) == TEXT
    for request in model.requests(tag):
        books.expect("bare", books.service, [request])

    books.check()


def test_two_overlapping_calls_of_an_instrumented_client_count_as_two(rig):
    for number, (start, end) in enumerate([(0, 10), (2, 5)]):
        instrumentors = spans.chat(at=(start, end))
        sdks = spans.chat(
            instrumentors, attrs={"gen_ai.response.id": f"chatcmpl-{number}"}, at=(start + 0.1, end - 0.1)
        )
        rig.send(spans.request(sdks, scope="outrider"))
        rig.send(spans.request(instrumentors, scope="openinference.instrumentation.openai"))

    assert rig.wait(30).metrics.calls == 2


@pytest.fixture(scope="module")
def three_calls_a_run(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("sidecar"), budgets=[{"llm_calls_per_trajectory": 3}]).start()
    yield sidecar
    sidecar.kill()


def init_patiently_with_openai_instrumentor():
    patient_init()
    init_with_openai_instrumentor()


@every_framework
@OPENAI_INSTRUMENTOR
def test_a_frameworks_run_may_use_all_its_calls_and_no_more(three_calls_a_run, launch, model, framework):
    app, enough, too_many = (
        launch(three_calls_a_run, init=init_patiently_with_openai_instrumentor),
        new_tag(),
        new_tag(),
    )
    assert app.run(frameworks.run, framework, Plan(model.url, prompt(enough, tools="lookup", turns=2))) == TEXT
    job = app.start(frameworks.run, framework, Plan(model.url, prompt(too_many, tools="lookup", turns=3)))
    assert stop_of(job).code == "llm_calls_per_trajectory"
    assert len(model.requests(enough)) == len(model.requests(too_many)) == 3


def gemini_retrying(url, text, stream):
    from google import genai

    options = {"base_url": url, "retry_options": {"attempts": 9, "initial_delay": 0.01, "max_delay": 0.01}}
    with genai.Client(api_key="test", vertexai=False, http_options=options) as client:
        client.models.generate_content(model="gemini-2.5-flash", contents=text)


def litellm_retrying(url, text, stream):
    import litellm

    litellm.completion("gpt-4o", [{"role": "user", "content": text}], api_base=f"{url}/v1", num_retries=9)


RETRYING = (clients.openai_sync, clients.anthropic_async, clients.boto3_converse, gemini_retrying, litellm_retrying)


@pytest.mark.parametrize(
    "client",
    [clients.case(client) for client in RETRYING],
)
def test_a_clients_own_retries_after_throttling_end_with_the_stop(three_calls_a_run, launch, model, client):
    app, tag = launch(three_calls_a_run, init=patient_init), new_tag()
    job = app.start(clients.as_agent, client, model.url, prompt(tag, status=429))
    assert (stop_of(job).code, len(model.requests(tag))) == ("llm_calls_per_trajectory", 3)
