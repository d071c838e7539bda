"""The documented rules of Grafana's dashboard-linter that no other test holds. This is not the linter itself."""

import re

import pytest

from tests.dashboards.grafana import DASHBOARDS, panels

pytestmark = pytest.mark.parametrize("dashboard", DASHBOARDS)

GRAFANA_UNITS = {"short", "s", "bytes", "percentunit", "currencyUSD", "none"}
# The rule's own exception: a period that is meant to be fixed, or to be the time range.
DELIBERATE_WINDOWS = {"1h", "1d", "$__range"}


def queries(dashboard):
    """With the values of raw strings left out, since they hold braces."""
    for panel in panels(dashboard, "prometheus").values():
        yield from ((panel, re.sub("`.*?`", "``", target["expr"])) for target in panel["targets"])


def test_template_rules(dashboard):
    variables = {one["name"]: one for one in DASHBOARDS[dashboard]["templating"]["list"]}
    sources = {name: one["query"] for name, one in variables.items() if one["type"] == "datasource"}
    assert "prometheus_datasource" in sources
    assert all(
        (name, variables[name]["label"]) == (f"{kind}_datasource", f"{kind.title()} data source")
        for name, kind in sources.items()
    )
    for name in ("job", "instance"):
        one = variables[name]
        assert (one["type"], one["label"], one["multi"], one["allValue"]) == ("query", name.title(), True, ".+")
    for one in (one for one in variables.values() if one["type"] == "query"):
        assert (one["datasource"]["uid"], one["refresh"]) == ("${prometheus_datasource}", 2)  # 2: on a time change
        assert re.fullmatch(r"label_values\(.+, \w+\)", one["query"])


def test_panel_rules_and_uneditable(dashboard):
    assert DASHBOARDS[dashboard]["editable"] is False
    for title, panel in panels(dashboard).items():
        assert title and panel["targets"] and panel["fieldConfig"]["defaults"]["unit"] in GRAFANA_UNITS, title


def test_every_selector_matches_job_and_instance(dashboard):
    for panel, query in queries(dashboard):
        selectors = re.findall(r"\b(?:agent_(?!id\b)|outrider_|process_)\w+(\{.*?\})?", query)
        assert selectors and all('job=~"$job", instance=~"$instance"' in one for one in selectors), panel["title"]


def test_counters_are_rated_and_graphs_use_the_rate_interval(dashboard):
    for panel, query in queries(dashboard):
        assert set(re.findall(r"(\w*\(?)\b\w+_total\{", query)) <= {"rate(", "increase("}, panel["title"]
        allowed = {"$__rate_interval"} if panel["type"] == "timeseries" else DELIBERATE_WINDOWS
        assert set(re.findall(r"\[(.*?)\]", query)) <= allowed, panel["title"]
