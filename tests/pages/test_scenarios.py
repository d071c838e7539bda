"""The sample agents, as real processes, seen through nginx under a sub-path."""

import pytest
from playwright.sync_api import expect

from tests.pages.browser import button, node, open_step, scenario, shows

pytestmark = [pytest.mark.xdist_group("pages-scenarios"), pytest.mark.timeout(900)]


@pytest.fixture
def watch(page, visit, shared_sidecar, behind_nginx, cleanup):
    def start(name, then="", to_the_end=True, role="operator"):
        process, path = cleanup.enter_context(scenario(shared_sidecar, name))
        visit(path + then, role, base=behind_nginx)
        if to_the_end:
            expect(page.locator(".card").first).to_have_attribute("data-tone", "completed")
            expect(page.locator(":is(li, .card)[data-tone=running]")).to_have_count(0)
        return process

    return start


def test_retrieval_shows_scores_and_the_road_not_taken(page, watch):
    watch("workshop-advisor")
    chunks = open_step(page, "retrieval").locator(".chunk")
    shows(chunks.filter(has_text="tyres-1"), "0.83", "cited")
    expect(chunks.filter(has_text="racks-1")).not_to_contain_text("cited")
    expect(node(page, "rewrite_query")).to_have_attribute("data-tone", "not visited")
    expect(page.locator(".edge[data-to=rewrite_query]")).to_have_attribute("data-taken", "0")
    expect(page.locator(".edge[data-to=draft]")).to_have_attribute("data-taken", "1")


def test_what_the_image_showed_reaches_the_query(page, watch):
    watch("display-reader")
    shows(open_step(page, "model").locator("[data-part=Answer]"), "E07")
    shows(open_step(page, "retrieval").locator("[data-part=Query]"), "display error E07 sensor")


def test_the_mcp_tool_really_answered(page, watch):
    watch("sales-reporter")
    shows(open_step(page, "tool"), '"branch": "north"', "48210")


def test_each_round_of_a_loop_has_its_own_arguments_and_prompt_delta(page, watch):
    watch("returns-desk")
    shows(node(page, "use_tool"), "×3")  # noqa: RUF001
    shows(open_step(page, "tool", 1).locator("[data-part=Arguments]"), '"price": 129')
    shows(open_step(page, "tool", 2), '"amount": 135.5', "use_tool[3]/")
    call = open_step(page, "model", 2)
    shows(call.locator("[data-part='Prompt delta']"), "as in this agent's previous call", "work_out_refund")
    expect(call).not_to_contain_text("came buckled")
    button(page, "Show the whole prompt").click()
    shows(call, "came buckled", "find_order", "work_out_refund")


def test_several_agents_fold_and_have_subtotals(page, watch):
    watch("fleet-planner")
    experts = page.locator(".card", has_text="-expert")
    expect(experts).to_have_count(3)
    page.locator(".fold", has_text="+1").click()
    expect(experts).to_have_count(4)
    shows(page.get_by_role("row").filter(has_text="order-expert"), "$0.00")
    node(page, "summarise").click()
    shows(page.locator("[data-part='State before']"), "They sold 22 last week.", "Fitting takes 3 days")


def test_the_second_retrieval_has_a_new_query_and_replay_asks_nothing(page, watch):
    watch("manual-searcher")
    shows(page.locator(".state"), "completed")
    asked = []
    page.on("request", lambda request: asked.append(request.url))
    shows(open_step(page, "retrieval", 0), "Why does my bike scream")
    shows(open_step(page, "retrieval", 1), "disc brake squeal oily pads", "brakes-3")
    page.get_by_label("Replay cursor").press("Home")
    expect(node(page, "retrieve")).to_have_attribute("data-tone", "not visited")
    button(page, "Play replay").press("Enter")
    expect(node(page, "draft")).to_have_attribute("data-tone", "completed")
    assert [url for url in asked if "/api/" in url] == []


def test_a_note_resumes_a_real_wait(page, watch):
    process = watch("warranty-desk", to_the_end=False)
    shows(page.locator(".hand-over"), "B-1877", "840 is above the limit of 500")
    page.get_by_label("Note for the agent").fill("Approved as goodwill")
    button(page, "Resume run").click()
    assert process.wait(60) == 0
    shows(open_step(page, "wait").locator("[data-part=Reply]"), "Approved as goodwill")
    button(page, "Events").click()
    shows(page.locator(".detail"), "run.waiting", "run.resumed", "human_reply", "edge.traversed")


def test_a_failed_tool_is_red_though_its_node_completed_and_a_viewer_only_looks(page, watch):
    watch("parcel-tracer", to_the_end=False, role="viewer")
    shows(page.locator(".hand-over"), "all 2 attempts timed out")
    expect(page.locator("li[data-kind=tool][data-tone=failed]")).to_have_count(2)
    expect(node(page, "ask_carrier")).to_have_attribute("title", "ask_carrier: completed, 2 runs, with a failure")
    for name in ("Resume run", "Stop run parcel-tracer"):
        expect(button(page, name)).to_be_disabled()
        assert "viewer" in button(page, name).get_attribute("title")


def test_a_stop_link_stops_a_real_process_by_keyboard(page, watch, shared_sidecar):
    process = watch("stock-checker", "/stop", to_the_end=False)
    shows(page.get_by_role("dialog"), "stock-checker", "running transaction")
    expect(page.get_by_label("Stop key")).to_be_focused()
    page.keyboard.type("wrong\n")
    shows(page.locator(".notices"), "The key is wrong")
    # The steps go on coming, live and through nginx.
    tools = page.locator("li[data-kind=tool] .step")
    calls = page.locator(".run > .facts dd").nth(1)
    expect(tools.first).to_be_visible()
    expect(calls).not_to_have_text(calls.inner_text())
    assert process.poll() is None

    button(page, "Stop run stock-checker").press("Enter")
    expect(page.get_by_label("Stop key")).to_be_focused()
    page.keyboard.type(shared_sidecar.secret("stop_key"))
    button(page, "Reveal the key").press("Enter")
    expect(page.get_by_label("Stop key")).to_have_attribute("type", "text")
    page.get_by_label("Stop key").press("Enter")
    shows(page.locator(".notices"), "The stop was accepted.")
    assert process.wait(60) == 0
    shows(page.locator(".state"), "stopped")
