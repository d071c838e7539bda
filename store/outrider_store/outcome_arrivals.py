"""What enters the outcome log: trajectories that have ended, remarks about them, and content from log events."""

from collections.abc import Collection, Iterable
from hashlib import blake2b
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from outrider_store.rows import with_keys, with_rows

# What a row takes beside its text: its other columns and its index entries.
ROW_BYTES = 250
_SEARCH_EVERY = 5


class Remark(NamedTuple):
    """Feedback, or a score. It names its trajectory, or else a session or a model call's response id."""

    id: bytes  # a remark with the same id takes its place
    kind: Literal["explicit", "inferred", "score"]
    time_ns: int
    trace_id: bytes | None
    session_id: str = ""
    response_id: str = ""
    environment: str | None = None  # these two narrow a session; None is any
    tenant: str | None = None
    name: str = ""  # the signal, or what was scored
    judge: str = ""
    version: str = ""
    label: str = ""
    text: str = ""  # the comment, or the judge's reason
    score: float | None = None
    value: float | None = None  # on the evaluator's own scale


class Logged(NamedTuple):
    trace_id: bytes
    span_id: bytes
    is_answer: bool
    time_ns: int
    text: str


def remark_id(*parts: object) -> bytes:
    return blake2b(repr(parts).encode(), digest_size=16).digest()


_COPIED = "agent_id, service, environment, tenant, status, user_id, session_id, anomalies, start_ns, end_ns"
_RECORD = f"""
    INSERT INTO outcomes (id, saved_at, {_COPIED}, erased, bytes, due)
    SELECT id, saved_at, {_COPIED}, false, 0,
        EXISTS (SELECT 1 FROM segments WHERE trajectory = t.number AND length(spans) > 0)
        OR EXISTS (SELECT 1 FROM outcome_logged WHERE trace_id = t.id)
        OR EXISTS (SELECT 1 FROM outcome_remarks WHERE trace_id = t.id)
        OR EXISTS (SELECT 1 FROM outcome_remarks WHERE session_id = t.session_id AND session_id <> '')
    FROM trajectories t WHERE id IN ({{rows}}) AND status NOT IN ('running', 'waiting') AND NOT absorbed
    ON CONFLICT (id) DO UPDATE SET due = excluded.due OR outcomes.due,
        {", ".join(f"{name} = excluded.{name}" for name in _COPIED.split(", "))}"""
_REMARK = f"""
    INSERT INTO outcome_remarks ({", ".join(Remark._fields)}, saved_at, seek_at, counted) VALUES {{rows}}
    ON CONFLICT (id) DO UPDATE SET score = excluded.score, text = excluded.text, seek_at = excluded.seek_at
    RETURNING trace_id"""
_LOGGED = f"""
    INSERT INTO outcome_logged ({", ".join(Logged._fields)}, saved_at, bytes) VALUES {{rows}}
    ON CONFLICT (trace_id, span_id, is_answer)
    DO UPDATE SET time_ns = excluded.time_ns, text = excluded.text, bytes = excluded.bytes
    WHERE excluded.time_ns >= outcome_logged.time_ns"""
_NEWS = "INSERT INTO outcome_news (id, saved_at) VALUES {rows}"
_TURN_LOCK = 0x6F757463


def take_turn(connection: Connection) -> None:
    """Before changing remarks or logged content, and after locking any record: so no two wait for each other."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_TURN_LOCK})")


def record_endings(connection: Connection, trace_ids: Iterable[bytes]) -> None:
    """Makes or revises the records of trajectories that this transaction has saved."""
    with_keys(connection, _RECORD, sorted(trace_ids))


def add_remarks(connection: Connection, remarks: Collection[Remark], now: float) -> None:
    if not remarks:
        return
    take_turn(connection)
    rows = {one.id: (*one, now, _first_seek(one, now), False) for one in remarks}
    traces = with_rows(connection, _REMARK, sorted(rows.values()))
    note_news(connection, (trace_id for (trace_id,) in traces if trace_id), now)


def _first_seek(remark: Remark, now: float) -> float | None:
    return now if remark.session_id else next_search(now) if remark.response_id else None


def next_search(after: float) -> float:
    """Searches through model calls are dear, so all that are wanted within a few seconds share one."""
    return after + _SEARCH_EVERY - after % _SEARCH_EVERY


def add_logged(connection: Connection, logged: Collection[Logged], now: float) -> None:
    if not logged:
        return
    take_turn(connection)
    latest = {one[:3]: one for one in sorted(logged, key=lambda one: one.time_ns)}
    rows = sorted((*one, now, ROW_BYTES + len(one.text.encode())) for one in latest.values())
    with_rows(connection, _LOGGED, rows)
    note_news(connection, (one.trace_id for one in logged), now)


def note_news(connection: Connection, trace_ids: Iterable[bytes], now: float) -> None:
    with_rows(connection, _NEWS, [(trace_id, now) for trace_id in set(trace_ids)])
