"""Tables of trajectories from Tempo, found by their summary spans."""

from grafana_foundation_sdk.builders import dashboard, table, tempo
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue, VariableOption
from grafana_foundation_sdk.models.tempo import SearchTableType

from outrider_core.dialects.keys import SUMMARY_SPAN
from outrider_core.words import Anomaly
from outrider_dashboards import links
from outrider_dashboards.frame import Site, Variable, everything
from outrider_dashboards.panels import TEMPO, USD, colours
from outrider_dashboards.queries import VARIABLE_OF_LABEL, chosen

# Links take the id from this attribute: Tempo's own column loses leading zeros.
_ID, _COST, _START = "Trajectory", "Cost", "Start time"
_HEADINGS = {
    "outrider.trajectory_id": _ID,
    "outrider.agent_id": "Agent",
    "outrider.anomalies": "Anomalies",
    "outrider.status": "Status",
    "outrider.grade": "Grade",
    "outrider.cost_usd": _COST,
    "outrider.llm_calls": "Model calls",
    "outrider.session_id": "Session",
    "outrider.user_id": "User",
}


def anomaly_variable() -> Variable:
    variable = dashboard.CustomVariable("anomaly").label("Anomaly").values(",".join(Anomaly))
    variable.options([everything(), *(VariableOption(text=one.value, value=one.value) for one in Anomaly)])
    return variable.multi(True).include_all(True).all_value(".+").current(everything())


def trajectories(site: Site, title: str, description: str, *conditions: str) -> table.Panel:
    """The latest trajectories of the chosen scopes and agents whose summary span meets the TraceQL conditions."""
    labels = {label: name for label, name in VARIABLE_OF_LABEL.items() if label != "model"}
    narrowed = [f"span.outrider.{label} =~ {chosen(name)}" for label, name in labels.items()]
    wanted = " && ".join([f'name = "{SUMMARY_SPAN}"', *conditions, *narrowed])
    selected = ", ".join(f"span.{attribute}" for attribute in _HEADINGS)
    query = tempo.Dataquery().datasource(TEMPO).query_type("traceql").table_type(SearchTableType.SPANS)
    query.query(f"{{ {wanted} }} | select({selected}) with (most_recent=true)").limit(50).spss(1)

    columns = [_START, *_HEADINGS, "Duration"]
    steps = {
        "filterFieldsByName": {"include": {"names": columns}},
        "sortBy": {"sort": [{"field": _START, "desc": True}]},
        "organize": {"indexByName": {name: place for place, name in enumerate(columns)}, "renameByName": _HEADINGS},
    }
    ways_on = [
        links.trace(),
        links.page("Trajectory view", site.pages, f"/trajectories/{links.CELL}"),
        links.page("Stop…", site.pages, f"/trajectories/{links.CELL}/stop"),
    ]
    of_id = {"links": [link.build() for link in ways_on], "unit": "string", "custom.width": 290}
    return (
        table.Panel()
        .title(title)
        .description(description)
        .datasource(TEMPO)
        .with_target(query)
        .unit("none")
        .thresholds(colours("text"))
        .transformations([DataTransformerConfig(id_val=name, options=options) for name, options in steps.items()])
        .override_by_name(_ID, [DynamicConfigValue(id_val=key, value=value) for key, value in of_id.items()])
        .override_by_name(_COST, [DynamicConfigValue(id_val="unit", value=USD)])
        .span(24)
        .height(12)
    )


def anomalous_sessions(site: Site) -> table.Panel:
    """Needs `anomaly_variable` on its dashboard."""
    return trajectories(
        site,
        "Recent anomalous sessions",
        "Trajectories that failed, were stopped, looped, were slower than their agent's p99 or dearer than its p95, "
        "or whose session used over 3 times the median's tokens. Click an id for its trace, its view or its stop.",
        "span.outrider.anomalies =~ `.*(${anomaly:regex}).*`",
    )
