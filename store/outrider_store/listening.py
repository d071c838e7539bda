"""Hears PostgreSQL's notifications, and notices when it hangs. They only wake: losing one loses nothing."""

import asyncio
import logging
from collections.abc import Callable
from typing import Any

import psycopg

from outrider_store.database import CHANNEL, Database

log = logging.getLogger(__name__)

_PROBE_EVERY, _HUNG_AFTER, _RETRY_AFTER = 1, 4, 0.25


async def listen(database: Database, wake: Callable[[str], None], wake_all: Callable[[], None]) -> None:
    while True:
        try:
            connecting = psycopg.AsyncConnection.connect(database.conninfo, autocommit=True, prepare_threshold=None)
            connection = await connecting
            try:
                await _probe(database, connection)
                wake_all()
                while True:
                    async for notice in connection.notifies(timeout=_PROBE_EVERY):
                        wake(notice.payload)
                    await _probe(database, connection)
            finally:
                await connection.close()
        except psycopg.errors.ConnectionTimeout:
            database.cut_connections()
        except psycopg.Error as error:
            log.debug("not listening to the store: %s", error)
        wake_all()
        await asyncio.sleep(_RETRY_AFTER)


async def _probe(database: Database, connection: psycopg.AsyncConnection[Any]) -> None:
    # Cancelling a query would wait for the server too.
    watchdog = asyncio.get_running_loop().call_later(_HUNG_AFTER, database.cut_connections, connection)
    try:
        await connection.execute(f"LISTEN {CHANNEL}")
    finally:
        watchdog.cancel()
