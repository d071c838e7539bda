"""The Outcomes page in Chromium."""

import json

import pytest
from playwright.sync_api import expect

from tests.outcomes.rig import evaluated, evaluation, exchange
from tests.pages.browser import button, shows
from tests.pages.conftest import browser, page, visit  # noqa: F401
from tests.support.programs import eventually
from tests.support.spans import request, run

pytestmark = [pytest.mark.xdist_group("pages"), pytest.mark.timeout(900)]
MARKUP = "<img src=x onerror=alert(1)>"


def test_the_weakest_come_first_export_and_lead_to_their_replay(page, visit, shared_sidecar):  # noqa: F811
    weak, middling = exchange(MARKUP, "No idea. " * 40, "weak-bot"), exchange("Is it far?", "Not very.")
    evaluated(middling[0], evaluation(score=0.5, explanation="Vague"))
    feedback = {"trajectory_id": weak[0].trace_id.hex(), "score": 0, "comment": MARKUP}
    shared_sidecar.client.post(f"{shared_sidecar.url}/api/feedback", json=feedback).raise_for_status()
    shared_sidecar.send(request(*weak, *middling, *exchange(), *run()))

    def all_are_scored():
        listed = shared_sidecar.get("/api/outcomes").json()["outcomes"]
        return len(listed) == 4 and sorted(one["score"] for one in listed if one["scores"]) == [0, 0.5, 1]

    eventually(all_are_scored, 60)  # the page reads once, and a record is listed before its scores are worked in

    visit("outcomes", "viewer")
    rows = page.locator("tbody tr")
    expect(rows).to_have_count(3)
    shows(rows.nth(0), "0.00", "weak-bot", MARKUP, "feedback (explicit)", "4 rules passed")
    shows(rows.nth(1), "0.50", "relevance (test)", "Vague")
    expect(page.locator("main img")).to_have_count(0)
    page.get_by_label("Order").select_option("newest")
    expect(rows).to_have_count(4)
    page.get_by_label("Highest score").select_option("0.25")
    expect(rows).to_have_count(1)

    with page.expect_download() as download:
        button(page, "Chat JSONL").click()
    assert json.loads(download.value.path().read_text())["messages"][0] == {"role": "user", "content": MARKUP}
    page.get_by_role("link", name="weak-bot").click()
    expect(page).to_have_url(f"{shared_sidecar.url}/trajectories/{weak[0].trace_id.hex()}")
