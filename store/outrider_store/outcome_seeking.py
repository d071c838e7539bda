"""Finds the trajectory of a remark that names only a session or a model call."""

from collections import defaultdict
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from sqlalchemy import Connection, select, text, update

from outrider_core.dialects.values import encode
from outrider_core.step import MODEL, Step, unpack_steps
from outrider_store.database import Database
from outrider_store.outcome_arrivals import next_search, note_news, take_turn
from outrider_store.outcome_tables import outcomes, remarks
from outrider_store.tables import segments, trajectories

_MOST = 1_000
# Model calls have no index, which would cost each of them.
_SEARCHED_SEGMENTS = 20_000
# After these a remark is no longer sought. A session's next record still finds its remarks.
_SESSION_SECONDS, _CALL_SECONDS = 5, 900


def seek(database: Database, now: float) -> bool:
    """Whether any remark was due."""
    with database.reading() as connection:
        due = connection.execute(select(remarks).where(remarks.c.seek_at <= now).limit(_MOST)).all()
        if not due:
            return False
        by_call = _by_call(connection, [remark for remark in due if not remark.session_id])
    with database.writing() as connection:
        take_turn(connection)
        changed = []
        for remark in due:
            found = _in_session(connection, remark) if remark.session_id else by_call.get(remark.id)
            age = now - remark.saved_at
            again = age < _SESSION_SECONDS if remark.session_id else not found and age < _CALL_SECONDS
            seek_at = next_search(now + max(age, 0) / 2) if again else None
            moved = update(remarks).where(remarks.c.id == remark.id)
            connection.execute(moved.values(trace_id=found or remark.trace_id, seek_at=seek_at))
            if found and found != remark.trace_id:
                changed += [found, remark.trace_id]
        note_news(connection, filter(None, changed), now)
    return True


def _in_session(connection: Connection, remark: Any) -> bytes | None:
    """The last that had begun when the remark was made; failing that, the first."""
    columns = outcomes.c
    query = select(columns.id).where(columns.session_id == remark.session_id, text("session_id <> ''")).limit(1)
    for name in ("environment", "tenant"):
        if (value := getattr(remark, name)) is not None:
            query = query.where(columns[name] == value)
    begun = query.where(columns.start_ns <= remark.time_ns).order_by(columns.start_ns.desc())
    found: bytes | None = connection.scalar(begun) or connection.scalar(query.order_by(columns.start_ns))
    return found


def _by_call(connection: Connection, due: Sequence[Any]) -> dict[bytes, bytes]:
    """For each remark's id, the trace that it names if that is a trajectory, else the one that holds its call."""
    columns = trajectories.c
    named = select(columns.id, columns.absorbed).where(columns.id.in_({one.trace_id for one in due if one.trace_id}))
    absorbed = {row.id: row.absorbed for row in connection.execute(named)}
    found, wanted = {}, defaultdict(list)
    for remark in due:
        if remark.trace_id not in absorbed:
            if remark.response_id:
                wanted[encode(remark.response_id)].append(remark.id)
        elif not absorbed[remark.trace_id]:
            found[remark.id] = remark.trace_id
        else:  # its call has moved to the other trace, span id and all
            for _, call in _calls(connection, columns.id == remark.trace_id):
                wanted[call.id].append(remark.id)
    if wanted:
        with closing(_calls(connection, ~columns.absorbed)) as calls:
            for trace_id, call in calls:
                found |= dict.fromkeys([*wanted.pop(call.key, ()), *wanted.pop(call.id, ())], trace_id)
                if not wanted:
                    break
    return found


def _calls(connection: Connection, condition: Any) -> Generator[tuple[bytes, Step]]:
    """With their trace ids, newest first."""
    newest = (
        select(trajectories.c.id, segments.c.steps)
        .join(trajectories, trajectories.c.number == segments.c.trajectory)
        .where(condition)
        .order_by(segments.c.trajectory.desc())
        .limit(_SEARCHED_SEGMENTS)
    )
    with connection.execute(newest.execution_options(yield_per=200)) as rows:
        for trace_id, steps in rows:
            yield from ((trace_id, step) for step in unpack_steps(steps) if step.kind is MODEL)
