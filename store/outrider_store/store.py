"""The store as the other packages hold it. Its queries block: call them in a thread."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from outrider_store.database import Database
from outrider_store.orders import Orders
from outrider_store.outcome_queries import OutcomeQueries
from outrider_store.queries import Queries
from outrider_store.sampling import Sampling
from outrider_store.settings import StoreSettings
from outrider_store.spend import Spend

TRAJECTORIES = "trajectories"


class Store:
    def __init__(self, settings: StoreSettings, data_dir: Path) -> None:
        self.settings = settings
        url = settings.url.get_secret_value() if settings.url else None
        self.database = Database(url or data_dir / "outrider.db")
        # Whether there may be other replicas.
        self.is_shared = not self.database.is_sqlite
        self.was_there_at_start = self.database.open()
        self.watched_elsewhere: set[str] = set()
        self.on_first_watcher: Callable[[], None] = lambda: None  # of the trajectories
        self.queries = Queries(self.database)
        self.orders = Orders(self.database)
        self.sampling = Sampling(self.database)
        self.outcomes = OutcomeQueries(self.database)
        self.spend = Spend(self.database)
        self._watchers: dict[str, set[asyncio.Event]] = {}

    @contextmanager
    def watch(self, topic: str) -> Iterator[asyncio.Event]:
        """An event that is set whenever something under the topic was saved. It carries no data."""
        changed = asyncio.Event()
        watchers = self._watchers.setdefault(topic, set())
        watchers.add(changed)
        if topic == TRAJECTORIES and len(watchers) == 1:
            self.on_first_watcher()
        try:
            yield changed
        finally:
            watchers.discard(changed)

    def is_watched(self, topic: str) -> bool:
        return self.is_watched_here(topic) or topic in self.watched_elsewhere

    def is_watched_here(self, topic: str) -> bool:
        return bool(self._watchers.get(topic))

    async def listen(self) -> None:
        """Passes on what any replica's transactions `notify`."""
        from outrider_store.listening import listen  # the driver is slow to import

        await listen(self.database, self.announce, self._announce_all)

    def _announce_all(self) -> None:
        for topic in self._watchers:
            self.announce(topic)

    def announce(self, topic: str) -> None:
        """To this process."""
        for changed in self._watchers.get(topic, ()):
            changed.set()
