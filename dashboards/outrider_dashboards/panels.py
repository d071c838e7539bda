"""The kinds of panel. Each function returns the Foundation SDK's builder, so any of its options can follow."""

import re
from collections.abc import Mapping

from grafana_foundation_sdk.builders import bargauge, common, dashboard, prometheus, stat, timeseries
from grafana_foundation_sdk.models import common as options
from grafana_foundation_sdk.models.dashboard import Threshold, ThresholdsMode

from outrider_dashboards.settings import Levels

PROMETHEUS = options.DataSourceRef(type_val="prometheus", uid="${prometheus_datasource}")
TEMPO = options.DataSourceRef(type_val="tempo", uid="${tempo_datasource}")
USD, SHARE, COUNT, SECONDS, BYTES = "currencyUSD", "percentunit", "short", "s", "bytes"

Colours = dashboard.ThresholdsConfig


def colours(base: str, *steps: tuple[float, str]) -> Colours:
    thresholds = [Threshold(value=None, color=base), *(Threshold(value=at, color=colour) for at, colour in steps)]
    return Colours().mode(ThresholdsMode.ABSOLUTE).steps(thresholds)


def worse_from(levels: Levels) -> Colours:
    return colours("green", (levels.warning, "orange"), (levels.critical, "red"))


def any_is(colour: str) -> Colours:
    return colours("green", (1, colour))


def legend_of(*labels: str) -> str:
    return " ".join(f"{{{{{label}}}}}" for label in labels)


def _query(expression: str, legend: str = "") -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(PROMETHEUS).expr(expression).legend_format(legend or "__auto")


def _described[Panel: (stat.Panel, timeseries.Panel, bargauge.Panel)](
    panel: Panel, title: str, description: str, unit: str, thresholds: Colours | None
) -> Panel:
    # Without thresholds of its own, Grafana paints whatever passes 80 red.
    return (
        panel.title(title)
        .description(description)
        .datasource(PROMETHEUS)
        .unit(unit)
        .thresholds(thresholds or colours("blue"))
    )


def _last_value() -> common.ReduceDataOptions:
    return common.ReduceDataOptions().calcs(["lastNotNull"])


def card(title: str, description: str, expression: str, unit: str, thresholds: Colours | None = None) -> stat.Panel:
    """One number, a quarter of the width."""
    panel = _described(stat.Panel(), title, description, unit, thresholds).with_target(_query(expression).instant())
    panel.reduce_options(_last_value()).graph_mode(options.BigValueGraphMode.NONE).no_value("none").span(6).height(4)
    # increase() extrapolates, and 2.04 sessions would puzzle.
    return panel.decimals(0) if unit == COUNT else panel


def graph(
    title: str,
    description: str,
    series: Mapping[str, str],
    unit: str,
    thresholds: Colours | None = None,
    *,
    stacked: bool = False,
    exemplars: bool = False,
) -> timeseries.Panel:
    """Lines over time, half the width. `series` maps each legend to its query."""
    panel = _described(timeseries.Panel(), title, description, unit, thresholds).min(0).span(12).height(8)
    panel.targets([_query(expression, legend).range().exemplar(exemplars) for legend, expression in series.items()])
    panel.tooltip(common.VizTooltipOptions().mode(options.TooltipDisplayMode.MULTI).sort(options.SortOrder.DESCENDING))
    legend = common.VizLegendOptions().show_legend(True).display_mode(options.LegendDisplayMode.LIST)
    panel.legend(legend.placement(options.LegendPlacement.BOTTOM))
    if thresholds:
        panel.thresholds_style(common.GraphThresholdsStyleConfig().mode(options.GraphThresholdsStyleMode.DASHED))
    if stacked:
        panel.stacking(common.StackingConfig().mode(options.StackingMode.NORMAL)).fill_opacity(40)
    return panel.max(1) if unit == SHARE else panel


def bars(
    title: str, description: str, legend: str, expression: str, unit: str, thresholds: Colours | None = None
) -> bargauge.Panel:
    """The 20 highest series, half the width."""
    query = _query(f"sort_desc(topk(20, {expression}))", legend).instant()
    panel = _described(bargauge.Panel(), title, description, unit, thresholds).with_target(query).min(0)
    # A lone bar would lose its name otherwise.
    panel.display_name(re.sub(r"\{\{(\w+)\}\}", r"${__field.labels.\1}", legend))
    panel.orientation(options.VizOrientation.HORIZONTAL).display_mode(options.BarGaugeDisplayMode.BASIC)
    panel.reduce_options(_last_value()).no_value("none").span(12).height(8)
    return panel.max(1) if unit == SHARE else panel
