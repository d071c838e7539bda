"""Control's way to the store, which may be slow or away while orders must still go out."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from contextlib import asynccontextmanager
from typing import Any

from outrider_store.database import StoreError
from outrider_store.store import Store
from outrider_store.waiting import Threads, wait_for

Spawn = Callable[[Coroutine[Any, Any, object]], None]

_PATIENCE_SECONDS = 5
_POLL_SECONDS = 10
in_thread = Threads(4, "control-store").run


@asynccontextmanager
async def in_time() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_PATIENCE_SECONDS):
            yield
    except TimeoutError:
        raise StoreError(f"no answer within {_PATIENCE_SECONDS} s") from None


async def woken(store: Store, topic: str) -> AsyncIterator[None]:
    """Now, at each notification, and now and then in case the last try failed."""
    with store.watch(topic) as changed:
        while True:
            changed.clear()
            yield
            await wait_for(changed, _POLL_SECONDS)


class Backlog[Key: Hashable, Value]:
    """What has yet to be written. Those who save at one time share a transaction."""

    def __init__(self, write: Callable[[dict[Key, Value]], None]) -> None:
        self.unsaved: dict[Key, Value] = {}
        self._write = write
        self.turn = asyncio.Lock()
        self._tries: set[asyncio.Task[StoreError | None]] = set()

    async def save(self) -> None:
        """Raises StoreError. What was not saved goes with the next try."""
        if not (self.unsaved or self._tries):
            return
        # A write that is under way cannot be called back, so it outlives a caller who gives up.
        attempt = asyncio.create_task(self._try())
        self._tries.add(attempt)
        attempt.add_done_callback(self._tries.discard)
        async with in_time():
            if fault := await asyncio.shield(attempt):
                raise fault

    async def _try(self) -> StoreError | None:
        async with self.turn:
            batch, self.unsaved = self.unsaved, {}
            try:
                if batch:
                    await in_thread(self._write, batch)
            except StoreError as fault:
                self.unsaved = batch | self.unsaved
                return fault
        return None
