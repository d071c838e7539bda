"""When retention runs: once a minute, and sooner if SQLite's file would outgrow the size limits."""

import asyncio
import logging
from collections.abc import Callable, Iterator

from outrider_core import catalogue
from outrider_core.catalogue import Reading
from outrider_store import retention
from outrider_store.database import StoreError
from outrider_store.store import Store

log = logging.getLogger(__name__)

# The file never shrinks, so it stays as large as it once got between two runs.
OVERSHOOT = 0.05
_LOOK_EVERY = 1


class Pruner:
    def __init__(self, store: Store, prune_outcomes: Callable[[float], int], outcome_limit: int) -> None:
        """`prune_outcomes` takes the time, and returns the size of what stays."""
        self._database = store.database
        self._settings = store.settings
        self._prune_outcomes = prune_outcomes
        self._slack = OVERSHOOT * (store.settings.max_size + outcome_limit)
        self._store_bytes = self._outcome_bytes = 0

    async def run(self) -> None:
        while True:
            try:
                await self._await_growth_past(await asyncio.to_thread(self.prune) + self._slack)
            except StoreError as error:
                log.warning("cannot delete old trajectories and outcomes: %s", error)
                await asyncio.sleep(retention.EVERY)

    def prune(self) -> int:
        """Blocks. Returns how much of the file is still in use."""
        now = retention.trusted_time(self._database)
        self._outcome_bytes = self._prune_outcomes(now)
        on_disk = self._in_use() - self._outcome_bytes
        self._store_bytes = retention.prune_in_turn(self._database, self._settings, now, on_disk)
        return self._in_use()

    async def _await_growth_past(self, size: float) -> None:
        for _ in range(retention.EVERY // _LOOK_EVERY):
            await asyncio.sleep(_LOOK_EVERY)
            if await asyncio.to_thread(self._in_use) > size:
                return

    def _in_use(self) -> int:
        if not self._database.is_sqlite:
            return 0
        with self._database.reading() as connection:
            return retention.used_bytes(connection)

    def readings(self) -> Iterator[Reading]:
        yield catalogue.STORE_BYTES, (), self._store_bytes
        yield catalogue.OUTCOME_BYTES, (), self._outcome_bytes
