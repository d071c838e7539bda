"""Real agent frameworks, unmodified, with and without the SDK's own scopes."""

import json

import pytest

import outrider
from outrider._internal.protocol.control_pb2 import Ack, Hold, Policy, StopOrder, ToSdk
from tests.sdk import agents_of_frameworks as frameworks
from tests.sdk import clients
from tests.sdk.agents_of_frameworks import Plan
from tests.sdk.clients import needs
from tests.sdk.fake_sidecar import of_kind
from tests.sdk.model_answers import TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import cut, stop_of, stop_one_of_two
from tests.sdk.waiting import until

needs_langgraph = needs("langchain", "langchain_openai", "openinference.instrumentation.langchain")
every_framework = pytest.mark.parametrize(
    "framework",
    [
        pytest.param(frameworks.langgraph_sync, marks=needs_langgraph),
        pytest.param(frameworks.langgraph_async, marks=needs_langgraph),
        pytest.param(frameworks.pydantic_ai, marks=needs("pydantic_ai", "openai")),
        pytest.param(frameworks.openai_agents, marks=needs("agents", "openinference.instrumentation.openai_agents")),
    ],
)


def is_frameworks_model_span(span):
    return span.attributes.get("openinference.span.kind") == "LLM" or span.name.startswith("chat ")


@every_framework
@pytest.mark.parametrize("in_scope", [False, True], ids=["bare", "in-scope"])
@pytest.mark.parametrize("mode", ["hang", "stall"], ids=["before-headers", "mid-stream"])
def test_a_stop_ends_the_run_and_spares_the_neighbour(app, sidecar, model, framework, in_scope, mode):
    def start(text):
        return app.start(frameworks.run, framework, Plan(model.url, text, stream=mode == "stall"), in_scope)

    stopped, unharmed = stop_one_of_two(start, sidecar, model, tools="lookup", mode=mode)

    assert not of_kind(stopped, "chat")[0].is_stopped
    # The sidecar counts a call once where the SDK's span is directly inside the framework's.
    spans, calls = {span.id: span for span in unharmed}, of_kind(unharmed, "chat")
    assert len({call.parent for call in calls}) == len(calls) == 2
    assert all(is_frameworks_model_span(spans[call.parent]) for call in calls)
    assert {call.attributes["gen_ai.agent.name"] for call in calls} == {"triage"}


@every_framework
def test_a_stop_in_a_sub_agent_ends_its_caller_too(app, sidecar, model, framework):
    outer, inner = new_tag(), new_tag()
    plan = Plan(model.url, prompt(outer, tools="delegate"), delegated_prompt=prompt(inner, mode="hang"))
    job = app.start(frameworks.run, framework, plan)

    request = cut(sidecar, model, inner)

    stop_of(job)
    assert [each.trajectory_id for each in model.requests(outer) + model.requests(inner)] == [request.trajectory_id] * 2
    calls = of_kind(sidecar.finished(request.trajectory_id), "chat")
    assert [call.attributes["gen_ai.agent.name"] for call in calls] == ["triage", "billing"]


@every_framework
def test_a_stop_during_a_sync_tool_is_acknowledged_before_the_run_ends_and_no_call_follows(
    app, sidecar, model, framework
):
    outer, inner = new_tag(), new_tag()
    plan = Plan(model.url, prompt(outer, tools="slow", turns=3), delegated_prompt=prompt(inner))
    job = app.start(frameworks.run, framework, plan)
    until(lambda: app.run(frameworks.tools_run, plan.key), "the tool")
    trajectory_id = model.requests(outer)[0].trajectory_id

    assert sidecar.stop(trajectory_id) == [Ack.ACCEPTED]

    assert sidecar.is_present(trajectory_id) and not job.done()
    app.run(frameworks.open_gate, plan.key)
    stop_of(job)
    until(lambda: not sidecar.is_present(trajectory_id), "the run's end")
    assert (len(model.requests(outer)), model.requests(inner)) == (1, [])
    assert app.run(frameworks.tools_run, plan.key) == ["slow"]


@every_framework
def test_a_tool_that_the_model_asked_for_is_refused_after_a_stop(app, sidecar, model, framework):
    def program(plan):
        from opentelemetry import trace
        from opentelemetry.sdk.trace import SpanProcessor

        from outrider.testing import Operator

        class StopAfterTheCall(SpanProcessor):
            def on_end(self, span):
                if plan.prompt in span.attributes.get("gen_ai.input.messages", ""):
                    Operator().stop(trace.format_trace_id(span.context.trace_id))

        trace.get_tracer_provider().add_span_processor(StopAfterTheCall())
        return frameworks.run(framework, plan)

    tag = new_tag()
    plan = Plan(model.url, prompt(tag, tools="lookup"))

    stop_of(app.start(program, plan))

    assert len(model.requests(tag)) == 1
    assert app.run(frameworks.tools_run, plan.key) == []


@every_framework
def test_a_held_agent_is_known_by_the_frameworks_spans(app, sidecar, model, framework):
    sidecar.set_policy(Policy(holds=[Hold(agent="spender", reason="over budget", code="usd_per_day")]))
    tag = new_tag()

    stop = stop_of(app.start(frameworks.run, framework, Plan(model.url, prompt(tag), name="spender")))

    assert (stop.reason, stop.code, model.requests(tag)) == ("over budget", "usd_per_day", [])
    assert app.run(frameworks.run, framework, Plan(model.url, prompt(tag))) == TEXT


@every_framework
def test_a_budget_verdict_comes_before_the_next_call(app, sidecar, model, framework):
    sidecar.set_policy(Policy(budgeted_agents=["budgeted"]))
    sidecar.judge = lambda span: ToSdk(stops=[StopOrder(trace_id=bytes.fromhex(span.trajectory_id), code="tokens")])
    tag = new_tag()

    job = app.start(frameworks.run, framework, Plan(model.url, prompt(tag, tools="lookup", turns=9), name="budgeted"))

    assert stop_of(job).code == "tokens"
    assert len(model.requests(tag)) == 1


@needs_langgraph
def test_langchains_spans_show_their_kind_while_they_are_open(app, sidecar, model):
    tag = new_tag()
    job = app.start(frameworks.run, frameworks.langgraph_async, Plan(model.url, prompt(tag, mode="hang")))
    trajectory_id = model.held(tag).trajectory_id

    until(lambda: of_kind(sidecar.started[trajectory_id], "chat"), "the call's start")

    starts = {span.name: span.attributes for span in sidecar.started[trajectory_id]}
    assert starts["ChatOpenAI"]["openinference.span.kind"] == "LLM"
    assert starts["triage"]["openinference.span.kind"] == "CHAIN"
    assert json.loads(starts["triage"]["metadata"])["lc_agent_name"] == "triage"
    model.release(tag)
    assert job.result() == TEXT


@needs_langgraph
def test_a_langchain_model_outside_a_graph_can_be_stopped(app, sidecar, model):
    def start(text):
        return app.start(clients.call, ask_langchain_model, model.url, text)

    stop_one_of_two(start, sidecar, model, mode="hang")


async def ask_langchain_model(url, text):
    return (await frameworks.chat_model(url).ainvoke(text)).content


@needs_langgraph
@needs("openinference.instrumentation.openai")
def test_a_second_instrumentor_with_a_trace_of_its_own_does_not_hide_the_run(launch, own_sidecar, model):
    def instrument(url):
        from openinference.instrumentation.openai import OpenAIInstrumentor

        frameworks.chat_model(url)  # Instruments LangChain before `init()`.
        OpenAIInstrumentor().instrument()
        outrider.init()

    app = launch(own_sidecar.port)
    app.run(instrument, model.url)

    def start(text):
        return app.start(frameworks.run, frameworks.langgraph_sync, Plan(model.url, text))

    stopped, _ = stop_one_of_two(start, own_sidecar, model, mode="hang")

    assert [span.name for span in stopped if not span.parent] == ["triage"]


@needs_langgraph
@needs("opentelemetry.instrumentation.requests")
@pytest.mark.parametrize("is_in_context", [True, False], ids=["tool in the context", "as older instrumentors do"])
def test_a_tools_request_carries_the_run_past_an_http_instrumentor(launch, own_sidecar, model, is_in_context):
    def program(url, text):
        import requests
        from langchain_core.tools import tool
        from openinference.instrumentation.langchain import LangChainInstrumentor
        from opentelemetry.instrumentation.requests import RequestsInstrumentor

        outrider.init()
        frameworks.chat_model(url)
        if not is_in_context:
            LangChainInstrumentor()._context_propagator.uninstrument()
        RequestsInstrumentor().instrument()
        order = tool("order", description="Orders.")(lambda: requests.post(f"{url}/orders", data=text).status_code)
        order.invoke({})
        with outrider.agent("bot", user_id="u-7"):
            order.invoke({})

    tag = new_tag()
    launch(own_sidecar.port).run(program, model.url, prompt(tag))

    bare, in_scope = model.requests(tag)
    assert [span.name for span in own_sidecar.finished(bare.trajectory_id)] == ["POST"] * is_in_context + ["order"]
    assert "invoke_agent bot" in [span.name for span in own_sidecar.finished(in_scope.trajectory_id)]
    assert "user.id=u-7" in in_scope.headers["baggage"]


@needs_langgraph
def test_a_langgraph_interrupt_is_no_failure_of_the_scope_that_it_passes(app, sidecar):
    def program():
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import StateGraph
        from langgraph.types import interrupt

        graph = StateGraph(dict).add_node("ask", outrider.node("ask")(lambda state: interrupt("May I?")))
        with outrider.workflow("approval") as flow:
            graph.set_entry_point("ask").compile(InMemorySaver()).invoke({}, {"configurable": {"thread_id": "t-1"}})
        return flow.trajectory_id

    [node] = of_kind(sidecar.finished(app.run(program)), "node")

    assert (node.is_error, list(node.events)) == (False, ["exception"])
