"""Runs that wait for a person."""

import os

import pytest

import outrider
from tests.control.operating import Hanging, audited, connected, resume, steps_of, stop
from tests.sdk import agents_of_frameworks as frameworks
from tests.sdk.clients import needs
from tests.sdk.model_server import new_tag
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS
from tests.support import spans
from tests.support.programs import eventually


def ask(name, timeout=None):
    with outrider.agent(name):
        try:
            return outrider.wait_for_human({"refund": 120}, timeout=timeout)
        except TimeoutError:
            return "timed out"


async def ask_async(name):
    async with outrider.agent(name):
        return await outrider.wait_for_human_async({"refund": 120})


def found(sidecar, name, status):
    [listed] = eventually(lambda: sidecar.listed(q=name, status=status))
    return bytes.fromhex(listed["id"])


def assert_outcome(sidecar, name, outcome):
    assert eventually(lambda: sidecar.metrics.by("agent_invocations_total", "outcome", agent_id=name)) == {outcome: 1}


@pytest.mark.parametrize("asking", [ask, ask_async])
def test_a_wait_shows_its_material_until_resume_brings_the_note(shared_sidecar, launch, asking):
    job = launch(shared_sidecar).start(asking, name := new_tag())
    trace_id = found(shared_sidecar, name, "waiting")
    [wait] = steps_of(shared_sidecar.show(trace_id), "wait")
    assert "120" in str(wait["input"])

    answer = shared_sidecar.cli("resume", trace_id.hex()[:12], "--note", "pay half ✓")

    assert (answer.returncode, answer.stdout) == (0, "success (shop): Every target accepted.\n")
    assert job.result(PATIENCE_SECONDS) == "pay half ✓"
    assert resume(shared_sidecar, trace_id)[0] == "no_target"
    assert steps_of(shared_sidecar.when(trace_id, "completed"), "wait")[0]["output"] == "pay half ✓"
    assert_outcome(shared_sidecar, name, "success")
    assert [result.split()[0] for _, result in audited(shared_sidecar, trace_id.hex())] == ["success", "no_target"]


def test_a_wait_can_be_stopped_or_time_out_and_neither_is_an_error(shared_sidecar, launch):
    app, stopped, timed = launch(shared_sidecar), new_tag(), new_tag()
    job = app.start(ask, stopped)
    trace_id = found(shared_sidecar, stopped, "waiting")

    assert app.run(ask, timed, timeout=0.3) == "timed out"
    assert stop(shared_sidecar, trace_id) == ("success", ["shop"])

    stop_of(job)
    assert resume(shared_sidecar, trace_id)[0] == "no_target"
    shared_sidecar.when(trace_id, "stopped")
    assert resume(shared_sidecar, found(shared_sidecar, timed, "completed")) == ("no_target", [])
    assert_outcome(shared_sidecar, stopped, "stopped")
    assert_outcome(shared_sidecar, timed, "success")


def test_only_a_waiting_run_can_be_resumed(shared_sidecar, launch, model):
    run = Hanging.start(launch(shared_sidecar), model).listed(shared_sidecar)

    assert resume(shared_sidecar, run.id)[0] == resume(shared_sidecar, os.urandom(16))[0] == "no_target"

    run.assert_finishes()


def test_a_wait_outlives_the_sidecar_but_not_its_own_process(sidecar, launch):
    app, doomed = launch(sidecar), launch(sidecar, "doomed")
    job, _ = app.start(ask, "patient"), doomed.start(ask, "lost")
    patient, lost = (found(sidecar, name, "waiting") for name in ("patient", "lost"))
    doomed.process.kill()

    sidecar.kill().start()

    eventually(lambda: connected(sidecar, app)["open_trajectories"])
    assert sidecar.show(patient)["status"] == "waiting"
    assert resume(sidecar, patient, "go on") == ("success", ["shop"])
    assert job.result(PATIENCE_SECONDS) == "go on"
    assert resume(sidecar, lost) == ("send_failed", ["doomed"])


_graphs = {}


def run_graph(url, thread, answer=None):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import Command, interrupt

    if not _graphs:
        model = frameworks.chat_model(url)
        graph = StateGraph(dict).add_node("ask", lambda state: {"answer": interrupt("May I?")})
        graph.add_node("draft", lambda state: {"draft": model.invoke("Write it.").content}).add_edge("draft", "ask")
        _graphs["approval"] = graph.set_entry_point("draft").compile(InMemorySaver(), name="approval")
    given = Command(resume=answer) if answer else {}
    return _graphs["approval"].invoke(given, {"configurable": {"thread_id": thread}}).get("answer")


@needs("langgraph", "langchain_openai", "openinference.instrumentation.langchain")
def test_a_langgraph_interrupt_waits_until_its_thread_resumes_or_is_stopped(sidecar, launch, model):
    app, threads = launch(sidecar), ("thread-resumed", "thread-stopped")
    assert [app.run(run_graph, model.url, thread) for thread in threads] == [None, None]
    resumed, stopped = (found(sidecar, thread, "waiting") for thread in threads)
    assert resume(sidecar, resumed) == ("send_failed", ["shop"])

    assert app.run(run_graph, model.url, threads[0], "yes") == "yes"

    sidecar.when(resumed, "completed")
    assert sidecar.show(stopped)["status"] == "waiting"
    assert stop(sidecar, stopped)[0] == "success"
    sidecar.when(stopped, "stopped")
    assert "error" not in sidecar.metrics.by("agent_invocations_total", "outcome")


def test_an_interrupt_as_openinference_reports_it_waits_without_the_sdk_too(rig):
    graph = spans.span("approval", attrs={"openinference.span.kind": "CHAIN"})
    ask = spans.span("ask", graph, {"openinference.span.kind": "CHAIN"}, exception="langgraph.errors.GraphInterrupt")
    ask.status.code = 1  # OK

    assert rig.send(spans.request(spans.chat(graph), ask, graph)).wait(30).only()["status"] == "waiting"
