"""The built plugin in Chromium, on Grafana's real packages, under a sub-path, in front of a real sidecar."""

import json
import re
import socket
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from tests.control.operating import Hanging
from tests.pages.browser import button, scenario, shows
from tests.pages.test_pages import MARKUP, store, unfinished
from tests.plugin.grafana import ID, SUB_PATH
from tests.support.programs import eventually
from tests.support.spans import agent, chat, request, tool

pytestmark = [pytest.mark.xdist_group("plugin"), pytest.mark.timeout(900)]
both_versions = pytest.mark.parametrize("version", ["oldest", "newest"])
NO_LONG_TIMERS = "{ const set = setTimeout; setTimeout = (...given) => (given[1] >= 4000 ? 0 : set(...given)) }"


def dashboard(variables="", **options):
    return "/d/test?panels=" + quote(json.dumps([{"title": "Panel", "options": options}])) + variables


def go(page, path):
    """As Grafana's menu does, without loading the page anew."""
    page.evaluate("(path) => runtime.locationService.push(path)", path)


def in_environment(name):
    return {"resource": {"deployment.environment.name": name}}


@both_versions
def test_an_editor_stops_a_real_agent_from_the_panel(page, visit, version, shared_sidecar, launch, model):
    hanging = Hanging.start(launch(shared_sidecar), model).listed(shared_sidecar)
    visit(dashboard(mode="calls"))
    page.locator(f'a[href^="{SUB_PATH}/a/{ID}/trajectories/{hanging.id.hex()}?step="]').click()
    assert page.evaluate("seen.react")[:2] == {"oldest": "18", "newest": "19"}[version]
    page.get_by_role("button", name="Stop run").click()
    page.get_by_label("Stop key").press_sequentially(shared_sidecar.secret("stop_key"))
    page.keyboard.press("Enter")
    hanging.assert_cut()
    shows(page.locator(".outrider"), "The stop was accepted.", "Stop ordered by édith via Grafana")
    assert page.evaluate("seen.keys") == [], "typing reached Grafana's shortcuts"
    page.get_by_role("link", name="Holds and audit").click()
    shows(page.locator("tr", has_text=hanging.id.hex()), "édith via Grafana", "stop", "success")


@both_versions
def test_a_viewer_reads_and_cannot_stop(page, visit, grafana, shared_sidecar, launch, model):
    hanging = Hanging.start(launch(shared_sidecar), model).listed(shared_sidecar)
    visit(f"trajectories/{hanging.id.hex()}/stop", "vera")
    shows(page.get_by_role("dialog"), "support-bot", "Only an Editor or an Admin")
    expect(page.get_by_label("Stop key")).to_be_disabled()
    assert {method for method, _, _ in grafana.forwarded} == {"GET"}
    hanging.assert_finishes()


def test_an_editor_resumes_holds_and_lifts(page, visit, shared_sidecar):
    with scenario(shared_sidecar, "warranty-desk") as (process, path):
        visit(path)
        button(page, "Resume run").click()
        assert process.wait(60) == 0
    for name in ("staging", "production"):
        unfinished(shared_sidecar, f"held-{name}", 1, **in_environment(name))
    go(page, f"/a/{ID}/holds?scopes=staging/")
    page.get_by_label("Name or id").fill("spammer")
    button(page, "Hold").click()
    held = page.locator("tr", has=button(page, "Lift")).filter(has_text="spammer")
    expect(held.locator("td").nth(1)).to_have_text("staging")
    go(page, f"/a/{ID}/holds?scopes=production/")
    expect(held).to_have_count(0)
    page.go_back()
    held.get_by_role("button").click()
    eventually(lambda: "spammer" not in shared_sidecar.get("/api/holds").text)


@pytest.mark.parametrize("streams", ["pass", "buffer", "refuse"])
def test_a_run_unfolds_by_stream_or_else_by_polling(page, visit, grafana, shared_sidecar, streams):
    grafana.streams, root, asked = streams, agent(), []
    page.on("request", lambda sent: asked.extend(re.findall(r"/(frames?\?\w+)", sent.url)))
    if streams == "pass":
        page.add_init_script(NO_LONG_TIMERS)  # or a stalled machine passes for a proxy that buffers
    visit(store(shared_sidecar, chat(root)))
    eventually(lambda: page.wait_for_timeout(50) or "frames?after" in asked, 60)
    for name in ("first_tool", "second_tool"):
        shared_sidecar.send(request(tool(root, name)))
        shows(page.locator(".steps"), name)
        expect(page.get_by_role("alert")).to_have_count(0)
    # React's strict mode mounts the page twice, and nothing waits for the first one's request.
    assert (asked[0], asked.count("frame?whole")) == ("frame?whole", 2)
    following = [one for one in asked if one != "frame?whole"]
    assert following[:2] == (["frames?after"] if streams == "pass" else ["frames?after", "frame?after"])
    shared_sidecar.send(request(root))


@both_versions
def test_history_follows_the_time_range_and_keeps_its_state_in_the_address(page, visit, version, shared_sidecar):
    root = agent(f"dated-{version}", at=(0, 9))
    path = store(shared_sidecar, root, chat(root, at=(1, 2)), **in_environment(version))
    began = root.start_time_unix_nano // 10**6
    visit(f"history?q=dated-&scopes={version}/&from={began - 60_000}&to={began + 20_000}&timezone=Asia/Kolkata")
    row = page.locator("tbody tr")
    shows(row, f"dated-{version}", "05:30:0")
    page.get_by_label("Move time range backwards").click()
    shows(page.locator(".empty"), "No trajectory in this time range")
    page.get_by_label("Zoom out time range").click()
    row.get_by_role("link").click()
    page.wait_for_url(re.compile(rf"{SUB_PATH}/a/{ID}/{path}\?scopes={version}%2F&from=.+&to=.+&timezone=Asia"))
    explore = page.get_by_role("link", name="Open in Explore").get_attribute("href")
    assert explore.startswith(f"{SUB_PATH}/explore?") and root.trace_id.hex() in explore
    page.get_by_label("Replay cursor").press("Home")
    page.wait_for_url("**at=0**")
    page.reload()
    expect(page.get_by_label("Replay cursor")).to_have_value("0")
    go(page, f"/a/{ID}/history?from=nonsense&to=now-x&timezone=Mars&scopes=%25")
    expect(page.get_by_text("Last 24 hours")).to_be_visible()
    go(page, "/elsewhere")
    expect(page.locator(".outrider")).to_have_count(0)


def test_a_viewer_reads_and_exports_the_outcomes_of_the_time_range(page, visit, shared_sidecar):
    root = agent("judged", at=(0, 9))
    store(shared_sidecar, root, chat(root, at=(1, 2)))
    eventually(lambda: shared_sidecar.get("/api/outcomes", agent_id="judged").json()["outcomes"])
    began = root.start_time_unix_nano // 10**6
    visit(f"outcomes?order=newest&agent_id=judged&from={began - 1000}&to={began + 10_000}", "vera")
    shows(page.locator("tbody tr"), "judged")
    with page.expect_download() as download:
        button(page, "CSV").click()
    assert root.trace_id.hex() in download.value.path().read_text()
    page.get_by_test_id("data-testid TimePicker Open Button").click()
    page.get_by_text("Last 5 minutes").click()
    shows(page.locator(".empty"), "No outcome matches")


@both_versions
def test_the_orbits_count_by_grade_within_the_chosen_scopes(page, visit, version, shared_sidecar):
    here, there = f"orbit,{version}", f"beyond-{version}"
    for name, calls, environment in ((MARKUP, 1, here), ("o-light", 2, here), ("o-heavy", 15, there)):
        unfinished(shared_sidecar, name, calls, **in_environment(environment))
    visit(dashboard(f"&var-environment={here}&var-tenant=$__all"))
    counts, bodies = page.locator(".grade"), page.locator(".orbit a")
    expect(counts).to_have_text(["heavy 0", "middle 0", "light 2", "unknown 0"])
    expect(page.locator("a.grade")).to_have_text(["light 2"])
    shows(page.locator(".orbit"), f"{MARKUP}: running, 1 model call")
    go(page, dashboard("&var-environment=unheard-of"))
    shows(page.locator(".empty"), "no trajectory in the chosen environment")
    go(page, dashboard(scopes=[quote(here) + "/", there + "/"], seconds=1))
    expect(bodies).to_have_count(3)
    unfinished(shared_sidecar, "o-middle", 5, **in_environment(there))
    page.get_by_role("link", name="o-middle: running").click()
    expect(page.locator("h1")).to_have_text("o-middle")
    page.go_back()
    page.get_by_role("link", name="heavy 1").click()
    expect(page.locator(".lead th a")).to_have_text(["o-heavy"])
    expect(page.get_by_text("Scopes: 2")).to_be_visible()


def test_an_option_that_was_cleared_has_its_default(page, visit, shared_sidecar):
    unfinished(shared_sidecar, "by-default", 1, **in_environment("cleared"))
    visit(dashboard("&var-environment=cleared", **dict.fromkeys(("scopes", "environment", "tenant", "seconds"))))
    expect(page.locator("a.grade")).to_have_text(["light 1"])


@both_versions
def test_the_panels_editor_offers_the_sidecars_scopes(page, visit, shared_sidecar):
    unfinished(shared_sidecar, "offered", 1, **in_environment("a/b"))
    visit(dashboard())
    expect(page.locator(".orbit")).to_be_visible()
    offered = page.evaluate("""() => {
        // Grafana fills this registry at its start.
        data.standardEditorsRegistry.setInit(() => ["radio", "multi-select", "text", "number"].map((id) => ({ id })));
        const builder = new data.PanelOptionsEditorBuilder();
        seen.panel.getPanelOptionsSupplier()(builder, {});
        return builder.getItems().find(({ path }) => path === "scopes").settings.getOptions();
    }""")
    assert {"value": "a%2Fb/", "label": "a/b"} in offered


@both_versions
def test_a_trace_links_to_its_trajectory(page, visit, shared_sidecar):
    root = agent("traced")
    root.trace_id = b"\0" + root.trace_id[1:]
    store(shared_sidecar, root, chat(root))
    visit("/explore")
    expect(page.get_by_text("Another part of Grafana")).to_be_visible()
    from_header, from_toolbar, from_logs = page.evaluate(
        """(id) => {
            const [link] = seen.app.addedLinkConfigs ?? seen.app.extensionConfigs;
            const traceFrames = [data.toDataFrame({ fields: [{ name: "traceID", values: [id] }] })];
            return [{ traceID: id }, { data: { traceFrames } }, { data: { traceFrames: [] } }].map(link.configure);
        }""",
        root.trace_id.hex().lstrip("0"),
    )
    assert (from_toolbar, from_logs) == (from_header, None)
    go(page, from_header["path"])
    expect(page.locator("h1")).to_have_text("traced")


@both_versions
def test_the_theme_gets_in_and_no_other_style_gets_in_or_out(page, visit, grafana):
    visit("holds")
    heading, pages = page.locator("h1"), page.locator(".outrider")
    expect(heading).to_be_visible()
    page.add_style_tag(content="h1, .bar { display: none !important } body { letter-spacing: 9px }")
    page.evaluate("document.body.insertAdjacentHTML('afterbegin', '<i class=outrider id=outside></i>')")
    expect(heading).to_be_visible()
    expect(page.locator("nav")).to_have_css("letter-spacing", "normal")
    expect(page.locator("#outside")).to_have_css("display", "inline")
    for mode in ("light", "dark"):
        canvas = page.evaluate(
            "(mode) => (seen.setTheme(mode), data.createTheme({colors: {mode}}).colors.background.canvas)", mode
        )
        expect(pages.last).to_have_css("background-color", "rgb({}, {}, {})".format(*bytes.fromhex(canvas[1:])))
        expect(pages.last).to_have_css("color-scheme", mode)


@both_versions
def test_an_admin_is_led_from_no_settings_to_a_working_connection(page, visit, grafana, shared_sidecar):
    def save(*verdict, **fields):
        for label, value in fields.items():
            field = page.locator(f"#outrider-{label}")
            if field.is_disabled():
                field.locator("xpath=ancestor::*[.//button][1]").get_by_role("button", name="Reset").click()
            field.fill(value)
        button(page, "Save and test").click()
        shows(page.locator("form"), *verdict)

    viewer, operator = grafana.secure_json_data.values()
    grafana.enabled, grafana.json_data, grafana.secure_json_data = False, {}, {}
    visit(dashboard(), "admin")
    page.get_by_role("link", name="Open the configuration").click()
    save("Nothing was saved", "must look like http://outrider:4380", url="outrider:4380")
    save("The viewer token is required", url=f"http://{shared_sidecar.http}")
    save("is not Outrider's web port", viewerToken="wrong")
    save("refused the plugin's viewer token", url=f" {shared_sidecar.url}/ ")
    save("field holds the operator token", viewerToken=operator)
    save("for reading only", viewerToken=f"{viewer} ")
    save("refused the plugin's operator token", operatorToken="wrong")
    save("field holds the viewer token", operatorToken=viewer)
    save("accepts both tokens", operatorToken=operator)
    page.route("**/settings", lambda route: route.abort() if route.request.method == "GET" else route.continue_())
    save("Saved, but not tested")
    page.unroute("**/settings")
    assert operator not in page.content() + json.dumps(grafana.json_data)
    page.get_by_role("link", name="Open Outrider").click()
    expect(page.locator(".tiles")).to_be_visible()


def test_each_fault_says_what_to_do_on_a_page_and_in_the_panel(page, visit, grafana, shared_sidecar):
    def both_say(*words):
        for path in (f"/a/{ID}/calls", dashboard()):
            go(page, "/elsewhere")
            expect(page.get_by_text("Another part of Grafana")).to_be_visible()
            go(page, path)
            shows(page.locator("body"), *words)
        grafana.connect(shared_sidecar)

    visit("holds", "vera")
    shows(page.locator("body"), "Audit log")
    grafana.json_data = {}
    both_say("not set up yet", "address and its viewer token", "Ask a Grafana admin")
    grafana.json_data["url"] += "/"
    both_say("no user, query or slash at the end")
    grafana.secure_json_data["viewerToken"] = "wrong"
    both_say("refused the plugin's viewer token", "OUTRIDER_VIEWER_TOKEN", "Configuration page")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = grafana.json_data["url"] = f"http://127.0.0.1:{deaf.getsockname()[1]}"
        both_say(f"Grafana cannot reach Outrider at {address}", "Check that it is running")


def test_an_order_with_a_wrong_or_no_operator_token_says_so(page, visit, grafana):
    for token, words in (("wrong", "refused the plugin's operator token"), ("", "has no operator token")):
        grafana.secure_json_data["operatorToken"] = token
        visit("holds")
        page.get_by_label("Name or id").fill("anyone")
        button(page, "Hold").press("Enter")
        shows(page.locator(".notices"), words, "Configuration page")
        expect(page.get_by_label("Name or id")).to_have_value("anyone")


def test_a_session_that_grafana_wants_renewed_is_renewed(page, visit, grafana):
    grafana.session_needs_renewal = True
    visit("")
    expect(page.locator(".tiles")).to_be_visible()
