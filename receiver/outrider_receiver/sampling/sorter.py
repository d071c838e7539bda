"""Follows the journal: ordinary spans go on at once, and those of a trajectory wait in the spool for its verdict.

Whatever goes on is written to the journal's end first, and forgotten here second. So a crash may double it, but
cannot lose it. Nothing here waits for the store.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator

from outrider_core import steady_time as time
from outrider_core.faults import OnFault
from outrider_core.sampling.verdicts import Verdict
from outrider_receiver.journal import Journal
from outrider_receiver.pausing import in_slices
from outrider_receiver.records import Entry, Kind
from outrider_receiver.sampling.outlet import Outlet
from outrider_receiver.sampling.pieces import OTHERS, Piece, cut, trace_ids_in
from outrider_receiver.sampling.round import Round
from outrider_receiver.sampling.salvage import Salvage
from outrider_receiver.sampling.sightings import SharedReading, Sighting
from outrider_receiver.sampling.spool import Spool
from outrider_receiver.threads import in_thread
from outrider_store.database import Damaged, StoreError
from outrider_store.waiting import wait_for

log = logging.getLogger(__name__)

_CURSOR = "sampling"
_SORTED = (Kind.SAMPLED, Kind.LIVE, Kind.TRACES)
_READ_SPANS, _READ_BYTES = 3_000, 2 * 2**20
_RELEASE_TRACES, _RELEASE_BYTES = 250, 4 * 2**20
# Past this share of the journal, what is kept stays in the spool while there is room.
_RELEASE_BELOW = 0.75
_GIVE_WAY_TRACES, _MOST_UNNOTED = 64, 100_000
_GATHER_SECONDS, _TIDY_EVERY, _LOG_EVERY = 0.02, 10, 60
# Each piece repeats its resource. A request that this would blow up further is kept whole.
_MOST_CUT_BYTES = 256 * 2**20


class Sorter:
    def __init__(
        self, journal: Journal, spool: Spool, reading: SharedReading, outlet: Outlet, on_fault: OnFault, start: int
    ) -> None:
        self.spool = spool
        self.position = journal.resume(_CURSOR, start)
        self._journal = journal
        self._reading = reading
        self._outlet = outlet
        self._salvage = Salvage(spool.wrecks)
        self._on_fault = on_fault
        self._turn = asyncio.Lock()
        self._wake = asyncio.Event()
        self._advanced = asyncio.Event()
        self._may_be_due, self._spool_fails = True, False
        self._damage: Damaged | None = None
        # Traces that went on while the spool could not be written.
        self._unnoted: dict[bytes, Verdict] = {}
        self._logged_at = self._tidied_at = -float("inf")
        journal.followers.append(self._note_written)

    def _note_written(self, _: object) -> None:
        self._wake.set()

    def detach(self) -> None:
        self._journal.followers.remove(self._note_written)
        del self._journal.cursors[_CURSOR]

    async def run(self) -> None:
        while True:
            self._wake.clear()
            await self.step()
            behind = self._journal.end - self.position
            if behind < _READ_BYTES // 4 and not self._can_release():
                await asyncio.sleep(_GATHER_SECONDS)  # each round syncs the disk twice
                await wait_for(self._wake, 1)

    async def step(self) -> None:
        try:
            await self.replace_damaged_spool()
            if self.position < self._journal.end:
                await self._sort()
            if time.monotonic() > self._tidied_at + _TIDY_EVERY:
                self._tidied_at = time.monotonic()
                await self.ask(self.spool.tidy)
                self._spool_fails = False
            if self._can_release():
                await self._release()
            await self._give_way()
        except StoreError as error:
            self.complain(error)
            self._spool_fails = True  # until it is next tidied, or what cannot be deleted would be sent without end
        except OSError as error:
            log.warning("sampling cannot use the journal, trying again: %s", error.strerror)
            await asyncio.sleep(2)

    async def replace_damaged_spool(self) -> None:
        if not self._damage:
            return
        async with self._turn:
            if damage := self._damage:
                self._damage = None
                await in_thread(self.spool.start_anew, damage)
                self._salvage.has_work, self._may_be_due, self._spool_fails = True, True, False
                await in_thread(self.spool.hold, {}, [], {}, self.position)

    async def sorted_to(self, position: int) -> None:
        while self.position < position:
            await self._advanced.wait()

    async def ask[T](self, query: Callable[..., T], *arguments: object) -> T:
        """Uses the spool between two rounds."""
        async with self._turn:
            return await in_thread(query, *arguments)

    def note_due(self) -> None:
        self._may_be_due = True
        self._wake.set()

    async def flush(self) -> None:
        """Returns once all that is kept has gone to the journal."""
        self._may_be_due = True
        while self._may_be_due:
            await self.replace_damaged_spool()
            try:
                await (self._release() if self._journal_has_room() else asyncio.sleep(0.25))
            except Damaged as error:
                self.complain(error)

    def complain(self, error: Exception) -> None:
        if isinstance(error, Damaged):
            self._damage = error
        elif time.monotonic() > self._logged_at + _LOG_EVERY:
            self._logged_at = time.monotonic()
            log.error("sampling cannot use its disk, and keeps every trace meanwhile: %s", error)

    async def _sort(self) -> None:
        records, position = await self._journal.read(self.position, _READ_BYTES, _READ_SPANS)
        if records := [record for record in records if record[0].kind in _SORTED]:
            sightings = await self._reading.sightings(records)
            async with self._turn:
                await self._sort_records(records, sightings, position)
        self.position = position
        self._journal.move_cursor(_CURSOR, position)
        self._advanced.set()
        self._advanced.clear()

    async def _sort_records(self, records: list[tuple[Entry, bytes]], sightings: list[Sighting], end: int) -> None:
        trace_ids = [trace_ids_in(request) for _, request in records]
        try:
            round = Round(*await in_thread(self.spool.look_up, set().union(*trace_ids)))
        except StoreError as error:
            self.complain(error)
            round = Round({}, {})
            round.kept = {one: Verdict.SPOOL_FULL for seen in sightings for one in seen.trajectories}
        round.kept |= self._unnoted
        round.verdicts = round.kept | round.verdicts
        await in_slices(self._divide(round, records, trace_ids, sightings))
        await self._outlet.pass_on(round.passing)
        try:
            await in_thread(self.spool.hold, round.held, round.waiting, round.kept, end)
            self._unnoted = {}
        except StoreError as error:
            self.complain(error)
            await self._outlet.pass_on([(Verdict.SPOOL_FULL, piece) for piece in round.waiting])
            if len(self._unnoted) < _MOST_UNNOTED:
                self._unnoted = dict.fromkeys(round.held, Verdict.SPOOL_FULL) | round.kept
        self._may_be_due |= bool(round.kept)
        self._outlet.count_dropped(
            sum(one.spans for one in round.dropped), sum(len(one.request) for one in round.dropped)
        )

    def _divide(
        self, round: Round, records: list[tuple[Entry, bytes]], all_ids: list[list[bytes]], sightings: list[Sighting]
    ) -> Iterator[None]:
        for (entry, request), trace_ids, seen in zip(records, all_ids, sightings, strict=True):
            distinct = dict.fromkeys(trace_ids)
            round.note(entry, distinct, seen)
            if entry.kind is not Kind.SAMPLED:
                round.place([], seen)  # for the versions: the exported spans may go to another replica
                continue
            pieces = [Piece(OTHERS, entry.tenant, entry.items, request)]
            if apart := {trace_id for trace_id in distinct if trace_id in round}:
                try:
                    parts, size = [], 0
                    for piece in cut(request, entry.tenant, trace_ids, apart):
                        parts.append(piece)
                        if (size := size + len(piece.request)) > _MOST_CUT_BYTES + len(request):
                            break
                        yield
                    else:
                        pieces = parts
                except Exception:
                    self._on_fault("the sampling of one request, which is forwarded whole")
            round.place(pieces, seen)
            yield

    def _can_release(self) -> bool:
        return self._may_be_due and self._journal_has_room() and not self._spool_fails

    def _journal_has_room(self) -> bool:
        return self._journal.size < _RELEASE_BELOW * self._journal.limit

    async def _release(self) -> bool:
        async with self._turn:
            if self._salvage.has_work:
                await self._release_salvaged()
                return True
            release = await in_thread(self.spool.due, _RELEASE_BYTES, _RELEASE_TRACES)
            self._may_be_due = bool(release.pieces or release.emptied)
            if not self._may_be_due:
                return False
            await self._outlet.pass_on(list(release.pieces.values()), release.endings)
            await in_thread(self.spool.delete, release)
        return True

    async def _release_salvaged(self) -> None:
        """The rest of each such trace is kept too."""
        batch, kept = self._salvage.batch, Verdict.SPOOL_FULL
        await self._outlet.pass_on([(kept, one) for one in batch.pieces], [(kept, one) for one in batch.endings])
        self._outlet.count_lost(await in_thread(self._salvage.advance))
        await in_thread(self.spool.keep, batch.trace_ids, kept)

    async def _give_way(self) -> None:
        """In a full spool, the traces that have waited longest are kept, so that the others can still be sampled."""
        spool = self.spool
        while spool.size > spool.limit and not self._spool_fails:
            if not (await self._release() or await self.ask(spool.keep_oldest, Verdict.SPOOL_FULL, _GIVE_WAY_TRACES)):
                return
