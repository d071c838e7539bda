"""Makes requests smaller without decoding their items."""

from collections.abc import Iterator
from typing import Any

from outrider_core.wire import Envelope, Span

# The tags and lengths around an item or a header.
_FRAMING = 24
_LARGE_HEADER = 64 * 1024
_LONGEST_CUT_VALUE = 2_048


def count_items(request: bytes) -> int:
    return sum(len(scope.items) for resource in Envelope.FromString(request).resources for scope in resource.scopes)


def split(request: bytes, most_bytes: int) -> Iterator[bytes]:
    """Requests within the size, but for an item or a resource that is large by itself."""
    part, size = Envelope(), 0
    for resource in Envelope.FromString(request).resources:
        for scope in resource.scopes:
            header = len(resource.resource) + len(resource.schema_url) + len(scope.scope) + len(scope.schema_url)
            # Each part repeats the header, which must not multiply the request.
            most = max(most_bytes, 2 * header) if header > _LARGE_HEADER else most_bytes
            target = None
            for item in scope.items:
                if size and size + len(item) + _FRAMING + (0 if target else header + _FRAMING) > most:
                    yield part.SerializeToString()
                    part, size, target = Envelope(), 0, None
                if target is None:
                    outer = part.resources.add(resource=resource.resource, schema_url=resource.schema_url)
                    target = outer.scopes.add(scope=scope.scope, schema_url=scope.schema_url)
                    size += header + _FRAMING
                target.items.append(item)
                size += len(item) + _FRAMING
    if size:
        yield part.SerializeToString()


def cut_long_values(request: bytes) -> bytes:
    """For a span that is too large by itself. Tempo would cut its values to this length in any case."""
    envelope = Envelope.FromString(request)
    for resource in envelope.resources:
        for scope in resource.scopes:
            for index, item in enumerate(scope.items):
                span = Span.FromString(item)
                span.status.message = _cut(span.status.message)
                for owner in (span, *span.events, *span.links):
                    for pair in owner.attributes:
                        _cut_value(pair.value)
                scope.items[index] = span.SerializeToString()
    encoded: bytes = envelope.SerializeToString()
    return encoded


def _cut(text: bytes) -> bytes:
    return text[:_LONGEST_CUT_VALUE].decode(errors="ignore").encode()


def _cut_value(value: Any) -> None:
    match value.WhichOneof("value"):
        case "string_value":
            value.string_value = _cut(value.string_value)
        case "bytes_value":
            value.bytes_value = value.bytes_value[:_LONGEST_CUT_VALUE]
        case "array_value":
            del value.array_value.values[_LONGEST_CUT_VALUE:]
            for item in value.array_value.values:
                _cut_value(item)
        case "kvlist_value":
            for pair in value.kvlist_value.values:
                _cut_value(pair.value)
