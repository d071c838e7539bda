"""Walks up a trace that may have gaps, cycles and any depth."""

from collections.abc import Callable

import msgspec

from outrider_core.step import Step

TOP = b""


class Ancestry(msgspec.Struct, gc=False, eq=False):
    """Finds the nearest ancestor of some sort. Paths once walked are skipped, so a deep chain costs once."""

    _steps: dict[bytes, Step]
    _wanted: Callable[[Step], object]
    _shortcuts: dict[bytes, bytes] = {}

    def nearest(self, span_id: bytes) -> bytes:
        """From `span_id` up: the first wanted step, else the span that is missing, else TOP."""
        step = self._steps.get(span_id)
        if step is None or self._wanted(step):
            return span_id
        path: set[bytes] = set()
        while step is not None and not self._wanted(step):
            if span_id in path:
                span_id = TOP
                break
            path.add(span_id)
            span_id = self._shortcuts.get(span_id, step.parent)
            step = self._steps.get(span_id)
        self._shortcuts.update(dict.fromkeys(path, span_id))
        return span_id
