"""Counts what a large request holds without parsing it: two bytes of it may take hundreds once they are parsed."""

from typing import Any

from google.protobuf.message import DecodeError

from outrider_receiver.otlp.refusals import TooLarge

MOST_ITEMS = 250_000
# A request is parsed in parts, but an item or a resource always whole. So the fields of the large ones are counted.
MOST_FIELDS, LARGE_ITEM = 1_000_000, 2**20
# The fields that hold the resources, their scopes, and their spans, log records or metrics.
_NESTED_TAGS = (0x0A, 0x12, 0x12)
_SCOPE, _INSIDE = 2, 3
_VARINT, _SIZED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}
# Protobuf gives up sooner.
_DEEPEST = 200


def check_count(items: int) -> None:
    if items > MOST_ITEMS:
        raise TooLarge(f"the request has more than {MOST_ITEMS:,} spans, log records or metrics: send smaller batches")


def take_census(encoded: bytes, descriptor: Any) -> None:
    """Raises DecodeError or TooLarge."""
    try:
        _walk(encoded, descriptor)
    except LookupError:
        raise DecodeError("a field is cut short, or of an unknown wire type") from None


def _walk(encoded: bytes, descriptor: Any) -> None:
    at = items = around = inside = 0
    entered = [(len(encoded), descriptor, 0)]
    while entered:
        end, descriptor, level = entered[-1]
        if at >= end:
            entered.pop()
            continue
        tag, start, at = _field(encoded, at)
        is_nested = level < _INSIDE and tag == _NESTED_TAGS[level]
        field = descriptor.fields_by_number.get(tag >> 3) if tag & 7 == _SIZED else None
        if level == _INSIDE:
            # Packed numbers may be a byte each.
            inside += 1 + ((at - start) // 8 if field and field.is_packed else 0)
            _check_fields(inside)
        else:
            items, around = (items + 1, around) if is_nested and level == _SCOPE else (items, around + 1)
            # Each item may have a resource and a scope to itself, of three fields each.
            check_count(max(items, around // 6))
        holds_items = is_nested and level < _SCOPE
        if field and field.message_type and (holds_items or level == _INSIDE or at - start > LARGE_ITEM):
            if len(entered) > _DEEPEST:
                raise DecodeError("its messages are nested too deeply")
            entered.append((at, field.message_type, level + 1 if holds_items else _INSIDE))
            at = start


def _check_fields(fields: int) -> None:
    if fields > MOST_FIELDS:
        raise TooLarge(
            f"the request's largest spans or resources have more than {MOST_FIELDS:,} fields: "
            "limit the attributes, events and links of a span"
        )


def _field(encoded: bytes, at: int) -> tuple[int, int, int]:
    """Its tag, and where its value starts and ends."""
    tag, start = _varint(encoded, at)
    if tag & 7 not in (_VARINT, _SIZED):
        return tag, start, start + _FIXED_SIZES[tag & 7]
    number, after = _varint(encoded, start)
    return (tag, after, after + number) if tag & 7 == _SIZED else (tag, start, after)


def _varint(encoded: bytes, at: int) -> tuple[int, int]:
    number = 0
    for place in range(10):
        number |= ((byte := encoded[at + place]) & 0x7F) << 7 * place
        if byte < 0x80:
            return number, at + place + 1
    raise DecodeError("a number does not end")
