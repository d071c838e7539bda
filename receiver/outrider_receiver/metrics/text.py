"""Writes series as Prometheus text or OpenMetrics.

The library writes all but the samples. It would sort and escape a histogram's labels anew for each bucket.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate

from prometheus_client import Metric as Family
from prometheus_client import ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from outrider_core.catalogue import CATALOGUE, Labels, Metric
from outrider_receiver.metrics.counters import Exemplar, Series

_ESCAPES = str.maketrans({"\\": r"\\", "\n": r"\n", '"': r"\""})


@dataclass
class _Heading(Collector):
    metric: Metric

    def collect(self) -> list[Family]:
        return [Family(self.metric.name.removesuffix("_total"), self.metric.help, self.metric.type)]


class Format:
    def __init__(self, accept: str) -> None:
        # The library would write OpenMetrics 1 and call it 2. And no name of ours needs a scheme of escaping.
        offers = ",".join(one for one in accept.split(",") if "version=2." not in one)
        self._encode, self.content_type = choose_encoder(re.sub(r";\s*escaping=[^;,]*", "", offers))
        self._has_exemplars = "openmetrics" in self.content_type

    def write(self, series: dict[Metric, dict[Labels, Series]], seen: int) -> bytes:
        """A series that was born after the publication `seen` is written as 0."""
        pieces = []
        for metric in CATALOGUE.values():
            pieces.append(self._encode(_Heading(metric)).removesuffix(b"# EOF\n"))
            pieces += self._samples(metric, series.get(metric, {}), seen)
        return b"".join([*pieces, self._encode(ProcessCollector(registry=None))])

    def _samples(self, metric: Metric, by_labels: dict[Labels, Series], seen: int) -> Iterator[bytes]:
        name, bounds = metric.name, [*(str(float(bound)) for bound in metric.buckets), "+Inf"]
        template = ",".join(f'{label}="%s"' for label in metric.labels)
        for labels, series in by_labels.items():
            named = template % tuple([str(value).translate(_ESCAPES) for value in labels])
            if series.born > seen:
                series = Series((0,) * len(series.values), 0)
            if metric.buckets:
                counts, start = list(accumulate(series.values[:-1])), f'{name}_bucket{{{named},le="'
                lines = [f'{start}{bound}"}} {count}' for bound, count in zip(bounds, counts, strict=True)]
                lines.append(f"{name}_count{{{named}}} {counts[-1]}")
                lines.append(f"{name}_sum{{{named}}} {series.values[-1]}")
            else:
                value = round(series.values[0], 12)
                lines = [f"{name}{{{named}}} {value}" if named else f"{name} {value}"]
            # A copy, since the event loop may add one meanwhile.
            for bucket, exemplar in series.exemplars.copy().items() if self._has_exemplars else ():
                lines[bucket] += _exemplar(exemplar)
            yield "\n".join([*lines, ""]).encode()


def _exemplar(exemplar: Exemplar) -> str:
    trace_id, value, seen_at = exemplar
    return f' # {{trace_id="{trace_id.hex()}"}} {value} {seen_at:.3f}'
