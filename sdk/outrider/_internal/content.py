"""Turns prompts, arguments and state into attribute text of bounded size."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

MAX_CHARACTERS = 64_000
_CUT = "…"
# Ever tighter limits on (a string's length, a collection's size), tried until the JSON fits.
_SHRINK_STEPS = ((16_000, 400), (4_000, 200), (1_000, 100), (250, 40), (100, 8))


def as_text(value: object) -> str:
    """A string as it is, anything else as JSON."""
    return _shorten(value, MAX_CHARACTERS) if isinstance(value, str) else as_json(value)


def as_json(value: object) -> str:
    """Valid JSON, however big or odd the value: long strings and the middle of long lists give way."""
    text = whole_json(value)
    if len(text) <= MAX_CHARACTERS:
        return text
    plain = json.loads(text)
    for length, size in _SHRINK_STEPS:
        text = whole_json(_shrink(plain, length, size))
        if len(text) <= MAX_CHARACTERS:
            return text
    return whole_json(_shorten(text, MAX_CHARACTERS // 8))


def whole_json(value: object) -> str:
    try:
        return _encodable(_encode(value))
    except Exception:  # Cycles, keys that are not strings, NaN, or an object whose own methods raise.
        return _encode(_describe(value))


def fields_of(value: object) -> Mapping[Any, object] | None:
    """The named parts of a mapping, a dataclass or a pydantic model."""
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return {name: part for name, part in vars(value).items() if not name.startswith("_")}
    return None


def _plain(value: object) -> object:
    if (fields := fields_of(value)) is not None:
        return dict(fields)
    return list(value) if isinstance(value, set | frozenset) else _describe(value)


_encode = json.JSONEncoder(default=_plain, ensure_ascii=False, allow_nan=False, separators=(",", ":")).encode


def _describe(value: object) -> str:
    try:
        return _shorten(str(value), MAX_CHARACTERS)
    except Exception:
        return f"<{type(value).__name__}>"


def _encodable(text: str) -> str:
    # Protobuf refuses lone surrogates, and would take the whole batch with it.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _shorten(text: str, length: int) -> str:
    return _encodable(text if len(text) <= length else text[: length - 1] + _CUT)


def _shrink(value: object, length: int, size: int) -> object:
    if isinstance(value, str):
        return _shorten(value, length)
    if isinstance(value, list):
        kept = value if len(value) <= size else value[: size // 2] + value[-size // 2 :]
        return [_shrink(item, length, size) for item in kept]
    if isinstance(value, dict):
        return {key: _shrink(item, length, size) for key, item in list(value.items())[:size]}
    return value
