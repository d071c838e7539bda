"""Scores and feedback as metrics."""

import time
from collections.abc import Sequence
from typing import Protocol

import msgspec

from outrider_core import catalogue
from outrider_core.catalogue import CATALOGUE, Labels, Metric
from outrider_outcomes import checks
from outrider_store.outcome_arrivals import Remark
from outrider_store.outcome_revisions import Check, Head

# A metric's name, labels and value; how often it occurred, and in which trace the last time.
_Counts = list[tuple[str, Labels, float, int, bytes]]


class Counters(Protocol):
    def add(self, metric: Metric, labels: Labels, amount: float) -> None: ...

    def observe(
        self,
        metric: Metric,
        labels: Labels,
        observed: Sequence[float],
        tickets: Sequence[float],
        trace_ids: list[bytes],
        now: float,
    ) -> None: ...


class Tally:
    def __init__(self) -> None:
        self._checked: dict[tuple[str, str, str, tuple[Check, ...]], list[bytes]] = {}
        self._remarked: _Counts = []

    def add_checks(self, head: Head, new: tuple[Check, ...]) -> None:
        self._checked.setdefault((head.environment, head.tenant, head.agent_id, new), []).append(head.id)

    def add_remark(self, head: Head, remark: Remark) -> None:
        agent = (head.environment, head.tenant, head.agent_id)
        if remark.kind == "score":
            metric, labels = catalogue.SCORES, (*agent, remark.judge, remark.name, remark.version)
        else:
            metric, labels = catalogue.FEEDBACK_SCORES, (*agent, remark.kind)  # type: ignore[assignment]
            self._remarked.append((catalogue.FEEDBACK.name, (*labels, remark.name), 1, 1, head.id))
        if remark.score is not None:
            self._remarked.append((metric.name, labels, remark.score, 1, head.id))

    def packed(self) -> bytes:
        """Empty if there is nothing to count."""
        counts = self._remarked + [
            (catalogue.SCORES.name, (*key[:3], checks.JUDGE, one.name, one.version), one.score, len(ids), ids[-1])
            for key, ids in self._checked.items()
            for one in key[3]
        ]
        return msgspec.msgpack.encode(counts) if counts else b""


def count(packed: bytes, counters: Counters) -> None:
    for name, labels, value, times, trace_id in msgspec.msgpack.decode(packed, type=_Counts):
        if (metric := CATALOGUE[name]).buckets:
            counters.observe(metric, labels, [value] * times, [0] * times, [trace_id], time.time())
        else:
            counters.add(metric, labels, value * times)
