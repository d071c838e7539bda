"""Assembly among replicas.

A trajectory belongs to the first replica that saves it, which alone counts and ends it. The others mail it the steps
that reach them. When it has gone, one of them takes its trajectories over, with what it had yet to count.
"""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial

import msgspec

from outrider_core.assembly.assembler import Assembler
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.run import QUIET
from outrider_core.step import Step
from outrider_receiver import progress
from outrider_receiver.pausing import in_slices
from outrider_store import mail
from outrider_store.database import notify
from outrider_store.roster import Roster
from outrider_store.store import TRAJECTORIES, Store
from outrider_store.waiting import Ask
from outrider_store.writer import Joined, Writer

log = logging.getLogger(__name__)

_FOLLOW_SESSIONS_EVERY = 5


class Sharing:
    def __init__(self, store: Store, name: str, writer: Writer, assembler: Assembler, ask: Ask) -> None:
        self.roster = Roster(store, name)
        # Whether a save should come soon: there is mail, or an SDK's new run is unknown to the others.
        self.is_urgent = False
        # Each is awaited after every save, and after every turn that had nothing to save.
        self.followers: list[Callable[[Changes, Ask], Awaitable[None]]] = []
        self._store = store
        self._writer = writer
        self._assembler = assembler
        self._ask = ask
        self._round = writer.work_in_rounds() if store.is_shared else None
        self._letters: list[int] = []
        self._has_more_mail = True
        self._saved_until = self._sessions_followed_at = 0.0
        assembler.has_peers = store.is_shared

    def join(self) -> list[tuple[int, bytes]]:
        """Blocks. Returns this replica's checkpoints."""
        membership = self.roster.membership
        membership.join()
        self._writer.guard = membership.confirm
        if not self._store.is_shared:
            # An SQLite file has one sidecar. Any other name in it is that of a journal which was lost.
            for name, beat, *_ in membership.others():
                self._take_over(name, beat)
        return self._writer.checkpoints()

    async def follow_mail(self, wake: Callable[[], None]) -> None:
        with self._store.watch(mail.MAIL) as posted:
            while await posted.wait():
                posted.clear()
                self.is_urgent = True
                wake()
                await asyncio.sleep(0)

    def note_live_spans(self) -> None:
        """So that the SDK's replica comes to own its runs, and can answer its budget checks alone."""
        self.is_urgent |= bool(self.roster.peers)

    def horizon(self, now: float) -> float:
        """Up to when the next save may count. Only a save tells whose a trajectory is, so none counts in its first."""
        return min(now, self._saved_until + QUIET - 0.001) if self._store.is_shared else now

    async def collect(self, now: float) -> None:
        """Before each save."""
        for name, beat in self.roster.take_dead().items():
            await self._ask(self._take_over, name, beat)
        self.is_urgent = False
        if self._store.is_shared or self._has_more_mail:
            self._letters, traces = await self._ask(self._collect_mail)
            self._has_more_mail = len(self._letters) == mail.MOST_AT_ONCE
            self.is_urgent |= self._has_more_mail
            unknown = self._assembler.sort(traces)
            await in_slices(self._assembler.fold(await self._ask(self._writer.load, unknown) if unknown else {}, now))
        if self._store.is_shared and time.monotonic() > self._sessions_followed_at + _FOLLOW_SESSIONS_EVERY:
            self._sessions_followed_at = time.monotonic()
            if paused := self._assembler.paused_sessions():
                self._assembler.follow_sessions(await self._ask(self._writer.sessions, paused, False))

    def _collect_mail(self) -> tuple[list[int], dict[bytes, list[Step]]]:
        """Begins no round: most turns of an idle replica find nothing, and save nothing."""
        source = self._round if self._round and self._round.has_begun else self._store.database
        with source.reading() as connection:
            return mail.collect(connection, self.roster.membership.name)

    def _take_over(self, name: str, beat: int) -> None:
        if freed := self.roster.membership.take_over(name, beat, open_marks):
            log.info("taking over %d open trajectories from the replica %s", freed, name)

    def writes(self, changes: Changes) -> list[Joined]:
        letters, self._letters = self._letters, []
        writes: list[Joined] = [partial(mail.discard, numbers=letters)] * bool(letters)
        if changes.updates and self._store.watched_elsewhere:
            writes.append(partial(notify, topic=TRAJECTORIES))
        return writes

    async def conclude(self, changes: Changes, now: float) -> None:
        """After each save, or in its place."""
        self._saved_until = now
        for trace_id in changes.refused:
            self._assembler.drop(trace_id)
        if self._round:
            if self._round.has_begun:
                await self._ask(self._round.end)
            for follower in self.followers:
                await follower(changes, self._ask)


def open_marks(states: Iterable[bytes]) -> dict[bytes, bytes]:
    marks = progress.replay(states, 0).marks
    return {trace_id: msgspec.msgpack.encode(one) for trace_id, one in marks.items() if one}
