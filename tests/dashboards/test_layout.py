"""What the dashboards hold, where their links lead, and how a user adds to them."""

import json
import re
from itertools import product
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest

from outrider_core import catalogue
from outrider_dashboards.queries import increase
from tests.alerts.promtool import check_query, selector
from tests.dashboards.grafana import DASHBOARDS, ODD, PUBLIC_URL, interpolate, panels

each_dashboard = pytest.mark.parametrize("dashboard", DASHBOARDS)


@each_dashboard
def test_panels_are_described_and_follow_the_variables(dashboard):
    sources = {
        f"${{{one['name']}}}" for one in DASHBOARDS[dashboard]["templating"]["list"] if one["type"] == "datasource"
    }
    for title, panel in panels(dashboard).items():
        defaults = panel["fieldConfig"]["defaults"]
        assert panel["description"] and defaults["unit"] and defaults["thresholds"]["steps"], title
        assert {one["datasource"]["uid"] for one in (panel, *panel["targets"])} <= sources, title
        assert [target["refId"] for target in panel["targets"]] == list("ABC"[: len(panel["targets"])]), title


@each_dashboard
def test_panels_tile_the_grid_with_ids_and_titles_of_their_own(dashboard):
    everything = DASHBOARDS[dashboard]["panels"]
    places = [panel["gridPos"] for panel in everything]
    cells = [
        cell for at in places for cell in product(range(at["y"], at["y"] + at["h"]), range(at["x"], at["x"] + at["w"]))
    ]
    assert sorted(cells) == list(product(range(len(cells) // 24), range(24)))
    assert len({panel["id"] for panel in everything}) == len(everything)
    assert len(panels(dashboard)) == sum(panel["type"] != "row" for panel in everything)


def test_every_metric_is_on_a_dashboard():
    named = set(re.findall(r"(\w+?)(?:_sum|_count|_bucket)?\{", json.dumps(DASHBOARDS)))
    assert {name for name in named if name.startswith(("agent_", "outrider_"))} == set(catalogue.CATALOGUE)


def test_the_overview_reads_from_cards_to_graphs_to_sessions():
    in_order = sorted(panels("overview").values(), key=lambda panel: panel["gridPos"]["y"])
    assert [panel["type"] for panel in in_order] == ["stat"] * 8 + ["timeseries"] * 3 + ["table"]
    assert DASHBOARDS["overview"]["graphTooltip"] == 1  # the shared crosshair


@pytest.mark.parametrize("grade", ["light", "middle", "heavy", "unknown"])
def test_a_grade_links_to_its_list(grade):
    card = panels("overview")[grade.title()]
    assert f"grade=~`{grade}`" in card["targets"][0]["expr"]
    assert [link["url"] for link in card["fieldConfig"]["defaults"]["links"]] == [
        f"{PUBLIC_URL}/trajectories?grade={grade}"
    ]


def test_a_session_links_to_its_trace_its_view_and_its_stop():
    of_id = panels("overview")["Recent anomalous sessions"]["fieldConfig"]["overrides"][0]
    chosen = {"__value.raw": "0a" * 16, "tempo_datasource": "traces", "__from": "1", "__to": "2"}
    trace, *pages = (interpolate(link["url"], "overview", **chosen) for link in of_id["properties"][0]["value"])
    assert pages == [f"{PUBLIC_URL}/trajectories/{'0a' * 16}{end}" for end in ("", "/stop")]
    [query] = json.loads(parse_qs(urlsplit(trace).query)["panes"][0])["trace"]["queries"]
    assert (query["query"], query["datasource"]["uid"]) == ("0a" * 16, "traces")


def test_links_carry_an_odd_name_whole():
    [link] = panels("overview")["Invocations by agent"]["fieldConfig"]["defaults"]["links"]
    chosen = {"__field.labels.agent_id": ODD, "tenant": ["a&b", "c"], "__url_time_range": "from=now-1h"}
    url = urlsplit(interpolate(link["url"], "overview", **chosen))
    carried = parse_qs(url.query)
    assert (url.path, carried["var-agent"], carried["var-tenant"]) == (
        f"/d/{DASHBOARDS['agent']['uid']}",
        [ODD],
        ["a&b", "c"],
    )
    to_list = interpolate(DASHBOARDS["agent"]["links"][-1]["url"], "agent", agent=ODD)
    assert parse_qs(urlsplit(to_list).query) == {"q": [ODD]}


@pytest.mark.parametrize(
    ("versions", "marked"),
    [
        ({"1": "0+1x58 58 58", "2": "_x58 0 1 2"}, ["2"]),
        ({"1": "0+1x60", "2": "0+1x60"}, []),
        ({"1": "_x58 0 1 2"}, []),
    ],
    ids=["a new version", "two side by side", "a new agent"],
)
def test_version_changes_are_annotations(tmp_path, versions, marked):
    query = interpolate(DASHBOARDS["agent"]["annotations"]["list"][1]["expr"], "agent", agent=ODD, __rate_interval="4m")
    labels = {"job": "outrider", "instance": "a", "agent_id": ODD}
    inputs = [
        {"series": selector(catalogue.VERSION_INVOCATIONS.name, labels | {"version": version}), "values": values}
        for version, values in versions.items()
    ]
    check_query(tmp_path, f"count by (version) ({query})", inputs, [{"version": one} for one in marked], samples=60)


def test_the_manuals_example_adds_a_panel(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs/dashboards.md").read_text()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], {})
    [written] = tmp_path.iterdir()
    *theirs, _, added = json.loads(written.read_text())["panels"]
    assert [panel["title"] for panel in theirs] == [panel["title"] for panel in DASHBOARDS["overview"]["panels"]]
    assert (added["id"], added["targets"][0]["refId"]) == (len(theirs) + 2, "A")


def test_a_label_that_the_metric_lacks_is_refused():
    with pytest.raises(ValueError, match="agent_sessions_total has no label model"):
        increase(catalogue.SESSIONS, "1h", "model")
