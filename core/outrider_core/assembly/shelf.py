"""Bounds the memory of open trajectories, by packing them between uses once there are many."""

from outrider_core.assembly.run import SHORT, Run

_UNPACKED_SPANS = 30_000
# An unpacked trajectory takes as much as this many spans before it has any.
_OWN_SIZE = 6


class Shelf:
    def __init__(self) -> None:
        self._unpacked: dict[bytes, int] = {}
        self._spans = 0

    def put(self, run: Run) -> None:
        self.remove(run.id)
        size = run.unpacked_size
        if self._spans + size > _UNPACKED_SPANS and 0 < size <= SHORT and not run.unsaved:
            run.pack()
        elif size:
            self._unpacked[run.id] = size + _OWN_SIZE
            self._spans += size + _OWN_SIZE

    def remove(self, trace_id: bytes) -> None:
        self._spans -= self._unpacked.pop(trace_id, 0)
