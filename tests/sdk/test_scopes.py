"""What the scopes record, and waiting for a person."""

import asyncio
import dataclasses
import json

import pytest
from opentelemetry import trace

import outrider
from outrider._internal.protocol.control_pb2 import Ack
from outrider.testing import Operator
from tests.sdk import clients
from tests.sdk.fake_sidecar import of_kind
from tests.sdk.model_server import new_tag, prompt
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS, until


@pytest.fixture
def record(app, sidecar):
    """Runs a program that returns its trajectory's id, and gives its spans by name."""
    return lambda program, *args: {span.name: span for span in sidecar.finished(app.run(program, *args))}


def parsed(span, key):
    return json.loads(span.attributes[key])


def test_each_scope_records_what_the_sidecar_reads(record):
    def program():
        graph = {"triage": ["pay", "decline"]}
        with (
            outrider.workflow("refund", graph=graph, session_id="s-42", grade_bands=(3, 9)) as flow,
            outrider.agent("bot", user_id=7, version="2", input="Where is it?") as run,
        ):
            outrider.thought("It is late.").record()
            with outrider.tool("lookup", {"order": 1}) as call:
                call.set_output({"status": "late"})
            with outrider.retrieval("late orders") as search:
                search.add("faq-1", score=0.9, content="Refund them.", source="faq.md")
                search.add("faq-2", score=0.1)
                search.cite("faq-1")
            with outrider.llm_call("llama", provider="local", messages="Well?") as ask:
                ask.set_output("Refund.")
                ask.set_usage(10, 2, cache_read_tokens=0)
            run.set_output("Refunded.")
        return flow.trajectory_id

    spans = record(program)

    flow, agent, tool = spans["invoke_workflow refund"], spans["invoke_agent bot"], spans["execute_tool lookup"]
    assert parsed(flow, "outrider.graph") == {
        "nodes": ["triage", "pay", "decline"],
        "edges": [["triage", "pay"], ["triage", "decline"]],
    }
    assert (flow.attributes["gen_ai.workflow.name"], flow.attributes["outrider.grade.bands"]) == ("refund", "3,9")
    assert agent.parent == flow.id
    assert agent.attributes == {
        "gen_ai.operation.name": "invoke_agent",
        "gen_ai.agent.name": "bot",
        "gen_ai.agent.version": "2",
        "user.id": "7",
        "session.id": "s-42",
        "outrider.input": "Where is it?",
        "outrider.output": "Refunded.",
    }
    assert spans["thought"].attributes == {"outrider.step.kind": "thought", "outrider.output": "It is late."}
    assert parsed(tool, "gen_ai.tool.call.arguments") == {"order": 1}
    assert parsed(tool, "gen_ai.tool.call.result") == {"status": "late"}
    assert spans["retrieval"].attributes["gen_ai.retrieval.query.text"] == "late orders"
    assert parsed(spans["retrieval"], "gen_ai.retrieval.documents") == [
        {"id": "faq-1", "score": 0.9, "content": "Refund them.", "source": "faq.md", "cited": True},
        {"id": "faq-2", "score": 0.1, "content": None, "source": None, "cited": False},
    ]
    call = spans["chat llama"].attributes
    assert [call[f"gen_ai.usage.{key}"] for key in ("input_tokens", "output_tokens", "cache_read.input_tokens")] == [
        10,
        2,
        0,
    ]
    assert (call["gen_ai.agent.name"], call["gen_ai.provider.name"]) == ("bot", "local")


def test_decorators_record_arguments_and_results_sync_and_async(record):
    async def program():
        class Shop:
            @outrider.tool
            def lookup(self, order, verbose=False):
                return {"order": order}

        @outrider.retrieval()
        async def search(query, limit):
            return [{"id": "a", "score": 1, "text": "A"}, "B"]

        @outrider.agent("bot")
        async def answer(question):
            Shop().lookup(7, verbose=True)
            await search(question, 2)
            return outrider.current().trajectory_id

        return await answer("Where?")

    spans = record(program)

    assert spans["invoke_agent bot"].attributes["outrider.input"] == "Where?"
    assert parsed(spans["execute_tool lookup"], "gen_ai.tool.call.arguments") == {"order": 7, "verbose": True}
    assert parsed(spans["execute_tool lookup"], "gen_ai.tool.call.result") == {"order": 7}
    documents = parsed(spans["retrieval search"], "gen_ai.retrieval.documents")
    assert [(document["id"], document["content"]) for document in documents] == [("a", "A"), ("1", "B")]


def test_a_generators_scope_covers_its_steps_and_not_its_consumer(record):
    async def program():
        @outrider.agent
        def sync_stream():
            yield 1
            outrider.tool("inside-sync").record()
            yield 2
            outrider.tool("never").record()

        @outrider.agent
        async def async_stream():
            yield 1
            outrider.tool("inside-async").record()

        with outrider.workflow("outer") as flow:
            stream = sync_stream()
            next(stream)
            outrider.tool("between").record()
            assert next(stream) == 2
            stream.close()
            items = async_stream()
            assert await asyncio.ensure_future(anext(items)) == 1
            assert [item async for item in items] == []
        return flow.trajectory_id

    spans = record(program)

    names = {span.id: name for name, span in spans.items()}
    assert {name: names[span.parent] for name, span in spans.items() if span.kind == "execute_tool"} == {
        "execute_tool inside-sync": "invoke_agent sync_stream",
        "execute_tool inside-async": "invoke_agent async_stream",
        "execute_tool between": "invoke_workflow outer",
    }
    assert not any(span.is_error for span in spans.values())


def test_a_node_records_its_delta_path_and_edge_also_when_it_raises(record):
    def program():
        @dataclasses.dataclass
        class State:
            total: int
            paid: bool

        @outrider.node
        def pay(state):
            return {"total": state.total, "paid": True}

        state = {"notes": ["a"], "order": 7, "draft": "x"}
        with outrider.workflow("refund") as flow:
            try:
                with outrider.node("triage", state) as step:
                    pay(State(5, False))
                    state["notes"].append("b")
                    del state["draft"]
                    step.take_edge("decline")
                    raise KeyError("policy")
            except KeyError:
                return flow.trajectory_id

    spans = record(program)

    triage, pay = spans["triage"], spans["pay"]
    assert parsed(triage, "outrider.input") == {"notes": ["a"], "order": 7, "draft": "x"}
    assert parsed(triage, "outrider.output") == {"notes": ["a", "b"], "draft": None}
    assert triage.attributes["outrider.node.edge"] == "decline"
    assert (triage.is_error, triage.attributes["error.type"], list(triage.events)) == (True, "KeyError", ["exception"])
    assert (parsed(pay, "outrider.output"), pay.attributes["outrider.node.path"]) == ({"paid": True}, "triage/pay")


def test_values_that_resist_encoding_do_not_hurt_the_application(record):
    def program():
        class Hostile:
            def __str__(self):
                raise ValueError

        loop = []
        loop.append(loop)
        with outrider.agent("bot") as run:
            for name, value in {"loop": loop, "hostile": Hostile(), "nan": [float("nan")], "half": "\ud800"}.items():
                outrider.tool(name, value).record()
        return run.trajectory_id

    spans = record(program)

    assert [
        span.attributes["gen_ai.tool.call.arguments"] for span in of_kind(list(spans.values()), "execute_tool")
    ] == [
        '"[[...]]"',
        '"<Hostile>"',
        '"[nan]"',
        "?",
    ]


def test_llm_call_wraps_the_call_that_the_sdk_sees_and_the_context_is_left_as_it_was(app, sidecar, model):
    def program(url, text):
        with outrider.llm_call("gpt-4o") as call:
            clients.plain(url, text, stream=True)
            assert trace.get_current_span() is call.span
        return call.trajectory_id

    inner, outer = sidecar.finished(app.run(program, model.url, prompt(new_tag())))

    assert inner.parent == outer.id


def test_a_new_trajectory_leaves_a_stopped_one_behind(app):
    def program():
        with outrider.agent("dispatcher") as outer:
            Operator().stop(outer.trajectory_id)
            with outrider.agent("job", new_trajectory=True) as inner:
                outrider.raise_if_stopped()
                return outer.trajectory_id, inner.trajectory_id

    assert len(set(app.run(program))) == 2


def waiting_agent(name, timeout=None):
    with outrider.agent("bot"):
        return outrider.wait_for_human({"refund": "x" * 5000}, timeout=timeout, name=name)


async def waiting_agent_async(name, timeout=None):
    async with outrider.agent("bot"):
        return await outrider.wait_for_human_async({"refund": "x" * 5000}, timeout=timeout, name=name)


@pytest.mark.parametrize("agent", [waiting_agent, waiting_agent_async])
class TestWaitingForAPerson:
    def test_it_shows_the_material_and_returns_the_note(self, app, sidecar, agent):
        job = app.start(agent, name := new_tag())
        wait = sidecar.start_of(name)
        assert (wait.kind, parsed(wait, "outrider.input")) == ("wait", {"refund": "x" * 5000})

        assert sidecar.resume(wait.trajectory_id, "approved") == [Ack.ACCEPTED]

        assert job.result(PATIENCE_SECONDS) == "approved"
        assert of_kind(sidecar.finished(wait.trajectory_id), "wait")[0].attributes["outrider.output"] == "approved"
        assert sidecar.resume(wait.trajectory_id, "again") == [Ack.NO_TARGET]

    def test_it_can_be_stopped(self, app, sidecar, agent):
        job = app.start(agent, name := new_tag())

        sidecar.stop(sidecar.start_of(name).trajectory_id)

        assert of_kind(sidecar.finished(stop_of(job).trajectory_id), "wait")[0].is_stopped

    def test_a_timeout_is_no_error_of_the_wait(self, app, sidecar, agent):
        with pytest.raises(RuntimeError, match="TimeoutError: nobody resumed"):
            app.run(agent, name := new_tag(), 0.01)

        def look():
            return [span for spans in list(sidecar.exported.values()) for span in spans if span.name == name]

        [wait] = until(look, "the wait's span")
        assert wait.attributes["outrider.wait.timed_out"] and not wait.is_error


def test_content_can_be_kept_private(launch, own_sidecar, model):
    def program(url, text):
        outrider.init()
        with outrider.agent("bot", input="secret") as run, outrider.node("step", {"key": "secret"}):
            outrider.tool("lookup", "secret").record()
            with outrider.retrieval("secret") as search:
                search.add("a", content="secret")
            run.set_output(clients.plain(url, text + "secret"))
        return run.trajectory_id

    app = launch(own_sidecar.port, OUTRIDER_CAPTURE_CONTENT="false")
    spans = own_sidecar.finished(app.run(program, model.url, prompt(new_tag())))

    assert "secret" not in repr(spans) and "refund" not in repr(spans)
    assert of_kind(spans, "chat")[0].attributes["gen_ai.usage.input_tokens"] > 0


def test_scopes_do_no_harm_before_init(launch, own_sidecar):
    def program():
        with outrider.agent("bot") as run:
            return outrider.tool(lambda number: number + 1)(1), run.trajectory_id

    assert launch(own_sidecar.port).run(program) == (2, "0" * 32)


def test_the_test_kit_plays_the_operator_without_a_sidecar(launch, own_sidecar, model):
    def program(url, text):
        def handle(agent="bot", user="alice"):
            try:
                with outrider.agent(agent, user_id=user):
                    note = outrider.wait_for_human("May I?")
                    outrider.tool("pay").record()
                    clients.plain(url, text)
                    return note
            except outrider.Stopped as stop:
                return stop.reason
            except Exception as error:
                return type(error).__name__

        with Operator() as operator:
            operator.answer_waits("yes")
            operator.hold_agent("held", "on hold")
            operator.block_user("mallory")
            outcomes = [handle(), handle(agent="held"), handle(user="mallory")]
            operator.stop_at("pay", "too expensive")
            outcomes.append(handle())
        with Operator() as later:
            later.answer_waits("free again")
            return [*outcomes, handle(agent="held")], [span.name for span in operator.spans].count("Run stopped")

    outcomes, stop_messages = launch(own_sidecar.port).run(program, model.url, prompt(new_tag()))

    assert outcomes == ["yes", "on hold", "ConnectError", "too expensive", "free again"]
    assert stop_messages == 2
    assert not own_sidecar.streams and not own_sidecar.exported
