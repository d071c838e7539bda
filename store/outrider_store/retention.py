"""Deletes the oldest trajectories past the age or the size that the settings allow."""

import logging
import time

from sqlalchemy import delete, func, or_, select

from outrider_core.assembly.baselines import WINDOW_DAYS
from outrider_core.steady_time import SteadyClock
from outrider_core.words import ACTIVE, DAY
from outrider_store import sampling
from outrider_store.claims import claim, figure, set_figure
from outrider_store.database import Database, with_keys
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


def prune_in_turn(database: Database, settings: StoreSettings, now: float) -> int:
    """Unless another replica has just done so. Returns the size of what stays."""
    if database.is_sqlite or claim(database, "retention", now, now + EVERY - 1):
        return prune(database, settings, now)
    with database.reading() as connection:
        return figure(connection, _SIZE)


def prune(database: Database, settings: StoreSettings, now: float) -> int:
    """Returns the size of what stays."""
    columns = trajectories.c
    oldest = now - settings.max_days * DAY
    with database.reading() as connection:
        size = int(connection.scalar(select(func.sum(columns.bytes))) or 0)
    # An active trajectory is spared, unless days of silence show that nobody will end it.
    idle = or_(columns.status.not_in([str(status) for status in ACTIVE]), columns.saved_at < min(oldest, now - 2 * DAY))
    candidates = select(columns.number, columns.bytes, columns.saved_at).where(idle).order_by(columns.number)
    after = 0
    while True:
        with database.writing() as connection:
            rows = connection.execute(candidates.where(columns.number > after).limit(_BATCH)).all()
            doomed = []
            for number, own_size, saved_at in rows:
                if saved_at < oldest or size > settings.max_size:
                    doomed.append(number)
                    size -= own_size
            sampling.forget(connection, doomed)
            with_keys(connection, "DELETE FROM trajectories WHERE number IN ({rows})", doomed)
            with_keys(connection, "DELETE FROM segments WHERE trajectory IN ({rows})", doomed)
        if not doomed:
            break
        after = rows[-1][0]
    with database.writing() as connection:
        connection.execute(delete(sessions).where(sessions.c.saved_at < max(oldest, now - DAY / 4)))
        connection.execute(delete(baselines).where(baselines.c.day <= now // DAY - WINDOW_DAYS))
        connection.execute(delete(stops).where(stops.c.ordered_at < oldest))
        connection.execute(delete(holds).where(holds.c.until < now))
        connection.execute(delete(audit).where(audit.c.time < now - _LEDGER_DAYS * DAY))
        connection.execute(delete(daily_spend).where(daily_spend.c.day < now // DAY - _LEDGER_DAYS))
        connection.execute(delete(recent_spend).where(recent_spend.c.slot < (now - 7_200) // SLOT_SECONDS))
        sampling.prune(connection, now)
        connection.execute(delete(spend_news).where(spend_news.c.saved_at < now - DAY))
        connection.execute(delete(claims).where(claims.c.until < now))
        long_gone = writers.c.gone_at < min(oldest, now - 2 * DAY)
        connection.execute(delete(checkpoints).where(checkpoints.c.writer.in_(select(writers.c.name).where(long_gone))))
        connection.execute(delete(writers).where(long_gone))
        set_figure(connection, _SIZE, size)
        set_figure(connection, _PRUNED_AT, int(now))
    return size
