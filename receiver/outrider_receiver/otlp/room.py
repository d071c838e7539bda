"""Bounds the memory that requests take between their arrival and their answer."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager

from outrider_receiver.otlp.refusals import Busy

LEAST_ROOM = 128 * 2**20
MOST_READ, MOST_WAITING, PATIENCE = 4, 1_000, 5


class Room:
    """For the bytes of requests, whichever way they came."""

    def __init__(self, largest_request: int) -> None:
        self._free = max(2 * largest_request, LEAST_ROOM)

    @contextmanager
    def place(self) -> Iterator[Callable[[int], None]]:
        """For one request. Gives a function to call with its size, whenever that changes. That raises Busy."""
        taken = 0

        def resize(size: int) -> None:
            nonlocal taken
            if size - taken > self._free:
                raise Busy("too many large requests at once")
            self._free, taken = self._free + taken - size, size

        try:
            yield resize
        finally:
            resize(0)


class Turns:
    """For reading gRPC requests, whose size shows only once all of one is in memory."""

    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(MOST_READ)
        self._waiting = 0
        self._deadlines: dict[asyncio.Timeout, float] = {}

    @asynccontextmanager
    async def take(self) -> AsyncIterator[None]:
        """Raises Busy. A slow sender has all the time it needs, unless others are waiting."""
        await self._await_turn()
        deadline = asyncio.get_running_loop().time() + PATIENCE
        timeout = asyncio.timeout_at(deadline if self._waiting else None)
        self._deadlines[timeout] = deadline
        try:
            async with timeout:
                yield
        except TimeoutError:
            raise Busy(f"the request took over {PATIENCE} s to arrive while others waited") from None
        finally:
            del self._deadlines[timeout]
            self._turns.release()

    async def _await_turn(self) -> None:
        if self._waiting >= MOST_WAITING:
            raise Busy("too many requests at once")
        if self._turns.locked():
            for timeout, deadline in self._deadlines.items():
                if timeout.when() is None:
                    timeout.reschedule(deadline)
        self._waiting += 1
        try:
            await self._turns.acquire()
        finally:
            self._waiting -= 1
