"""Owners, outcomes, status, grades and sessions, on a clock that the test moves."""

import os

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from outrider_core.assembly.run import Run
from tests.support.spans import CHAT_USD, agent, chat, request, run, span, tool


def owners(rig):
    return rig.metrics.by("agent_llm_calls_total", "agent_id")


def test_counters_wait_for_the_agent_span_and_the_list_does_not(rig):
    call, root = run()
    rig.send(request(call)).wait(50)
    assert (rig.only()["status"], rig.only()["cost_usd"], rig.metrics.calls) == ("running", CHAT_USD, 0)
    assert owners(rig.send(request(root)).wait(5)) == {"support": 1}


def test_after_a_minute_the_services_agent_owns_it(new_rig):
    rig = new_rig(services={"shop": {"agent": "configured"}})
    rig.send(request(run()[0]), request(run()[0], service="other")).wait(60)
    assert owners(rig) == {"configured": 1, "other": 1}


def test_a_gap_in_the_trace_falls_to_the_agent_that_was_at_work(rig):
    root = agent()
    assert owners(rig.send(request(root, chat(span("filtered out", root)))).wait(60)) == {"support": 1}
    assert rig.only()["status"] == "completed"


def test_the_root_never_arrives(rig):
    top = agent("triage", span("in another service"), at=(0, 3600))
    rig.send(request(chat(top), top)).wait(6)
    assert rig.metrics.outcomes == {("triage", "success"): 1}
    assert (rig.wait(30).only()["name"], rig.only()["status"]) == ("triage", "completed")
    assert rig.wait(700).metrics.total("agent_trajectories_total") == 1


@pytest.mark.parametrize("pause", [0, 10, 100])
@pytest.mark.parametrize("root_first", [True, False])
def test_a_sub_agent_in_a_second_process_does_not_replace_the_root(rig, pause, root_first):
    root = agent("triage", attrs={"session.id": "s-1"}, at=(100, 200))
    hop = span("POST", root, at=(110, 150))
    skewed = agent("billing", hop, {"session.id": "generated"}, at=(0, 40))
    both = [request(root, hop, service="front"), request(skewed, chat(skewed, at=(1, 2)), service="back")]
    first, second = both if root_first else reversed(both)
    trajectory = rig.send(first).wait(pause).send(second).wait().only()
    assert [trajectory[key] for key in ("name", "service", "session_id", "status")] == [
        "triage",
        "front",
        "s-1",
        "completed",
    ]
    assert rig.metrics.outcomes == {("triage", "success"): 1, ("billing", "success"): 1}
    assert rig.metrics.total("agent_trajectories_total") == 1


@pytest.mark.parametrize("make_root", [lambda: span("POST /chat"), agent])
def test_the_root_ends_first(rig, make_root):
    root = make_root()
    rig.send(request(root))
    for _ in range(24):
        assert rig.send(request(chat(root))).wait(3).only()["status"] == "running"
    assert rig.wait().only()["status"] == "completed"
    assert rig.send(request(chat(root))).wait(1).only()["status"] == "running"
    assert (rig.wait().only()["cost_usd"], rig.metrics.cost) == (approx(25 * CHAT_USD), approx(25 * CHAT_USD))
    assert rig.metrics.total("agent_invocations_total") == rig.metrics.total("agent_trajectories_total") == 1


def test_abandoned_after_ten_silent_minutes_unless_an_sdk_vouches(rig):
    call, root = run()
    rig.vouched.add(root.trace_id)
    assert rig.send(request(call)).wait(5000).only()["status"] == "running"
    rig.vouched.clear()
    assert rig.wait().only()["status"] == "abandoned"
    assert rig.send(request(root)).wait().only()["status"] == "completed"
    assert rig.metrics.total("agent_invocations_total") == 1


def test_not_abandoned_before_ten_minutes(rig):
    assert rig.send(request(run()[0])).wait(599).only()["status"] == "running"
    assert rig.wait(1).only()["status"] == "abandoned"


def test_plain_calls_under_a_remote_parent_end_with_their_request(rig):
    entry = span("POST /chat", span("upstream"), kind=2)
    assert rig.send(request(chat(entry), entry)).wait(30).only()["status"] == "completed"
    assert rig.metrics.outcomes == {("shop", "success"): 1}


def test_other_traces_are_ignored(rig):
    root = span("GET /", attrs={"model": "T", "tokens": 5, "tool": "hammer", "user.id": "u"})
    created = span("create_agent x", attrs={"gen_ai.operation.name": "create_agent", "gen_ai.agent.name": "x"})
    assert rig.send(request(root, span("SELECT", root, error="no"), created)).wait(700).listed() == []


def test_outcomes_belong_to_the_agent_whose_step_failed(rig):
    root = agent("triage")
    asking = tool(root, "ask", at=(1, 9))
    helper = agent("billing", asking, at=(2, 8))
    steps = chat(helper, model="gpt-4o", at=(3, 4)), tool(helper, error="no", at=(5, 6)), chat(root, at=(10, 11))
    rig.send(
        request(*steps, helper, asking, span("GET", root, error="404"), root), request(*run("third", error="boom"))
    )
    metrics = rig.wait().metrics
    assert metrics.outcomes == {("triage", "success"): 1, ("billing", "partial"): 1, ("third", "error"): 1}
    latency = metrics.by("agent_response_latency_seconds_sum", "agent_id", "model")
    assert (latency["billing", "gpt-4o"], latency["triage", "gpt-4o-mini"]) == (6, 3600)
    assert [(one["status"], one["anomalies"]) for one in rig.listed(agent_id="third")] == [("failed", ["failed"])]


@pytest.mark.parametrize(
    "attrs",
    [
        {"error.type": "tool_error"},
        {"gen_ai.tool.status": "error"},
        {"gen_ai.tool.call.result": '{"content": [], "isError": true}'},
        {"gen_ai.tool.call.result": {"isError": True}},
        {"output.value": "CallToolResult(content=[], isError=True)"},
    ],
)
def test_a_failed_tool_that_looks_successful(rig, attrs):
    root = agent()
    fine = tool(root, "fine", attrs={"gen_ai.tool.call.result": '{"isError": false, "error": true}'})
    rig.send(request(tool(root, attrs=attrs), fine, root)).wait()
    assert rig.metrics.by("agent_tool_calls_total", "tool_name", "status") == {
        ("search", "error"): 1,
        ("fine", "ok"): 1,
    }
    assert (rig.metrics.outcomes, rig.only()["status"]) == ({("support", "partial"): 1}, "completed")


def interrupted(exception, session="thread-1"):
    root = agent(attrs={"session.id": session}, exception=exception, at=(0, 10))
    return request(chat(root, at=(1, 2)), tool(root, exception=exception, at=(3, 4)), root)


@pytest.mark.parametrize(
    ("exception", "status"),
    [
        ("langgraph.errors.GraphInterrupt", "waiting"),
        ("NodeInterrupt", "waiting"),
        ("langgraph.errors.ParentCommand", "completed"),
    ],
)
def test_control_flow_is_no_error(rig, exception, status):
    assert rig.send(interrupted(exception)).wait(3600).only()["status"] == status
    assert rig.metrics.outcomes == {("support", "success"): 1}
    assert rig.metrics.by("agent_tool_calls_total", "status") == {"ok": 1}


def test_an_interrupt_ends_when_its_thread_is_resumed_or_a_day_passes(rig):
    rig.send(interrupted("GraphInterrupt"), interrupted("GraphInterrupt", "thread-2")).wait(100).restart()
    root = agent(attrs={"session.id": "thread-1"}, at=(500, 600))
    rig.send(request(root, chat(root, at=(501, 502)))).wait()
    assert [one["session_id"] for one in rig.listed() if one["status"] == "waiting"] == ["thread-2"]
    assert {one["status"] for one in rig.wait(86_400).listed()} == {"completed"}


@pytest.mark.parametrize(
    ("calls", "grade"), [(0, "unknown"), (1, "light"), (4, "light"), (5, "middle"), (14, "middle"), (15, "heavy")]
)
def test_grades(rig, calls, grade):
    assert rig.send(request(*run(calls=calls))).save().only()["grade"] == grade
    assert {key[1]: count for key, count in rig.assembler.active.items() if count} == {grade: 1}
    assert rig.wait().metrics.by("agent_trajectories_total", "grade", "status") == {(grade, "completed"): 1}


def test_bands_come_from_the_sdk_and_else_from_the_settings(new_rig):
    rig = new_rig(grades={"middle": 2, "heavy": 9})
    rig.send(request(*run("configured", 3)), request(*run("own", 3, {"outrider.grade.bands": "1,3"}))).wait()
    assert {one["name"]: one["grade"] for one in rig.listed()} == {"configured": "middle", "own": "heavy"}


def test_a_grade_never_falls(rig):
    root = agent()
    outer = chat(root, at=(1, 9))
    between = span("POST", outer, at=(2, 8))
    assert (
        rig.send(request(*(chat(root) for _ in range(3)), outer, chat(between, at=(3, 7)))).save().only()["grade"]
        == "middle"
    )
    trajectory = rig.send(request(between, root)).wait().only()
    assert (trajectory["llm_calls"], trajectory["grade"]) == (4, "middle")


def test_sessions_count_anew_after_thirty_idle_minutes(rig):
    for start, sessions in ((0, 1), (1500, 1), (3000, 1), (5000, 2)):
        root = agent(attrs={"session.id": "s"}, at=(start, start + 10))
        rig.send(request(root, chat(root, at=(start, start + 1)))).wait().restart()
        assert rig.metrics.total("agent_sessions_total") == sessions
    assert rig.send(request(*run()), request(*run())).wait().metrics.total("agent_sessions_total") == 4


def test_scopes_are_kept_apart(rig):
    same_session = {"session.id": "s"}
    rig.send(request(*run(attrs=same_session), resource={"deployment.environment.name": "prod"}), tenant="a")
    rig.send(request(*run(attrs=same_session), resource={"deployment.environment": "staging"})).wait()
    for name in ("agent_sessions_total", "agent_llm_calls_total"):
        assert rig.metrics.by(name, "environment", "tenant") == {("prod", "a"): 1, ("staging", ""): 1}


@pytest.mark.parametrize(
    ("arguments", "loops"),
    [("aaaaa", True), ("baaaaab", True), ("aaaa", False), ("aaabaa", False), ([None] * 6, False)],
)
def test_loops(rig, arguments, loops):
    root = agent()
    rig.send(*reversed([request(tool(root, arguments=given, at=(n, n + 1))) for n, given in enumerate(arguments)]))
    assert rig.save().only()["anomalies"] == ["loop"] * loops


def judged(rig, name="support", seconds=10, tokens=1000, session=None):
    root = agent(name, attrs={"session.id": session}, at=(0, seconds))
    return root.trace_id, request(root, chat(root, (tokens, 0), at=(0, 1)))


def anomalies_of(rig, **unusual):
    trace_id, sent = judged(rig, **unusual)
    return rig.send(sent).wait(6).show(trace_id)["anomalies"]


def test_baselines_judge_from_fifty_samples_on_and_survive_a_restart(rig):
    rig.send(*(judged(rig)[1] for _ in range(49))).wait(6)
    assert anomalies_of(rig, seconds=11, tokens=2000) == []
    rig.send(*(judged(rig)[1] for _ in range(150))).wait(6).restart()
    assert anomalies_of(rig) == anomalies_of(rig, name="another", seconds=500, tokens=50_000) == []
    assert anomalies_of(rig, seconds=500) == ["slow"]
    assert anomalies_of(rig, tokens=1500) == ["costly"]
    assert [anomalies_of(rig, session="long") for _ in range(4)] == [[], [], [], ["session_tokens"]]
    assert rig.metrics.by("agent_anomalies_total", "reason") == {"slow": 1, "costly": 1, "session_tokens": 1}


@pytest.mark.timeout(60)
def test_a_deep_chain_and_a_cycle(rig):
    chain = [agent()]
    for _ in range(10_000):
        chain.append(span("layer", chain[-1]))
    rig.send(request(*(chat(link) for link in chain[::10]), *reversed(chain)))
    one = span("a", span("placeholder"))
    other = span("b", one)
    one.parent_span_id = other.span_id
    rig.send(request(one, other, chat(other))).wait(700)
    assert owners(rig) == {"support": 1001, "shop": 1}
    assert len(rig.steps(one.trace_id)) == 1


def test_odd_spans_still_count(rig):
    root = agent("nul\0 and \n")
    timeless, backwards, valueless = chat(root), chat(root, at=(9, 3)), chat(root)
    timeless.start_time_unix_nano = timeless.end_time_unix_nano = 0
    valueless.attributes.insert(0, valueless.attributes[0].__class__(key="no value"))
    root.end_time_unix_nano, root.parent_span_id = 2**64 - 1, bytes(8)
    sent = request(timeless, backwards, valueless, root, span("NOT-UTF8", root)).replace(b"NOT-UTF8", b"\xff" * 8)
    assert rig.send(sent).wait().metrics.tokens == (3000, 300)
    assert rig.only()["status"] == "completed"


@settings(max_examples=60, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.data())
def test_order_batching_resending_and_restarts_never_change_totals(new_rig, data):
    spans, parents, expected = [agent("a0")], [], {}
    parents.append((spans[0], "a0"))
    for number in range(data.draw(st.integers(1, 12))):
        parent, owner = data.draw(st.sampled_from(parents))
        kind = data.draw(st.sampled_from(["call", "doubled", "agent", "tool", "plain"]))
        if kind in ("call", "doubled"):
            spans.append(chat(parent, (1000 + number, 1), {"gen_ai.response.id": os.urandom(8).hex()}))
            spans += [chat(spans[-1], (1000 + number, 1))] * (kind == "doubled")
            expected[owner] = expected.get(owner, 0) + 1000 + number
        else:
            name = f"a{number + 1}"
            spans.append({"agent": agent(name, parent), "tool": tool(parent, name), "plain": span(name, parent)}[kind])
            parents.append((spans[-1], name if kind == "agent" else owner))
    rig = new_rig()
    sent = data.draw(st.permutations(spans + data.draw(st.lists(st.sampled_from(spans), max_size=5))))
    while sent:
        size = data.draw(st.integers(1, len(sent)))
        rig.send(request(*sent[:size])).now += 0.2
        sent = sent[size:]
        if data.draw(st.booleans()):
            rig.save()
    rig.save().restart()
    assert rig.wait().metrics.by("agent_tokens_consumed_sum", "agent_id", direction="input") == expected
    assert rig.only()["input_tokens"] == sum(expected.values())
    assert rig.metrics.total("agent_invocations_total") == sum(one.name.startswith("invoke") for one in spans)


def test_spans_that_keep_coming_do_not_put_off_an_invocations_totals(rig):
    call, root = run()
    rig.send(request(call, root))
    for _ in range(3):
        rig.wait(3).send(request(span("clean up", root)))
    assert (rig.metrics.outcomes, rig.metrics.cost) == ({("support", "success"): 1}, CHAT_USD)


def test_nor_does_a_root_that_comes_just_before_they_are_due(rig):
    root = span("POST /chat")
    helper = agent("support", root)
    rig.send(request(chat(helper), helper)).wait(4).send(request(root)).wait(3)
    assert (rig.metrics.outcomes, rig.metrics.cost) == ({("support", "success"): 1}, CHAT_USD)


def test_nor_do_they_keep_a_call_without_an_agent_waiting_past_a_minute(rig):
    root = span("POST /chat")
    rig.send(request(chat(root), root))
    for _ in range(15):
        rig.wait(4).send(request(span("poll", root)))
    assert rig.metrics.cost == CHAT_USD


def test_a_long_run_that_is_resent_in_pieces_is_read_back_once(rig, monkeypatch):
    spans, loaded, load = run(calls=1000), [], rig.writer.load
    pieces = [request(*spans[at : at + 50]) for at in range(0, len(spans), 50)]
    rig.send(*pieces).wait()
    monkeypatch.setattr(rig.writer, "load", lambda trace_ids: loaded.extend(trace_ids) or load(trace_ids))
    assert rig.send(*pieces).wait().metrics.calls == 1000
    assert (len(loaded), rig.assembler.runs, rig.only()["status"]) == (1, {}, "completed")


def test_tenants_that_have_gone_quiet_leave_nothing_in_the_gauge(rig):
    for number in range(20):
        rig.send(request(*run()), tenant=str(number))
    assert (len(rig.save().assembler.active), len(rig.wait().assembler.active)) == (20, 0)


@pytest.mark.parametrize("fact", ["response_id", "tool_call_id", "tool_arguments", "tool_result"])
def test_any_fact_may_be_configured_to_come_from_metadata(new_rig, fact):
    rig, root, attrs = new_rig(attributes={fact: "metadata.own"}), agent(), {"metadata": '{"own": "error"}'}
    rig.send(request(chat(root, attrs=attrs), tool(root, attrs=attrs))).save().restart()
    assert rig.send(request(root)).wait().metrics.cost == CHAT_USD


@pytest.mark.parametrize("root_comes", [True, False])
@pytest.mark.parametrize("method", ["add", "summarize", "settle"])
def test_a_fault_in_one_trajectory_costs_no_other(rig, monkeypatch, method, root_comes):
    before, bad, after, faults, sound = run(), run("bad"), run(), [], getattr(Run, method)

    def faulty(self, *arguments):
        result = sound(self, *arguments)
        if self.id == bad[0].trace_id:
            raise KeyError
        return result

    monkeypatch.setattr(Run, method, faulty)
    rig.assembler.on_fault = faults.append
    rig.send(request(*before, *bad[: 1 + root_comes], *after)).wait(700)
    assert faults == [f"trace {bad[0].trace_id.hex()}"]
    assert (rig.assembler.runs, rig.assembler.sealed, rig.assembler.active) == ({}, {}, {})
    rig.restart()
    assert (rig.metrics.outcomes, rig.assembler.runs) == ({("support", "success"): 2}, {})


def test_a_graph_that_resumes_with_nothing_but_nodes_ends_the_wait(rig):
    assert rig.send(interrupted("GraphInterrupt")).wait().only()["status"] == "waiting"
    node = span("approve", attrs={"openinference.span.kind": "CHAIN", "session.id": "thread-1"}, at=(500, 501))
    assert rig.send(request(node)).wait().only()["status"] == "completed"


def test_a_missing_key_and_a_missing_value_do_not_shift_the_spans_between(rig):
    first, between, last = chat(), chat(tokens=(7, 7)), chat()
    first.attributes.add(key="no value")
    last.attributes.add().value.string_value = "no key"
    assert rig.send(request(first, between, last)).wait().metrics.tokens == (2007, 207)
