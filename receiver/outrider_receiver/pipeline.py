"""Feeds the journal to assembly, and saves what changed together with the position that it accounts for."""

import asyncio
import logging
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Protocol

from msgspec import DecodeError

from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.assembler import Assembler
from outrider_core.assembly.baselines import Baselines
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.summary_span import summary_requests
from outrider_core.catalogue import Reading
from outrider_core.dialects.reader import Reader
from outrider_core.settings import CoreSettings
from outrider_core.words import DAY, Grade
from outrider_receiver import progress
from outrider_receiver.asking import Asker
from outrider_receiver.faults import Faults
from outrider_receiver.journal import Journal, patiently
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.health import Health
from outrider_receiver.metrics.tally import tally
from outrider_receiver.pausing import in_slices
from outrider_receiver.reading import Traces, read_records
from outrider_receiver.records import ASSEMBLED, LOG_KINDS, Entry, Kind, Record
from outrider_receiver.sampling.sampler import Sampler
from outrider_receiver.sharing import Sharing
from outrider_receiver.stray_log import StrayLog
from outrider_store.database import Damaged, DiskFails
from outrider_store.store import TRAJECTORIES, Store
from outrider_store.waiting import wait_for
from outrider_store.writer import Joined, Writer

log = logging.getLogger(__name__)

_CURSOR = "assembly"
_SAVE_EVERY, _SAVE_EVERY_WATCHED = 1.0, 0.1
# Unsaved spans are held in memory, so past these a save comes early.
_SAVE_SPANS, _SAVE_BYTES, _SAVE_ENDINGS = 12_000, 4 * 2**20, 1_500
_READ_SPANS, _READ_BYTES = 3_000, 2**20
# When assembly is this far behind, senders wait a little for their answer.
_BEHIND_BYTES, _LONGEST_PACING = 2 * 2**20, 0.5
_GATHER_SECONDS, _GATHER_SHARED_SECONDS = 0.02, 0.1
# Among replicas sooner, as far as that takes next to no time.
_RELOAD_BASELINES_EVERY, _RELOAD_SHARED_BASELINES_EVERY = 600, 5


class Consumer(Protocol):
    def consume(self, changes: Changes) -> Joined | None:
        """Sees each save's changes first. The write that it returns joins the same transaction."""


class Pipeline:
    def __init__(
        self,
        journal: Journal,
        store: Store,
        settings: CoreSettings,
        counters: Counters,
        health: Health,
        sends_summaries: bool,
        vouched: Container[bytes] = (),
    ) -> None:
        self.consumers: list[Consumer] = []
        # Long work that a consumer does ahead of `consume`, pausing now and then.
        self.preparations: list[Callable[[Changes], Iterable[None]]] = []
        self.sampler: Sampler | None = None
        # Each sees the spans and logs before the save that accounts for them: request, tenant, is logs, arrival.
        self.event_readers: list[Callable[[bytes, str, bool, float], Iterator[None]]] = []
        self.counts: list[Reading] = []  # to add to the counters with the next save
        self.reader = Reader(settings)
        self.assembler = Assembler(settings, Baselines(), vouched)
        self._journal = journal
        self._store = store
        self._counters = counters
        self._sends_summaries = sends_summaries
        self._writer = Writer(store.database, journal.files.name)
        self._on_fault = self.assembler.on_fault = self._writer.on_fault = Faults(health).note
        self._ask = Asker(health)
        self.sharing = Sharing(store, journal.files.name, self._writer, self.assembler, self._ask)
        self._stray_log = StrayLog(journal.files.directory.with_name("strays"), self.assembler.strays)
        self._restore([], progress.replay([], journal.start))
        if store.was_there_at_start:
            try:
                self._restore(*self._join())
            except Damaged, DiskFails:
                store.was_there_at_start = False

        self._wake = asyncio.Event()
        self._advanced = asyncio.Event()
        self._hurry = asyncio.Event()
        self._wanted = self._save_wanted = self._turns_begun = self._turns_done = self._turn_wanted = 0
        self._stopping = self._has_restored = False
        self._unsaved_spans = 0
        self._unsaved_since: float | None = None
        self._unread_since: float | None = None
        self._saved_at = self._baselines_due = -float("inf")
        journal.followers.append(self._note_written)
        health.gauges.append(self._readings)

    def _join(self) -> tuple[list[tuple[int, bytes]], progress.Progress]:
        """Blocks. This replica's checkpoints, and what they add up to."""
        name = self._store.database.name
        try:
            checkpoints = self.sharing.join()
            restored = progress.replay((state for _, state in checkpoints), 0)
        except DecodeError:
            raise Damaged(name, "a checkpoint cannot be read") from None
        if restored.position < self._journal.start:
            log.warning("%s is new or restored: it lacks spans that the journal no longer holds", name)
        return checkpoints, restored

    def _restore(self, checkpoints: list[tuple[int, bytes]], restored: progress.Progress) -> None:
        journal, self._restored = self._journal, restored
        self._checkpoints = progress.Checkpoints(checkpoints, restored)
        self._position = self._saved_position = journal.resume(_CURSOR, self._restored.position)
        self._clock = progress.Clock(self._restored.clock)
        self._counters.restore(self._restored.counters)

    async def await_the_store(self) -> None:
        """Before `run`, if the store could not be used at the start."""
        self._restore(*await self._ask(self._join))

    def wake(self) -> None:
        self._wake.set()

    @property
    def store_fails(self) -> bool:
        return self._ask.store_fails

    @property
    def position(self) -> int:
        return self._position

    def _note_written(self, _: object) -> None:
        self._unread_since = self._unread_since or time.time()
        self._wake.set()

    async def run(self) -> None:
        await self._take_up_open_trajectories()
        self._has_restored = True
        self._advance()
        while not self._stopping:
            self._wake.clear()
            behind = self._journal.end - self._position
            if behind:
                await self._assemble()
            every = (
                _SAVE_EVERY_WATCHED if self._store.is_watched(TRAJECTORIES) or self.sharing.is_urgent else _SAVE_EVERY
            )
            is_awaited = self._saved_position < self._save_wanted or self._turns_begun < self._turn_wanted
            if is_awaited and self._save_wanted <= self._position:
                every = 0
            wait = self._saved_at + every - time.monotonic()
            if wait <= 0 or self._unsaved_spans >= _SAVE_SPANS or self._position - self._saved_position >= _SAVE_BYTES:
                await self._save()
            elif not behind:
                await wait_for(self._wake, wait)
            elif behind < (_READ_BYTES if self._store.is_shared else _READ_BYTES // 4):
                await self._let_requests_gather()
        await self._save()

    async def _let_requests_gather(self) -> None:
        """Each round asks the store, so a pause saves work, unless someone is waiting."""
        self._hurry.clear()
        if self._wanted <= self._position and self._save_wanted <= self._saved_position:
            await wait_for(self._hurry, _GATHER_SHARED_SECONDS if self._store.is_shared else _GATHER_SECONDS)

    async def assembled(self) -> None:
        """Returns once all that is in the journal now has been seen by assembly."""
        self._wanted = wanted = self._journal.end
        await self._until(lambda: self._has_restored and self._position >= wanted)

    async def saved(self, with_mail: bool = False) -> None:
        """Returns once all that is in the journal now, or in the mail too, is in the store."""
        self._save_wanted = wanted = self._journal.end
        turn = self._turn_wanted = self._turns_begun + 1 if with_mail else self._turn_wanted
        await self._until(lambda: self._saved_position >= wanted and self._turns_done >= turn)

    async def pace(self) -> None:
        """Slows senders to the speed of assembly, so that metrics and budgets stay current under overload."""
        if self._journal.end - self._position > _BEHIND_BYTES and not self._ask.store_fails:
            with suppress(TimeoutError):
                async with asyncio.timeout(_LONGEST_PACING):
                    await self._until(lambda: self._journal.end - self._position <= _BEHIND_BYTES)

    async def _until(self, reached: Callable[[], bool]) -> None:
        self._hurry.set()
        self._wake.set()
        while not reached():
            await self._advanced.wait()

    def _advance(self) -> None:
        self._advanced.set()
        self._advanced.clear()

    def stop(self) -> None:
        """Has `run` save and return. What it has not read stays in the journal."""
        self._stopping = True
        self._wake.set()

    async def _take_up_open_trajectories(self) -> None:
        open_marks = [(trace_id, marks) for trace_id, marks in self._restored.marks.items() if marks]
        self._restored.marks, self._restored.counters = {}, []
        for at in range(0, len(open_marks), 256):
            some = dict(open_marks[at : at + 256])
            for trace_id, stored in (await self._ask(self._writer.load, some)).items():
                self.assembler.restore(stored, some[trace_id])

    async def _assemble(self) -> None:
        end, read_at = self._journal.end, time.time()
        try:
            records, position = await self._journal.read(self._position, _READ_BYTES, _READ_SPANS)
        except OSError as error:
            log.warning("cannot read the journal, trying again: %s", error.strerror)
            await asyncio.sleep(1)
            return
        await in_slices(self._read_events(records))
        records = [record for record in records if record[0].kind in ASSEMBLED]
        for entry, _ in records:
            self._clock.follow(entry.time)
            self._unsaved_since = self._unsaved_since or entry.time
            self._unsaved_spans += entry.items
            if entry.kind is Kind.LIVE:
                self.sharing.note_live_spans()
        if position == end:  # a steady flow of logs may never let `_save` find the journal read to its end
            self._clock.follow(read_at)
        self._unread_since = None if position == self._journal.end else read_at
        traces: Traces = {}
        if self.sampler:
            traces = await self.sampler.reading.steps(records)
        else:
            await in_slices(read_records(self.reader, records, traces, self._on_fault))
        del records
        unknown = self.assembler.sort(traces)
        stored = await self._ask(self._writer.load, unknown) if unknown else {}
        await in_slices(self.assembler.fold(stored, self._clock.now))
        self._position = position
        self._advance()
        await asyncio.sleep(0)  # whoever waited for this goes before the next save

    def _read_events(self, records: list[tuple[Entry, bytes]]) -> Iterator[None]:
        for entry, request in records:
            for read in self.event_readers if entry.kind in (*ASSEMBLED, *LOG_KINDS) else ():
                with self._at_worst_losing("one request's events"):
                    yield from read(request, entry.tenant, entry.kind in LOG_KINDS, entry.time)

    async def _save(self) -> None:
        assembler, now = self.assembler, time.time()
        self._saved_at, today = time.monotonic(), int(now // DAY)
        if self._position == self._journal.end:
            self._clock.follow(now)
        self._turns_begun += 1
        if self._saved_at > self._baselines_due:
            assembler.baselines = await self._ask(lambda: Baselines(self._writer.samples(today)))
            soonest = _RELOAD_SHARED_BASELINES_EVERY if self._store.is_shared else _RELOAD_BASELINES_EVERY
            pause = max(200 * (time.monotonic() - self._saved_at), soonest)
            self._baselines_due = self._saved_at + min(pause, _RELOAD_BASELINES_EVERY)
        await self._stray_log.save()
        await self.sharing.collect(self._clock.now)
        if self.sampler:
            await self.sampler.review(self._position, assembler.is_open, now, self._ask)
        await in_slices(assembler.settle(self.sharing.horizon(self._clock.now), _SAVE_ENDINGS))
        wanted = assembler.ended_sessions()
        await in_slices(assembler.conclude(await self._ask(self._writer.sessions, wanted) if wanted else {}, today))
        changes = assembler.take_changes()
        with self._at_worst_losing("part of one save's counts"):
            await in_slices(tally(changes, self._counters, now))
        while self.counts:
            self._counters.add(*self.counts.pop())
        for prepare in self.preparations:
            with self._at_worst_losing("one save's spend"):
                await in_slices(prepare(changes))
        joined = self.sharing.writes(changes)
        for consumer in self.consumers:
            with self._at_worst_losing(f"one save's changes to {type(consumer).__name__}"):
                if write := consumer.consume(changes):
                    joined.append(write)
        if not (changes.marks or joined or self._counters.has_unsaved) and self._position == self._saved_position:
            await self._end_turn(changes)
            return
        proposal = None
        if self.sampler:
            with self._at_worst_losing("one save's summary spans and sampling, whose traces are kept"):
                proposal = await self.sampler.propose(changes, self._position, now, self._ask)
                joined.append(proposal.write)
        elif self._sends_summaries:
            with self._at_worst_losing("one save's summary spans"):
                await self._send_summaries(changes, now)
        checkpoint = self._checkpoints.next(self._position, self._clock.now, changes.marks, assembler, self._counters)
        await self._ask(self._writer.save, changes, checkpoint, now, joined)
        self._counters.publish()
        await self._end_turn(changes)
        if assembler.is_due(self._clock.now):
            self._saved_at = -float("inf")
        self._saved_position, self._unsaved_spans, self._unsaved_since = self._position, 0, None
        self._journal.move_cursor(_CURSOR, self._position)
        self._advance()
        if changes.updates:
            self._store.announce(TRAJECTORIES)
        if self.sampler and proposal:
            await self.sampler.follow(proposal)

    async def _end_turn(self, changes: Changes) -> None:
        await self.sharing.conclude(changes, self._clock.now)
        self._turns_done += 1
        self._advance()

    @contextmanager
    def _at_worst_losing(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._on_fault(what)

    async def _send_summaries(self, changes: Changes, now: float) -> None:
        """Before the save: after a crash between the two, a summary is sent twice rather than never."""
        for at in range(0, len(changes.endings), 256):
            for tenant, (request, spans) in summary_requests(changes.endings[at : at + 256]).items():
                await patiently(partial(self._journal.append, Record(Kind.OUTBOUND, tenant, request, spans, now)))

    def _readings(self) -> Iterator[Reading]:
        since = self._unsaved_since or self._unread_since
        yield catalogue.ASSEMBLY_LAG, (), max(time.time() - since, 0) if since else 0
        active, fold = self.assembler.active, self._counters.fold
        # A scope that has been shown falls to 0 and stays.
        scopes = {labels[:2] for labels in self._counters.label_sets(catalogue.ACTIVE)} | {key[0] for key in active}
        for scope in scopes or [("", "")]:
            yield from ((catalogue.ACTIVE, fold(catalogue.ACTIVE, (*scope, str(grade))), 0) for grade in Grade)
        for (scope, grade, looping_agent), count in active.items():
            yield catalogue.ACTIVE, fold(catalogue.ACTIVE, (*scope, str(grade))), count
            if looping_agent:
                yield catalogue.LOOPING, fold(catalogue.LOOPING, (*scope, looping_agent)), count
