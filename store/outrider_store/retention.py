"""Deletes the oldest trajectories past the age or the size that the settings allow."""

import logging
import time

from sqlalchemy import Connection, delete, func, or_, select

from outrider_core.assembly.baselines import WINDOW_DAYS
from outrider_core.steady_time import SteadyClock
from outrider_core.words import ACTIVE, DAY
from outrider_store import sampling
from outrider_store.claims import claim, figure, set_figure
from outrider_store.database import Database
from outrider_store.rows import with_keys
from outrider_store.sampling_tables import clocks, costs, failed_sessions
from outrider_store.settings import StoreSettings
from outrider_store.spend import SLOT_SECONDS
from outrider_store.tables import (
    audit,
    baselines,
    checkpoints,
    claims,
    daily_spend,
    holds,
    recent_spend,
    sessions,
    spend_news,
    stops,
    trajectories,
    writers,
)

log = logging.getLogger(__name__)

_LEDGER_DAYS = 400
# An hour is still twice the silence after which a session counts anew.
_SESSION_SECONDS, _CRAMPED_SESSION_SECONDS = 6 * 3_600, 3_600
_FAILURE_DAYS, _CRAMPED_FAILURE_DAYS = 90, 1
# Each batch is a transaction of its own, so that saving never waits long.
_BATCH = 1_000
EVERY = 60
_SIZE, _PRUNED_AT = "store_bytes", "pruned_at"
_LONGEST_DOWNTIME = 180 * DAY
_clock, _started_at = SteadyClock("retention", DAY), time.monotonic()


def trusted_time(database: Database) -> float:
    """What to measure ages from. Deleting is final, so a clock that has leapt ahead is doubted for a day."""
    now = min(time.time(), _clock.time())
    with database.reading() as connection:
        last = figure(connection, _PRUNED_AT)
    if last and now > last + _LONGEST_DOWNTIME and time.monotonic() < _started_at + DAY:
        log.warning("the clock is %d days past the store's last use, so age deletes nothing today", (now - last) // DAY)
        return last + EVERY
    return now


def used_bytes(connection: Connection) -> int:
    """Of an SQLite file: all but the pages that wait to be used again."""
    query = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, "
    return int(connection.exec_driver_sql(query + "pragma_page_size").scalar_one())


def prune_in_turn(database: Database, settings: StoreSettings, now: float, on_disk: int = 0) -> int:
    """Unless another replica has just done so. Returns the size of what stays."""
    if database.is_sqlite or claim(database, "retention", now, now + EVERY - 1):
        return prune(database, settings, now, on_disk)
    with database.reading() as connection:
        return figure(connection, _SIZE)


def prune(database: Database, settings: StoreSettings, now: float, on_disk: int = 0) -> int:
    """Returns the size of the trajectories that stay.

    `on_disk`, where it is known, also has the indexes, sessions and ledger. Trajectories make room for those, but
    keep half of the limit. Past that, sessions go sooner.
    """
    columns, oldest = trajectories.c, now - settings.max_days * DAY
    with database.reading() as connection:
        size = int(connection.scalar(select(func.sum(columns.bytes))) or 0)
    beside, half = max(on_disk - size, 0), settings.max_size // 2
    size = _delete_trajectories(database, size, settings.max_size - min(beside, half), oldest, now)
    with database.writing() as connection:
        _delete_bookkeeping(connection, oldest, now, is_cramped=beside > half)
        set_figure(connection, _SIZE, size)
        set_figure(connection, _PRUNED_AT, int(now))
    return size


def _delete_trajectories(database: Database, size: int, limit: int, oldest: float, now: float) -> int:
    columns = trajectories.c
    # An active trajectory is spared, unless days of silence show that nobody will end it.
    idle = or_(columns.status.not_in([str(status) for status in ACTIVE]), columns.saved_at < min(oldest, now - 2 * DAY))
    candidates = select(columns.number, columns.bytes, columns.saved_at).where(idle).order_by(columns.number)
    after = 0
    while True:
        with database.writing() as connection:
            rows = connection.execute(candidates.where(columns.number > after).limit(_BATCH)).all()
            doomed = []
            for number, own_size, saved_at in rows:
                if saved_at < oldest or size > limit:
                    doomed.append(number)
                    size -= own_size
            sampling.forget(connection, doomed)
            with_keys(connection, "DELETE FROM trajectories WHERE number IN ({rows})", doomed)
            with_keys(connection, "DELETE FROM segments WHERE trajectory IN ({rows})", doomed)
        if not doomed:
            return size
        after = rows[-1][0]


def _delete_bookkeeping(connection: Connection, oldest: float, now: float, is_cramped: bool) -> None:
    session_seconds = _CRAMPED_SESSION_SECONDS if is_cramped else _SESSION_SECONDS
    failure_days = _CRAMPED_FAILURE_DAYS if is_cramped else _FAILURE_DAYS
    long_gone = writers.c.gone_at < min(oldest, now - 2 * DAY)
    for column, earliest in (
        (sessions.c.saved_at, max(oldest, now - session_seconds)),
        (baselines.c.day, now // DAY - WINDOW_DAYS + 1),
        (stops.c.ordered_at, oldest),
        (holds.c.until, now),
        (audit.c.time, now - _LEDGER_DAYS * DAY),
        (daily_spend.c.day, now // DAY - _LEDGER_DAYS),
        (recent_spend.c.slot, (now - 7_200) // SLOT_SECONDS),
        (clocks.c.saved_at, now - 400 * DAY),
        (failed_sessions.c.saved_at, now - failure_days * DAY),
        (costs.c.saved_at, now - 30 * DAY),
        (spend_news.c.saved_at, now - DAY),
        (claims.c.until, now),
    ):
        connection.execute(delete(column.table).where(column < earliest))
    connection.execute(delete(checkpoints).where(checkpoints.c.writer.in_(select(writers.c.name).where(long_gone))))
    connection.execute(delete(writers).where(long_gone))
