"""Deletes the oldest of the outcome log past its age or its size."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Table, delete, func, select, text, tuple_

from outrider_core.words import DAY
from outrider_store.claims import claim, figure, set_figure
from outrider_store.database import Database
from outrider_store.outcome_arrivals import ROW_BYTES, take_turn
from outrider_store.outcome_revisions import forget_old_news
from outrider_store.outcome_tables import judge_queue, judge_spend, logged, outcomes, remarks, tallies
from outrider_store.retention import EVERY
from outrider_store.rows import with_keys

_SIZE = "outcome bytes"
_BATCH = 1_000
# What waits for a trajectory, a judge or a replica that never comes.
_WAITING_DAYS = 7
# Of the size, the share that content from logs, and remarks without a record, may each take.
_WAITING_SHARE = 0.1


def prune_in_turn(database: Database, max_days: float, max_size: int, now: float) -> int:
    """Unless another replica has just done so: two at once would each delete the whole excess."""
    if database.is_sqlite or claim(database, "outcome retention", now, now + EVERY - 1):
        return _prune(database, max_days, max_size, now)
    with database.reading() as connection:
        return figure(connection, _SIZE)


def _prune(database: Database, max_days: float, max_size: int, now: float) -> int:
    """Returns the size of what stays."""
    waited = now - min(max_days, _WAITING_DAYS) * DAY
    share = int(max_size * _WAITING_SHARE)
    lines = select(logged.c.bytes.label("size"), logged.c.saved_at, *logged.primary_key).order_by(logged.c.saved_at)
    size = _trim(database, logged, lines, waited, share)
    orphans = select((func.length(remarks.c.text) + ROW_BYTES).label("size"), remarks.c.saved_at, remarks.c.id)
    size += _trim(database, remarks, orphans.where(text("NOT counted")).order_by(remarks.c.saved_at), waited, share)
    records = select((outcomes.c.bytes + ROW_BYTES).label("size"), outcomes.c.saved_at, outcomes.c.id)
    size += _trim(database, outcomes, records.order_by(outcomes.c.number), now - max_days * DAY, max_size - size)
    with database.writing() as connection:
        set_figure(connection, _SIZE, size)
        connection.execute(delete(judge_queue).where(judge_queue.c.saved_at < waited))
        connection.execute(delete(tallies).where(tallies.c.saved_at < waited))
        connection.execute(delete(judge_spend).where(judge_spend.c.day < now // DAY - 1))
    with database.writing() as connection:
        forget_old_news(connection, now)
    return size


def _trim(database: Database, table: Table, oldest_first: Any, oldest: float, max_size: int) -> int:
    """The query gives each row's size, its time and then its key."""
    sizes = oldest_first.selected_columns[0]
    with database.reading() as connection:
        size = int(connection.scalar(oldest_first.order_by(None).with_only_columns(func.sum(sizes))) or 0)
    while True:
        with database.writing() as connection:
            doomed = []
            for own_size, saved_at, *key in connection.execute(oldest_first.limit(_BATCH)).all():
                if saved_at < oldest or size > max_size:
                    doomed.append(key)
                    size -= own_size
            if table is outcomes:
                delete_records(connection, trace_ids := [trace_id for (trace_id,) in doomed])
                take_turn(connection)
                for name in ("outcome_remarks", "outcome_logged"):
                    with_keys(connection, f"DELETE FROM {name} WHERE trace_id IN ({{rows}})", trace_ids)
            elif doomed:
                take_turn(connection)
                first = [key[0] for key in doomed]  # lets SQLite use the index
                keys = list(table.primary_key)
                connection.execute(delete(table).where(keys[0].in_(first), tuple_(*keys).in_(doomed)))
        if len(doomed) < _BATCH:
            return size


def delete_records(connection: Connection, trace_ids: Sequence[bytes]) -> None:
    rows = with_keys(connection, "DELETE FROM outcomes WHERE id IN ({rows}) RETURNING number", sorted(trace_ids))
    for table in ("outcome_texts", "judge_queue"):
        with_keys(connection, f"DELETE FROM {table} WHERE number IN ({{rows}})", [number for (number,) in rows])
