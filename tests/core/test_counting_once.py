"""Usage that is repeated, doubled or resent."""

from itertools import permutations

import pytest
from pytest import approx

from tests.support.spans import CHAT_USD, agent, chat, request, run, span, tool

CACHED = {"gen_ai.usage.cache_read.input_tokens": 800}
CACHED_USD = 0.00015


def every_order(new_rig, *requests):
    for order in permutations(requests):
        rig = new_rig()
        for one in order:
            rig.send(one).wait(1)
        yield rig.wait()


def test_an_agent_span_that_repeats_its_childrens_usage(new_rig):
    root = agent(attrs={"gen_ai.usage.input_tokens": 300, "gen_ai.usage.output_tokens": 30})
    cycles = [span("cycle", root), span("cycle", root)]
    calls = chat(cycles[0], (100, 10)), chat(cycles[1], (200, 20))
    for rig in every_order(new_rig, request(root), request(*cycles), *map(request, calls)):
        assert (rig.metrics.tokens, rig.metrics.calls) == ((300, 30), 2)
        assert rig.metrics.by("agent_llm_calls_total", "agent_id") == {"support": 2}


def test_an_agent_span_that_reports_a_lifetime_total(rig):
    for served in range(1, 11):
        root = agent(attrs={"gen_ai.usage.input_tokens": served * 100_000})
        rig.send(request(chat(root, (100_000, 0)), root))
    assert rig.wait().metrics.tokens == (1_000_000, 0)


@pytest.mark.parametrize("cache_is_known_by", ["inner", "outer"])
def test_two_instrumentors_one_inside_the_other(new_rig, cache_is_known_by):
    root, no_cache = agent(), {"gen_ai.usage.cache_read.input_tokens": 0}
    outer = chat(root, attrs=CACHED if cache_is_known_by == "outer" else no_cache, at=(1, 5))
    between = span("POST", outer, at=(1.5, 4.5))
    inner = chat(between, attrs=CACHED if cache_is_known_by == "inner" else no_cache, at=(2, 4))
    for rig in every_order(new_rig, request(root), request(outer, scope="framework"), request(between), request(inner)):
        assert (rig.metrics.calls, rig.metrics.cost) == (1, approx(CACHED_USD))
        assert [(step["kind"], step["cost_usd"]) for step in rig.steps(root.trace_id)] == [("model", CACHED_USD)]


def test_nested_embeddings_with_one_operation_name(rig):
    marks = {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 28}
    outer = span("embed", attrs=marks | {"gen_ai.request.model": "text-embedding-3-small"})
    rig.send(request(span("embed", outer, marks), outer)).wait()
    assert (rig.metrics.tokens, rig.metrics.calls, rig.metrics.cost) == ((28, 0), 1, approx(28 * 0.02e-6))


def test_a_wrapper_around_a_failed_attempt_and_its_retry(new_rig):
    root = agent()
    outer = chat(root, at=(1, 9))
    attempts = chat(outer, None, at=(2, 3), error="429"), chat(outer, at=(4, 8))
    for rig in every_order(new_rig, request(root), request(outer, scope="framework"), *map(request, attempts)):
        assert rig.metrics.by("agent_llm_calls_total", "status") == {"ok": 1, "error": 1}
        assert rig.metrics.cost == approx(CHAT_USD)


def test_a_wrapper_that_sums_several_calls(new_rig):
    root = agent()
    outer = chat(root, (2000, 200), at=(1, 9))
    for rig in every_order(
        new_rig, request(root, outer), request(chat(outer, at=(2, 3))), request(chat(outer, at=(4, 8)))
    ):
        assert (rig.metrics.calls, rig.metrics.tokens) == (2, (2000, 200))


def test_three_records_of_one_call(new_rig):
    root = agent()
    sibling, outer = chat(root, at=(1, 9)), chat(root, at=(2, 8))
    records = request(root, sibling, scope="a"), request(outer, scope="b"), request(chat(outer, at=(3, 7)), scope="c")
    for rig in every_order(new_rig, *records):
        assert (rig.metrics.calls, rig.only()["llm_calls"], rig.metrics.cost) == (1, 1, approx(CHAT_USD))


def test_a_twin_that_comes_after_the_run_closed(rig):
    root = agent()
    outer = chat(root, at=(1, 5))
    rig.send(request(root, outer)).wait(100).send(request(chat(outer, at=(2, 4)), scope="late")).wait()
    assert (rig.metrics.calls, rig.only()["llm_calls"], rig.metrics.cost) == (1, 1, approx(CHAT_USD))


def test_calls_that_only_look_alike_all_count(rig):
    root, same_short_id = agent(), {"gen_ai.response.id": "c"}
    parallel = [chat(root, attrs=same_short_id, at=(1 + n / 10, 9 - n / 10)) for n in range(3)]
    in_turn = [chat(root, attrs={"gen_ai.response.id": "chatcmpl-repeated"}, at=(10 + n, 10.5 + n)) for n in range(2)]
    outer = chat(root, attrs={"gen_ai.response.id": "chatcmpl-outer"}, at=(20, 30))
    inside_a_stream = chat(outer, (5, 5), {"gen_ai.response.id": "chatcmpl-inner"}, at=(21, 22))
    rig.send(request(root, *parallel, *in_turn, outer, inside_a_stream))
    rig.send(request(chat(root, model="gpt-4o", at=(2, 3)), chat(root, (7, 7), at=(2, 3)), scope="other"))
    assert rig.wait().metrics.calls == 9


def test_a_tool_that_two_libraries_record(rig):
    root = agent()
    outer = tool(root, at=(1, 5))
    inner = tool(outer, at=(2, 4), attrs={"error.type": "tool_error"})
    rig.send(request(root, outer), request(inner, tool(outer, "other", at=(2, 3)), scope="mcp")).wait()
    assert rig.metrics.by("agent_tool_calls_total", "tool_name", "status") == {
        ("search", "error"): 1,
        ("other", "ok"): 1,
    }


def test_a_resend_counts_once_at_any_time(rig):
    spans = run(calls=2)
    for pause in (0, 1, 3, 10, 86_400):
        rig.send(request(*spans, *spans), *[request(*spans)] * 14).wait(pause)
    assert (rig.metrics.calls, rig.metrics.outcomes) == (2, {("support", "success"): 1})
    assert len(rig.endings) == 1


@pytest.mark.parametrize("gap", [0, 7, 30])
@pytest.mark.parametrize("lone_first", [True, False])
def test_one_call_in_two_traces(rig, lone_first, gap):
    root = agent()
    both = [request(root, chat(root, at=(1, 5)), scope="framework"), request(chat(at=(2, 4)), scope="client")]
    first, second = reversed(both) if lone_first else both
    rig.send(first).wait(gap).send(second).wait(20).send(*both).wait(20)
    assert (rig.metrics.calls, rig.metrics.cost) == (1, approx(CHAT_USD))
    assert (rig.only()["id"], rig.only()["llm_calls"]) == (root.trace_id.hex(), 1)
    if gap < 8 or not lone_first:
        assert rig.metrics.outcomes == {("support", "success"): 1}
        assert rig.metrics.by("agent_llm_calls_total", "agent_id") == {"support": 1}


def test_lone_calls_that_are_nobodys_twin(rig):
    root = agent()
    rig.send(request(root, chat(root, at=(1, 5)), scope="framework"))
    rig.send(request(chat(at=(2, 4)), scope="client", service="elsewhere"))
    rig.send(request(chat(at=(6, 7)), chat(at=(6, 7)), chat(None, (9, 9), at=(2, 4)), scope="client")).wait()
    assert rig.metrics.by("agent_llm_calls_total", "agent_id") == {"support": 1, "elsewhere": 1, "shop": 3}
    assert rig.metrics.outcomes[("shop", "success")] == 3


def test_parallel_identical_calls_each_take_one_twin(rig):
    root = agent()
    rig.send(request(*(chat(at=(2, 4 + n)) for n in range(4)), scope="client"))
    rig.send(request(root, *(chat(root, at=(1, 4.1 + n)) for n in range(3)), scope="framework")).wait()
    assert rig.metrics.by("agent_llm_calls_total", "agent_id") == {"support": 3, "shop": 1}


def test_another_outriders_summary_is_not_counted(rig):
    root = agent()
    summary = span("outrider.summary", root, {"outrider.cost_usd": 5.0, "gen_ai.usage.input_tokens": 9})
    rig.send(request(summary)).wait(700)
    assert rig.listed() == []
    assert rig.send(request(root, chat(root), summary)).wait().metrics.tokens == (1000, 100)


LLAMA_INDEX = "openinference.instrumentation.llama_index"


@pytest.mark.parametrize("tokens", [(1000, 100), None])
def test_a_streams_span_that_ends_before_its_request_is_sent(new_rig, tokens):
    root = agent()
    turns = span("turn", root), span("turn", root)
    early = [
        request(chat(turn, tokens, at=(at, at + 0.01)), scope=LLAMA_INDEX)
        for turn, at in zip(turns, (1, 5), strict=True)
    ]
    sent = [request(chat(turn, tokens, at=(at, at + 2))) for turn, at in zip(turns, (2, 6), strict=True)]
    for rig in every_order(new_rig, *early, *sent):
        assert rig.send(request(root, *turns)).wait().metrics.calls == 2
        assert rig.metrics.cost == approx(2 * CHAT_USD if tokens else 0)
        assert [step["duration_seconds"] for step in rig.steps(root.trace_id) if step["kind"] == "model"] == [2, 2]


@pytest.mark.parametrize(
    ("scope", "tokens", "at"),
    [("framework", (1000, 100), (1, 1.01)), (LLAMA_INDEX, (900, 90), (1, 1.01)), (LLAMA_INDEX, (1000, 100), (5, 5.01))],
    ids=["another library", "other usage", "afterwards"],
)
def test_a_short_span_beside_a_call_that_it_does_not_announce(rig, scope, tokens, at):
    root = agent()
    rig.send(request(chat(root, tokens, at=at), scope=scope)).send(request(chat(root, at=(2, 4)), root))
    assert rig.wait().metrics.calls == 2
