"""The key that a person types to confirm a stop."""

import asyncio
import time
from collections.abc import Callable

from outrider_access.guard import Guard

_FREE_TRIES = 3
_LONGEST_PAUSE = 4.0
_FORGET_AFTER = 300
_LONGEST_QUEUE = 5


class TooManyTries(Exception):
    pass


class StopKey:
    def __init__(self, guard: Guard, tell_others: Callable[[int], object]) -> None:
        self._tell_others = tell_others
        self._guard = guard
        self._wrong = 0
        self._wrong_at = 0.0
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def hear(self, wrong: int) -> None:
        """How many wrong keys in a row another replica has counted."""
        self._wrong, self._wrong_at = wrong and max(wrong, self._wrong), time.monotonic()

    async def accepts(self, key: str) -> bool:
        """After several wrong keys in a row, tries take turns and each waits, the right one too."""
        if self._waiting >= _LONGEST_QUEUE:
            raise TooManyTries
        self._waiting += 1
        try:
            async with self._turn:
                if time.monotonic() - self._wrong_at > _FORGET_AFTER:
                    self._wrong = 0
                if self._wrong >= _FREE_TRIES:
                    await asyncio.sleep(min(0.5 * 2 ** min(self._wrong - _FREE_TRIES, 8), _LONGEST_PAUSE))
                right = self._guard.is_stop_key(key)
                if self._wrong or not right:
                    self._wrong, self._wrong_at = 0 if right else self._wrong + 1, time.monotonic()
                    self._tell_others(self._wrong)
                return right
        finally:
            self._waiting -= 1
