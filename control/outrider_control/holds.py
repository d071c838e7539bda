"""The holds in force. A change applies at once, and is then stored."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from hashlib import blake2b
from typing import Literal

from outrider_control.storage import Backlog, in_thread
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.catalogue import Reading
from outrider_core.words import Scope
from outrider_store.orders import Hold, Orders

Kind = Literal["agent", "user"]


def hold_id(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=12).hexdigest()


def _lasts(hold: Hold) -> bool:
    return hold.until is None or hold.until > time.time()


class Holds:
    def __init__(self, orders: Orders) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self._orders = orders
        self._all: dict[str, Hold] = {}
        self._backlog = Backlog[str, Hold | None](lambda held: orders.replace_holds(held, filter(None, held.values())))
        self.save = self._backlog.save

    async def reload(self) -> None:
        # Between two writes, so that each change made here is either in what is read or still unsaved.
        async with self._backlog.turn:
            self.take(await in_thread(self._orders.holds))

    def take(self, stored: Iterable[Hold]) -> None:
        merged = {hold.id: hold for hold in stored} | self._backlog.unsaved
        before, self._all = self._all, {its_id: hold for its_id, hold in merged.items() if hold and _lasts(hold)}
        if before != self._all:
            self.on_change()

    def _current(self) -> list[Hold]:
        return list(filter(_lasts, self._all.values()))

    def get(self, its_id: str) -> Hold | None:
        hold = self._all.get(its_id)
        return hold if hold and _lasts(hold) else None

    def listed(self) -> list[Hold]:
        """With the exemptions."""
        return [hold for hold in self._current() if not hold.lifted]

    def in_force(self, scope: Scope) -> list[Hold]:
        covering = [hold for hold in self.listed() if hold.covers(scope)]
        exempt = {(hold.kind, hold.subject) for hold in covering if hold.source == "exemption"}
        return [hold for hold in covering if hold.source == "operator" or (hold.kind, hold.subject) not in exempt]

    def is_exempt(self, agent: str, environment: str | None, tenant: str | None) -> bool:
        return any(
            (hold.source, hold.kind, hold.subject) == ("exemption", "agent", agent)
            and hold.environment in (None, environment)
            and hold.tenant in (None, tenant)
            for hold in self._current()
        )

    def change(self, put: Iterable[Hold] = (), remove: Iterable[str] = ()) -> None:
        changed: dict[str, Hold | None] = {its_id: None for its_id in remove if self._all.pop(its_id, None)}
        for hold in put:
            self._all[hold.id] = changed[hold.id] = hold
        if changed:
            self._backlog.unsaved |= changed
            self.on_change()

    def lift(self, kind: Kind, subject: str, environment: str | None, tenant: str | None) -> list[Hold]:
        """Lifts that subject's holds, and returns them. None stands for every environment, or every tenant."""
        lifted = [
            hold
            for hold in self.listed()
            if (hold.kind, hold.subject) == (kind, subject)
            and hold.source != "exemption"
            and environment in (None, hold.environment)
            and tenant in (None, hold.tenant)
        ]
        self.change(
            [replace(hold, lifted=True) for hold in lifted if hold.source == "alert"], [hold.id for hold in lifted]
        )
        return lifted

    def expire(self) -> None:
        """Only here: another replica may have renewed one meanwhile. Retention deletes the rows."""
        self.take(self._all.values())

    def readings(self) -> Iterator[Reading]:
        for hold in self.listed():
            if hold.kind == "agent" and hold.source != "exemption":
                yield catalogue.HOLDS, (hold.environment or "", hold.tenant or "", hold.subject, hold.source), 1
