"""Keeps one replica's ledger in step with the store, and so with the ledgers of the others."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

from sqlalchemy import Connection

from outrider_control.ledger import Booking, Ledger, days_of_month, first_slot_of_hour
from outrider_control.storage import in_thread
from outrider_core.assembly.changes import Changes
from outrider_core.words import DAY
from outrider_store.spend import News, add_spend, publish_spend
from outrider_store.store import Store
from outrider_store.writer import Joined


class SharedSpend:
    def __init__(self, store: Store, name: str, ledger: Ledger) -> None:
        self.heard_at = 0.0  # by `time.monotonic`: the ledger holds all that the others had saved by then
        self._store = store
        self._name = name
        self._ledger = ledger
        self._others: dict[str, News] = {}

    async def open(self, now: float) -> None:
        """Before assembly starts."""
        window = first_slot_of_hour(now), days_of_month(now)[0], int(now // DAY)
        recent, daily, others = await in_thread(lambda: self._store.spend.opening_balance(self._name, *window))
        self._ledger.restore(recent, daily)
        self._take(others)

    def write(self, booking: Booking, changes: Changes, now: float) -> Joined | None:
        """A charge leaves the pending ones and joins the settled ones in one transaction, so nobody sees it twice."""
        ledger, recent = self._ledger, booking.recent(now)
        is_news = self._store.is_shared and (ledger.pending_has_changed or bool(booking.settled))
        ledger.pending_has_changed = False

        def write(connection: Connection) -> None:
            add_spend(connection, booking.daily, recent)
            if is_news:
                settled = [(*key, usd) for key, usd in booking.settled.items()]
                publish_spend(connection, self._name, settled, ledger.pending(but_for=changes.refused), now)

        return write if booking.daily or is_news else None

    async def follow(self, ask: Callable[..., Awaitable[Any]]) -> None:
        """After this replica's own commit: of two that save at once, at least one then sees both."""
        asked_at, known = time.monotonic(), {name: news.number for name, news in self._others.items()}
        self._take(await ask(self._store.spend.news, self._name, known))
        self.heard_at = asked_at

    def _take(self, others: dict[str, News]) -> None:
        for name, news in others.items():
            self._ledger.add_from_elsewhere(news.settled)
            if news.pending != (before := self._others[name].pending if name in self._others else []):
                self._ledger.add_from_elsewhere(before, -1)
                self._ledger.add_from_elsewhere(news.pending)
        self._others = others
