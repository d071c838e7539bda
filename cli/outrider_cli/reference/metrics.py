"""Every metric in the catalogue."""

from collections.abc import Iterator

from outrider_cli.reference.markdown import code, required, table
from outrider_core.catalogue import CATALOGUE, SCOPE_LABELS, Metric

_HEADER = ("name", "type", "labels", "meaning")


def blocks() -> Iterator[str]:
    metrics = CATALOGUE.values()
    yield "## Agents"
    yield f"Each also has the labels {' and '.join(map(code, SCOPE_LABELS))}."
    yield table(_HEADER, (_row(metric) for metric in metrics if metric.name.startswith("agent_")))
    yield "## The sidecar"
    yield "The usual `process_` metrics come with these."
    yield table(_HEADER, (_row(metric) for metric in metrics if not metric.name.startswith("agent_")))
    yield "## Buckets"
    bounds = {metric.name: ", ".join(f"{one:.10g}" for one in metric.buckets) for metric in metrics if metric.buckets}
    yield table(("histogram", "upper bounds"), ((code(name), text) for name, text in bounds.items()))


def _row(metric: Metric) -> tuple[str, ...]:
    labels = (label for label in metric.labels if label not in SCOPE_LABELS)
    return code(metric.name), metric.type, code(*labels), required(metric.help, metric.name)
