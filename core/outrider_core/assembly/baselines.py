"""What is usual for each agent: counts in buckets 2% wide, which replicas and days merge by adding."""

from collections.abc import Iterable
from math import ceil, log
from typing import NamedTuple

from outrider_core.words import Scope

MIN_SAMPLES = 50
WINDOW_DAYS = 7
MAX_AGENTS = 2_000
_BUCKETS_PER_LOG = 1 / log(1.02)
_ZERO = -10_000
# The measures, and the quantile that each is judged by.
_QUANTILES = {"seconds": 0.99, "cost": 0.95, "session_tokens": 0.5}


class Sample(NamedTuple):
    day: int
    environment: str
    tenant: str
    agent: str
    measure: str
    bucket: int
    times: int


def bucket_of(value: float) -> int:
    return ceil(log(value) * _BUCKETS_PER_LOG) if value > 0 else _ZERO


class Baseline:
    __slots__ = ("_as_of", "_counts", "_limit", "_quantile", "_total", "unsaved")

    def __init__(self, quantile: float) -> None:
        self.unsaved: dict[tuple[int, int], int] = {}
        self._quantile = quantile
        self._counts: dict[int, int] = {}
        self._total = self._as_of = self._limit = 0

    def add(self, day: int, bucket: int, times: int = 1) -> None:
        self._counts[bucket] = self._counts.get(bucket, 0) + times
        self._total += times
        self.unsaved[day, bucket] = self.unsaved.get((day, bucket), 0) + times

    def is_exceeded_by(self, bucket: int) -> bool:
        total = self._total
        if total < MIN_SAMPLES:
            return False
        if abs(total - self._as_of) > self._as_of // 50:
            self._as_of, seen = total, 0
            for limit in sorted(self._counts):
                self._limit = limit
                seen += self._counts[limit]
                if seen >= self._quantile * total:
                    break
        return bucket > self._limit


class Baselines:
    def __init__(self, stored: Iterable[Sample] = ()) -> None:
        self._agents: dict[tuple[Scope, str], dict[str, Baseline]] = {}
        for sample in stored:
            baseline = self.of((sample.environment, sample.tenant), sample.agent)[sample.measure]
            baseline.add(sample.day, sample.bucket, sample.times)
            baseline.unsaved.clear()

    def of(self, scope: Scope, agent: str) -> dict[str, Baseline]:
        """By measure. Past the limit on agents they are not kept, and so never judge."""
        found = self._agents.get((scope, agent))
        if found is None:
            found = {measure: Baseline(quantile) for measure, quantile in _QUANTILES.items()}
            if len(self._agents) < MAX_AGENTS:
                self._agents[scope, agent] = found
        return found

    def take_unsaved(self) -> list[Sample]:
        samples = []
        for (scope, agent), by_measure in self._agents.items():
            for measure, baseline in by_measure.items():
                if baseline.unsaved:
                    unsaved, baseline.unsaved = baseline.unsaved, {}
                    samples += [Sample(day, *scope, agent, measure, bucket, n) for (day, bucket), n in unsaved.items()]
        return samples
