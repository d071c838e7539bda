"""What producers write that the captured traces do not show."""

import json

import pytest
from pytest import approx

from tests.support.spans import CHAT_USD, agent, chat, request, span, tool

KIND = "openinference.span.kind"
LANGFUSE = "langfuse.observation."
SONNET = "claude-sonnet-4-5"


def only_call(rig, call, scope="test"):
    return rig.send(request(call, scope=scope)).wait().metrics


@pytest.mark.parametrize(
    ("scope", "model", "usage", "billed"),
    [
        ("test", "gemini-2.5-flash", {"total_tokens": 1130}, 130),
        ("test", SONNET, {"total_tokens": 1130}, 100),
        ("test", "gpt-5-mini", {"reasoning_tokens": 30, "total_tokens": 1070}, 70),
        ("gcp.vertex.agent", "openai/gpt-5-mini", {"reasoning_tokens": 30}, 70),
        ("gcp.vertex.agent", "openai/gpt-5-mini", {"reasoning_tokens": 60}, 100),
        ("gcp.vertex.agent", "gemini-2.5-flash", {"reasoning_tokens": 30}, 100),
        ("gcp.vertex.agent", "models/gemini-2.5-flash", {"reasoning_tokens": 30}, 100),
        ("openlit.instrumentation.google_ai_studio", "gemini-2.5-flash", {"reasoning_tokens": 300}, 400),
    ],
)
def test_reasoning_that_a_producer_hides_or_doubles(rig, scope, model, usage, billed):
    call = chat(attrs={f"gen_ai.usage.{key}": count for key, count in usage.items()}, model=model)
    assert only_call(rig, call, scope).tokens == (1000, billed)


@pytest.mark.parametrize(
    ("usage", "tokens", "cache"),
    [
        ({"input": 10, "output": 5}, (10, 5), {}),
        ({"input": 90, "output": 5, "cache_read_input_tokens": 10}, (100, 5), {"read": 10}),
        ({"input": 90, "output": 5, "input_cache_creation_1h": 10}, (100, 5), {"write": 10}),
        ({"input": 90, "input_audio": 10, "output": 3, "output_reasoning": 2, "total": 105}, (100, 5), {}),
        ({"prompt_tokens": 100, "completion_tokens": 5, "details": {"cached_tokens": 10}}, (100, 5), {"read": 10}),
    ],
)
def test_langfuses_usage_details(rig, usage, tokens, cache):
    marks = {"type": "generation", "model.name": SONNET, "usage_details": json.dumps(usage)}
    metrics = only_call(rig, span("answer", attrs={LANGFUSE + key: value for key, value in marks.items()}))
    assert (metrics.tokens, metrics.by("agent_cache_tokens_total", "direction")) == (tokens, cache)


@pytest.mark.parametrize(("marker", "spelt"), [(LANGFUSE + "type", "{}"), ("mlflow.spanType", '"{}"')])
def test_decorated_functions_are_named_by_their_spans(rig, marker, spelt):
    root = span("support", attrs={marker: spelt.format("agent")})
    rig.send(request(span("search", root, {marker: spelt.format("tool")}), root)).wait()
    assert rig.metrics.by("agent_tool_calls_total", "agent_id", "tool_name") == {("support", "search"): 1}


@pytest.mark.parametrize(("name", "calls"), [("LM.__call__", 1), ("OpenAI._prepare_chat_with_tools", 0)])
def test_only_a_private_method_is_no_call(rig, name, calls):
    root = agent()
    rig.send(request(span(name, root, {KIND: "LLM", "llm.model_name": "gpt-4o-mini"}), root)).wait()
    assert rig.metrics.calls == calls


@pytest.mark.parametrize(("scope", "calls"), [("openlit.instrumentation.bedrock", {SONNET: 1}), ("kafka", {})])
def test_a_failed_call_with_nothing_but_its_name(rig, scope, calls):
    root = agent()
    rig.send(request(span(f"chat {SONNET}", root, error="400"), root, scope=scope)).wait()
    assert rig.metrics.by("agent_llm_calls_total", "model", status="error") == calls


@pytest.mark.parametrize(
    ("arguments", "result", "invoked"),
    [
        ('{"coworker": " Billing\\nClerk "}', "Done", {"support", "Billing Clerk"}),
        ('{"coworker": "nobody"}', "\nError executing tool. coworker mentioned not found", {"support"}),
        ('{"coworker": ["billing"]}', "Done", {"support"}),
        ("__REDACTED__", "Done", {"support"}),
        (None, None, {"support"}),
    ],
)
def test_a_coworker_is_invoked_only_where_one_is_named_and_found(rig, arguments, result, invoked):
    root = agent()
    asking = tool(root, "Ask question to coworker", arguments, {"gen_ai.tool.call.result": result})
    metrics = rig.send(request(asking, root)).wait().metrics
    assert metrics.by("agent_invocations_total", "agent_id") == dict.fromkeys(invoked, 1)
    assert metrics.by("agent_tool_calls_total", "agent_id") == {"support": 1}


@pytest.mark.parametrize(
    ("scope", "retried", "outcome", "status"),
    [
        ("gen_ai", False, "error", "failed"),
        ("gen_ai", True, "partial", "completed"),
        ("app", False, "partial", "completed"),
    ],
)
def test_a_failed_last_call_under_an_agent_span_without_error(rig, scope, retried, outcome, status):
    root = agent()
    calls = [chat(root, None, error="400", at=(1, 2)), *[chat(root, at=(3, 4))] * retried]
    rig.send(request(*calls, root, scope=scope)).wait()
    assert (rig.metrics.outcomes, rig.only()["status"]) == ({("support", outcome): 1}, status)


@pytest.mark.parametrize("lone_first", [True, False])
@pytest.mark.parametrize("seen_by_framework", [None, (0, 100)])
def test_a_twin_in_another_trace_has_the_counts_that_the_framework_missed(rig, seen_by_framework, lone_first):
    root = agent()
    both = [request(root, chat(root, seen_by_framework, at=(1, 5)), scope="framework"), request(chat(at=(2, 4)))]
    metrics = rig.send(*(reversed(both) if lone_first else both)).wait(20).metrics
    assert (metrics.calls, metrics.cost, metrics.outcomes) == (1, approx(CHAT_USD), {("support", "success"): 1})


@pytest.mark.parametrize(
    ("model", "attrs", "usd_per_million"),
    [
        ("openai:gpt-4o-mini", {}, 0.15),
        ("llama-3.3-70b-versatile", {"gen_ai.provider.name": "openai", "server.address": "api.groq.com"}, 0.59),
        ("gpt-4o-mini", {"gen_ai.provider.name": "openai", "server.address": "gateway.example.com"}, 0.15),
        (f"global.anthropic.{SONNET}-20250929-v1:0", {"gen_ai.system": "aws", "gen_ai.response.model": SONNET}, 3),
        (f"us.anthropic.{SONNET}-20250929-v1:0", {"gen_ai.response.model": SONNET}, 3.3),
    ],
)
def test_the_seller_sets_the_price(rig, model, attrs, usd_per_million):
    assert only_call(rig, chat(None, (1000, 0), attrs, model)).cost == approx(usd_per_million / 1000)


def test_unknown_is_no_models_name(rig):
    metrics = only_call(rig, chat(attrs={"gen_ai.response.model": "unknown"}))
    assert metrics.by("agent_llm_calls_total", "model") == {"gpt-4o-mini": 1}


def test_the_users_own_keys_and_span_names(new_rig):
    rig = new_rig(
        attributes={"session_id": "app.chat", "input_tokens": ["app.read"], "user_id": "metadata.customer"},
        span_names={"handle ticket": "agent", "ask": "model"},
    )
    root = span("handle ticket", attrs={"agent_id": "support", "app.chat": "s-1", "metadata": '{"customer": "u-1"}'})
    rig.send(request(span("ask", root, {"model": "gpt-4o-mini", "app.read": 1000, "tokens": 100}), root)).wait()
    assert rig.metrics.by("agent_cost_usd_total", "agent_id") == {"support": approx(CHAT_USD)}
    assert (rig.only()["session_id"], rig.only()["user_id"]) == ("s-1", "u-1")
