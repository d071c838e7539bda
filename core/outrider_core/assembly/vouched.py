"""Runs that an SDK's word keeps open. They cost nothing but a look at that word every few seconds."""

from collections.abc import Callable, Container, Iterator
from math import inf

from outrider_core.assembly.run import QUIET

_SLICE = 4_096


class Vouched:
    def __init__(self, traces: Container[bytes]) -> None:
        """`traces` holds those in which an SDK reports an open span."""
        self.traces = traces
        self._relied_on: set[bytes] = set()
        self._looked_at = -inf

    def rely_on(self, trace_id: bytes) -> bool:
        """Whether an SDK vouches for the trace. If so, `review` will tell when none does any more."""
        if is_vouched := trace_id in self.traces:
            self._relied_on.add(trace_id)
        return is_vouched

    def review(self, now: float, on_withdrawn: Callable[[bytes], None]) -> Iterator[None]:
        if now < self._looked_at + QUIET:
            return
        self._looked_at, relied_on, traces = now, list(self._relied_on), self.traces
        for at in range(0, len(relied_on), _SLICE):
            for trace_id in [one for one in relied_on[at : at + _SLICE] if one not in traces]:
                self._relied_on.remove(trace_id)
                on_withdrawn(trace_id)
            yield
