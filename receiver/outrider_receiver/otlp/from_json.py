"""OTLP/JSON to protobuf.

Protobuf's own JSON parser takes hex ids for base64, fails a whole request over one value, and is ten times slower.
"""

import binascii
import json
from base64 import b64decode
from collections.abc import Callable, Generator
from functools import cache, partial
from typing import Any

from google.protobuf.descriptor import FieldDescriptor

from outrider_core.nesting import is_too_deep
from outrider_core.wire import AnyValue, KeyValue
from outrider_receiver.otlp.census import check_count
from outrider_receiver.otlp.refusals import Malformed, TooLarge
from outrider_receiver.otlp.services import SERVICES
from outrider_receiver.pausing import at_once
from outrider_receiver.records import Signal

# Each takes a hundred times its three bytes once it is parsed. 64 MiB of real spans have about half as many.
MOST_BRACKETS = 6_000_000
_ID_SIZES = {"trace_id": 16, "span_id": 8, "parent_span_id": 8}
_ITEM_LISTS = ("spans", "log_records", "metrics")
_OUTER_LISTS = {f"{of}_{kind}" for of in ("resource", "scope") for kind in ("spans", "logs", "metrics")}
_NESTING = {"arrayValue", "array_value", "kvlistValue", "kvlist_value"}
_FLOATS = (FieldDescriptor.TYPE_DOUBLE, FieldDescriptor.TYPE_FLOAT)
_UNREADABLE = (AttributeError, KeyError, OverflowError, RecursionError, TypeError, ValueError)

# Turns a JSON value into a field's value.
_Convert = Callable[[Any], Any]


def to_protobuf(signal: Signal, body: bytes) -> tuple[bytes, int]:
    """The request, and the number of items in it that could not be read."""
    return at_once(convert(signal, body))


def convert(signal: Signal, body: bytes) -> Generator[None, None, tuple[bytes, int]]:
    """The same, with a pause after each item."""
    if len(body) > MOST_BRACKETS and body.count(b"{") + body.count(b"[") > MOST_BRACKETS:
        raise TooLarge(f"the request has more than {MOST_BRACKETS:,} JSON objects and arrays: send smaller batches")
    request = SERVICES[signal].request()
    try:
        unreadable = yield from _fill(request, json.loads(body.decode("utf-8-sig", errors="replace")))
        return request.SerializeToString(), unreadable
    except json.JSONDecodeError as error:
        raise Malformed(f"not JSON: {error}") from None
    except RecursionError:
        raise Malformed("the JSON is nested too deeply, past the limit of recursion") from None
    except _UNREADABLE as error:
        raise Malformed(f"not an OTLP/JSON {signal} request: {str(error)[:200]}") from None


def _fill(message: Any, document: Any) -> Generator[None, None, int]:
    """Fills a request, a resource or a scope. Returns the number of items that could not be read."""
    [field] = (field for field in message.DESCRIPTOR.fields if field.is_repeated)
    own, unreadable = _reader(message.DESCRIPTOR)(document), 0
    check_count(len(children := own.pop(field.name, ())))
    message.MergeFrom(type(message)(**own))
    add, read = getattr(message, field.name).add, _reader(field.message_type)
    for child in children:
        if field.name in _OUTER_LISTS:
            unreadable += yield from _fill(add(), child)
        else:
            try:
                add(**read(child))
            except _UNREADABLE:
                unreadable += 1
        yield
    return unreadable


@cache
def _reader(descriptor: Any) -> Callable[[Any], dict[str, Any]]:
    """Turns a JSON object into the keywords that make its message."""
    plan = {
        key: (field.name, _converter(field)) for field in descriptor.fields for key in (field.name, field.json_name)
    }

    def read(document: Any) -> dict[str, Any]:
        if type(document) is not dict:
            raise TypeError(f"{descriptor.name} must be an object")
        fields = {}
        for key, value in document.items():
            if value is not None and (known := plan.get(key)):
                fields[known[0]] = known[1](value)
        return fields

    return read


def _converter(field: Any) -> _Convert:
    one = _single_converter(field)
    if not field.is_repeated:
        return one
    is_left_to_fill = field.name in _OUTER_LISTS or field.name in _ITEM_LISTS

    def many(values: Any) -> list[Any]:
        if type(values) is not list:
            raise TypeError(f"{field.json_name} must be an array")
        return values if is_left_to_fill else list(map(one, values))

    return many


def _single_converter(field: Any) -> _Convert:
    if field.message_type is not None:
        own = {"AnyValue": _any_value, "KeyValue": _key_value}
        return own.get(field.message_type.name) or _reader(field.message_type)
    if field.name in _ID_SIZES:
        return partial(_id, _ID_SIZES[field.name])
    if field.name == "bytes_value":
        return lambda value: b64decode(value + "==", altchars=b"-_")
    if field.type == FieldDescriptor.TYPE_BYTES:
        return lambda value: value.encode("utf-8", "replace")
    if field.type == FieldDescriptor.TYPE_BOOL:
        return {True: True, False: False}.__getitem__
    if field.type in _FLOATS:
        return float
    names = {value.name: value.number for value in field.enum_type.values} if field.enum_type else {}
    unsigned = field.cpp_type in (FieldDescriptor.CPPTYPE_UINT32, FieldDescriptor.CPPTYPE_UINT64)
    bits = 64 if field.cpp_type in (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64) else 32
    low, high = (0, 2**bits) if unsigned else (-(2 ** (bits - 1)), 2 ** (bits - 1))

    def integer(value: Any) -> int:
        number = names[value] if value in names else int(value)
        if not low <= number < high:
            raise ValueError(f"{field.json_name} is out of range")
        return number

    return integer


def _key_value(document: Any) -> dict[str, Any]:
    if type(document) is dict and type(key := document.get("key")) is str and (value := document.get("value")):
        return {"key": key.encode("utf-8", "replace"), "value": _any_value(value)}
    return _reader(KeyValue.DESCRIPTOR)(document)


def _any_value(document: Any) -> dict[str, Any]:
    if type(document) is dict and type(text := document.get("stringValue")) is str:
        return {"string_value": text.encode("utf-8", "replace")}
    try:
        if _NESTING.isdisjoint(document) or not is_too_deep(document):
            return _reader(AnyValue.DESCRIPTOR)(document)
    except AttributeError, KeyError, OverflowError, TypeError, ValueError:
        pass
    # A value that is not of its stated type, or too deep for protobuf, travels on as text, and its span is kept.
    stated = next(iter(document.values())) if type(document) is dict else document
    return {"string_value": (stated if isinstance(stated, str) else json.dumps(stated)).encode(errors="replace")}


def _id(size: int, text: str) -> bytes:
    """Hex, as the specification says; or base64, as some senders write it. The lengths tell them apart."""
    try:
        return b64decode(text, altchars=b"-_") if text.endswith("=") else bytes.fromhex(text)
    except binascii.Error, ValueError:
        return bytes(size + 1)  # validation turns it down like any id of the wrong length
