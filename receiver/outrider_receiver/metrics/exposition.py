"""Answers a scrape.

Prometheus takes a series' first value for its starting point, so `increase()` would miss a new model's first dollar.
Each scraper is therefore shown a series that is new to it at 0, once.
"""

import gzip
import time
from collections.abc import Awaitable, Callable, Iterator
from itertools import accumulate

from prometheus_client import Metric as Family
from prometheus_client import ProcessCollector
from prometheus_client.exposition import choose_encoder, gzip_accepted
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar

from outrider_core.catalogue import CATALOGUE, Labels, Metric
from outrider_receiver.metrics.counters import Counters, Series
from outrider_receiver.metrics.health import Health
from outrider_receiver.threads import in_thread

_MOST_SCRAPERS = 1_000
Scraper = tuple[str, str]  # address and user agent
HasLeft = Callable[[], Awaitable[bool]]
Reply = tuple[bytes, dict[str, str]]  # the body and its headers


class Exposition:
    def __init__(self, counters: Counters, health: Health) -> None:
        self._counters = counters
        self._health = health
        self._last_seen: dict[Scraper, int] = {}
        self.scraped_by_prometheus_at: float | None = None

    async def scrape(self, scraper: Scraper, accept: str, accept_encoding: str, has_left: HasLeft) -> Reply:
        counters, publication = self._counters, self._counters.publication
        if "version=" in accept:  # people and their tools do not ask for a format
            self.scraped_by_prometheus_at = time.time()
        # One never seen gets the true values: a lifetime's total must not look like fresh spend.
        seen = self._last_seen.get(scraper, publication)
        series = {metric: dict(by_labels) for metric, by_labels in counters.published.items()}
        readings = [(*key, value) for key, value in self._health.counters.items()]
        for metric, labels, value in [*readings, *(reading for read in self._health.gauges for reading in read())]:
            shown = series.setdefault(metric, {}).setdefault(labels, Series((0,), 0))
            shown.values = (shown.values[0] + value,)

        # The library would write OpenMetrics 1 and call it 2.
        encode, content_type = choose_encoder(",".join(one for one in accept.split(",") if "version=2." not in one))
        body, headers = await in_thread(encode, Snapshot(series, seen)), {"Content-Type": content_type}
        if gzip_accepted(accept_encoding):
            body, headers["Content-Encoding"] = await in_thread(gzip.compress, body, 1), "gzip"
        # One that has timed out is still owed its zeros.
        if not await has_left():
            self._last_seen[scraper] = max(self._last_seen.pop(scraper, publication), publication)
            if len(self._last_seen) > _MOST_SCRAPERS:
                del self._last_seen[next(iter(self._last_seen))]
        return body, headers


class Snapshot(Collector):
    def __init__(self, series: dict[Metric, dict[Labels, Series]], seen: int) -> None:
        self._series = series
        self._seen = seen

    def collect(self) -> Iterator[Family]:
        for metric in CATALOGUE.values():
            family = Family(metric.name.removesuffix("_total"), metric.help, metric.type)
            bounds = [*(str(float(bound)) for bound in metric.buckets), "+Inf"]
            for labels, series in self._series.get(metric, {}).items():
                if series.born > self._seen:
                    series = Series((0,) * len(series.values), 0)
                named = dict(zip(metric.labels, map(str, labels), strict=True))
                if metric.buckets:
                    _add_histogram(family, named, bounds, series)
                else:
                    family.add_sample(metric.name, named, round(series.values[0], 12), exemplar=_exemplar(series, 0))
            yield family
        yield from ProcessCollector(registry=None).collect()


def _add_histogram(family: Family, labels: dict[str, str], bounds: list[str], series: Series) -> None:
    counts = list(accumulate(series.values[:-1]))
    for bucket, (bound, count) in enumerate(zip(bounds, counts, strict=True)):
        family.add_sample(f"{family.name}_bucket", labels | {"le": bound}, count, exemplar=_exemplar(series, bucket))
    family.add_sample(f"{family.name}_count", labels, counts[-1])
    family.add_sample(f"{family.name}_sum", labels, series.values[-1])


def _exemplar(series: Series, bucket: int) -> Exemplar | None:
    if bucket not in series.exemplars:
        return None
    trace_id, value, seen_at = series.exemplars[bucket]
    return Exemplar({"trace_id": trace_id.hex()}, value, round(seen_at, 3))
