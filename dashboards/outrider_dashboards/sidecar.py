"""The health of Outrider itself, in the order in which a span passes through it."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from outrider_core import catalogue
from outrider_core.catalogue import Metric
from outrider_dashboards.frame import Site, add_row, agent_variables, new_dashboard, stop_marks
from outrider_dashboards.panels import BYTES, COUNT, SECONDS, SHARE, any_is, card, colours, graph, legend_of, worse_from
from outrider_dashboards.queries import STEP, TARGET, highest, per_minute, select, total
from outrider_dashboards.settings import Levels

_JOURNAL_FILL = f"{select(catalogue.JOURNAL_BYTES)} / {select(catalogue.JOURNAL_LIMIT)}"
_SPOOL_FILL = f"{select(catalogue.SPOOL_BYTES)} / {select(catalogue.SPOOL_LIMIT)}"
_FILL = Levels(warning=0.5, critical=0.8)
_LAG = Levels(warning=30, critical=300)


def _flow(title: str, counter: Metric, unit: str = COUNT) -> timeseries.Panel:
    labels = [label for label in counter.labels if label not in (*catalogue.SCOPE_LABELS, "agent_id")] or ["instance"]
    series = {legend_of(*labels): per_minute(counter, *labels)}
    return graph(title, f"{counter.help} Shown per minute.", series, unit, stacked=True).no_value("none").span(8)


def _level(title: str, gauge: Metric, unit: str, levels: Levels | None = None) -> timeseries.Panel:
    labels = ("instance", *gauge.labels)
    series = {legend_of(*labels): highest(gauge, *labels)}
    return graph(title, gauge.help, series, unit, worse_from(levels) if levels else None).span(8)


def _fill(title: str, setting: str, share: str) -> timeseries.Panel:
    return graph(title, f"Share of `{setting}` in use.", {"{{instance}}": share}, SHARE, worse_from(_FILL)).span(8)


def _process(title: str, description: str, expression: str, unit: str) -> timeseries.Panel:
    ours = f"{expression} and on (job, instance) {select(catalogue.BUILD)}"
    return graph(title, description, {legend_of("instance"): ours}, unit).span(8)


def _cards() -> list[stat.Panel]:
    replicas = card(
        "Replicas up",
        "Sidecars that answered their last scrape.",
        f"{total(catalogue.BUILD)} or vector(0)",
        COUNT,
        colours("red", (1, "green")),
    )
    return [
        replicas,
        card("Fullest journal", "A full journal refuses senders.", f"max({_JOURNAL_FILL})", SHARE, worse_from(_FILL)),
        card(
            "Forwarding behind", catalogue.FORWARD_LAG.help, highest(catalogue.FORWARD_LAG), SECONDS, worse_from(_LAG)
        ),
        card("Stops outlived", catalogue.STOPS_OUTLIVED.help, total(catalogue.STOPS_OUTLIVED), COUNT, any_is("red")),
    ]


def sidecar(site: Site) -> Dashboard:
    dashboard = new_dashboard(site, "outrider-sidecar", "Sidecar health", "Outrider itself.", agent_variables(site))
    target = f"{{{', '.join(TARGET)}}}"
    add_row(dashboard, "Now", *_cards())
    add_row(
        dashboard,
        "Receiving",
        _flow("Received", catalogue.RECEIVED).span(12),
        _flow("Rejected items", catalogue.REJECTED).span(12),
        _flow("Refused requests", catalogue.REFUSED).span(12),
        _flow("Faults", catalogue.FAULTS).span(12),
    )
    add_row(
        dashboard,
        "Journal and store",
        _fill("Journal", "journal.max_size", _JOURNAL_FILL),
        _level("Assembly lag", catalogue.ASSEMBLY_LAG, SECONDS, _LAG),
        _level("Store size", catalogue.STORE_BYTES, BYTES),
        _flow("Damaged journal", catalogue.JOURNAL_DAMAGED, BYTES),
        _flow("Store failures", catalogue.STORE_FAILURES),
        _flow("Folded labels", catalogue.FOLDED),
    )
    add_row(
        dashboard,
        "Forwarding",
        _flow("Forwarded", catalogue.FORWARDED),
        _level("Forwarding lag", catalogue.FORWARD_LAG, SECONDS, _LAG),
        _level("Backlog", catalogue.FORWARD_BACKLOG, BYTES),
        _flow("Failed attempts", catalogue.FORWARD_FAILURES),
        _flow("Refused by the destination", catalogue.FORWARD_REFUSED),
        _flow("Given up", catalogue.FORWARD_DROPPED, BYTES),
    )
    add_row(
        dashboard,
        "Sampling",
        _flow("Sampled trajectories", catalogue.SAMPLED_TRAJECTORIES),
        _flow("Sampled spans", catalogue.SAMPLED_SPANS),
        _flow("Sampled bytes", catalogue.SAMPLED_BYTES, BYTES),
        _level("Waiting traces", catalogue.SPOOL_TRACES, COUNT).no_value("sampling is off"),
        _fill("Spool", "sampling.max_spool_size", _SPOOL_FILL).no_value("sampling is off"),
        _flow("Damaged spool", catalogue.SPOOL_LOST),
    )
    add_row(
        dashboard,
        "Control",
        _level("Connected SDKs", catalogue.SDK_STREAMS, COUNT).span(12),
        _flow("Missed verdicts", catalogue.MISSED_VERDICTS).span(12),
        _flow("Stops", catalogue.STOPS).span(12),
        _flow("Webhook alerts", catalogue.ALERTS_RECEIVED).span(12),
    )
    add_row(
        dashboard,
        "Process",
        _process(
            "CPU",
            "Share of one core. Near 100%, add a replica.",
            f"rate(process_cpu_seconds_total{target}[{STEP}])",
            SHARE,
        ),
        _process("Memory", "Resident memory.", f"process_resident_memory_bytes{target}", BYTES),
        graph(
            "Versions", "Replicas by version.", {"{{version}}": total(catalogue.BUILD, "version")}, COUNT, stacked=True
        ).span(8),
    )
    return dashboard.annotation(stop_marks())
