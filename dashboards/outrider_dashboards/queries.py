"""PromQL over the catalogue's metrics, narrowed by the dashboard's variables and added up over replicas."""

from outrider_core.catalogue import Metric

STEP = "$__rate_interval"
RANGE = "$__range"
TARGET = ('job=~"$job"', 'instance=~"$instance"')
VARIABLE_OF_LABEL = {"environment": "environment", "tenant": "tenant", "agent_id": "agent", "model": "model"}
_TARGET_LABELS = ("job", "instance", "le")


def chosen(variable: str) -> str:
    """A string, in PromQL and TraceQL alike, whose regular expression matches the variable's values."""
    # Grafana's own escaping misses double quotes, and does nothing for Tempo. A raw string needs none.
    return f"`${{{variable}:regex}}`"


def choosable(label: str) -> str:
    """Keeps values with a backtick out of a variable's list: none of Grafana's formats can quote every name."""
    return f'{label}!~".*`.*"'


def _check(metric: Metric, *labels: str) -> None:
    if unknown := set(labels) - {*metric.labels, *_TARGET_LABELS}:
        raise ValueError(f"{metric.name} has no label {', '.join(sorted(unknown))}")


def select(metric: Metric, part: str = "", **patterns: str) -> str:
    """`part` is `_sum`, `_count` or `_bucket` of a histogram."""
    _check(metric, *patterns)
    matchers = [f"{label}=~{chosen(name)}" for label, name in VARIABLE_OF_LABEL.items() if label in metric.labels]
    matchers += [f"{label}=~`{pattern}`" for label, pattern in patterns.items()]
    return f"{metric.name}{part}{{{', '.join((*TARGET, *matchers))}}}"


def _aggregate(function: str, metric: Metric, by: tuple[str, ...], inner: str) -> str:
    _check(metric, *by)
    return f"{function} by ({', '.join(by)}) ({inner})" if by else f"{function}({inner})"


def increase(metric: Metric, window: str, *by: str, part: str = "", offset: str = "", **patterns: str) -> str:
    shift = f" offset {offset}" if offset else ""
    return _aggregate("sum", metric, by, f"increase({select(metric, part, **patterns)}[{window}]{shift})")


def rate(metric: Metric, *by: str, part: str = "", **patterns: str) -> str:
    return _aggregate("sum", metric, by, f"rate({select(metric, part, **patterns)}[{STEP}])")


def per_minute(metric: Metric, *by: str, part: str = "", **patterns: str) -> str:
    return f"60 * {rate(metric, *by, part=part, **patterns)}"


def total(gauge: Metric, *by: str, **patterns: str) -> str:
    """Of a gauge in which each replica reports its own part."""
    return _aggregate("sum", gauge, by, select(gauge, **patterns))


def highest(gauge: Metric, *by: str) -> str:
    """Of a gauge in which each replica reports the whole."""
    return _aggregate("max", gauge, by, select(gauge))


def ratio(above: str, below: str) -> str:
    """0 where only `below` has a series, and nothing where `below` is 0."""
    return f"({above} or 0 * {below}) / ({below} > 0)"


def share(metric: Metric, window: str, *by: str, **patterns: str) -> str:
    return ratio(increase(metric, window, *by, **patterns), increase(metric, window, *by))


def mean(histogram: Metric, window: str, *by: str, **patterns: str) -> str:
    added, count = (increase(histogram, window, *by, part=part, **patterns) for part in ("_sum", "_count"))
    return f"{added} / ({count} > 0)"


def quantile(fraction: float, histogram: Metric, *by: str) -> str:
    return f"histogram_quantile({fraction}, {rate(histogram, 'le', *by, part='_bucket')})"
