"""The overview, read from the top: is anything wrong, since when, and in which session."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard, Panel

from outrider_core import catalogue
from outrider_core.words import Grade
from outrider_dashboards import links
from outrider_dashboards.frame import Site, add_row, agent_variables, new_dashboard, stop_marks
from outrider_dashboards.panels import COUNT, SECONDS, SHARE, USD, card, colours, graph, worse_from
from outrider_dashboards.queries import STEP, increase, mean, per_minute, share, total
from outrider_dashboards.traces import anomalous_sessions, anomaly_variable

_GRADE_COLOURS = {Grade.LIGHT: "green", Grade.MIDDLE: "yellow", Grade.HEAVY: "orange", Grade.UNKNOWN: "text"}


def health_cards(site: Site) -> list[stat.Panel]:
    levels = site.settings
    return [
        card("Sessions", "Sessions begun in the last hour.", increase(catalogue.SESSIONS, "1h"), COUNT),
        card(
            "Error rate",
            "Share of the last hour's invocations that ended in an error. A stop is not an error.",
            share(catalogue.INVOCATIONS, "1h", outcome="error"),
            SHARE,
            worse_from(levels.error_rate),
        ),
        card(
            "Mean latency",
            "Mean duration of the last hour's invocations.",
            mean(catalogue.LATENCY, "1h"),
            SECONDS,
            worse_from(levels.latency_seconds),
        ),
        card(
            "Cost",
            "Cost of the last hour's priced model calls. The Cost dashboard shows the unpriced ones.",
            increase(catalogue.COST, "1h"),
            USD,
            worse_from(levels.usd_per_hour),
        ),
    ]


def _active(site: Site, grade: Grade) -> stat.Panel:
    description = f"Running or waiting trajectories of all agents whose number of model calls grades them {grade}."
    panel = card(grade.title(), description, total(catalogue.ACTIVE, grade=grade), COUNT)
    link = links.page(f"List the {grade} trajectories", site.pages, f"/trajectories?grade={grade}")
    return panel.thresholds(colours(_GRADE_COLOURS[grade])).data_links([link])


def _live(site: Site, mode: str, title: str, description: str) -> Panel:
    """The plugin's own panel, which asks the sidecar."""
    options = {"mode": mode, "environment": "$environment", "tenant": "$tenant"}
    kind = site.settings.plugin_id.removesuffix("app") + "panel"
    return Panel().type(kind).title(title).description(description).options(options).span(12).height(9)


def tool_success() -> timeseries.Panel:
    return graph(
        "Success rate by tool",
        "Share of each tool's calls that succeeded. A gap means no calls.",
        {"{{tool_name}}": share(catalogue.TOOL_CALLS, STEP, "tool_name", status="ok")},
        SHARE,
        colours("red", (0.9, "green")),
    )


def tokens_by_model() -> timeseries.Panel:
    return graph(
        "Tokens by model",
        "Tokens a minute. Input includes the cache, and output includes reasoning.",
        {"{{model}} {{direction}}": per_minute(catalogue.TOKENS, "model", "direction", part="_sum")},
        COUNT,
        stacked=True,
    )


def overview(site: Site) -> Dashboard:
    variables = [*agent_variables(site), anomaly_variable()]
    dashboard = new_dashboard(site, "outrider-overview", "Overview", "The health of all agents.", variables)
    invocations = graph(
        "Invocations by agent",
        "Invocations that ended, a minute. Click a series for that agent's dashboard.",
        {"{{agent_id}}": per_minute(catalogue.INVOCATIONS, "agent_id")},
        COUNT,
        stacked=True,
    ).data_links([links.agent_dashboard()])
    add_row(dashboard, "The last hour", *health_cards(site))
    if site.settings.links == "plugin":
        add_row(
            dashboard,
            "Active trajectories",
            _live(
                site, "active", "By grade", "One dot a trajectory of any agent: larger if dearer, hollow if waiting."
            ),
            _live(site, "calls", "Model calls in flight", "Of all agents. Each opens its trajectory."),
        )
    else:
        add_row(dashboard, "Active trajectories", *(_active(site, grade) for grade in _GRADE_COLOURS))
    # One above the other, with legends below, so that their time axes line up.
    add_row(dashboard, "Over time", *(panel.span(24) for panel in (invocations, tool_success(), tokens_by_model())))
    add_row(dashboard, "Anomalies", anomalous_sessions(site))
    return dashboard.annotation(stop_marks())
