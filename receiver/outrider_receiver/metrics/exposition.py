"""Answers a scrape.

Prometheus takes a series' first value for its starting point, so `increase()` would miss a new model's first dollar.
Each scraper is therefore shown a series that is new to it at 0, once.
"""

import gzip
import time

from prometheus_client.exposition import gzip_accepted

from outrider_receiver.metrics.counters import Counters, Series
from outrider_receiver.metrics.health import Health
from outrider_receiver.metrics.text import Format
from outrider_receiver.threads import in_thread

_MOST_SCRAPERS = 1_000
Scraper = tuple[str, str]  # address and user agent


class Exposition:
    def __init__(self, counters: Counters, health: Health) -> None:
        self._counters = counters
        self._health = health
        self._last_seen: dict[Scraper, int] = {}
        self.scraped_by_prometheus_at: float | None = None

    async def scrape(self, scraper: Scraper, accept: str, accept_encoding: str) -> tuple[bytes, dict[str, str]]:
        """The body and its headers."""
        counters = self._counters
        if "version=" in accept:  # people and their tools do not ask for a format
            self.scraped_by_prometheus_at = time.time()
        # One never seen gets the true values: a lifetime's total must not look like fresh spend.
        seen = self._last_seen.pop(scraper, counters.publication)
        self._last_seen[scraper] = counters.publication
        if len(self._last_seen) > _MOST_SCRAPERS:
            del self._last_seen[next(iter(self._last_seen))]
        series = {metric: dict(by_labels) for metric, by_labels in counters.published.items()}
        readings = [(*key, value) for key, value in self._health.counters.items()]
        for metric, labels, value in [*readings, *(reading for read in self._health.gauges for reading in read())]:
            shown = series.setdefault(metric, {}).setdefault(labels, Series((0,), 0))
            shown.values = (shown.values[0] + value,)

        wanted = Format(accept)
        body, headers = await in_thread(wanted.write, series, seen), {"Content-Type": wanted.content_type}
        if gzip_accepted(accept_encoding):
            return await in_thread(gzip.compress, body, 1), headers | {"Content-Encoding": "gzip"}
        return body, headers
