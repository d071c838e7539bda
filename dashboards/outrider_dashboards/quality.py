"""How good the agents' answers are, by their users' feedback and by automatic scores."""

from grafana_foundation_sdk.builders import stat, timeseries
from grafana_foundation_sdk.builders.dashboard import Dashboard

from outrider_core import catalogue
from outrider_core.catalogue import FEEDBACK, FEEDBACK_SCORES, SCORES, Metric
from outrider_dashboards import links
from outrider_dashboards.frame import Site, add_row, agent_variables, new_dashboard, stop_marks
from outrider_dashboards.panels import BYTES, COUNT, SHARE, USD, bars, card, colours, graph
from outrider_dashboards.queries import RANGE, STEP, highest, increase, mean, per_minute, ratio

_GOOD_FROM = colours("red", (0.5, "orange"), (0.8, "green"))
_CRITERION = ("judge", "criterion")


def _weak(histogram: Metric, *by: str, **patterns: str) -> str:
    """The share at 0.5 or less."""
    weak = increase(histogram, RANGE, *by, part="_bucket", le="0.5", **patterns)
    return ratio(weak, increase(histogram, RANGE, *by, part="_count", **patterns))


def _cards() -> list[stat.Panel]:
    return [
        card(
            "Users' score",
            "The mean of the scores that users gave in the time range.",
            mean(FEEDBACK_SCORES, RANGE, kind="explicit"),
            SHARE,
            _GOOD_FROM,
        ),
        card(
            "Inferred score",
            "The mean of the scores inferred from what users did next.",
            mean(FEEDBACK_SCORES, RANGE, kind="inferred"),
            SHARE,
            _GOOD_FROM,
        ),
        card("Rules passed", "Of all rule checks.", mean(SCORES, RANGE, judge="rules"), SHARE, _GOOD_FROM),
        card(
            "Feedback",
            "Pieces of feedback in the time range, with or without a score.",
            increase(FEEDBACK, RANGE),
            COUNT,
        ),
    ]


def _judge() -> list[timeseries.Panel]:
    spent, limit = highest(catalogue.JUDGE_SPENT), highest(catalogue.JUDGE_LIMIT)
    return [
        graph(
            "Judge calls by result",
            "A minute. With any result but `scored`, the record stays unscored and is tried again.",
            {"{{result}}": per_minute(catalogue.JUDGE_CALLS, "result")},
            COUNT,
            stacked=True,
        ),
        graph("Judge's spend today", "Since midnight UTC, over all replicas.", {"spent": spent, "cap": limit}, USD),
        graph(
            "Waiting for the judge",
            "If this only grows, lower `sample_rate`, or raise `concurrency` or the cap.",
            {"records": highest(catalogue.JUDGE_BACKLOG)},
            COUNT,
        ),
        graph(
            "Size of the outcome log",
            "The oldest records go at `outcomes.max_size`.",
            {"size": highest(catalogue.OUTCOME_BYTES)},
            BYTES,
        ),
    ]


def quality(site: Site) -> Dashboard:
    dashboard = new_dashboard(site, "outrider-quality", "Quality", "Feedback and scores.", agent_variables(site))
    agent = "agent_id=${__field.labels.agent_id:percentencode}"
    to_weakest = links.page("Its weakest outcomes", site.pages, f"/outcomes?{agent}&${{__url_time_range}}")
    by_agent = (
        graph(
            "Scores by agent",
            "The mean for each judge and criterion. A rule's is the share of runs that passed it.",
            {"{{agent_id}}: {{criterion}} ({{judge}})": mean(SCORES, STEP, "agent_id", *_CRITERION)},
            SHARE,
        ),
        bars(
            "Weak scores",
            "The share of scores at 0.5 or less in the time range.",
            "{{agent_id}}: {{criterion}} ({{judge}})",
            _weak(SCORES, "agent_id", *_CRITERION),
            SHARE,
        ),
        graph(
            "Feedback by agent",
            "The mean score, explicit and inferred apart.",
            {"{{agent_id}} ({{kind}})": mean(FEEDBACK_SCORES, STEP, "agent_id", "kind")},
            SHARE,
        ),
        bars(
            "Signals",
            "What users did next, in the time range.",
            "{{agent_id}}: {{signal}}",
            f"{increase(FEEDBACK, RANGE, 'agent_id', 'signal', kind='inferred')} > 0",
            COUNT,
        ).decimals(0),
    )
    by_rubric = bars(
        "Scores by rubric",
        "The mean in the time range. Scores under different versions of a rubric do not compare.",
        "{{criterion}} by {{judge}} {{rubric}}",
        mean(SCORES, RANGE, *_CRITERION, "rubric"),
        SHARE,
    )
    given = graph(
        "Scores given",
        "A minute.",
        {"{{judge}}": per_minute(SCORES, "judge", part="_count")},
        COUNT,
        stacked=True,
    )
    add_row(dashboard, "Totals", *_cards())
    add_row(dashboard, "Agents", *(panel.data_links([to_weakest]) for panel in by_agent))
    add_row(dashboard, "Judges", by_rubric, given, *_judge())
    weakest = links.page("Weakest outcomes", site.pages, "/outcomes").keep_time(True)
    return dashboard.link(weakest).annotation(stop_marks())
