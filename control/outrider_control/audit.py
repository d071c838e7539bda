"""The audit log: who ordered what, when, why, and what came of it."""

import logging
from itertools import count

from outrider_control.storage import Backlog
from outrider_core import steady_time as time
from outrider_store.database import StoreError
from outrider_store.orders import AuditEntry, Orders

log = logging.getLogger(__name__)

_DENIALS_A_MINUTE = 30
_MOST_UNSAVED = 10_000


class Audit:
    def __init__(self, orders: Orders) -> None:
        self._backlog = Backlog[int, AuditEntry](lambda entries: orders.note(entries.values()))
        self.save = self._backlog.save
        self._numbers = count()
        self._denials = (0, 0)

    def add(self, who: str, action: str, target: str, reason: str, result: object) -> None:
        """It is stored with the next save."""
        entry = AuditEntry(time.time(), *(str(text)[:1_000] for text in (who, action, target, reason, result)))
        log.info("%s of %r by %r: %r, because %r", action, entry.target, entry.who, entry.result, entry.reason)
        if len(self._backlog.unsaved) < _MOST_UNSAVED:
            self._backlog.unsaved[next(self._numbers)] = entry

    async def note(self, who: str, action: str, target: str, reason: str, result: object) -> None:
        self.add(who, action, target, reason, result)
        try:
            await self.save()
        except StoreError as error:
            log.warning("the audit log waits for the store: %s", error)

    async def note_denial(self, who: str, action: str, target: str) -> None:
        """Anyone can cause these, so only so many are kept."""
        minute = int(time.monotonic() // 60)
        self._denials = minute, 1 + (self._denials[1] if self._denials[0] == minute else 0)
        if self._denials[1] <= _DENIALS_A_MINUTE:
            await self.note(who, action, target, "", "denied")
