"""The `grafana` section of the configuration."""

from typing import Annotated, Literal, Self

from pydantic import Field, HttpUrl, NonNegativeFloat, model_validator

from outrider_core.settings import Section

Uid = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,40}$")]


class Levels(Section):
    """Where a panel turns orange, and where red."""

    warning: NonNegativeFloat
    """The panel turns orange at this value."""
    critical: NonNegativeFloat
    """The panel turns red at this value, which must be the greater."""

    @model_validator(mode="after")
    def _ascend(self) -> Self:
        if self.critical <= self.warning:
            raise ValueError("critical must be greater than warning")
        return self


class GrafanaSettings(Section):
    url: HttpUrl | None = None
    """Grafana as people reach it. Gives each trajectory's page a link to its trace."""
    links: Literal["sidecar", "plugin"] = "sidecar"
    """Whether dashboards and alerts link to the sidecar's own pages or to the plugin's."""
    plugin_id: Annotated[str, Field(pattern=r"^[0-9a-z]+-agents-app$")] = "outrider-agents-app"
    """The plugin's id, which differs in a privately signed build."""
    folder: Annotated[str, Field(min_length=1)] = "Outrider"
    """The folder for the dashboards and for Grafana's alert rules."""
    prometheus_uid: Uid = "prometheus"
    """The Prometheus data source that dashboards open with, and that Grafana's alert rules query."""
    tempo_uid: Uid = "tempo"
    """The Tempo data source that dashboards open with, and that links to traces use."""
    dashboards_path: str = "/etc/outrider/generated/dashboards"
    """Where Grafana finds the dashboards' JSON."""
    error_rate: Levels = Levels(warning=0.05, critical=0.2)
    """The colours of the error rate, as a share of invocations."""
    latency_seconds: Levels = Levels(warning=30, critical=120)
    """The colours of latency."""
    usd_per_hour: Levels = Levels(warning=10, critical=50)
    """The colours of the hourly cost."""
