"""Parses many spans in one call, into one list for each field.

Protobuf merges messages that are concatenated, so a type that declares each field as repeated collects columns.
A marker between the spans shows where each one's optional and repeated fields end.
"""

import os
from itertools import accumulate, repeat
from typing import Any

from outrider_core.wire import ShallowSpan, Span, SpanColumns

# Random, so that no span can hold them.
_MARKER, KEY_SEPARATOR = os.urandom(8), os.urandom(5)
_BETWEEN_SPANS = SpanColumns(
    parent_span_id=[_MARKER], name=[_MARKER], status=[_MARKER], attributes={"keys": [_MARKER], "values": [b""]}
).SerializeToString()


class Columns:
    def __init__(self, spans: list[bytes]) -> None:
        self._spans = spans
        joined = _BETWEEN_SPANS.join([b"", *spans, b""])
        # Counted apart: in the columns, a key without a value and a value without a key look like one pair.
        pairs = len(ShallowSpan.FromString(joined).attributes)
        self._merged = merged = SpanColumns.FromString(joined)
        # For each span, all its keys as one string: KEY_SEPARATOR before, between and after them.
        self.keys = _by_span(merged.attributes.keys[:])
        # The encoded values of all the spans, with an empty one after each span's.
        self.values: list[Any] = merged.attributes.values[1:]
        ends = list(accumulate(map(bytes.count, self.keys, repeat(KEY_SEPARATOR)), initial=-1))
        if not ends[-1] + 1 == len(self.values) == pairs - 1 or any(map(self.values.__getitem__, ends[1:])):
            keys, self.values = _pair_up(spans)
            self.keys = _by_span(keys)
        self.events = b"".join(merged.events[:])  # of all the spans, encoded

    def marked(self, field: str) -> list[bytes]:
        """The name, parent or encoded status of each span."""
        return b"".join(getattr(self._merged, field)[:]).split(_MARKER)[1:-1]

    def plain(self, field: str) -> list[Any]:
        """Any other field. Either all the spans have it or none, unless they come from an odd sender."""
        found: list[Any] = getattr(self._merged, field)[:]
        if len(found) == len(self._spans):
            return found
        return [getattr(Span.FromString(span), field) for span in self._spans] if found else [0] * len(self._spans)


def _by_span(keys: list[bytes]) -> list[bytes]:
    return KEY_SEPARATOR.join(keys).split(_MARKER)[1:-1]


def _pair_up(spans: list[bytes]) -> tuple[list[bytes], list[bytes]]:
    """The slow way, for when some key has no value, or some value no key."""
    keys, values = [_MARKER], []
    for span in spans:
        pairs = Span.FromString(span).attributes
        keys += [*(pair.key for pair in pairs), _MARKER]
        values += [*(pair.value.SerializeToString() for pair in pairs), b""]
    return keys, values
