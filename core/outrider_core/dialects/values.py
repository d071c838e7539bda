"""Decodes attribute values. Most repeat, so each decoder remembers its answers."""

from collections.abc import Callable, Sized
from typing import Any

from outrider_core.wire import AnyValue, plain

MAX_NAME_LENGTH = 256
_STRING_TAG = 0x0A
MAX_COUNT = 10**12
# A count that is there but makes no sense, as opposed to one that is absent.
UNREADABLE = -1

# An encoded AnyValue. Empty bytes are an absent value.
Raw = bytes


class Memo[K: Sized, V](dict[K, V]):
    """A function's answers, read by indexing: several times faster than a call through `lru_cache`."""

    def __init__(self, compute: Callable[[K], V], capacity: int = 20_000) -> None:
        self._compute = compute
        self._capacity = capacity

    def __missing__(self, key: K) -> V:
        value = self._compute(key)
        if len(self) >= self._capacity:
            self.clear()
        if len(key) <= 1024:
            self[key] = value
        return value


def decode(raw: Raw) -> Any:
    return plain(AnyValue.FromString(raw))


def as_bytes(raw: Raw) -> bytes:
    """A string's bytes, and nothing for any other value."""
    text: bytes = AnyValue.FromString(raw).string_value
    return text


def encode(text: str) -> bytes:
    encoded: bytes = AnyValue(string_value=text.encode(errors="replace")).SerializeToString()
    return encoded


def as_name(value: object) -> str:
    """Text that is safe as a label and in any database."""
    return "" if value is None else str(value)[:MAX_NAME_LENGTH].replace("\0", "\ufffd")


def _name(raw: Raw) -> str:
    # Every new session comes through here. A short string is its tag, its length and its text.
    if 2 <= len(raw) < 130 and raw[0] == _STRING_TAG and raw[1] == len(raw) - 2:
        return as_name(raw[2:].decode(errors="replace"))
    return as_name(decode(raw))


def _count(raw: Raw) -> int | None:
    value = decode(raw)
    if value is None or value == "":
        return None
    try:
        number = float(value)
    except TypeError, ValueError:
        return UNREADABLE
    return round(number) if 0 <= number <= MAX_COUNT and not isinstance(value, bool) else UNREADABLE


NAMES: Memo[Raw, str] = Memo(_name)
COUNTS: Memo[Raw, int | None] = Memo(_count, 50_000)
