"""How the event loop waits for blocking work and for wake-ups that may not come, or does not wait."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

# Runs a query, and waits for the store as long as that takes.
Ask = Callable[..., Awaitable[Any]]
_background: set[asyncio.Task[Any]] = set()


class Threads:
    """Each part has its own, so that queries to a store that hangs take none from the others."""

    def __init__(self, count: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(count, name)

    def run[T](self, work: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
        return asyncio.get_running_loop().run_in_executor(self._pool, work, *arguments)


def in_background[T](work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """The loop alone would not keep a task that nobody waits for."""
    _background.add(task := asyncio.create_task(work))
    task.add_done_callback(_background.discard)
    return task


async def wait_for(event: asyncio.Event, seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
