"""The other replicas as this one sees them. A heartbeat is only ever compared with its last, so clocks may differ."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from outrider_store.database import StoreError
from outrider_store.membership import LEFT, ROSTER, Membership
from outrider_store.orders import ORDERS
from outrider_store.store import TRAJECTORIES, Store
from outrider_store.waiting import Threads, wait_for

_BEAT_EVERY, _LEAST_PAUSE = 1, 0.1
_DOUBTED_AFTER, _DEAD_AFTER = 3, 15


@dataclass(slots=True)
class Peer:
    beat: int
    heard_at: float  # by `time.monotonic`
    is_watched: bool
    about: bytes
    has_failed_to_answer: bool = False  # since that beat


class Roster:
    def __init__(self, store: Store, name: str) -> None:
        self.membership = Membership(store.database, name)
        self.peers: dict[str, Peer] = {}
        # What this replica says about itself with each beat, and who wants to know what the others say.
        self.describe: Callable[[], bytes] = bytes
        self.on_news: Callable[[], None] = lambda: None
        self.has_looked = asyncio.Event()
        self._store = store
        self._thread = Threads(1, "roster")
        self._left: dict[str, int] = {}
        self._looked_at = 0.0
        self._figures: object = None
        self._has_news = True
        store.on_first_watcher = self.spread_news

    def spread_news(self) -> None:
        """Has the next beat come at once."""
        self._has_news = True
        self._store.announce(ROSTER)

    def is_doubted(self, name: str) -> bool:
        peer = self.peers.get(name)
        return peer is None or peer.has_failed_to_answer or self._looked_at - peer.heard_at > _DOUBTED_AFTER

    def take_dead(self) -> dict[str, int]:
        """The last beat of each that has left or fallen silent."""
        left, self._left = self._left, {}
        return left | {
            name: peer.beat for name, peer in self.peers.items() if self._looked_at - peer.heard_at > _DEAD_AFTER
        }

    async def run(self) -> None:
        """Once the membership has joined. Raises Superseded."""
        beaten_at, store = 0.0, self._store
        with store.watch(ROSTER) as changed:
            while True:
                changed.clear()
                is_news, self._has_news = self._has_news, False
                with suppress(StoreError):
                    if is_news or time.monotonic() >= beaten_at + _BEAT_EVERY:
                        beaten_at = time.monotonic()
                        await self._beat(is_news)
                    else:
                        self._take(await self._thread.run(self.membership.others))
                await asyncio.sleep(_LEAST_PAUSE)
                await wait_for(changed, beaten_at + _BEAT_EVERY + 0.01 - time.monotonic())

    async def leave(self) -> None:
        await self._thread.run(self.membership.leave)

    async def _beat(self, is_news: bool) -> None:
        is_watched = self._store.is_watched_here(TRAJECTORIES)
        seen = await self._thread.run(self.membership.beat, is_watched, self.describe(), is_news)
        if seen.has_messages:
            self._store.announce(self.membership.name)
        if seen.figures != self._figures:
            self._figures = seen.figures
            self._store.announce(ORDERS)
        self._take(seen.others)

    def _take(self, rows: Sequence[Any]) -> None:
        now, peers, self._left = time.monotonic(), {}, {}
        # While this replica could not look, the others may have been unable to beat.
        was_blind, self._looked_at = now - self._looked_at > _DOUBTED_AFTER, now
        for name, beat, is_watched, about in rows:
            known = None if was_blind else self.peers.get(name)
            if beat == LEFT:
                self._left[name] = beat
            else:
                peers[name] = known if known and known.beat == beat else Peer(beat, now, is_watched, about)
        self.peers = peers
        self._store.watched_elsewhere = {TRAJECTORIES for peer in peers.values() if peer.is_watched}
        self.has_looked.set()
        self.on_news()
