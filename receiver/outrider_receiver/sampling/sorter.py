"""Follows the journal: ordinary spans go on at once, and those of a trajectory wait in the spool for its verdict.

Whatever goes on is written to the journal's end first, and forgotten here second. So a crash may double it, but
cannot lose it. Nothing here waits for the store.
"""

import asyncio
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.endings import Ending
from outrider_core.assembly.summary_span import summary_requests
from outrider_core.faults import OnFault
from outrider_core.sampling.policy import Version
from outrider_core.sampling.verdicts import DROPPED, INCOMPLETE, WAITING, Verdict
from outrider_receiver.journal import Journal
from outrider_receiver.metrics.health import Health
from outrider_receiver.pausing import in_slices
from outrider_receiver.records import Entry, Kind, Record
from outrider_receiver.sampling.pieces import OTHERS, Piece, cut, mark_incomplete, trace_ids_in
from outrider_receiver.sampling.sightings import SharedReading, Sighting
from outrider_receiver.sampling.spool import Held, Spool
from outrider_receiver.threads import in_thread
from outrider_store.database import Damaged, StoreError
from outrider_store.waiting import wait_for

log = logging.getLogger(__name__)
T = TypeVar("T")

_CURSOR = "sampling"
_SORTED = (Kind.SAMPLED, Kind.LIVE, Kind.TRACES)
_READ_SPANS, _READ_BYTES = 3_000, 2 * 2**20
_RELEASE_TRACES, _RELEASE_BYTES, _RECORD_BYTES = 250, 4 * 2**20, 2**20
# Past this share of the journal, what is kept stays in the spool while there is room.
_RELEASE_BELOW = 0.75
_GIVE_WAY_TRACES, _MOST_UNNOTED = 64, 100_000
_GATHER_SECONDS, _TIDY_EVERY, _LOG_EVERY = 0.02, 10, 60
ORDINARY = "ordinary"

_decode_ending = msgspec.msgpack.Decoder(Ending).decode


@dataclass
class _Round:
    verdicts: dict[bytes, Verdict]
    versions: dict[bytes, set[Version]]  # has every trace that waits
    held: dict[bytes, Held] = field(default_factory=dict)
    kept: dict[bytes, Verdict] = field(default_factory=dict)  # here, without the policy
    waiting: list[Piece] = field(default_factory=list)
    passing: list[tuple[Verdict | None, Piece]] = field(default_factory=list)
    dropped: list[Piece] = field(default_factory=list)

    def __contains__(self, trace_id: object) -> bool:
        return trace_id in self.versions or trace_id in self.verdicts

    def note(self, entry: Entry, trace_ids: Iterable[bytes], seen: Sighting) -> None:
        for trace_id in trace_ids:
            verdict = self.verdicts.get(trace_id)
            if verdict is DROPPED and trace_id in seen.with_errors and entry.kind is Kind.SAMPLED:
                self.verdicts[trace_id] = self.kept[trace_id] = INCOMPLETE
            if verdict is not None or not (trace_id in self.versions or trace_id in seen.trajectories):
                continue
            if entry.kind is Kind.TRACES:  # it came while sampling was off, and has gone on
                self.verdicts[trace_id] = self.kept[trace_id] = Verdict.UNSAMPLED
                continue
            if (held := self.held.get(trace_id)) is None:
                held = self.held[trace_id] = Held(self.versions.setdefault(trace_id, set()))
            held.seen_at = entry.position
            if trace_id in seen.with_errors and entry.kind is Kind.SAMPLED:
                held.error_at = entry.position

    def place(self, pieces: list[Piece], seen: Sighting) -> None:
        waiting = []
        for piece in pieces:
            verdict = None if piece.trace_id == OTHERS else self.verdicts.get(piece.trace_id, WAITING)
            if verdict is WAITING:
                waiting.append(piece)
                if piece.version:
                    self.versions[piece.trace_id].add(piece.version)
            elif verdict is DROPPED:
                self.dropped.append(piece)
            else:
                self.passing.append((verdict, piece))
        self.waiting += waiting
        # A step without a version of its agent has that of its service, whose clock is not the agent's.
        of_services = {(piece.trace_id, piece.version[2]) for piece in waiting if piece.version}
        for trace_id, versions in seen.versions.items():
            if trace_id in self.held:
                self.versions[trace_id].update(one for one in versions if (trace_id, one[2]) not in of_services)


class Sorter:
    def __init__(
        self, journal: Journal, spool: Spool, reading: SharedReading, health: Health, on_fault: OnFault, start: int
    ) -> None:
        self.spool = spool
        self.position = journal.resume(_CURSOR, start)
        self._journal = journal
        self._reading = reading
        self._health = health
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
            if self._damage:
                await self._replace_spool(self._damage)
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

    async def _replace_spool(self, damage: Damaged) -> None:
        async with self._turn:
            self._damage = None
            await in_thread(self.spool.start_anew, damage)
            await in_thread(self.spool.hold, {}, [], {}, self.position)
        self._spool_fails = False

    async def sorted_to(self, position: int) -> None:
        while self.position < position:
            await self._advanced.wait()

    async def ask(self, query: Callable[..., T], *arguments: object) -> T:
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
            await (self._release() if self._journal_has_room() else asyncio.sleep(0.25))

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
            round = _Round(*await in_thread(self.spool.look_up, set().union(*trace_ids)))
        except StoreError as error:
            self.complain(error)
            round = _Round({}, {})
            round.kept = {one: Verdict.SPOOL_FULL for seen in sightings for one in seen.trajectories}
        round.kept |= self._unnoted
        round.verdicts = round.kept | round.verdicts
        await in_slices(self._divide(round, records, trace_ids, sightings))
        await self._pass_on(round.passing)
        try:
            await in_thread(self.spool.hold, round.held, round.waiting, round.kept, end)
            self._unnoted = {}
        except StoreError as error:
            self.complain(error)
            await self._pass_on([(Verdict.SPOOL_FULL, piece) for piece in round.waiting])
            if len(self._unnoted) < _MOST_UNNOTED:
                self._unnoted = dict.fromkeys(round.held, Verdict.SPOOL_FULL) | round.kept
        self._may_be_due |= bool(round.kept)
        self.count_dropped(sum(one.spans for one in round.dropped), sum(len(one.request) for one in round.dropped))

    def _divide(
        self, round: _Round, records: list[tuple[Entry, bytes]], all_ids: list[list[bytes]], sightings: list[Sighting]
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
                    parts = []
                    for piece in cut(request, entry.tenant, trace_ids, apart):
                        parts.append(piece)
                        yield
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
            release = await in_thread(self.spool.due, _RELEASE_BYTES, _RELEASE_TRACES)
            self._may_be_due = bool(release.pieces or release.emptied)
            if not self._may_be_due:
                return False
            endings = [(verdict, _decode_ending(packed)) for verdict, packed in release.endings]
            await self._pass_on(list(release.pieces.values()), endings)
            await in_thread(self.spool.delete, release)
        return True

    async def _give_way(self) -> None:
        """In a full spool, the traces that have waited longest are kept, so that the others can still be sampled."""
        spool = self.spool
        while spool.size > spool.limit and not self._spool_fails:
            if not (await self._release() or await self.ask(spool.keep_oldest, Verdict.SPOOL_FULL, _GIVE_WAY_TRACES)):
                return

    async def send_summaries(self, endings: list[Ending], verdicts: Mapping[bytes, Verdict]) -> None:
        await self._pass_on([], [(verdicts[ending.summary.id], ending) for ending in endings])

    async def _pass_on(
        self, pieces: list[tuple[Verdict | None, Piece]], endings: Sequence[tuple[Verdict, Ending]] = ()
    ) -> None:
        now, records = time.time(), []
        by_tenant: dict[str, list[tuple[bytes, int]]] = {}
        counts: dict[Verdict | None, list[int]] = {}
        for verdict, piece in pieces:
            request = mark_incomplete(piece.request) if verdict is INCOMPLETE else piece.request
            by_tenant.setdefault(piece.tenant, []).append((request, piece.spans))
            count = counts.setdefault(verdict, [0, 0])
            count[0] += piece.spans
            count[1] += len(piece.request)
        verdicts = {ending.summary.id: verdict for verdict, ending in endings}
        for tenant, summaries in summary_requests((ending for _, ending in endings), verdicts).items():
            by_tenant.setdefault(tenant, []).append(summaries)
        for tenant, requests in by_tenant.items():
            records += [Record(Kind.OUTBOUND, tenant, *joined, now) for joined in _join(requests)]
        await asyncio.gather(*map(self._journal.append, records))
        for verdict, (spans, size) in counts.items():
            self._count("kept", ORDINARY if verdict is None else verdict.reason, spans, size)

    def count_dropped(self, spans: int, size: int) -> None:
        self._count("dropped", Verdict.REST.reason, spans, size)

    def _count(self, decision: str, reason: str, spans: int, size: int) -> None:
        self._health.add(catalogue.SAMPLED_SPANS, spans, decision, reason)
        self._health.add(catalogue.SAMPLED_BYTES, size, decision, reason)


def _join(requests: list[tuple[bytes, int]]) -> Iterator[tuple[bytes, int]]:
    """Into requests that a destination takes without splitting."""
    parts: list[bytes] = []
    size = spans = 0
    for request, its_spans in requests:
        if parts and size + len(request) > _RECORD_BYTES:
            yield b"".join(parts), spans
            parts, size, spans = [], 0, 0
        parts.append(request)
        size, spans = size + len(request), spans + its_spans
    yield b"".join(parts), spans
