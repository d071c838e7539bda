"""Finds the trajectory of a remark that names only a session, or a model call's response id."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, select, text, update

from outrider_core.dialects.values import encode
from outrider_core.step import MODEL, unpack_steps
from outrider_store.database import Database
from outrider_store.outcome_arrivals import note_news
from outrider_store.outcome_tables import outcomes, remarks
from outrider_store.tables import segments, trajectories

_MOST = 200
# Response ids have no index, which would cost every model call.
_SEARCHED_SEGMENTS = 20_000
_SHORTEST_PAUSE = 5
# After these a remark is no longer sought. A session's next record still finds its remarks.
_SESSION_SECONDS, _RESPONSE_SECONDS = 5, 900


def seek(database: Database, now: float) -> bool:
    """Whether any remark was due."""
    with database.reading() as connection:
        due = connection.execute(select(remarks).where(remarks.c.seek_at <= now).limit(_MOST)).all()
        if not due:
            return False
        named = [one.trace_id for one in due if one.trace_id and one.response_id]
        known = set(connection.scalars(select(trajectories.c.id).where(trajectories.c.id.in_(named))))
        calls = _traces_of(
            connection, {one.response_id for one in due if one.response_id and one.trace_id not in known}
        )
    with database.writing() as connection:
        changed = []
        for remark in sorted(due):
            if remark.session_id:
                found = _in_session(connection, remark)
            else:
                found = remark.trace_id if remark.trace_id in known else calls.get(remark.response_id)
            age = now - remark.saved_at
            again = age < _SESSION_SECONDS if remark.session_id else not found and age < _RESPONSE_SECONDS
            seek_at = now + max(age / 2, _SHORTEST_PAUSE) if again else None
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


def _traces_of(connection: Connection, response_ids: Collection[str]) -> dict[str, bytes]:
    wanted, found = {encode(one): one for one in response_ids}, dict[str, bytes]()
    if not wanted:
        return found
    newest = (
        select(trajectories.c.id, segments.c.steps)
        .join(trajectories, trajectories.c.number == segments.c.trajectory)
        .where(~trajectories.c.absorbed)
        .order_by(segments.c.trajectory.desc())
        .limit(_SEARCHED_SEGMENTS)
    )
    with connection.execute(newest.execution_options(yield_per=200)) as rows:
        for trace_id, steps in rows:
            for step in unpack_steps(steps):
                if step.kind is MODEL and step.key in wanted:
                    found[wanted.pop(step.key)] = trace_id
            if not wanted:
                break
    return found
