"""Keeps one replica's ledger in step with the store, and so with the ledgers of the others."""

import asyncio
import time
from collections.abc import Callable

from sqlalchemy import Connection

from outrider_control.ledger import Booking, Ledger, days_of_month, first_slot_of_hour
from outrider_core.assembly.changes import Changes
from outrider_core.words import DAY
from outrider_store.spend import News, add_spend, publish_spend
from outrider_store.store import Store
from outrider_store.waiting import Ask, Threads
from outrider_store.writer import Joined


class SharedSpend:
    """Each replica publishes and then reads, so of two that do so at once, at least one sees both."""

    def __init__(self, store: Store, name: str, ledger: Ledger) -> None:
        self.heard_at = 0.0  # by `time.monotonic`: the ledger holds all that the others had published by then
        # Called whenever it has read the others' news.
        self.on_news: Callable[[], None] = lambda: None
        # Runs whose first save is yet to come. Another replica may own them, and charge the same calls.
        self.unclaimed: set[bytes] = set()
        self._store = store
        self._name = name
        self._ledger = ledger
        self._news: dict[str, News] = {}
        self._thread = Threads(1, "spend")
        self._turn = asyncio.Lock()
        self._exchanged_at = 0.0
        self._publishing: asyncio.Event | None = None  # while a save does; set when it has read the news too

    async def open(self, now: float) -> None:
        """Before assembly starts."""
        window = first_slot_of_hour(now), days_of_month(now)[0], int(now // DAY)
        recent, daily, news = await self._thread.run(self._store.spend.opening_balance, *window)
        self._ledger.restore(recent, daily)
        self._take(news)

    def write(self, booking: Booking, changes: Changes, now: float) -> Joined | None:
        """A charge leaves the pending ones and joins the settled ones in one transaction, so nobody sees it twice."""
        ledger, recent = self._ledger, booking.recent(now)
        is_news = self._store.is_shared and (ledger.pending_has_changed or bool(booking.settled))
        ledger.pending_has_changed = False
        self._publishing = asyncio.Event() if is_news else None

        def write(connection: Connection) -> None:
            add_spend(connection, booking.daily, recent)
            if is_news:
                settled = [(*key, usd) for key, usd in booking.settled.items()]
                publish_spend(connection, self._name, settled, ledger.pending(but_for=changes.refused), now)

        return write if booking.daily or is_news else None

    async def follow(self, ask: Ask) -> None:
        """After each save."""
        async with self._turn:
            asked_at = time.monotonic()
            self._hear(await ask(self._store.spend.news, self._numbers()), asked_at)
            self.unclaimed.clear()
            if self._publishing:
                self._publishing.set()
                self._publishing = None

    async def exchange(self) -> None:
        """Between two saves, for the charges made so far. It takes two statements, and no disk. Raises StoreError."""
        wanted_at = time.monotonic()
        async with self._turn:
            if self._exchanged_at > wanted_at:
                return
            if (publishing := self._publishing) is None:
                asked_at, pending = time.monotonic(), self._ledger.pending(but_for=self.unclaimed)
                news = await self._thread.run(self._store.spend.exchange, self._name, pending, self._numbers())
                self._exchanged_at = asked_at
                self._hear(news, asked_at)
                return
        await publishing.wait()

    def _numbers(self) -> dict[str, int]:
        return {name: news.number for name, news in self._news.items()}

    def _hear(self, news: dict[str, News], asked_at: float) -> None:
        self._take(news)
        self.heard_at = asked_at
        self.on_news()

    def _take(self, latest: dict[str, News]) -> None:
        for name in latest.keys() - {self._name}:
            news = latest[name]
            self._ledger.add_from_elsewhere(news.settled)
            if news.pending != (before := self._news[name].pending if name in self._news else []):
                self._ledger.add_from_elsewhere(before, -1)
                self._ledger.add_from_elsewhere(news.pending)
        self._news = latest
