"""What the agents cost, and how that stands against their budgets."""

from grafana_foundation_sdk.builders import bargauge, stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from outrider_core import catalogue
from outrider_dashboards import links
from outrider_dashboards.frame import Site, add_row, agent_variables, new_dashboard, stop_marks
from outrider_dashboards.panels import COUNT, SHARE, USD, any_is, bars, card, colours, graph, legend_of, worse_from
from outrider_dashboards.queries import RANGE, STEP, highest, increase, rate, ratio
from outrider_dashboards.settings import Levels

_BUDGET = ("agent_id", *catalogue.SCOPE_LABELS, "limit", "action")
_BUDGET_LEGEND = "{{agent_id}} {{environment}} {{tenant}} {{limit}} ({{action}})"


def _cards() -> list[stat.Panel]:
    saved, surcharge = (increase(metric, RANGE) for metric in (catalogue.CACHE_SAVINGS, catalogue.CACHE_SURCHARGE))
    return [
        card("Cost", "Cost of the priced model calls in the time range.", increase(catalogue.COST, RANGE), USD),
        card(
            "Projected month",
            "This month's cost, if each of its days were like the last 24 hours. Too low on the first day of data.",
            f"{increase(catalogue.COST, '1d')} * scalar(days_in_month())",
            USD,
        ),
        card(
            "Cache savings",
            "What the prompt cache saved in the time range, less what writing to it cost.",
            f"({saved} or vector(0)) - ({surcharge} or vector(0))",
            USD,
            colours("orange", (0, "green")),
        ),
        card(
            "Unpriced calls",
            "Model calls in the time range that every cost here leaves out.",
            increase(catalogue.UNPRICED, RANGE),
            COUNT,
            any_is("orange"),
        ),
    ]


def _split_by(site: Site, word: str, label: str) -> tuple[timeseries.Panel, bargauge.Panel]:
    legend = legend_of(label)
    return (
        graph(
            f"Hourly cost by {word}",
            "The pace of spending, in dollars an hour.",
            {legend: f"3600 * {rate(catalogue.COST, label)}"},
            USD,
            worse_from(site.settings.usd_per_hour),
            stacked=True,
        ),
        bars(f"Cost by {word}", "The dearest in the time range.", legend, increase(catalogue.COST, RANGE, label), USD),
    )


def cost(site: Site) -> Dashboard:
    dashboard = new_dashboard(site, "outrider-cost", "Cost", "Spend, savings and budgets.", agent_variables(site))
    to_agent = links.agent_dashboard()
    used = bars(
        "Budget used",
        "The ledger's spend against each dollar budget. An agent is held when a `stop` budget is used up.",
        _BUDGET_LEGEND,
        f"{highest(catalogue.BUDGET_SPENT, *_BUDGET)} / ({highest(catalogue.BUDGET_LIMIT, *_BUDGET)} > 0)",
        SHARE,
        worse_from(Levels(warning=0.8, critical=1)),
    )
    crossed = bars(
        "Budgets crossed",
        "Times that a budget was crossed in the time range, limits per trajectory included.",
        _BUDGET_LEGEND,
        f"{increase(catalogue.BUDGET_BREACHES, RANGE, *_BUDGET)} > 0",
        COUNT,
        any_is("red"),
    )
    read = increase(catalogue.CACHE_TOKENS, STEP, "model", direction="read")
    cache_hits = graph(
        "Cache hit rate by model",
        "Share of input tokens that were read from the prompt cache.",
        {"{{model}}": ratio(read, increase(catalogue.TOKENS, STEP, "model", part="_sum", direction="input"))},
        SHARE,
    )
    unpriced = bars(
        "Unpriced calls by model",
        "For `unknown_model`, add the model under `prices`. For `no_usage`, have the client report token usage.",
        "{{model}} ({{reason}})",
        f"{increase(catalogue.UNPRICED, RANGE, 'model', 'reason')} > 0",
        COUNT,
        any_is("orange"),
    )
    add_row(dashboard, "Totals", *_cards())
    add_row(dashboard, "Agents", *(panel.data_links([to_agent]) for panel in _split_by(site, "agent", "agent_id")))
    add_row(dashboard, "Models", *_split_by(site, "model", "model"), cache_hits, unpriced.decimals(0))
    add_row(dashboard, "Budgets", used.data_links([to_agent]), crossed.decimals(0).data_links([to_agent]))
    return dashboard.annotation(stop_marks())
