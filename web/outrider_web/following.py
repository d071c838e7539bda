"""Has any number of readers follow their trajectories in the store, at a bounded cost to the sidecar."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from outrider_core.assembly.summary import Summary
from outrider_core.words import ACTIVE
from outrider_store.database import StoreError
from outrider_store.queries import Segment
from outrider_store.store import TRAJECTORIES, Store
from outrider_store.waiting import Threads, wait_for

# In case a wake-up from another replica is lost.
_POLL_SECONDS = 1
# Together, readers rest this many times as long as they work, which leaves most of the processor to ingest.
_REST = 3
_LONGEST_REST = 15
Encode = Callable[[Summary, list[Segment]], Iterator[bytes]]


@dataclass(eq=False)
class _Reader:
    trace_id: bytes
    woken_for: int | None = None  # a version of the trajectory's row
    changed: asyncio.Event = field(default_factory=asyncio.Event)


class Following:
    """One query after each save finds the readers that have news. Each then reads at its own pace."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers: set[_Reader] = set()
        self._watching: asyncio.Task[None] | None = None
        self._busy = 0  # working or resting
        # Their own, so that a stop never waits for a thread behind pages.
        self._in_thread = Threads(3, "pages").run

    async def follow(self, trace_id: bytes, encode: Encode, version: int = 0) -> AsyncIterator[bytes]:
        """Ends with the trajectory, or if the store fails: then the reader dials again and is told what is wrong."""
        goes_on, worked = True, 0.0

        def read() -> Iterator[bytes]:
            nonlocal version, goes_on
            found = self._store.queries.trajectory(trace_id, version, spans=True)
            goes_on = found is not None and found[0].status in ACTIVE
            if found:
                version = found[1][-1].version if found[1] else version
                yield from encode(*found)

        def next_of(news: Iterator[bytes]) -> bytes | None:
            nonlocal worked
            began, piece = time.thread_time(), next(news, None)
            worked += time.thread_time() - began
            return piece

        # Watching begins before the first read, so nothing falls between history and live.
        with self._joined(trace_id) as changed, suppress(StoreError):
            while True:
                changed.clear()
                with self._at_work():
                    news, worked = read(), 0
                    while piece := await self._in_thread(next_of, news):
                        yield piece
                    if not goes_on:
                        return
                    await asyncio.sleep(min(worked * _REST * self._busy, _LONGEST_REST))
                await changed.wait()

    @contextmanager
    def _at_work(self) -> Iterator[None]:
        self._busy += 1
        try:
            yield
        finally:
            self._busy -= 1

    @contextmanager
    def _joined(self, trace_id: bytes) -> Iterator[asyncio.Event]:
        self._readers.add(reader := _Reader(trace_id))
        if self._watching is None or self._watching.done():
            self._watching = asyncio.create_task(self._watch())
        try:
            yield reader.changed
        finally:
            self._readers.remove(reader)

    async def _watch(self) -> None:
        with self._store.watch(TRAJECTORIES) as saved:
            while readers := list(self._readers):
                saved.clear()
                versions = {}
                with suppress(StoreError):
                    versions = await asyncio.to_thread(self._store.queries.versions, {one.trace_id for one in readers})
                for reader in readers:
                    if (version := versions.get(reader.trace_id)) is None or version != reader.woken_for:
                        reader.woken_for = version
                        reader.changed.set()
                await wait_for(saved, _POLL_SECONDS)
