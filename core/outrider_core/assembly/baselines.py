"""What is usual for each agent: counts in buckets 2% wide, which replicas and days merge by adding."""

from collections import Counter
from collections.abc import Iterable
from enum import StrEnum
from math import ceil, log
from typing import NamedTuple

from outrider_core.words import Scope

MIN_SAMPLES = 50
WINDOW_DAYS = 7
MAX_BASELINES = 6_000
_BUCKETS_PER_LOG = 1 / log(1.02)
_ZERO = -10_000


class Measure(StrEnum):
    SECONDS = "seconds"
    COST = "cost"
    SESSION_TOKENS = "session_tokens"


class Sample(NamedTuple):
    scope: Scope
    agent: str
    measure: Measure
    day: int
    bucket: int


def bucket_of(value: float) -> int:
    return ceil(log(value) * _BUCKETS_PER_LOG) if value > 0 else _ZERO


class Baselines:
    def __init__(self, stored: Iterable[tuple[Sample, int]] = ()) -> None:
        self._counts: dict[tuple[Scope, str, Measure], Counter[int]] = {}
        self._totals: Counter[tuple[Scope, str, Measure]] = Counter()
        self._quantiles: dict[tuple[Scope, str, Measure], tuple[int, int]] = {}
        self._unsaved: Counter[Sample] = Counter()
        for sample, count in stored:
            self._count(sample[:3], sample.bucket, count)

    def add(self, sample: Sample, count: int = 1) -> None:
        if self._count(sample[:3], sample.bucket, count):
            self._unsaved[sample] += count

    def _count(self, key: tuple[Scope, str, Measure], bucket: int, count: int) -> bool:
        if key not in self._counts:
            if len(self._counts) >= MAX_BASELINES:
                return False
            self._counts[key] = Counter()
        self._counts[key][bucket] += count
        self._totals[key] += count
        return True

    def exceeds(self, key: tuple[Scope, str, Measure], quantile: float, bucket: int) -> bool:
        """Each measure is always asked about the same quantile."""
        total = self._totals[key]
        if total < MIN_SAMPLES:
            return False
        as_of, limit = self._quantiles.get(key, (0, 0))
        if abs(total - as_of) > as_of // 100:
            seen = 0
            for limit, count in sorted(self._counts[key].items()):  # noqa: B007
                seen += count
                if seen >= quantile * total:
                    break
            self._quantiles[key] = total, limit
        return bucket > limit

    def take_unsaved(self) -> list[tuple[Sample, int]]:
        unsaved, self._unsaved = self._unsaved, Counter()
        return [(sample, count) for sample, count in unsaved.items() if count]
