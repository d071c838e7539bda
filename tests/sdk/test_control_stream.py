"""Presence, starts, holds and budgets, and a sidecar that is absent, slow or restarting."""

import gc
import socket
import threading
import time
from contextlib import closing

import pytest
from opentelemetry import trace

import outrider
from outrider._internal.protocol.control_pb2 import Ack, Hold, Policy, StopOrder, ToSdk
from tests.sdk import clients
from tests.sdk.clients import as_agent, case
from tests.sdk.fake_sidecar import FakeSidecar, of_kind
from tests.sdk.model_answers import INPUT_TOKENS, TEXT
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import cut, stop_of
from tests.sdk.waiting import PATIENCE_SECONDS, until

_proceed = threading.Semaphore(0)


def proceed():
    _proceed.release()


def calling_repeatedly(client, url, text, name, calls):
    with outrider.agent(name) as run:
        for _ in range(calls):
            clients.call(client, url, text, False)
    return run.trajectory_id


def test_a_trace_is_reported_once_it_turns_out_to_be_agent_work_with_its_open_ancestors(app, sidecar):
    def program(name):
        tracer = trace.get_tracer("shop")
        with tracer.start_as_current_span("health check") as plain, tracer.start_as_current_span("SELECT"):
            time.sleep(0.05)
        attributes = {"gen_ai.agent.name": "hand-made", "gen_ai.input.messages": "x" * 5000, "turn": 3}
        with tracer.start_as_current_span("POST /tickets"), tracer.start_as_current_span(name, attributes=attributes):
            _proceed.acquire()
        return trace.format_trace_id(plain.get_span_context().trace_id)

    job = app.start(program, name := new_tag())
    agent = sidecar.start_of(name)

    request = sidecar.started[agent.trajectory_id][0]
    assert (request.name, request.id, request.scope) == ("POST /tickets", agent.parent, "shop")
    assert (agent.end_time, agent.resource["service.name"]) == (0, "shop")
    assert agent.attributes == {"gen_ai.agent.name": "hand-made", "turn": 3}
    assert sidecar.is_present(agent.trajectory_id)
    app.run(proceed)
    plain_trace = job.result(PATIENCE_SECONDS)
    until(lambda: not sidecar.is_present(agent.trajectory_id), "the leaving")
    assert plain_trace not in sidecar.ever_joined
    assert len(sidecar.finished(plain_trace)) == 2


def test_a_span_that_is_never_ended_does_not_keep_its_run_alive(app, sidecar):
    def program(name):
        span = trace.get_tracer("openinference.instrumentation.forgetful").start_span(name)
        _proceed.acquire()
        del span
        gc.collect()

    app.start(program, name := new_tag())
    trajectory_id = sidecar.start_of(name).trajectory_id
    assert sidecar.is_present(trajectory_id)

    app.run(proceed)

    until(lambda: not sidecar.is_present(trajectory_id), "the leaving")


def test_a_stop_for_an_unknown_trace_is_remembered(app, sidecar, model):
    def program(url, text, trajectory_id):
        caller = trace.SpanContext(int(trajectory_id, 16), 1, is_remote=True)
        with trace.use_span(trace.NonRecordingSpan(caller)):
            clients.plain(url, text)

    trajectory_id, tag = new_tag().rjust(32, "a"), new_tag()
    sidecar.broadcast(ToSdk(stops=[StopOrder(trace_id=bytes.fromhex(trajectory_id), reason="first"), StopOrder()]))
    assert sidecar.stop(trajectory_id, "second") == [Ack.NO_TARGET]

    assert stop_of(app.start(program, model.url, prompt(tag), trajectory_id)).reason == "first"

    assert model.requests(tag) == []
    assert 0 not in sidecar.acks


def test_a_held_agent_is_refused_on_entering_until_the_hold_ends(app, sidecar, model):
    def program():
        with outrider.agent("spender"):
            return "ran"

    sidecar.set_policy(Policy(holds=[Hold(agent="spender", reason="over budget", code="usd_per_hour")]))

    stop = stop_of(app.start(program))

    assert (stop.reason, stop.code) == ("over budget", "usd_per_hour")
    spans = sidecar.finished(stop.trajectory_id)
    assert [(span.kind, span.is_stopped) for span in spans] == [("message", True), ("invoke_agent", True)]
    sidecar.set_policy(Policy(holds=[Hold(agent="spender", seconds_left=0.001)]))
    time.sleep(0.002)
    assert app.run(program) == "ran"


def test_a_hold_on_the_default_agent_refuses_calls_outside_any_agent(app, sidecar, model):
    sidecar.set_policy(Policy(holds=[Hold(agent="batch", reason="held")], default_agent="batch"))
    tag = new_tag()

    assert stop_of(app.start(clients.plain, model.url, prompt(tag))).reason == "held"

    assert model.requests(tag) == []
    assert app.run(as_agent, clients.plain, model.url, prompt(tag)) == TEXT


@pytest.mark.parametrize("client", [case(clients.plain), case(clients.openai_async)])
def test_a_budgeted_run_makes_no_call_past_the_verdict(launch, own_sidecar, model, client):
    def judge(span):
        time.sleep(0.02)
        is_over = len(own_sidecar.checked) == 3
        return ToSdk(stops=[StopOrder(trace_id=bytes.fromhex(span.trajectory_id), code="usd_per_trajectory")] * is_over)

    own_sidecar.policy, own_sidecar.judge = Policy(budgeted_agents=["spender"]), judge
    app, tag = launch(own_sidecar.port), new_tag()
    app.run(outrider.init)
    app.run(calling_repeatedly, client, model.url, prompt(new_tag()), "unbudgeted", 2)

    stop = stop_of(app.start(calling_repeatedly, client, model.url, prompt(tag), "spender", 10))

    assert (stop.code, len(model.requests(tag))) == ("usd_per_trajectory", 3)
    assert own_sidecar.checked == of_kind(own_sidecar.finished(stop.trajectory_id), "chat")
    assert own_sidecar.checked[0].attributes["gen_ai.usage.input_tokens"] == INPUT_TOKENS


def test_a_missed_verdict_is_counted_once_and_not_waited_for_again_until_one_comes(launch, own_sidecar, model):
    own_sidecar.policy, own_sidecar.judge = Policy(every_agent_budgeted=True), lambda span: None
    app = launch(own_sidecar.port, patient=False)
    app.run(outrider.init)
    until(lambda: own_sidecar.streams, "the stream")
    own_sidecar.set_policy(own_sidecar.policy)

    app.run(calling_repeatedly, clients.plain, model.url, prompt(new_tag()), "bot", 6)

    until(lambda: len(own_sidecar.checked) == 6, "every check")
    assert own_sidecar.missed_verdicts == 1
    own_sidecar.broadcast(ToSdk(verdict=6))
    own_sidecar.set_policy(own_sidecar.policy)
    app.run(calling_repeatedly, clients.plain, model.url, prompt(new_tag()), "bot", 3)
    until(lambda: len(own_sidecar.checked) == 9, "every check")
    assert own_sidecar.missed_verdicts == 2


def test_a_new_process_waits_for_the_holds_before_its_first_call(launch, own_sidecar, model):
    def program(url, text):
        outrider.init()
        as_agent(clients.plain, url, text)

    own_sidecar.policy = Policy(holds=[Hold(agent="support-bot", reason="held")])
    own_sidecar.first_message_delay, tag = 0.4, new_tag()

    assert stop_of(launch(own_sidecar.port).start(program, model.url, prompt(tag))).reason == "held"
    assert model.requests(tag) == []


def test_with_no_sidecar_nothing_waits_and_each_trouble_is_told_once(launch, dead_port, model):
    def program(url, text):
        from outrider._internal.sidecar import link

        link.FIRST_MESSAGE_SECONDS = 10 * PATIENCE_SECONDS  # So the test fails if a refused connection is waited for.
        outrider.init()
        return [(as_agent(clients.plain, url, text), outrider.flush(10 * PATIENCE_SECONDS)) for _ in range(3)]

    app = launch(dead_port)

    assert app.run(program, model.url, prompt(new_tag())) == [(TEXT, False)] * 3

    app.close()
    assert app.process.returncode == 0
    assert [line.split(" to ")[0] for line in app.stderr.splitlines()] == [
        "Outrider: no control stream",
        "Outrider: cannot send spans",
    ]


def test_a_sidecar_that_accepts_and_never_answers_holds_up_neither_the_run_nor_the_exit(launch, model):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        app = launch(silent.getsockname()[1], patient=False)
        app.run(outrider.init)

        app.run(calling_repeatedly, clients.plain, model.url, prompt(tag := new_tag()), "bot", 100)

        app.close()
    assert (len(model.requests(tag)), app.process.returncode) == (100, 0)


def test_buffers_stay_bounded_while_the_sidecar_is_away(launch, dead_port):
    def program():
        from outrider._internal.sidecar import delivery
        from outrider._internal.state import sdk

        delivery.MAX_BACKLOG_BYTES = 2**20
        outrider.init()
        for _ in range(3000):
            outrider.agent("bot", input="x" * 2000).record()
        outrider.flush(PATIENCE_SECONDS)
        return sum(map(len, sdk.delivery._backlog)), len(sdk.runs._open), len(sdk.runs._changed)

    app = launch(dead_port)

    backlog_bytes, open_runs, unreported = app.run(program)

    assert 0 < backlog_bytes <= 2**20 and open_runs == unreported == 0
    assert app.stderr.count("dropping the oldest") == 1


def test_after_a_restart_open_runs_are_reported_again_and_nothing_is_lost(launch, own_sidecar, model):
    own_sidecar.policy = Policy(holds=[Hold(agent="spender", reason="held")])
    app, tag, meanwhile = launch(own_sidecar.port), new_tag(), new_tag()
    app.run(outrider.init)
    job = app.start(as_agent, clients.plain, model.url, prompt(tag, mode="hang"))
    trajectory_id = model.held(tag).trajectory_id
    own_sidecar.set_policy(own_sidecar.policy)

    own_sidecar.close()
    assert app.run(as_agent, clients.plain, model.url, prompt(meanwhile)) == TEXT
    assert stop_of(app.start(as_agent, clients.plain, model.url, prompt(meanwhile), name="spender")).reason == "held"

    with closing(FakeSidecar(own_sidecar.port)) as restarted:
        until(lambda: len(restarted.started[trajectory_id]) >= 2, "the starts")
        assert [span.kind for span in restarted.started[trajectory_id]] == ["invoke_agent", "chat"]
        assert restarted.is_present(trajectory_id)
        cut(restarted, model, tag)
        stop_of(job)
        assert len(restarted.finished(model.requests(meanwhile)[0].trajectory_id)) == 2
