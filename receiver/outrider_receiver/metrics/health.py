"""The sidecar's own counters, which start at zero with the process, and all gauges, which are read on demand."""

from collections.abc import Callable, Iterable

from outrider_core.catalogue import Labels, Metric, Reading


class Health:
    def __init__(self) -> None:
        self.counters: dict[tuple[Metric, Labels], float] = {}
        self.gauges: list[Callable[[], Iterable[Reading]]] = []

    def add(self, metric: Metric, amount: float, *labels: str) -> None:
        self.counters[metric, labels] = self.counters.get((metric, labels), 0) + amount
