"""The pages over spans that the tests make up, and over the corpus."""

import json
import os
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.control.operating import order
from tests.pages.browser import button, node, open_step, shows
from tests.support import corpus
from tests.support.programs import eventually
from tests.support.spans import agent, chat, request, run, tool

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.timeout(900)]
AXE = Path(__file__).parents[2] / "web/node_modules/axe-core/axe.min.js"
MARKUP = '=<img src="x" onerror="alert(1)">'


def store(sidecar, *spans, **more):
    eventually(lambda: sidecar.send(request(*spans, **more)).show(spans[0].trace_id))
    return f"trajectories/{spans[0].trace_id.hex()}"


def unfinished(sidecar, name, calls, **more):
    """Its root never comes, and so it stays active."""
    root = agent()
    return store(sidecar, agent(name, root, {"user.id": name}), *(chat(root) for _ in range(calls)), **more)


def test_the_active_list_is_frozen_sorted_and_filtered(page, visit, shared_sidecar):
    unfinished(shared_sidecar, "listed-small", 1)
    unfinished(shared_sidecar, "listed-big", 6, resource={"deployment.environment.name": "st/aging"})
    page.clock.install()
    visit("trajectories?q=listed-")
    names = page.locator(".lead th a")
    expect(names).to_have_text(["listed-big", "listed-small"])
    expect(page.get_by_text("Scopes: all")).to_be_visible()  # or the jump in time would cut its request off
    unfinished(shared_sidecar, "listed-huge", 15)
    page.clock.run_for(31_000)
    expect(names).to_have_count(2)
    button(page, "Follow").click()
    page.clock.run_for(10_500)
    expect(names).to_have_text(["listed-huge", "listed-big", "listed-small"])
    page.locator(".tile", has_text="heavy").click()
    expect(names).to_have_text(["listed-huge"])
    with page.expect_download() as download:
        button(page, "CSV").click()
    assert [line.split(",")[1] for line in download.value.path().read_text().splitlines()] == ["name", "listed-huge"]
    with page.context.expect_page() as popped:
        button(page, "Open in a new window").click()
    expect(popped.value.locator(".lead th a")).to_have_text(["listed-huge"])
    page.locator(".tile", has_text="all grades").click()
    page.get_by_text("Scopes: all").click()
    page.get_by_label("st/aging").click()
    expect(names).to_have_text(["listed-big"])


def test_history_shows_the_agent_that_a_link_asked_for_and_can_drop_it(page, visit, shared_sidecar):
    for name in ("linked-one", "linked-other"):
        store(shared_sidecar, *run(name))
    visit("history?q=linked-&agent_id=linked-one")
    names = page.locator("tbody td:first-child a")
    expect(names).to_have_text(["linked-one"])
    button(page, "linked-one").click()
    expect(names).to_have_count(2)


def test_the_chart_folds_gaps_crowds_and_depth(page, visit, shared_sidecar):
    chain = [agent("top", agent())]
    for depth in range(5):
        chain.append(agent(f"deep-{depth}", chain[-1], at=(3001 + depth, 3100)))
    crowd = [agent(f"later-{at}", chain[0], at=(3200 + at, 3200.5 + at)) for at in range(4)]
    visit(store(shared_sidecar, *chain, *crowd))
    expect(page.locator(".fold")).to_have_text(["+3 nested", "+2 sequential"])
    shows(page.locator(".card").first, "(not received)")
    shows(page.locator(".gap").last, "3 min 17 s later")
    button(page, "+3 nested").click()
    expect(page.locator(".card", has_text="deep-4")).to_be_visible()


def test_replay_hides_the_future_and_survives_a_restart(page, visit, new_sidecar):
    sidecar = new_sidecar(grafana={"url": "https://grafana.example.com/"}).start()
    root = agent(at=(0, 9))
    lookup = tool(root, "lookup", '{"id": 7}', {"gen_ai.tool.call.result": "found it"}, at=(3, 4))
    path = store(sidecar, root, chat(root, at=(1, 2)), lookup)
    sidecar.terminate().kill().start()
    visit(f"{path}?at=0", sidecar=sidecar)
    button(page, "Next completed node").click()
    expect(node(page, "gpt-4o-mini")).to_have_attribute("data-tone", "completed")
    expect(node(page, "lookup")).to_have_attribute("data-tone", "not visited")
    page.get_by_label("Replay cursor").press("ArrowRight")
    shows(page.locator(".evidence"), '"id": 7')
    expect(page.locator("main")).not_to_contain_text("found it")
    button(page, "Next completed node").click()
    shows(page.locator(".evidence"), "found it")
    page.get_by_label("Search this run").fill("FOUND")
    shows(page.locator(".detail"), "1 match ")
    link = page.get_by_role("link", name="Open in Explore").get_attribute("href")
    assert link.startswith("https://grafana.example.com/explore?") and root.trace_id.hex() in link


def test_an_unknown_id_a_lost_connection_and_an_expired_sign_in_say_so(page, visit, sidecar):
    visit("trajectories/" + "a" * 32, sidecar=sidecar)
    shows(page.get_by_role("alert"), "No trajectory has the id")
    root = agent()
    visit(store(sidecar, chat(root)), sidecar=sidecar)
    expect(page.locator("li[data-kind=model]")).to_have_count(1)
    sidecar.kill()
    shows(page.get_by_role("alert"), "connection to Outrider is lost")
    sidecar.start().send(request(chat(root)))
    expect(page.locator("li[data-kind=model]")).to_have_count(2)
    button(page, "Freeze").click()  # or a poll may find out first, and take the button away
    page.context.clear_cookies()
    button(page, "Refresh").click()
    shows(page.get_by_role("alert"), "sign-in has expired")


@pytest.mark.parametrize("place", ["calls?play=1", f"trajectories/{'a' * 32}?every=10"])
def test_a_page_that_follows_a_hanging_sidecar_says_so(page, visit, place):
    visit("holds")
    page.clock.install()
    page.route(re.compile(r"/api/(calls|trajectories/)"), lambda _: None)
    visit(place)
    shows(page.locator("main"), "Loading…")
    page.clock.run_for(41_000)  # the first update, and its time limit
    shows(page.get_by_role("alert"), "connection to Outrider is lost")


def test_a_form_that_is_sent_twice_acts_once(page, shared_sidecar):
    posted = []
    page.on("request", lambda sent: posted.extend([sent.url.rpartition("/")[2]] * (sent.method == "POST")))
    page.goto(f"{shared_sidecar.url}/calls")
    page.get_by_label("Viewer or operator token").fill(shared_sidecar.secret("viewer_token"))
    page.locator("form").evaluate("(form) => { form.requestSubmit(); form.requestSubmit() }")
    shows(page.locator("main"), "No model call is in flight")
    assert posted == ["sign-in"]


def test_a_sign_out_that_did_not_get_through_says_so(page, visit):
    visit("holds")
    page.route("**/sign-in", lambda route: route.fulfill(status=502))
    button(page, "Sign out").click()
    shows(page.get_by_role("alert"), "you are still signed in")
    page.reload()
    expect(button(page, "Sign out")).to_be_visible()


def test_a_twin_that_is_merged_while_a_long_run_loads_counts_once(page, visit, shared_sidecar):
    root = agent()
    outer = chat(root)
    inner = chat(outer)

    def merge_first(route):
        shared_sidecar.send(request(inner))
        eventually(lambda: inner.span_id.hex() in str(shared_sidecar.show(root.trace_id)))
        route.continue_()

    page.route("**/frame?after=0", merge_first)
    path = store(shared_sidecar, outer, *(tool(root) for _ in range(500)))
    eventually(lambda: shared_sidecar.show(root.trace_id)["steps"] == 501)
    visit(path)
    shows(page.locator(".player"), "1,004 events")
    expect(page.locator(".run > .facts dd").nth(1)).to_have_text("1")


def test_markup_stays_text(page, visit, shared_sidecar):
    root = agent(MARKUP, attrs={"user.id": MARKUP, "session.id": MARKUP})
    prompt = {"gen_ai.input.messages": json.dumps([{"role": MARKUP, "content": MARKUP}])}
    visit(store(shared_sidecar, root, chat(root, attrs=prompt), tool(root, MARKUP, MARKUP, error=MARKUP)))
    for kind in ("model", "tool"):
        shows(open_step(page, kind), MARKUP)
        expect(page.locator("img")).to_have_count(0)
    page.get_by_role("link", name=MARKUP).click()
    expect(page.get_by_role("heading", level=1)).to_have_text(f"Session {MARKUP}")
    expect(page.locator("tbody tr")).to_have_count(1)
    assert f"'{MARKUP[:5]}" in shared_sidecar.get("/api/trajectories", session_id=MARKUP, format="csv").text


def test_long_and_reversed_names_leave_the_pages_in_shape(page, visit, sidecar):
    name = "a\u202eb" + "W" * 200
    root, scope = agent(), {"resource": {"deployment.environment.name": name}}
    path = store(sidecar, agent(name, root, {"user.id": name, "session.id": name}), chat(root), **scope)
    store(sidecar, agent())
    order(sidecar, "holds", agent=name, reason=name)
    last_parts = {
        "trajectories": ".lead button",
        "history": "tbody td:last-child",
        "holds": "td button",
        path: ".card",
    }
    for place, last in last_parts.items():
        page.set_viewport_size({"width": 1366, "height": 800})
        visit(place, sidecar=sidecar)
        shows(page.locator("main"), "a<U+202E>bW", "Scope")
        expect(page.locator(last).first).to_be_in_viewport(ratio=0.99)
        page.set_viewport_size({"width": 390, "height": 800})
        expect(page.locator("html")).to_have_js_property("clientWidth", 390)
        assert page.locator("main").evaluate("(main) => main.scrollWidth - main.clientWidth") == 0, place


def test_a_failed_run_says_why_at_the_top(page, visit, shared_sidecar):
    root = agent(error="out of stock")
    visit(store(shared_sidecar, root, tool(root, error="a step's trouble")))
    expect(page.locator(".run > .notice")).to_have_text("out of stock")
    page.get_by_label("Replay cursor").press("Home")
    expect(page.locator(".run > .notice")).to_have_count(0)


def test_a_stop_link_is_idle_for_a_viewer_and_names_who_cannot_be_reached(page, visit, shared_sidecar):
    path = unfinished(shared_sidecar, "unreachable", 1, service="no-sdk-here")
    visit(f"{path}/stop", "viewer")
    shows(page.get_by_role("dialog"), "signed in as a viewer")
    expect(button(page, "Stop run")).to_be_disabled()
    page.keyboard.press("Escape")
    button(page, "Sign out").click()
    expect(button(page, "Sign in")).to_be_visible()
    visit(f"{path}/stop")
    page.get_by_label("Stop key").fill(shared_sidecar.secret("stop_key"))
    assert shared_sidecar.get(f"/api/{path}").json()["stop"] is None
    page.keyboard.press("Enter")
    shows(page.locator(".notices"), "No SDK is connected", "(no-sdk-here)")


def test_a_hold_is_placed_lifted_and_audited(page, visit):
    visit("holds")
    page.get_by_label("Name or id").fill("held-here")
    page.keyboard.press("Enter")
    button(page, "Lift").click()
    shows(page.locator("main"), "No agent or user is held", "unblock", "held-here")


@pytest.mark.parametrize("theme", ["light", "dark"])
def test_axe_finds_nothing_serious(page, visit, shared_sidecar, theme):
    if not AXE.exists():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("axe-core is missing: run npm install in web/")
    page.emulate_media(color_scheme=theme)
    active, spans = unfinished(shared_sidecar, "axe", 5), run("axe-done", 2)
    broken = tool(spans[-1], arguments='{"a": [1, "b"]}', error="no")
    done = store(shared_sidecar, *spans, broken)
    shared_sidecar.when(broken.trace_id, "completed")  # or its page changes while axe reads it
    places = {
        "trajectories": ".lead",
        "history": "tbody",
        "calls": ".panel",
        "holds": "form",
        f"{active}/stop": "dialog",
    }
    places |= {f"{done}?step={broken.span_id.hex()}": ".evidence", f"{done}?tab=events": ".detail tbody"}
    for place, drawn in places.items():
        visit(place)
        expect(page.locator(drawn).last).to_be_visible()
        page.evaluate(AXE.read_text())
        found = page.evaluate("axe.run({preload: false})")["violations"]
        serious = [(one["id"], one["nodes"][0]["html"]) for one in found if one["impact"] in ("serious", "critical")]
        assert serious == [], place


def test_every_case_of_the_corpus_draws(page, visit, sidecar):
    for case in corpus.CASES:
        sidecar.send(*corpus.requests(case), tenant=case.name)
    # Requests are saved in order, so the others are there once this one is.
    visit(store(sidecar, agent()), sidecar=sidecar)
    for case in corpus.CASES:
        listed = max(sidecar.listed(tenant=case.name), key=lambda one: one["steps"])
        visit(f"trajectories/{listed['id']}", sidecar=sidecar)
        shows(page.locator(".card").first, "step")
        figures = page.locator(".run > .facts dd").all_inner_texts()[1:3]
        tokens = listed["input_tokens"] + listed["output_tokens"]
        assert figures == [str(listed["llm_calls"]), f"{tokens:,}" if tokens else "?"], case.name
        assert not {"undefined", "NaN", "[object"} & set(page.locator("main").inner_text().split()), case.name


def test_odd_traces_draw_and_the_cursor_follows_the_mouse(page, visit, shared_sidecar):
    first = agent("first")
    second = agent("second", first)
    first.parent_span_id = second.span_id
    odd = ["[" * 900 + "]" * 900, "[" * 5000, '[{"role": {}, "parts": 5}, null, 1e999]', "[{'a': {1, 2}}]", b"\xff"]
    calls = [chat(second, attrs={"gen_ai.input.messages": one, "gen_ai.output.messages": one}) for one in odd]
    path = store(shared_sidecar, first, second, *calls, *(tool(second, arguments=one) for one in odd))
    visit(path)
    expect(page.locator(".card")).to_have_count(2)
    for index in range(len(odd)):
        for kind in ("model", "tool"):
            shows(open_step(page, kind, index), "span ")
    track = page.get_by_label("Replay cursor").bounding_box()
    page.mouse.move(track["x"] + track["width"] - 8, track["y"] + track["height"] / 2)
    page.mouse.down()
    page.mouse.move(track["x"], track["y"], steps=8)
    shows(page.locator(".player"), "0 / 24 events")
    expect(page.locator(".card")).to_have_count(0)
