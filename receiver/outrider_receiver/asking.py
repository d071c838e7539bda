"""The pipeline's way to the store, which it waits for as long as that takes."""

import asyncio
import logging
from collections.abc import Callable

from outrider_core import catalogue
from outrider_receiver.metrics.health import Health
from outrider_store.database import StoreError
from outrider_store.waiting import Threads

log = logging.getLogger(__name__)


class Asker:
    def __init__(self, health: Health) -> None:
        self.store_fails = False
        self._health = health
        # Always the same one: each thread that has once held a large save keeps that memory.
        self._thread = Threads(1, "store")

    async def __call__[T](self, query: Callable[..., T], *arguments: object) -> T:
        """The journal and forwarding go on meanwhile."""
        while True:
            try:
                answer = await self._thread.run(query, *arguments)
            except StoreError as error:
                self._health.add(catalogue.STORE_FAILURES, 1)
                if not self.store_fails:
                    log.error("the store fails, and will be tried again: %s", error)
                self.store_fails = True
                await asyncio.sleep(1)
                continue
            if self.store_fails:
                log.info("the store works again")
                self.store_fails = False
            return answer
