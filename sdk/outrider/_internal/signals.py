"""A one-time event that both threads and tasks can wait for."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class Signal:
    def __init__(self) -> None:
        self._event = threading.Event()
        self._wake_ups: set[Callable[[], object]] = set()

    @property
    def is_set(self) -> bool:
        return self._event.is_set()

    def set(self) -> None:
        self._event.set()
        for wake_up in list(self._wake_ups):
            with suppress(RuntimeError):  # That task's loop has closed.
                wake_up()

    def wait(self, timeout: float | None) -> bool:
        return self._event.wait(timeout)

    async def wait_async(self, timeout: float | None) -> bool:
        loop = running_loop()
        if loop is None:  # Trio: the best on offer is to block.
            return self.wait(timeout)
        event = asyncio.Event()

        def wake_up() -> None:
            loop.call_soon_threadsafe(event.set)

        self._wake_ups.add(wake_up)
        try:
            if not self.is_set:
                with suppress(TimeoutError):
                    # Python 3.11's `wait_for` swallows a cancellation that comes together with the event.
                    async with asyncio.timeout(timeout):
                        await event.wait()
        finally:
            self._wake_ups.discard(wake_up)
        return self.is_set
