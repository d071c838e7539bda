import json

import pytest

from tests.demo.runs import Run, demo_program
from tests.support.programs import eventually

pytestmark = pytest.mark.xdist_group("demo")
INSTRUMENTOR = "openinference.instrumentation.langchain"


@pytest.fixture
def start(shared_sidecar, cleanup):
    def start(name, without=()):
        return Run(shared_sidecar, cleanup.enter_context(demo_program(shared_sidecar, "--once", name, without=without)))

    return start


@pytest.fixture(params=["sdk", "langgraph", "instrumented"])
def finish_on_each_engine(request, start):
    needed, without = {
        "sdk": ((), ("langgraph",)),
        "langgraph": (("langgraph",), (INSTRUMENTOR,)),
        "instrumented": (("langgraph", INSTRUMENTOR), ()),
    }[request.param]
    for module in needed:
        pytest.importorskip(module)

    def finish(name):
        run = start(name, without).ended()
        assert run.shown["name"] == name
        assert bool(run.visited("LangGraph")) == (request.param == "instrumented")
        return run

    return finish


def cited(retrieval):
    return [chunk["id"] for chunk in retrieval["documents"] if chunk["cited"]]


def calls(run):
    return [(tool["name"], tool["input"]) for tool in run.steps("tool")]


def test_retrieval_cites_the_chunks_that_the_answer_uses(start):
    run = start("workshop-advisor").ended()
    [search] = run.steps("retrieval")
    assert [(chunk["id"], chunk["score"], chunk["cited"]) for chunk in search["documents"]] == [
        ("tyres-1", 0.83, True), ("tyres-2", 0.67, True), ("racks-1", 0.33, False)
    ]  # fmt: skip
    assert run.answer.endswith("[tyres-1, tyres-2]") and run.counts == (1, 0)
    assert [node["name"] for node in run.steps("node")] == ["retrieve", "grade", "draft"]


def test_the_code_in_the_photo_reaches_the_classifier_and_the_search(start):
    run = start("display-reader").ended()
    reading, classifying, _ = run.steps("model")
    assert reading["input"][-1]["parts"] == [{"type": "image_url"}] and "E07" not in json.dumps(reading["input"])
    assert run.steps("node", "read_photo")[0]["output"] == {"error_code": "E07"}
    assert "E07" in json.dumps(classifying["input"][-1])
    [search] = run.steps("retrieval")
    assert (search["query"], cited(search), run.counts) == ("display error E07 sensor", ["motor-7"], (3, 0))


def test_the_report_has_the_mcp_servers_figures(start):
    run = start("sales-reporter").ended()
    assert calls(run) == [("weekly_sales", {"branch": "north"})]
    assert run.steps("tool")[0]["output"] == {"branch": "north", "bikes": 37, "revenue": 48210}
    assert (run.answer, run.counts) == ("The north branch sold 37 bikes for 48210.", (2, 1))


def test_each_round_of_the_tool_loop_has_its_own_call(finish_on_each_engine):
    run = finish_on_each_engine("returns-desk")
    assert calls(run) == [
        ("find_order", {"order_id": "B-2041"}),
        ("work_out_refund", {"price": 129, "shipping": 6.5}),
        ("pay_back", {"order_id": "B-2041", "amount": 135.5}),
    ]
    assert [(node["id"], node["output"]) for node in run.steps("node", "use_tool")] == [
        (tool["parent_id"], {"observation": tool["output"]}) for tool in run.steps("tool")
    ]
    assert run.visited("plan", "use_tool", "reply", "decline") == [*["plan", "use_tool"] * 3, "plan", "reply"]
    assert "135.50" in run.answer and run.counts == (4, 3)


def test_the_second_search_has_a_rewritten_query(finish_on_each_engine):
    run = finish_on_each_engine("manual-searcher")
    assert [(search["query"], cited(search)) for search in run.steps("retrieval")] == [
        ("Why does my bike scream when I slow down?", []),
        ("disc brake squeal oily pads", ["brakes-3"]),
    ]
    assert run.visited("retrieve", "rewrite_query", "draft") == ["retrieve", "rewrite_query", "retrieve", "draft"]
    assert run.counts == (2, 0)


def test_the_summary_gathers_what_each_expert_found(start):
    run = start("fleet-planner").ended()
    planner, *experts = (card for card in run.shown["transactions"] if card["kind"] == "agent")
    findings = {expert["name"]: expert["output"] for expert in experts}
    assert findings == {
        "order-expert": "The 12 cargo bikes are being built.",
        "handbook-expert": "The rack of a touring bike carries up to 25 kg.",
        "sales-expert": "They sold 22 last week.",
        "workshop-expert": "Fitting takes 3 days from Tuesday.",
    }
    assert run.steps("node", "summarise")[0]["input"]["findings"] == findings
    assert all(expert["parent_step_id"] == run.steps("node", expert["name"])[0]["id"] for expert in experts)
    assert sorted(call["agent_id"] for call in run.steps("model")) == sorted([*findings, *[planner["name"]] * 2])
    assert run.counts == (6, 3)


def resume(run, note):
    """Returns the hand-over material."""
    run.when("waiting").order("resume", "--note", note).ended()
    [wait] = run.steps("wait")
    assert wait["output"] == note and run.answer.endswith(note)
    return wait["input"]


def test_a_claim_waits_for_a_persons_note(start):
    run = start("warranty-desk")
    material = resume(run, "Approved, send a new frame.")
    assert (material["order"]["order_id"], material["reason"]) == ("B-1877", "840 is above the limit of 500")
    assert run.counts == (3, 1)


def test_time_outs_end_in_a_hand_over(start):
    run = start("parcel-tracer")
    material = resume(run, "It is at the depot.")
    assert material["observations"] == [{"error": "the carrier did not answer about P-5520"}] * 2
    assert calls(run) == [("track_parcel", {"parcel_id": "P-5520"})] * 2
    assert [tool["status"] for tool in run.steps("tool")] == ["failed"] * 2
    assert [node["status"] for node in run.steps("node", "ask_carrier")] == ["completed"] * 2
    assert run.counts == (3, 2)


def test_the_runaway_repeats_itself_until_it_is_stopped(start):
    run = start("stock-checker")
    run.until(lambda run: run.shown["tool_calls"] > 5)
    run.order("stop").ended("stopped")
    assert calls(run)[:5] == [("check_stock", {"part": "brake pads", "size": "M"})] * 5
    assert not run.visited("give_up") and "loop" in json.dumps(run.shown["anomalies"])


def test_the_agents_end_with_their_input(sidecar):
    with demo_program(sidecar, without=["langgraph"]) as process:
        eventually(lambda: sidecar.listed(status="waiting"), timeout=60)
        process.stdin.close()
        assert process.wait(60) == 0
