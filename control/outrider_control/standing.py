"""Keeps the stops and holds in memory as the store has them, whichever replica ordered them."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, msgpack

from outrider_control.holds import Holds
from outrider_control.sdks import Sdks
from outrider_control.stops import MOST_KNOWN, Stops, as_order
from outrider_control.storage import in_thread, woken
from outrider_store.database import StoreError
from outrider_store.orders import ORDERS, Hold, Stop
from outrider_store.store import Store

log = logging.getLogger(__name__)

_MOST_STOPS_COPIED = 1_000


class StandingOrders:
    def __init__(self, store: Store, stops: Stops, holds: Holds, sdks: Sdks, copy: Path) -> None:
        """`copy` is a file in which they outlast a restart while PostgreSQL is away."""
        self.are_known = False
        self._store = store
        self._stops = stops
        self._holds = holds
        self._sdks = sdks
        self._copy = copy
        self._revisions = (-1, -1)
        self._changed = asyncio.Event()
        self._turn = asyncio.Lock()
        if not store.was_there_at_start:
            with suppress(OSError, DecodeError):
                known_stops, known_holds = msgpack.decode(copy.read_bytes(), type=tuple[list[Stop], list[Hold]])
                stops.take(known_stops, {})
                holds.take(known_holds)
                self.are_known = True

    async def catch_up(self, _: None = None) -> None:
        orders = self._store.orders
        async with self._turn:
            revisions, (of_stops, of_holds) = await in_thread(orders.revisions), self._revisions
            if revisions[0] != of_stops:
                after = of_stops if 0 < of_stops < revisions[0] else 0
                stored = await in_thread(orders.latest_stops, MOST_KNOWN, after)
                self._sdks.announce(*map(as_order, self._stops.take(*stored)))
            if revisions[1] != of_holds:
                await self._holds.reload()
            if revisions != self._revisions:
                self._changed.set()
            self._revisions = revisions
            if not self.are_known:
                self.are_known = True
                self._holds.on_change()

    async def follow(self) -> None:
        async for _ in woken(self._store, ORDERS):
            with suppress(StoreError):
                await self.catch_up()

    async def keep_copy(self) -> None:
        while await self._changed.wait():
            self._changed.clear()
            known = [*self._stops.known.values()][-_MOST_STOPS_COPIED:], self._holds.listed()
            await asyncio.to_thread(self._write_copy, msgpack.encode(known))
            await asyncio.sleep(0.25)

    def _write_copy(self, packed: bytes) -> None:
        try:
            (draft := self._copy.with_suffix(".new")).write_bytes(packed)
            draft.replace(self._copy)
        except OSError as error:
            log.warning("cannot keep a copy of the stops and holds: %s", error.strerror)
