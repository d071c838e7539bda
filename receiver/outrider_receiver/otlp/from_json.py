"""OTLP/JSON to protobuf.

Protobuf's own JSON parser takes hex ids for base64, fails a whole request over one value, and is ten times slower.
"""

import binascii
import json
from base64 import b64decode
from collections.abc import Callable
from functools import cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from outrider_core.nesting import is_too_deep
from outrider_receiver.otlp.refusals import Malformed, TooLarge
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.otlp.validation import check_count
from outrider_receiver.records import Signal

# Each takes a hundred times its three bytes once it is parsed. 64 MiB of real spans have about half as many.
MOST_BRACKETS = 6_000_000
_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_ITEM_LISTS = ("spans", "log_records", "metrics")
_COUNTED_LISTS = {
    *_ITEM_LISTS,
    *(f"{of}_{kind}" for of in ("resource", "scope") for kind in ("spans", "logs", "metrics")),
}
_NESTING = {"arrayValue", "array_value", "kvlistValue", "kvlist_value"}
_FLOATS = (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT)
_UNREADABLE = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)

# Turns a JSON value into a field's value. Items that cannot be read are appended to the list instead.
_Convert = Callable[[Any, list[Any]], Any]


def to_protobuf(signal: Signal, body: bytes) -> tuple[bytes, int]:
    """The request, and the number of items in it that could not be read."""
    if len(body) > MOST_BRACKETS and body.count(b"{") + body.count(b"[") > MOST_BRACKETS:
        raise TooLarge(f"the request has more than {MOST_BRACKETS:,} JSON objects and arrays: send smaller batches")
    request, unreadable = SERVICES[signal].request, list[Any]()
    try:
        document = json.loads(body.decode("utf-8-sig", errors="replace"))
        return request(**_fields(request.DESCRIPTOR, document, unreadable)).SerializeToString(), len(unreadable)
    except json.JSONDecodeError as error:
        raise Malformed(f"not JSON: {error}") from None
    except RecursionError:
        raise Malformed("the JSON is nested too deeply, past the limit of recursion") from None
    except _UNREADABLE as error:
        raise Malformed(f"not an OTLP/JSON {signal} request: {str(error)[:200]}") from None


def _fields(descriptor: Any, document: Any, unreadable: list[Any]) -> dict[str, Any]:
    if type(document) is not dict:
        raise TypeError(f"{descriptor.name} must be an object")
    plan, fields = _plan(descriptor), {}
    for key, value in document.items():
        if value is not None and (known := plan.get(key)):
            fields[known[0]] = known[1](value, unreadable)
    return fields


@cache
def _plan(descriptor: Any) -> dict[str, tuple[str, _Convert]]:
    return {
        key: (field.name, _converter(field)) for field in descriptor.fields for key in (field.name, field.json_name)
    }


def _converter(field: Any) -> _Convert:
    one = _single_converter(field)
    if not field.is_repeated:
        return one

    def many(values: Any, unreadable: list[Any]) -> list[Any]:
        if type(values) is not list:
            raise TypeError(f"{field.json_name} must be an array")
        if field.name in _COUNTED_LISTS:
            check_count(len(values))
        if field.name not in _ITEM_LISTS:
            return [one(value, unreadable) for value in values]
        items = []
        for value in values:
            try:
                items.append(one(value, unreadable))
            except _UNREADABLE:
                unreadable.append(value)
        return items

    return many


def _single_converter(field: Any) -> _Convert:
    if field.message_type is not None:
        if field.message_type.name == "AnyValue":
            return lambda value, unreadable: _any_value(field.message_type, value, unreadable)
        return lambda value, unreadable: _fields(field.message_type, value, unreadable)
    if field.name in _ID_SIZES:
        return lambda value, _: _id(value, _ID_SIZES[field.name])
    if field.name == "bytes_value":
        return lambda value, _: b64decode(value + "==", altchars=b"-_")
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda value, _: value.encode(errors="replace")
    if field.type == FieldDescriptor.TYPE_BOOL:
        return lambda value, _: {True: True, False: False}[value]
    if field.type in _FLOATS:
        return lambda value, _: float(value)
    names = {value.name: value.number for value in field.enum_type.values} if field.enum_type else {}
    unsigned = field.cpp_type in (FieldDescriptor.CPPTYPE_UINT32, FieldDescriptor.CPPTYPE_UINT64)
    bits = 64 if field.cpp_type in (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64) else 32
    low, high = (0, 2**bits) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1))

    def integer(value: Any, _: list[Any]) -> int:
        number = names[value] if value in names else int(value)
        if not low <= number < high:
            raise ValueError(f"{field.json_name} is out of range")
        return number

    return integer


def _any_value(descriptor: Any, document: Any, unreadable: list[Any]) -> dict[str, Any]:
    if type(document) is dict and type(text := document.get("stringValue")) is str:
        return {"string_value": text.encode(errors="replace")}
    try:
        if _NESTING.isdisjoint(document) or not is_too_deep(document):
            return _fields(descriptor, document, unreadable)
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        pass
    # A value that is not of its stated type, or too deep for protobuf, travels on as text, and its span is kept.
    stated = next(iter(document.values())) if type(document) is dict else document
    return {"string_value": (stated if isinstance(stated, str) else json.dumps(stated)).encode(errors="replace")}


def _id(text: str, size: int) -> bytes:
    """Hex, as the specification says; or base64, as some senders write it. The lengths tell them apart."""
    try:
        return b64decode(text, altchars=b"-_") if text.endswith("=") else bytes.fromhex(text)
    except (binascii.Error, ValueError):
        return bytes(size + 1)  # validation turns it down like any id of the wrong length
