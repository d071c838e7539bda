"""Links to Outrider's pages, to a trace, and between the dashboards."""

import json
from urllib.parse import quote

from grafana_foundation_sdk.builders.dashboard import DashboardLink
from grafana_foundation_sdk.models.dashboard import DashboardLinkType

from outrider_dashboards.panels import TEMPO

AGENT_UID = "outrider-agent"
CELL = "${__value.raw}"
_CARRIED = ("prometheus_datasource", "tempo_datasource", "job", "environment", "tenant")


def _link(title: str, url: str) -> DashboardLink:
    return DashboardLink(title).type(DashboardLinkType.LINK).url(url)


def page(title: str, pages: str, path: str) -> DashboardLink:
    return _link(title, pages + path).target_blank(not pages.startswith("/"))


def agent_dashboard() -> DashboardLink:
    """From a series that has the label `agent_id`."""
    carried = "&".join(f"${{{variable}:queryparam}}" for variable in _CARRIED)
    agent = "var-agent=${__field.labels.agent_id:percentencode}"
    return _link("This agent in depth", f"/d/{AGENT_UID}?{agent}&{carried}&${{__url_time_range}}")


def trace() -> DashboardLink:
    """From a cell that holds a trace id."""
    query = {"refId": "A", "datasource": TEMPO.to_json(), "queryType": "traceql", "query": CELL}
    pane = {"datasource": TEMPO.uid, "queries": [query], "range": {"from": "${__from}", "to": "${__to}"}}
    panes = quote(json.dumps({"trace": pane}, separators=(",", ":")))
    for variable in (CELL, str(TEMPO.uid), "${__from}", "${__to}"):
        panes = panes.replace(quote(variable), variable)
    return _link("Trace", f"/explore?schemaVersion=1&panes={panes}")
