"""Spans of traces that have shown no agent work so far. A root often comes before the work that it started."""

from outrider_core.step import Step, pack_steps, unpack_steps

_GENERATION_BYTES = 16_000_000
_ENTRY_BYTES = 200


class Strays:
    """Packed, and bounded: when the young generation is full, the old one is forgotten."""

    def __init__(self) -> None:
        self._young: dict[bytes, list[bytes]] = {}
        self._old: dict[bytes, list[bytes]] = {}
        self._bytes = 0

    def keep(self, trace_id: bytes, steps: list[Step]) -> None:
        packed = pack_steps(steps)
        self._bytes += len(packed) + _ENTRY_BYTES
        if self._bytes > _GENERATION_BYTES:
            self._old, self._young, self._bytes = self._young, {}, 0
        self._young.setdefault(trace_id, []).append(packed)

    def take(self, trace_id: bytes) -> list[Step]:
        if trace_id not in self._young and trace_id not in self._old:
            return []
        kept = self._old.pop(trace_id, []) + self._young.pop(trace_id, [])
        return [step for packed in kept for step in unpack_steps(packed)]
