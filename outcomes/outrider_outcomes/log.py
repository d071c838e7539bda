"""The outcome log as the sidecar holds it.

A save makes the record, in its own transaction and with one statement. All else is done afterwards, from the store.
"""

import asyncio
import logging
import os
import re
from collections.abc import Collection, Iterator, Sequence

from sqlalchemy import Connection

from outrider_core import log_events
from outrider_core import steady_time as time
from outrider_core.assembly.changes import Changes
from outrider_core.catalogue import Reading
from outrider_core.settings import CoreSettings
from outrider_core.words import ACTIVE
from outrider_outcomes import counting
from outrider_outcomes.events import EventReader, Found
from outrider_outcomes.feedback import Feedback
from outrider_outcomes.judge import Judge, Report
from outrider_outcomes.judge_trace import MARK, judge_traces
from outrider_outcomes.pattern import Pattern
from outrider_outcomes.reviser import Reviser
from outrider_outcomes.settings import OutcomeSettings
from outrider_outcomes.threads import in_thread
from outrider_store import outcome_arrivals as arrivals
from outrider_store import outcome_retention, outcome_seeking, outcome_tallies
from outrider_store.database import StoreError
from outrider_store.outcome_erasure import erase_users
from outrider_store.store import Store
from outrider_store.waiting import wait_for
from outrider_store.writer import Joined

log = logging.getLogger(__name__)

_ROUND_EVERY, _ROUND_SECONDS = 1, 0.25
# SQLite has one writer at a time, and those who wait for it poll.
_BETWEEN_ROUNDS = 0.01
_LONGEST_CATCH_UP = 1


class OutcomeLog:
    def __init__(
        self,
        settings: OutcomeSettings,
        core: CoreSettings,
        store: Store,
        writer: str,
        counters: counting.Counters,
        report: Report,
    ) -> None:
        """`writer` is the name of this replica's journal."""
        self.settings = settings
        self.queries, database = store.outcomes, store.database
        self.judge = (
            Judge(settings.judge, core.prices, database, report) if settings.enabled and settings.judge else None
        )
        self._core = core
        self._database = database
        self._writer = writer
        self._counters = counters
        self._events = EventReader(settings, core)
        # Every span passes through this, and it is several times faster than `in`.
        self._evaluation = Pattern(re.escape(log_events.EVALUATION.decode()))
        self._reviser = Reviser(database, writer, settings, core)
        self._found = Found()
        self._tallies: list[tuple[int, bytes]] = []
        self._last_tally = 0
        self._wake, self._next_round = asyncio.Event(), asyncio.Event()

    def read(self, request: bytes, tenant: str, is_logs: bool, arrived: float) -> Iterator[None]:
        """Looks for events in an OTLP request, pausing now and then. They are stored with the next save."""
        if self.settings.enabled and (log_events.PREFIX in request if is_logs else self._evaluation.is_in(request)):
            reading = self._events.read_logs if is_logs else self._events.read_spans
            yield from reading(request, tenant, int(arrived * 1e9), self._found)

    def consume(self, changes: Changes) -> Joined | None:
        if not self.settings.enabled:
            return None
        ended, absorbed = [], []
        for trace_id, update in changes.updates.items():
            summary = update.summary
            if summary.absorbed:
                absorbed.append(trace_id)
            elif summary.status not in ACTIVE and not trace_id.startswith(MARK):
                ended.append(trace_id)
        found, self._found = self._found, Found()
        tallies, self._tallies = self._tallies, []
        for _, packed in tallies:
            counting.count(packed, self._counters)
        now = time.time()

        def write(connection: Connection) -> None:
            arrivals.record_endings(connection, ended)
            outcome_retention.delete_records(connection, absorbed)
            arrivals.add_logged(connection, found.logged, now)
            arrivals.add_remarks(connection, found.remarks, now)
            outcome_tallies.delete_tallies(connection, [number for number, _ in tallies])

        return write if ended or absorbed or found.logged or found.remarks or tallies else None

    async def add_feedback(self, feedback: Feedback, tenant: str) -> None:
        """Returns once it is stored. Raises StoreError."""
        await in_thread(self._store_feedback, feedback, tenant)

    def _store_feedback(self, feedback: Feedback, tenant: str) -> None:
        remark = feedback.as_remark(self.settings, tenant, int(time.time() * 1e9), unique=os.urandom(16))
        if remark.text and not self._core.keeps_content(self.queries.service_of(remark) or ""):
            remark = remark._replace(text="")
        with self._database.writing() as connection:
            arrivals.add_remarks(connection, [remark], time.time())

    async def erase(self, user_ids: Collection[str], environment: str | None, tenant: str | None) -> int:
        """Returns the number of their trajectories."""
        return await in_thread(erase_users, self._database, user_ids, environment, tenant, judge_traces)

    async def catch_up(self) -> None:
        """Has the records reflect what is in the store now, unless that takes long."""
        self._wake.set()
        await wait_for(self._next_round, _LONGEST_CATCH_UP)

    def reconfigure(self, core: CoreSettings) -> None:
        if self.judge:
            self.judge.reprice(core.prices)

    def readings(self) -> Iterator[Reading]:
        yield from self.judge.readings() if self.judge else ()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._keep_revising())
            if self.judge:
                tasks.create_task(self.judge.run())

    async def _keep_revising(self) -> None:
        while True:
            self._wake.clear()
            this_round, self._next_round = self._next_round, asyncio.Event()
            more = False
            try:
                more, tallies = await in_thread(self.revise, time.time())
                self.take_tallies(tallies)
            except StoreError:
                pass  # the pipeline reports that, and the work stays in the store
            except Exception:
                log.exception("cannot revise the outcome log")
            this_round.set()
            await asyncio.sleep(_BETWEEN_ROUNDS)
            await wait_for(self._wake, 0 if more else _ROUND_EVERY)

    def revise(self, now: float) -> tuple[bool, Sequence[tuple[int, bytes]]]:
        """Blocks. Returns whether there may be more to do, and what is to be counted."""
        until, more = time.monotonic() + _ROUND_SECONDS, True
        while more and time.monotonic() < until:
            more = outcome_seeking.seek(self._database, now) | bool(self._reviser.revise_some(now))
        return more, outcome_tallies.tallies_after(self._database, self._writer, self._last_tally)

    def take_tallies(self, tallies: Sequence[tuple[int, bytes]]) -> None:
        if tallies:
            self._tallies += tallies
            self._last_tally = tallies[-1][0]

    def prune(self, now: float) -> int:
        """Blocks. Returns the size of what stays."""
        return outcome_retention.prune_in_turn(self._database, self.settings.max_days, self.settings.max_size, now)
