"""Spans of traces that have shown no agent work so far. A root often comes before the work that it started."""

from outrider_core.step import Step, pack_steps, unpack_steps

GENERATION_BYTES = 16_000_000
_ENTRY_BYTES = 200

# Trace ids, each with some of its steps.
Packed = list[tuple[bytes, bytes]]


class Strays:
    """Packed, and bounded: when the young generation is full, the old one is forgotten."""

    def __init__(self) -> None:
        self._young: dict[bytes, list[bytes]] = {}
        self._old: dict[bytes, list[bytes]] = {}
        self._unsaved: Packed = []
        self._bytes = 0

    def keep(self, trace_id: bytes, steps: list[Step]) -> None:
        self._keep(trace_id, pack_steps(steps))

    def restore(self, saved: Packed) -> None:
        for trace_id, packed in saved:
            self._keep(trace_id, packed)

    def _keep(self, trace_id: bytes, packed: bytes) -> None:
        self._bytes += len(packed) + _ENTRY_BYTES
        if self._bytes > GENERATION_BYTES:
            self._old, self._young, self._bytes = self._young, {}, 0
            self._unsaved = [one for one in self._unsaved if one[0] in self._old]
        self._young.setdefault(trace_id, []).append(packed)
        self._unsaved.append((trace_id, packed))

    def take(self, trace_id: bytes) -> list[Step]:
        if trace_id not in self._young and trace_id not in self._old:
            return []
        kept = self._old.pop(trace_id, []) + self._young.pop(trace_id, [])
        return [step for packed in kept for step in unpack_steps(packed)]

    def take_unsaved(self) -> Packed:
        """Those that have come since the last call, and still wait."""
        unsaved, self._unsaved = self._unsaved, []
        return [one for one in unsaved if one[0] in self._young or one[0] in self._old]
