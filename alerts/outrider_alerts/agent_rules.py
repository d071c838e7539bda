"""The rules about what agents do."""

from outrider_alerts.rule import AGENT, VALUE, Rule, Series, summed
from outrider_alerts.settings import AlertSettings, ErrorRate, FailingTools, Occurrences
from outrider_core import catalogue
from outrider_core.words import Anomaly

# Not `$labels.tenant`: where the label is missing, Grafana prints "[no value]".
WHO = (
    "{{ $labels.agent_id }}"
    '{{ with index $labels "environment" }} in {{ . }}{{ end }}'
    '{{ with index $labels "tenant" }} of tenant {{ . }}{{ end }}'
)
_PERCENT = f"{{{{ {VALUE} | humanizePercentage }}}}"
_COUNT = f'{{{{ {VALUE} | printf "%.0f" }}}}'


def error_rate(series: Series, settings: ErrorRate) -> Rule:
    def rate(span: str) -> str:
        errors = series.increase(catalogue.INVOCATIONS, span, outcome="error")
        invocations = series.increase(catalogue.INVOCATIONS, span)
        return f"({errors} or 0 * {invocations}) / ({invocations} >= {settings.min_invocations})"

    now = f"[{settings.window}]"
    # Until there is a last week, the days so far stand in for it.
    usual = f"{rate('[7d] offset 7d')}\n    or {rate(f'[7d] offset {settings.window}')}"
    limit = f"clamp_min({settings.factor:g} * (\n    {usual}\n  ), {settings.floor})"
    newcomers = f"0 * {series.increase(catalogue.INVOCATIONS, now)} + {settings.without_history}"
    return Rule(
        "AgentErrorRateHigh",
        f"{rate(now)}\n> (\n  {limit}\n  or {newcomers}\n)",
        "warning",
        "An agent fails far more often than it did last week.",
        f"{WHO} failed {_PERCENT} of its invocations in the last {settings.window}.",
        pending="5m",
    )


def _failing_tool(series: Series, settings: FailingTools) -> Rule:
    span, by = f"[{settings.window}]", (*AGENT, "tool_name")
    errors = series.increase(catalogue.TOOL_CALLS, span, by, status="error")
    calls = series.increase(catalogue.TOOL_CALLS, span, by)
    return Rule(
        "AgentToolFailing",
        f"{errors}\n/ ({calls} >= {settings.min_calls})\n> {settings.error_rate}",
        "warning",
        "A tool keeps failing.",
        f"{{{{ $labels.tool_name }}}} failed {_PERCENT} of its calls from {WHO} in the last {settings.window}.",
        pending="5m",
    )


def _loops(series: Series, settings: Occurrences) -> str:
    """A runaway loop never ends, so those that run count along with those that ended."""
    running = summed(series.of(catalogue.LOOPING))
    ended = series.increase(catalogue.ANOMALIES, f"[{settings.window}]", reason=Anomaly.LOOP)
    return f"(\n  {running} + {ended}\n  or {running}\n  or {ended}\n) >= {settings.at_least}"


def agent_rules(series: Series, settings: AlertSettings) -> list[Rule]:
    sessions = settings.session_tokens
    long_sessions = series.increase(catalogue.ANOMALIES, f"[{sessions.window}]", reason=Anomaly.SESSION_TOKENS)
    unpriced = settings.unpriced_calls
    unpriced_calls = series.increase(catalogue.UNPRICED, f"[{unpriced.window}]", (*AGENT, "model", "reason"))
    return [
        Rule(
            "AgentSessionTokensHigh",
            f"{long_sessions} >= {sessions.at_least}",
            "warning",
            "A session used over three times the median session's tokens.",
            f"{WHO} ended {_COUNT} trajectories in such sessions in the last {sessions.window}.",
        ),
        Rule(
            "AgentLooping",
            _loops(series, settings.loops),
            "warning",
            "An agent called one tool with the same arguments five times in a row.",
            f"{WHO} looped in {_COUNT} trajectories in the last {settings.loops.window}.",
        ),
        _failing_tool(series, settings.failing_tools),
        Rule(
            "AgentCallsUnpriced",
            f"{unpriced_calls} >= {unpriced.at_least}",
            "warning",
            "Model calls are missing from the cost.",
            f"{WHO} made {_COUNT} unpriced calls to {{{{ $labels.model }}}} in the last {unpriced.window}: "
            "{{ $labels.reason }}.",
        ),
        Rule(
            "AgentBudgetCrossed",
            f"{series.increase(catalogue.BUDGET_BREACHES, '[15m]', (*AGENT, 'limit', 'action'))} >= 1",
            "warning",
            "The sidecar's ledger saw a budget crossed.",
            f"{WHO} crossed {{{{ $labels.limit }}}}, whose action is {{{{ $labels.action }}}}.",
        ),
        Rule(
            "AgentOutlivedStop",
            f"{summed(series.of(catalogue.STOPS_OUTLIVED))} > 0",
            "critical",
            "A stop did not end the run.",
            f"{WHO} is still at work in {_COUNT} stopped trajectories.",
            pending="1m",
        ),
    ]
