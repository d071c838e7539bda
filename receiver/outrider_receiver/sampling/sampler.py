"""Gives each save's trajectories their verdicts, and has the spool follow those that the store has committed."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from sqlalchemy import Connection

from outrider_core import catalogue
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.endings import Ending
from outrider_core.catalogue import Reading
from outrider_core.dialects.reader import Reader
from outrider_core.sampling.policy import Case, Decided, Needs, Policy
from outrider_core.sampling.settings import SamplingSettings
from outrider_core.sampling.verdicts import DROPPED, INCOMPLETE, WAITING, Verdict
from outrider_core.words import ACTIVE
from outrider_receiver.faults import Faults
from outrider_receiver.journal import Journal, patiently
from outrider_receiver.metrics.counters import Counters
from outrider_receiver.metrics.health import Health
from outrider_receiver.pausing import in_slices
from outrider_receiver.sampling.outlet import ORDINARY, Outlet
from outrider_receiver.sampling.sightings import SharedReading
from outrider_receiver.sampling.sorter import Sorter
from outrider_receiver.sampling.spool import Spool
from outrider_store import sampling
from outrider_store.database import Damaged, Database, StoreError
from outrider_store.sampling import Ruling, Sampling
from outrider_store.waiting import Ask

log = logging.getLogger(__name__)

_AT_ONCE = 500


@dataclass
class Proposal:
    """One save's verdicts. Its `write` joins that save, and finds out which of them stand."""

    writer: str
    position: int
    now: float
    saved_before: list[bytes]
    ended: list[bytes]
    only_announced: set[bytes] = field(default_factory=set)
    decided: Decided = field(default_factory=Decided)
    standing: dict[bytes, Ruling] = field(default_factory=dict)

    def write(self, connection: Connection) -> None:
        self.standing = {}  # an earlier try may have been rolled back
        self.standing = sampling.save(
            connection, self.decided, self.saved_before, self.only_announced, self.writer, self.position, self.now
        )


class Sampler:
    def __init__(
        self,
        settings: SamplingSettings,
        directory: Path,
        journal: Journal,
        database: Database,
        reader: Reader,
        counters: Counters,
        health: Health,
        assembled: int,
    ) -> None:
        """`assembled` is the position in the journal at which assembly starts."""
        self._journal = journal
        self._store = Sampling(database)
        self._is_shared = not database.is_sqlite
        self._counters = counters
        self._health = health
        self._policy = Policy(settings)
        self._spool = spool = Spool(directory, journal.files.name, settings.max_spool_size)
        if (start := spool.position()) is None:
            # Whatever it holds belongs to a journal that is gone, and with that the trajectories' ends.
            while spool.keep_oldest(Verdict.UNSAMPLED, _AT_ONCE):
                pass
            spool.hold({}, [], {}, start := assembled)
        on_fault = Faults(health).note
        self.reading = SharedReading(reader, on_fault, start)
        self._outlet = Outlet(journal, health)
        self.sorter = Sorter(journal, spool, self.reading, self._outlet, on_fault, start)
        self._reviewed_to, self._reviewed_at = 0, -float("inf")

    def enable(self) -> Self:
        self._counters.withhold_exemplars()
        self._health.gauges.append(self._readings)
        kept = [ORDINARY, *(verdict.reason for verdict in Verdict if verdict.keeps)]
        for labels in [*(("kept", reason) for reason in kept), ("dropped", Verdict.REST.reason)]:
            for metric in (catalogue.SAMPLED_SPANS, catalogue.SAMPLED_BYTES, catalogue.SAMPLED_TRAJECTORIES):
                if labels[1] != ORDINARY or metric is not catalogue.SAMPLED_TRAJECTORIES:
                    self._health.add(metric, 0, *labels)
        return self

    async def propose(self, changes: Changes, position: int, now: float, ask: Ask) -> Proposal:
        """Before the save. Summary spans wait with their traces: after a crash they go twice rather than never."""
        sorter, updates = self.sorter, changes.updates
        endings = {ending.summary.id: ending for ending in changes.endings}
        saved_before = [trace_id for trace_id, update in updates.items() if update.version > 1]
        proposal = Proposal(self._journal.files.name, position, now, [*saved_before, *changes.mail], list(endings))
        await sorter.sorted_to(position)
        try:
            known, versions = await sorter.ask(self._spool.look_up, updates) if updates else ({}, {})
            if self._is_shared and (updates or changes.mail):
                proposal.only_announced = await sorter.ask(self._spool.without_spans, {*updates, *changes.mail})
        except StoreError as error:
            sorter.complain(error)
            known, versions = dict.fromkeys(updates, Verdict.SPOOL_FULL), {}
        cases = [
            Case(update.summary, [*versions.get(trace_id, ())], trace_id in endings)
            for trace_id, update in updates.items()
        ]
        await in_slices(self._policy.find_needs(cases, now, needs := Needs()))
        recalled = await ask(self._store.recall, needs, now)
        await in_slices(self._policy.decide(cases, recalled, now, proposal.decided))
        verdicts = proposal.decided.verdicts
        for trace_id, verdict in known.items():
            if verdict.keeps:
                verdicts[trace_id] = min(verdict, verdicts[trace_id])
            if verdict is INCOMPLETE and (summary := updates[trace_id].summary).status not in ACTIVE:
                endings.setdefault(trace_id, Ending(summary, b"", False))  # its first was dropped, as was its top span
        for trace_id in changes.mail:  # it is open at another replica, and the store finds out if that has spans too
            verdicts.setdefault(trace_id, WAITING)
        if endings:
            await self._hold(endings, verdicts)
        return proposal

    async def _hold(self, endings: dict[bytes, Ending], verdicts: dict[bytes, Verdict]) -> None:
        try:
            await self.sorter.ask(self._spool.hold_endings, endings)
        except StoreError as error:
            self.sorter.complain(error)
            verdicts |= {trace_id: min(verdicts[trace_id], Verdict.SPOOL_FULL) for trace_id in endings}
            await patiently(lambda: self._outlet.send_summaries(list(endings.values()), verdicts))

    async def follow(self, proposal: Proposal) -> None:
        """After the save: a trace is dropped only once no replay can decide otherwise."""
        standing = proposal.standing
        rulings = list(standing.items())
        for at in range(0, len(rulings), _AT_ONCE):  # so that ordinary spans get a turn at the spool in between
            await self._apply(dict(rulings[at : at + _AT_ONCE]), [])
        for trace_id in proposal.ended:
            if (ruling := standing.get(trace_id)) is not None:
                verdict = ruling.verdict
                labels = ("kept", verdict.reason) if verdict.keeps else ("dropped", Verdict.REST.reason)
                self._health.add(catalogue.SAMPLED_TRAJECTORIES, 1, *labels)

    async def _apply(self, rulings: dict[bytes, Ruling], orphans: list[bytes]) -> None:
        rulings = {trace_id: ruling for trace_id, ruling in rulings.items() if ruling.verdict is not WAITING}
        if not rulings and not orphans:
            return
        try:
            self._outlet.count_dropped(*await self.sorter.ask(self._spool.apply, rulings, orphans))
        except StoreError as error:
            self.sorter.complain(error)  # a review will come to them
        self.sorter.note_due()
        for trace_id, ruling in rulings.items():
            self._counters.settle_exemplars(trace_id, ruling.verdict is not DROPPED)

    async def review(self, position: int, is_open: Callable[[bytes], bool], now: float, ask: Ask) -> None:
        """Between two saves, for some of the waiting traces in turn.

        Finds the verdicts that another replica gave or a crash cut off, and keeps traces that will never get one.
        """
        if 0 <= now - self._reviewed_at < 1:
            return
        self._reviewed_at = now
        try:
            await self._report(ask)
            waiting = await self.sorter.ask(self._spool.waiting, self._reviewed_to, _AT_ONCE)
        except StoreError as error:
            self.sorter.complain(error)
            return
        self._reviewed_to = waiting[-1][0] if len(waiting) == _AT_ONCE else 0
        if waiting:
            unknown = {trace_id for _, trace_id, seen_at in waiting if seen_at < position and not is_open(trace_id)}
            if unknown:  # asked first: one that ends meanwhile has its verdict by the next question
                unknown -= await ask(self._store.open_elsewhere, unknown, self._journal.files.name)
            rulings = await ask(self._store.rulings, [trace_id for _, trace_id, _ in waiting])
            decided = {trace_id for trace_id, ruling in rulings.items() if ruling.verdict is not WAITING}
            await self._apply(rulings, list(unknown - decided))

    async def _report(self, ask: Ask) -> None:
        while kept := await self.sorter.ask(self._spool.unreported, _AT_ONCE):
            await ask(self._store.overrule, kept)
            await self.sorter.ask(self._spool.note_reported, kept)

    async def _keep_all(self, verdict: Verdict) -> None:
        while await self.sorter.ask(self._spool.keep_oldest, verdict, _AT_ONCE):
            pass
        await self.sorter.flush()

    async def drain(self) -> None:
        """For when sampling has been switched off: forwards all that was waiting, and removes the spool."""
        end = self._journal.end
        while self.sorter.position < end:
            await self.sorter.step()
        self.sorter.detach()
        self.reading.forget()
        while True:
            try:
                await self.sorter.replace_damaged_spool()
                await self._keep_all(Verdict.UNSAMPLED)
                await self._report(asyncio.to_thread)
                return await self.sorter.ask(self._spool.remove)
            except (OSError, StoreError) as error:
                if isinstance(error, Damaged):
                    self.sorter.complain(error)
                log.warning("cannot empty sampling's spool, trying again: %s", error)
                await asyncio.sleep(5)

    async def leave(self) -> None:
        """On a shared store the rest of each open trace goes to another replica, and this disk may never be back."""
        try:
            await self.sorter.sorted_to(self._journal.end)
            if self._is_shared:
                await self._keep_all(Verdict.SPLIT)
                await self._report(asyncio.to_thread)
            else:
                await self.sorter.flush()
        except (OSError, StoreError) as error:
            log.warning("sampling leaves work for the next start: %s", error)

    def _readings(self) -> Iterator[Reading]:
        yield catalogue.SPOOL_BYTES, (), self._spool.size
        yield catalogue.SPOOL_LIMIT, (), self._spool.limit
        yield catalogue.SPOOL_TRACES, (), self._spool.traces
