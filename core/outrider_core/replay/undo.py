"""Writes to dictionaries that can be taken back, latest first."""

from collections.abc import Callable
from typing import Any

Put = Callable[[dict[Any, Any], Any, Any], None]
_ABSENT = object()


class Undo:
    def __init__(self) -> None:
        self._log: list[Any] = []  # flat, which takes a third of the memory that tuples would

    @property
    def mark(self) -> int:
        return len(self._log)

    def put(self, into: dict[Any, Any], key: object, value: object) -> None:
        self._log += into.get(key, _ABSENT), key, into
        into[key] = value

    def back_to(self, mark: int) -> None:
        log = self._log
        while len(log) > mark:
            into, key, before = log.pop(), log.pop(), log.pop()
            if before is _ABSENT:
                del into[key]
            else:
                into[key] = before
