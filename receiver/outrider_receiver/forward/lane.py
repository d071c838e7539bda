"""What waits for one destination and tenant. Lanes fail and retry apart from each other."""

import asyncio
import logging
import random
import time
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

from outrider_core import catalogue
from outrider_receiver.faults import describe_fault
from outrider_receiver.forward.courier import Courier, Piece, divide
from outrider_receiver.forward.transports import Cause, Failure
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.health import Health
from outrider_receiver.records import SIGNAL_OF, Entry, Kind, Record, Signal
from outrider_receiver.threads import in_thread

log = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE, _LONGEST_ASKED_PAUSE = 0.1, 5.0, 60.0
_SENDERS = 4
# Small requests are joined up to this size.
_BATCH_BYTES = 2**20
_ROOM_SECONDS = 0.02
# Requests past these are looked up in the journal when their turn comes, so that an outage takes no memory.
_MOST_LISTED = 4_096
_OUTBOUND_KIND = {Signal.TRACES: Kind.OUTBOUND, Signal.LOGS: Kind.LOGS, Signal.METRICS: Kind.METRICS}


@dataclass(slots=True)
class _Stretch:
    """All of a lane's requests in one part of the journal."""

    first: Entry
    end: int = 0
    size: int = 0
    room: int = _MOST_LISTED


class Lane:
    def __init__(self, courier: Courier, tenant: str, journal: Journal, health: Health) -> None:
        self.courier = courier
        self.tenant = tenant
        self.backlog_bytes = 0
        self.problem = ""
        self.delivered_at = -float("inf")
        self.senders: set[asyncio.Task[None]] = set()
        self._journal = journal
        self._health = health
        self._queue: deque[Entry] = deque()
        self._unlisted: deque[_Stretch] = deque()  # they follow the queue
        self._listing = asyncio.Lock()
        # Requests that failed with an error that may be their own. Each is tried alone, between the others.
        self._suspects: deque[Entry] = deque()
        self._taken: dict[int, Entry] = {}
        self._pause = 0.0
        self._suspects_turn = False

    def add(self, entry: Entry) -> None:
        if self._unlisted or len(self._queue) + len(self._taken) >= _MOST_LISTED:
            if not (self._unlisted and self._unlisted[-1].room):
                self._unlisted.append(_Stretch(entry))
            last = self._unlisted[-1]
            last.end, last.size, last.room = entry.end, last.size + entry.size, last.room - 1
        else:
            self._queue.append(entry)
        self.backlog_bytes += entry.size
        self._start_sender()

    async def _refill(self) -> None:
        async with self._listing:
            while self._unlisted and not self._queue:
                stretch = self._unlisted[0]
                stretch.room = 0
                entries = await in_thread(self._entries_of, stretch)
                self._unlisted.popleft()
                self._queue += entries
                self.backlog_bytes += sum(entry.size for entry in entries) - stretch.size  # less what is damaged

    def _entries_of(self, stretch: _Stretch) -> list[Entry]:
        found = self._journal.files.scan(stretch.first.position, stretch.end)
        return [one for one in found if one.tenant == self.tenant and SIGNAL_OF.get(one.kind) is self.courier.signal]

    def _start_sender(self) -> None:
        if len(self.senders) < (_SENDERS if self.backlog_bytes > _BATCH_BYTES and not self.problem else 1):
            sender = asyncio.create_task(self._send_all())
            self.senders.add(sender)
            sender.add_done_callback(self.senders.discard)

    def oldest(self) -> Entry | None:
        heads = [*self._taken.values(), *self._suspects, *islice(self._queue, 1)]
        heads += [stretch.first for stretch in islice(self._unlisted, 1)]
        return min(heads, key=lambda entry: entry.position, default=None)

    async def take_before(self, position: int) -> list[Entry]:
        """Hands over some of the waiting entries that lie before a position. They stay pinned until `release`."""
        await self._refill()
        taken = [entry for entry in self._suspects if entry.position < position]
        self._suspects = deque(entry for entry in self._suspects if entry.position >= position)
        while self._queue and self._queue[0].position < position:
            taken.append(self._queue.popleft())
        self._taken.update((entry.position, entry) for entry in taken)
        return taken

    def release(self, entries: list[Entry]) -> None:
        for entry in entries:
            self.backlog_bytes -= self._taken.pop(entry.position).size

    def put_back(self, entries: list[Entry]) -> None:
        for entry in entries:
            del self._taken[entry.position]
        # Another sender may have put newer ones back first.
        newest = max((entry.position for entry in entries), default=-1)
        waiting = list(entries)
        while self._queue and self._queue[0].position < newest:
            waiting.append(self._queue.popleft())
        self._queue.extendleft(sorted(waiting, key=lambda entry: -entry.position))
        if entries and not self.senders:
            self._start_sender()

    async def queue_anew(self, requests: Iterable[tuple[bytes, int, float]]) -> None:
        """Writes requests, with their items and times, to the journal's end, from where they come back here."""
        kind = _OUTBOUND_KIND[self.courier.signal]
        await self._journal.append(*(Record(kind, self.tenant, *request) for request in requests))

    async def _send_all(self) -> None:
        while self._queue or self._suspects or self._unlisted:
            if self.backlog_bytes < _BATCH_BYTES:
                await asyncio.sleep(_ROOM_SECONDS)  # each call has a cost, so let small requests gather
            async with self.courier.room_for_retries if self.problem else self.courier.room:
                pause = await self._send_next()
            if pause and len(self.senders) > 1:
                break  # one sender is enough to find out when it works again
            await asyncio.sleep(pause)
        self.senders.discard(asyncio.current_task())

    async def _send_next(self) -> float:
        """Returns how long to pause."""
        batch: list[Entry] = []
        try:
            await self._refill()
            if not (batch := self._next_batch()):
                return 0
            if failure := await self._deliver(batch):
                self.release(batch)
                return self._note(failure)
        except Exception as error:
            failure = _as_failure(error)
            # When this many fail, the fault is the destination's.
            if failure.cause is Cause.UNCLEAR and (self._suspects_turn or len(self._suspects) < 2 * _MOST_LISTED):
                self._suspects += [self._taken.pop(entry.position) for entry in batch]
            else:
                self.put_back(batch)
            return self._note(failure)
        self.release(batch)
        if self.problem and not self._suspects:
            log.info("forwarding %s works again", self._name)
            self.problem = ""
        self._pause, self.delivered_at = 0.0, time.monotonic()
        return 0

    async def _deliver(self, batch: list[Entry]) -> Failure | None:
        """Raises if the batch must be tried again as it is. Returns a failure after which its rest was queued anew."""
        is_suspect, items = self._suspects_turn, sum(entry.items for entry in batch)
        pieces: list[Piece] = [(b"".join(await self._journal.payloads(batch)), items)]
        try:
            await self.courier.deliver(pieces, self.tenant)
        except Failure as failure:
            # Halving finds the item that is at fault. Starting over after some success could meet a limit for ever.
            halved = is_suspect and failure.cause is Cause.UNCLEAR and divide(pieces, len(pieces[-1][0]) // 2)
            if not halved and sum(left for _, left in pieces) == items:
                raise
            await self.queue_anew((*piece, batch[0].time) for piece in reversed(pieces))
            return failure
        return None

    def _next_batch(self) -> list[Entry]:
        self._suspects_turn = bool(self._suspects) and not (self._suspects_turn and self._queue)
        batch = [self._suspects.popleft()] if self._suspects_turn else []
        size, most = 0, min(_BATCH_BYTES, self.courier.most_bytes)
        while not self._suspects_turn and self._queue and (not batch or size + self._queue[0].size <= most):
            batch.append(self._queue.popleft())
            size += batch[-1].size
        self._taken.update((entry.position, entry) for entry in batch)
        return batch

    def _note(self, failure: Failure) -> float:
        self._health.add(catalogue.FORWARD_FAILURES, 1, self.courier.signal)
        if not self.problem:
            log.warning("forwarding %s fails, and will be retried: %s", self._name, failure)
        self.problem = str(failure)
        if failure.cause is Cause.UNCLEAR and self._suspects_turn and self._queue:
            return 0  # fresh requests need not wait behind one that may be bad in itself
        self._pause = min(max(2 * self._pause, _FIRST_PAUSE), _LONGEST_PAUSE)
        return max(self._pause * random.uniform(0.7, 1), min(failure.retry_after, _LONGEST_ASKED_PAUSE))

    @property
    def _name(self) -> str:
        return f"{self.courier.signal} of tenant {self.tenant!r}" if self.tenant else self.courier.signal


def _as_failure(error: Exception) -> Failure:
    if isinstance(error, OSError):
        return Failure(Cause.AWAY, f"{type(error).__name__}: {error}")
    return error if isinstance(error, Failure) else Failure(Cause.UNCLEAR, describe_fault())
