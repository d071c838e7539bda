"""The `grafana` section of the configuration."""

from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, NonNegativeFloat, model_validator

from outrider_core.settings import Section

Uid = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")]


class Levels(Section):
    """Where a panel turns orange, and where red."""

    warning: NonNegativeFloat
    critical: NonNegativeFloat

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if self.critical <= self.warning:
            raise ValueError("critical must be greater than warning")
        return self


class GrafanaSettings(Section):
    url: HttpUrl | None = None  # for links from a trajectory to its trace
    links: Literal["sidecar", "plugin"] = "sidecar"  # whose pages the dashboards and alerts link to
    plugin_id: Annotated[str, Field(pattern=r"^[0-9a-z]+-agents-app$")] = "outrider-agents-app"
    folder: Annotated[str, Field(min_length=1)] = "Outrider"
    prometheus_uid: Uid = "prometheus"
    tempo_uid: Uid = "tempo"
    dashboards_path: str = "/etc/outrider/generated/dashboards"
    error_rate: Levels = Levels(warning=0.05, critical=0.2)
    latency_seconds: Levels = Levels(warning=30, critical=120)
    usd_per_hour: Levels = Levels(warning=10, critical=50)
