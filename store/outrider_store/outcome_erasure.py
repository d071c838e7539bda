"""Takes one user's content out of the whole store. Names, counts, costs and scores stay."""

import time
from collections.abc import Callable, Collection, Iterator, Sequence

from sqlalchemy import Connection, or_, select, update

from outrider_core.step import MODEL, pack_steps, unpack_steps
from outrider_store.database import Database, StoreError
from outrider_store.outcome_arrivals import take_turn
from outrider_store.outcome_tables import outcomes
from outrider_store.rows import with_keys
from outrider_store.tables import segments, trajectories

_BATCH = 200
_CHECKPOINT_SECONDS = 300
_STEPS = """
    SELECT s.trajectory, s.version, s.steps, length(s.spans)
    FROM trajectories t JOIN segments s ON s.trajectory = t.number WHERE t.id IN ({rows})"""
_MARK = "UPDATE outcomes SET erased = true, asked = NULL, due = true WHERE id IN ({rows})"
_FORGET_TEXTS = """
    UPDATE outcome_texts SET request = NULL, response = NULL
    WHERE number IN (SELECT number FROM outcomes WHERE id IN ({rows}))"""
_FORGET_SESSIONS = """
    UPDATE outcome_remarks SET text = '' WHERE trace_id IS NULL AND session_id <> '' AND session_id IN ({rows})"""

# The lowest and the highest id of the traces in which a trajectory's content may be repeated.
Copies = Callable[[bytes], tuple[bytes, bytes]]


def erase_users(
    database: Database, user_ids: Collection[str], environment: str | None, tenant: str | None, copies_of: Copies
) -> int:
    """Returns the number of their trajectories. Safe to repeat."""
    scope = {name: value for name, value in (("environment", environment), ("tenant", tenant)) if value is not None}
    with database.reading() as connection:
        found = {
            (trace_id, session_id)
            for table in (trajectories, outcomes)
            for trace_id, session_id in connection.execute(
                select(table.c.id, table.c.session_id).where(table.c.user_id.in_(user_ids)).filter_by(**scope)
            )
        }
    trace_ids, calls = sorted({trace_id for trace_id, _ in found}), set()
    for some in _batches(trace_ids):
        calls |= _erase_traces(database, some)
        copies = select(trajectories.c.id).where(or_(*(trajectories.c.id.between(*copies_of(one)) for one in some)))
        with database.reading() as connection:
            copied = connection.scalars(copies).all()
        _erase_traces(database, copied)
    for some in _batches(_twins(database, calls) if calls else []):
        _erase_traces(database, some)
    with database.writing() as connection:
        take_turn(connection)
        with_keys(connection, _FORGET_SESSIONS, {session_id for _, session_id in found})
    if database.is_sqlite:
        _rewrite_file(database)
    return len(trace_ids)


def _batches(trace_ids: Sequence[bytes]) -> Iterator[Sequence[bytes]]:
    return (trace_ids[at : at + _BATCH] for at in range(0, len(trace_ids), _BATCH))


def _erase_traces(database: Database, trace_ids: Sequence[bytes]) -> set[bytes]:
    """Returns the span ids of their model calls."""
    with database.writing() as connection:
        # First: this waits for whoever is revising them, and nobody fills them again.
        with_keys(connection, _MARK, trace_ids)
        with_keys(connection, _FORGET_TEXTS, trace_ids)
        forget_remarks_and_logs(connection, trace_ids)
    # Apart, since a save locks trajectories before records.
    with database.writing() as connection:
        return _erase_spans(connection, trace_ids)


def _erase_spans(connection: Connection, trace_ids: Sequence[bytes]) -> set[bytes]:
    calls = set()
    for number, version, packed, size in with_keys(connection, _STEPS, trace_ids):
        steps = unpack_steps(packed)
        for step in steps:
            step.error = step.error and "erased"  # a message may quote the prompt
            if step.kind is MODEL:
                calls.add(step.id)
        own = update(segments).where(segments.c.trajectory == number, segments.c.version == version)
        connection.execute(own.values(steps=pack_steps(steps), spans=b""))
        shrunk = update(trajectories).where(trajectories.c.number == number)
        connection.execute(shrunk.values(bytes=trajectories.c.bytes - size))
    return calls


def forget_remarks_and_logs(connection: Connection, trace_ids: Collection[bytes]) -> None:
    take_turn(connection)
    with_keys(connection, "UPDATE outcome_remarks SET text = '' WHERE text <> '' AND trace_id IN ({rows})", trace_ids)
    with_keys(connection, "DELETE FROM outcome_logged WHERE trace_id IN ({rows})", trace_ids)


def _twins(database: Database, calls: set[bytes]) -> list[bytes]:
    """The traces in which a second instrumentor recorded one of these calls. They seldom name the user."""
    absorbed = (
        select(trajectories.c.id, segments.c.steps)
        .join(segments, segments.c.trajectory == trajectories.c.number)
        .where(trajectories.c.absorbed)
    )
    with database.reading() as connection:
        rows = connection.execute(absorbed.execution_options(yield_per=_BATCH))
        return sorted({trace_id for trace_id, steps in rows if any(one.id in calls for one in unpack_steps(steps))})


def _rewrite_file(database: Database) -> None:
    """Old text lingers in free pages, in the gaps of pages that were rebalanced, and in the write-ahead log."""
    with database.reading() as connection:
        connection.exec_driver_sql("VACUUM")
        # It gives up at once while another connection empties the log, as one will after so large a write.
        until = time.monotonic() + _CHECKPOINT_SECONDS
        while connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one().busy:
            if time.monotonic() > until:
                raise StoreError("the content is deleted, but a reader keeps it in the write-ahead log: erase again")
            time.sleep(0.2)
