"""The queue on disk that every request passes through. Readers follow it at their own pace."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from outrider_receiver.records import Entry, Record
from outrider_receiver.segments import Segments
from outrider_receiver.threads import in_thread

log = logging.getLogger(__name__)

_LARGEST_SEGMENT = 32 * 2**20
_RECENT_BYTES = 4 * 2**20


async def patiently(append: Callable[[], Awaitable[None]]) -> None:
    """For what no sender would retry."""
    while True:
        try:
            return await append()
        except OSError as error:
            log.warning("cannot write the journal, trying again: %s", error.strerror)
            await asyncio.sleep(2)


class Journal:
    def __init__(self, directory: Path, limit: int) -> None:
        self.limit = limit
        self.files = Segments(directory, min(_LARGEST_SEGMENT, limit // 16))
        self.end = self._end_at_start = self.files.end
        self.unwritten_bytes = 0
        # Called with each group of records once it is on disk.
        self.followers: list[Callable[[list[Entry]], None]] = []
        # For each reader by name, the position from which it would start again after a crash.
        self.cursors: dict[str, int] = {}
        self._waiting: list[tuple[Sequence[Record], asyncio.Future[None]]] = []
        self._work = asyncio.Event()
        # By position, so that readers who keep up need neither the disk nor a thread.
        self._recent: OrderedDict[int, tuple[Entry, bytes]] = OrderedDict()

    @property
    def start(self) -> int:
        return self.files.starts[0]

    @property
    def size(self) -> int:
        return self.end - self.start

    def append(self, *records: Record) -> asyncio.Future[None]:
        """Done once the records are on disk. Fails with OSError, and writes none, when they cannot be."""
        written = asyncio.get_running_loop().create_future()
        self._waiting.append((records, written))
        self.unwritten_bytes += sum(len(record.payload) for record in records)
        self._work.set()
        return written

    def resume(self, name: str, saved: int) -> int:
        """Where that reader starts, given the position that it had saved."""
        if saved > self._end_at_start:
            if self.end == self._end_at_start:
                self.files.extend_to(saved)
                self.end = self._end_at_start = saved
            saved = self._end_at_start
        self.cursors[name] = max(saved, self.start)
        return self.cursors[name]

    def move_cursor(self, name: str, position: int) -> None:
        if self.cursors.get(name) != position:
            self.cursors[name] = position
            self._work.set()

    def passed_by_others(self, name: str) -> int:
        return min((position for other, position in self.cursors.items() if other != name), default=self.end)

    async def read(self, position: int, most_bytes: int, most_items: int) -> tuple[list[tuple[Entry, bytes]], int]:
        """The records from a position on, and the position after them."""

        def first_of(found: Iterable[Entry], end: int) -> tuple[list[Entry], int]:
            entries, items = [], 0
            for entry in found:
                entries.append(entry)
                items += entry.items
                if entry.end - position >= most_bytes or items >= most_items:
                    return entries, entry.end
            return entries, end

        if position in self._recent:
            entries, end = first_of(self._recent_from(position), self.end)
        else:
            entries, end = await in_thread(first_of, self.files.scan(position, self.end), self.end)
        return list(zip(entries, await self.payloads(entries), strict=True)), end

    def _recent_from(self, position: int) -> Iterator[Entry]:
        while position < self.end:
            yield (entry := self._recent[position][0])
            position = entry.end

    async def payloads(self, entries: list[Entry]) -> list[bytes]:
        if all(entry.position in self._recent for entry in entries):
            return [self._recent[entry.position][1] for entry in entries]
        return await in_thread(self.files.read, entries)

    async def run(self) -> None:
        """Writes all that is waiting with one sync, and deletes what every reader has passed."""
        while True:
            await self._work.wait()
            self._work.clear()
            if self._waiting:
                await self._write()
            passed = min(self.cursors.values(), default=self.start)
            starts = self.files.starts
            if passed == self.end > starts[-1] or (len(starts) > 1 and starts[1] <= passed):
                try:
                    await in_thread(self._trim, passed)
                except OSError as error:
                    log.warning("cannot delete from the journal: %s", error)

    async def _write(self) -> None:
        group, self._waiting = self._waiting, []
        records = [record for some, _ in group for record in some]
        failure: OSError | None = None
        try:
            entries = await in_thread(self.files.append, records)
        except OSError as error:
            failure = error
        else:
            self.end = self.files.end
            self._remember(entries, records)
            for follower in self.followers:
                follower(entries)
        self.unwritten_bytes -= sum(len(record.payload) for record in records)
        for _, written in group:
            if written.cancelled():
                continue
            if failure:
                written.set_exception(failure)
            else:
                written.set_result(None)

    def _remember(self, entries: list[Entry], records: list[Record]) -> None:
        recent = self._recent
        for entry, record in zip(entries, records, strict=True):
            recent[entry.position] = entry, record.payload
        while recent and self.end - next(iter(recent)) > _RECENT_BYTES:
            recent.popitem(last=False)

    def _trim(self, passed: int) -> None:
        self.files.delete_before(passed)
        if passed == self.files.end:
            # So that prompts and credentials do not linger in an idle journal.
            with suppress(OSError):
                self.files.roll()
            self.files.delete_before(passed)
