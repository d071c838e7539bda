"""The `alerts` section of the configuration."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, HttpUrl, PositiveFloat, PositiveInt

from outrider_core.settings import Section

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400}


def _duration(text: str) -> str:
    if not re.fullmatch(r"[1-9][0-9]{0,4}[smhd]", text):
        raise ValueError("expected a whole number and a unit, such as 30s, 15m, 1h or 2d")
    return text


def seconds(duration: str) -> int:
    return int(duration[:-1]) * _UNIT_SECONDS[duration[-1]]


Duration = Annotated[str, AfterValidator(_duration)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
LabelName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]


class ErrorRate(Section):
    window: Duration = "1h"
    """The period whose error rate is judged."""
    factor: Annotated[float, Field(ge=1)] = 2
    """The rule fires above this multiple of last week's rate."""
    min_invocations: PositiveInt = 20
    """A period with fewer invocations is neither judged nor compared with."""
    floor: Fraction = 0.05
    """The lowest limit, however good last week was."""
    without_history: Fraction = 0.25
    """The limit for an agent with too few earlier invocations."""


class FailingTools(Section):
    window: Duration = "15m"
    """The period whose calls are judged."""
    error_rate: Fraction = 0.5
    """The rule fires when more than this share of a tool's calls fail."""
    min_calls: PositiveInt = 10
    """A tool with fewer calls is not judged."""


class Occurrences(Section):
    window: Duration = "15m"
    """The period in which cases are counted."""
    at_least: PositiveInt = 1
    """The rule fires at this many cases."""


class FallingScores(Section):
    window: Duration = "6h"
    """The period whose mean is compared with that of the 7 days before."""
    drop: Fraction = 0.15
    """The rule fires when the mean has fallen by more than this."""
    min_scores: PositiveInt = 20
    """Both periods need this many scores."""


class AlertSettings(Section):
    job: Annotated[str, Field(min_length=1)] = "outrider"
    """The Prometheus job that scrapes Outrider."""
    match: dict[LabelName, str] = Field(default_factory=dict)
    """Labels added to every selector, such as `{cluster: eu}`, where installations share a Prometheus."""
    disabled: tuple[str, ...] = ()
    """The names of rules to leave out."""
    runbook_url: str = "docs/alerts.md"
    """Where you publish `docs/alerts.md`. Each alert links to its entry there."""
    webhook_url: HttpUrl | None = None
    """The webhook as Alertmanager or Grafana reaches it. If unset, `/api/alerts` under `public_url`."""
    webhook_token_file: str = "/run/secrets/outrider_webhook_token"
    """The file with the webhook token, on Alertmanager's machine."""
    stop_interval: Duration = "10s"
    """How often the hourly budgets are evaluated. For Grafana it is rounded up to tens of seconds."""
    error_rate: ErrorRate = ErrorRate()
    """The thresholds of `AgentErrorRateHigh`."""
    failing_tools: FailingTools = FailingTools()
    """The thresholds of `AgentToolFailing`."""
    session_tokens: Occurrences = Occurrences()
    """The thresholds of `AgentSessionTokensHigh`."""
    loops: Occurrences = Occurrences()
    """The thresholds of `AgentLooping`."""
    unpriced_calls: Occurrences = Occurrences()
    """The thresholds of `AgentCallsUnpriced`."""
    falling_scores: FallingScores = FallingScores()
    """The thresholds of `AgentScoresFalling` and `AgentFeedbackFalling`."""
    forward_lag_seconds: PositiveFloat = 300
    """`OutriderForwardingBehind` fires when a request has waited longer to be forwarded."""
    assembly_lag_seconds: PositiveFloat = 60
    """`OutriderAssemblyBehind` fires when a request has waited longer to be stored."""
    journal_fill: Fraction = 0.5
    """`OutriderJournalFilling` fires above this share of `journal.max_size`."""
    down_for: Duration = "2m"
    """`OutriderDown` fires when scrapes have failed for this long."""
