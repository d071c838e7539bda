"""The audit log: who ordered what, when, why, and what came of it."""

import asyncio
import logging
import time

from outrider_store.database import StoreError
from outrider_store.orders import AuditEntry, Orders

log = logging.getLogger(__name__)

_DENIALS_A_MINUTE = 30


class Audit:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._denials = (0, 0)

    async def note(self, who: str, action: str, target: str, reason: str, result: object) -> None:
        texts = (str(text)[:1_000].replace("\0", "\ufffd") for text in (who, action, target, reason, result))
        entry = AuditEntry(time.time(), *texts)
        log.info("%s of %r by %r: %r, because %r", action, entry.target, entry.who, entry.result, entry.reason)
        try:
            await asyncio.to_thread(self._orders.note, entry)
        except StoreError as error:
            log.error("cannot add that to the audit log: %s", error)

    async def note_denial(self, who: str, action: str, target: str) -> None:
        """Anyone can cause these, so only so many are kept."""
        minute = int(time.monotonic() // 60)
        self._denials = minute, 1 + (self._denials[1] if self._denials[0] == minute else 0)
        if self._denials[1] <= _DENIALS_A_MINUTE:
            await self.note(who, action, target, "", "denied")
