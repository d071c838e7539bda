"""One agent in depth."""

from grafana_foundation_sdk.builders.dashboard import AnnotationQuery, Dashboard

from outrider_core import catalogue
from outrider_dashboards import links
from outrider_dashboards.frame import Site, add_row, agent_variables, marks, new_dashboard, stop_marks
from outrider_dashboards.overview import health_cards, tokens_by_model, tool_success
from outrider_dashboards.panels import COUNT, SECONDS, SHARE, USD, any_is, graph, legend_of, worse_from
from outrider_dashboards.queries import STEP, highest, increase, per_minute, quantile, ratio, share, total
from outrider_dashboards.traces import anomalous_sessions, anomaly_variable, trajectories

# Title, description, metric and the label that splits it.
_FLOWS = (
    ("Invocations by outcome", "`partial` finished, but a step of its own failed.", catalogue.INVOCATIONS, "outcome"),
    ("Invocations by version", "The agent's version, or else its service's.", catalogue.VERSION_INVOCATIONS, "version"),
    ("Trajectories by grade", "Those that ended. The grade goes by model calls.", catalogue.TRAJECTORIES, "grade"),
    ("Anomalies by reason", "One trajectory can have several reasons.", catalogue.ANOMALIES, "reason"),
    ("Calls by tool", "Failed calls included.", catalogue.TOOL_CALLS, "tool_name"),
)


def _version_marks() -> AnnotationQuery:
    """Where a version ran that had not in the day before, while another had. That takes in a rollback."""
    now = increase(catalogue.VERSION_INVOCATIONS, STEP, "agent_id", "version")
    before = increase(catalogue.VERSION_INVOCATIONS, "1d", "agent_id", "version", offset=STEP)
    changed = f"({now} > 0 unless {before} > 0) and on (agent_id) {before} > 0"
    return marks("Version changes", changed, "purple", "Version {{version}}", "of {{agent_id}}")


def agent(site: Site) -> Dashboard:
    variables = [*agent_variables(site, one_agent=True), anomaly_variable()]
    dashboard = new_dashboard(site, links.AGENT_UID, "Agent", "One agent in depth.", variables)
    outcomes, versions, grades, anomalies, tools = (
        graph(title, f"A minute. {description}", {legend_of(by): per_minute(metric, by)}, COUNT, stacked=True)
        for title, description, metric, by in _FLOWS
    )
    latency = graph(
        "Latency",
        "Duration of invocations, estimated from buckets. A dot is one invocation, and links to its trace.",
        {f"p{percent}": quantile(percent / 100, catalogue.LATENCY) for percent in (50, 95, 99)},
        SECONDS,
        worse_from(site.settings.latency_seconds),
        exemplars=True,
    )
    cost = graph(
        "Cost per invocation",
        "Cost of the priced calls over the invocations that ended in the same minutes.",
        {"cost": ratio(increase(catalogue.COST, STEP), increase(catalogue.INVOCATIONS, STEP))},
        USD,
    )
    call_size = graph(
        "Tokens per call",
        "The 95th percentile, estimated from buckets. A dot is one call, and links to its trace.",
        {"{{direction}}": quantile(0.95, catalogue.TOKENS, "direction")},
        COUNT,
        exemplars=True,
    )
    model_errors = graph(
        "Error rate by model",
        "Share of each model's calls that failed.",
        {"{{model}}": share(catalogue.LLM_CALLS, STEP, "model", status="error")},
        SHARE,
        worse_from(site.settings.error_rate),
    )
    holds = graph(
        "Holds",
        "Standing refusals of this agent's model calls, by who placed them.",
        {"{{action}} {{environment}} {{tenant}}": highest(catalogue.HOLDS, "action", *catalogue.SCOPE_LABELS)},
        COUNT,
        any_is("red"),
    )
    looping = graph(
        "Looping now",
        "Active trajectories that have called one tool with the same arguments five times in a row.",
        {"looping": total(catalogue.LOOPING)},
        COUNT,
        any_is("orange"),
    )
    add_row(dashboard, "The last hour", *health_cards(site))
    add_row(dashboard, "Invocations", outcomes, latency, versions, cost)
    add_row(
        dashboard,
        "Models and tools",
        tokens_by_model(),
        call_size,
        model_errors.span(8),
        tools.span(8),
        tool_success().span(8),
    )
    add_row(dashboard, "Trajectories", grades, anomalies, looping, holds, anomalous_sessions(site))
    dashboard.with_panel(trajectories(site, "Recent trajectories", "The latest that ended and were sent to Tempo."))
    live = links.page("This agent's trajectories", site.pages, "/trajectories?q=${agent:percentencode}")
    return dashboard.link(live).annotations([stop_marks(), _version_marks()])
