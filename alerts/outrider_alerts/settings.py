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
    factor: Annotated[float, Field(ge=1)] = 2
    min_invocations: PositiveInt = 20
    floor: Fraction = 0.05
    without_history: Fraction = 0.25


class FailingTools(Section):
    window: Duration = "15m"
    error_rate: Fraction = 0.5
    min_calls: PositiveInt = 10


class Occurrences(Section):
    window: Duration = "15m"
    at_least: PositiveInt = 1


class FallingScores(Section):
    window: Duration = "6h"
    drop: Fraction = 0.15
    min_scores: PositiveInt = 20


class AlertSettings(Section):
    job: Annotated[str, Field(min_length=1)] = "outrider"
    match: dict[LabelName, str] = Field(default_factory=dict)
    disabled: tuple[str, ...] = ()
    runbook_url: str = "docs/alerts.md"
    webhook_url: HttpUrl | None = None
    webhook_token_file: str = "/run/secrets/outrider_webhook_token"
    stop_interval: Duration = "10s"
    error_rate: ErrorRate = ErrorRate()
    failing_tools: FailingTools = FailingTools()
    session_tokens: Occurrences = Occurrences()
    loops: Occurrences = Occurrences()
    unpriced_calls: Occurrences = Occurrences()
    falling_scores: FallingScores = FallingScores()
    forward_lag_seconds: PositiveFloat = 300
    assembly_lag_seconds: PositiveFloat = 60
    journal_fill: Fraction = 0.5
    down_for: Duration = "2m"
