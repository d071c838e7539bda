"""The `agent_` counters and histograms. Prometheus sees only values that have been saved."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Container, Iterable, Sequence
from dataclasses import dataclass, field

from outrider_core import catalogue
from outrider_core.catalogue import CATALOGUE, CLOSED_LABELS, MAX_LABEL_SETS, MAX_LABEL_VALUES, OTHER, Labels, Metric
from outrider_receiver.metrics.health import Health

# A counter's one value; or a histogram's count for each bucket, then for the rest, then its sum.
Values = tuple[float, ...]
Saved = tuple[str, Labels, Values]
# A trace id, a value and a time.
Exemplar = tuple[bytes, float, float]
_MOST_WITHHELD = 5_000


@dataclass(slots=True)
class Series:
    values: Values
    born: int  # the number of the publication that first held it; 0 if it is older than this process
    # By bucket, or under 0 for a counter: the latest.
    exemplars: dict[int, Exemplar] = field(default_factory=dict)


class Counters:
    def __init__(self, health: Health) -> None:
        self.published: dict[Metric, dict[Labels, Series]] = {}
        self.publication = 0
        self.never_folded: Container[str] = ()  # agents that keep their name
        self._health = health
        self._unsaved: dict[tuple[Metric, Labels], Series] = {}
        self._label_sets: dict[Metric, set[Labels]] = {}
        self._label_values: dict[str, set[str]] = {}
        self._withheld: dict[bytes, list[tuple[Series, int, Exemplar]]] | None = None

    def withhold_exemplars(self) -> None:
        """From now on each waits for its trace's verdict, so that no graph links to a trace that was dropped."""
        self._withheld = {}

    def settle_exemplars(self, trace_id: bytes, kept: bool) -> None:
        for series, bucket, exemplar in self._withheld.pop(trace_id, ()) if self._withheld else ():
            if kept:
                series.exemplars[bucket] = exemplar

    def _offer(self, series: Series, bucket: int, exemplar: Exemplar) -> None:
        if (withheld := self._withheld) is None:
            series.exemplars[bucket] = exemplar
            return
        withheld.setdefault(exemplar[0], []).append((series, bucket, exemplar))
        if len(withheld) > _MOST_WITHHELD:
            del withheld[next(iter(withheld))]

    def restore(self, saved: Iterable[Saved]) -> None:
        for name, labels, values in saved:
            metric = CATALOGUE[name]
            self._admit(metric, labels)
            self.published.setdefault(metric, {})[labels] = Series(values, 0)

    def add(self, metric: Metric, labels: Labels, amount: float, exemplar: Exemplar | None = None) -> None:
        series = self._draft(metric, labels)
        series.values = (series.values[0] + amount,)
        if exemplar:
            self._offer(series, 0, exemplar)

    def observe(
        self,
        metric: Metric,
        labels: Labels,
        observed: Sequence[float],
        tickets: Sequence[float],
        trace_ids: list[bytes],
        now: float,
    ) -> None:
        """A negative value is one that was not reported. Each value's ticket is its place in `trace_ids`."""
        ordered = sorted(observed)
        first = start = bisect_left(ordered, 0)
        if first == len(ordered):
            return
        series = self._draft(metric, labels)
        values = list(series.values)
        while start < len(ordered):
            bucket = bisect_left(metric.buckets, ordered[start])
            end = bisect_right(ordered, metric.buckets[bucket]) if bucket < len(metric.buckets) else len(ordered)
            values[bucket] += end - start
            largest = ordered[end - 1]
            self._offer(series, bucket, (trace_ids[int(tickets[observed.index(largest)])], largest, now))
            start = end
        values[-1] += sum(ordered[first:])
        series.values = tuple(values)

    def _draft(self, metric: Metric, labels: Labels) -> Series:
        labels = self.fold(metric, labels)
        if (draft := self._unsaved.get((metric, labels))) is None:
            shown = self.published.get(metric, {}).get(labels)
            if shown is None:
                draft = Series((0,) * (len(metric.buckets) + 2 if metric.buckets else 1), self.publication + 1)
            else:
                # A withheld exemplar may come many saves later, so then all drafts of a series share theirs.
                exemplars = dict(shown.exemplars) if self._withheld is None else shown.exemplars
                draft = Series(shown.values, shown.born, exemplars)
            self._unsaved[metric, labels] = draft
        return draft

    def fold(self, metric: Metric, labels: Labels) -> Labels:
        """The labels to use: the same, or with `other` where a limit has been reached."""
        known = self._label_sets.setdefault(metric, set())
        if labels in known:
            return labels
        pairs = list(zip(metric.labels, labels, strict=True))
        folded = tuple(
            value if self._is_kept(name, value) or self._has_room(name, value) else OTHER for name, value in pairs
        )
        if folded not in known and len(known) >= MAX_LABEL_SETS:
            folded = tuple(value if self._is_kept(name, value) else OTHER for name, value in pairs)
            # The scope stays while there are few: staging must not blend into production.
            if len(known) < MAX_LABEL_SETS * 1.1:
                folded = (*(v if self._has_room(n, v) else OTHER for n, v in pairs[:2]), *folded[2:])
        if folded != labels:
            self._health.add(catalogue.FOLDED, 1)
        self._admit(metric, folded)
        return folded

    def label_sets(self, metric: Metric) -> Collection[Labels]:
        return self._label_sets.get(metric, ())

    def _is_kept(self, name: str, value: str) -> bool:
        return name in CLOSED_LABELS or (name == "agent_id" and value in self.never_folded)

    def _has_room(self, name: str, value: str) -> bool:
        values = self._label_values.get(name, ())
        return value in values or len(values) < MAX_LABEL_VALUES

    def _admit(self, metric: Metric, labels: Labels) -> None:
        self._label_sets.setdefault(metric, set()).add(labels)
        for name, value in zip(metric.labels, labels, strict=True):
            self._label_values.setdefault(name, set()).add(value)

    @property
    def size(self) -> int:
        return sum(map(len, self.published.values()))

    @property
    def has_unsaved(self) -> bool:
        return bool(self._unsaved)

    def unsaved(self, whole: bool) -> list[Saved]:
        """What changed, or with `whole` everything, as it will be once published."""
        shown = {(m, labels): one for m, all in self.published.items() for labels, one in all.items()} if whole else {}
        return [(metric.name, labels, series.values) for (metric, labels), series in (shown | self._unsaved).items()]

    def publish(self) -> None:
        self.publication += 1
        for (metric, labels), series in self._unsaved.items():
            self.published.setdefault(metric, {})[labels] = series
        self._unsaved = {}
