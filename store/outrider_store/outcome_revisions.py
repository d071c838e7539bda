"""What it takes to bring some records up to date, inside one transaction that has them to itself."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, delete, select, update

from outrider_core.assembly.endings import SESSION_IDLE_NS
from outrider_core.step import Step, unpack_steps
from outrider_store import outcome_tables
from outrider_store.outcome_arrivals import Logged, Remark, take_turn
from outrider_store.packing import span_viewer
from outrider_store.rows import with_keys, with_rows
from outrider_store.tables import trajectories

_NEWS_SECONDS = 30
# The spans of a larger trajectory are fetched only when they are wanted.
_SMALL_BYTES = 128_000
_AT_A_TIME = 16
_TURNS_APART = 10


class Check(NamedTuple):
    name: str
    score: float
    version: str


pack_checks = msgspec.msgpack.Encoder().encode
unpack_checks = msgspec.msgpack.Decoder(tuple[Check, ...]).decode


class Head(NamedTuple):
    number: int
    id: bytes
    environment: str
    tenant: str
    agent_id: str
    service: str
    status: str
    session_id: str
    anomalies: str
    start_ns: int
    erased: bool
    due: bool  # otherwise it has only had a remark or a log event


class Texts(NamedTuple):
    request: str | None = None
    response: str | None = None
    checks: tuple[Check, ...] = ()


NO_TEXTS = Texts()


class Evidence:
    """A stored trajectory. Of its spans, only the segments that are asked for get unpacked."""

    def __init__(self, rows: list[Any], fetch: Callable[[int, int], bytes], view: Callable[[bytes], list[memoryview]]):
        """Each row is a segment's trace id, trajectory, version, steps, and spans unless they are to be fetched."""
        self._rows, self._fetch, self._view = rows, fetch, view
        self._firsts: list[int] = []
        self._spans: dict[int, list[memoryview]] = {}

    def steps(self) -> list[Step]:
        steps: list[Step] = []
        self._firsts.clear()
        for row in self._rows:
            self._firsts.append(len(steps))
            steps += unpack_steps(row[3])
        return steps

    def span(self, place: int) -> memoryview | None:
        """The span at this place among `steps()`, if its content was kept."""
        at = bisect_right(self._firsts, place) - 1
        if (spans := self._spans.get(at)) is None:
            _, number, version, _, packed = self._rows[at]
            spans = self._spans[at] = self._view(self._fetch(number, version) if packed is None else packed)
        return spans[place - self._firsts[at]] if spans else None


_HEADS = f"SELECT {', '.join(f'o.{name}' for name in Head._fields)} FROM"
_DUE = f"{_HEADS} outcomes o WHERE due ORDER BY number LIMIT {{most}}"
# CROSS JOIN makes SQLite start from the left.
_WITH_NEWS = f"{_HEADS} outcome_news n CROSS JOIN outcomes o WHERE o.id = n.id LIMIT {{most}}"
_SEGMENTS = f"""
    SELECT t.id, s.trajectory, s.version, s.steps, CASE WHEN t.bytes < {_SMALL_BYTES} THEN s.spans END
    FROM trajectories t JOIN segments s ON s.trajectory = t.number WHERE t.id IN ({{rows}})"""
_SAVE_TEXTS = """
    INSERT INTO outcome_texts (number, request, response, checks) VALUES {rows} ON CONFLICT (number)
    DO UPDATE SET request = excluded.request, response = excluded.response, checks = excluded.checks"""
_SAVE_HEADS = """
    UPDATE outcomes SET due = false, weakness = -CAST(v.column2 AS DOUBLE PRECISION),
        asked = CAST(v.column3 AS BIGINT), bytes = v.column4
    FROM (VALUES {rows}) AS v WHERE outcomes.number = v.column1"""
_SAME_NEARBY = f"""(
    SELECT id FROM (
        SELECT id, asked, start_ns FROM outcomes
        WHERE session_id = o.session_id AND session_id <> '' AND start_ns {{side}} o.start_ns
        ORDER BY start_ns {{order}} LIMIT {_TURNS_APART}
    ) AS nearby WHERE asked = o.asked AND abs(start_ns - o.start_ns) < {SESSION_IDLE_NS} LIMIT 1)"""
_REPEATS = f"""
    SELECT id, {_SAME_NEARBY.format(side="<", order="DESC")}, {_SAME_NEARBY.format(side=">", order="ASC")}
    FROM outcomes o WHERE number IN ({{rows}})"""
_SEEK_AGAIN = """
    UPDATE outcome_remarks SET seek_at = 0
    WHERE (time_ns >= ? OR trace_id IS NULL) AND session_id <> '' AND session_id IN ({rows})"""


def has_work(connection: Connection) -> bool:
    return any(connection.exec_driver_sql(query.format(most=1)).first() for query in (_DUE, _WITH_NEWS))


def forget_old_news(connection: Connection, now: float) -> None:
    """Only of traces without a record, which finds what waits for it when it is made."""
    news, outcomes = outcome_tables.news.c, outcome_tables.outcomes.c
    recorded = select(outcomes.id).where(outcomes.id == news.id).exists()
    old = (news.saved_at < now - _NEWS_SECONDS, ~recorded)
    # A trace that only repeats a call of another never gets a record: its remarks are about that other.
    twins = select(news.id).join(trajectories, trajectories.c.id == news.id).where(*old, trajectories.c.absorbed)
    remarks = outcome_tables.remarks
    take_turn(connection)
    connection.execute(update(remarks).where(remarks.c.trace_id.in_(twins)).values(seek_at=0))
    connection.execute(delete(outcome_tables.news).where(*old))


class Revision:
    def __init__(self, connection: Connection, most: int) -> None:
        self._connection = connection
        lock = "" if connection.dialect.name == "sqlite" else " FOR UPDATE OF o SKIP LOCKED"
        rows = [connection.exec_driver_sql(query.format(most=most) + lock).all() for query in (_DUE, _WITH_NEWS)]
        self.heads = list({row[0]: Head._make(row) for some in rows for row in some}.values())
        self._ids = sorted(head.id for head in self.heads)
        # First, so that what arrives from now on is either read below or is news again.
        with_keys(connection, "DELETE FROM outcome_news WHERE id IN ({rows})", self._ids)

    def evidence(self, wanted: Sequence[Head]) -> Iterator[tuple[Head, Evidence]]:
        """Of those whose trajectory is still stored. A few at a time, so that the memory is used again while warm."""
        view = span_viewer()
        for at in range(0, len(wanted), _AT_A_TIME):
            heads, rows = wanted[at : at + _AT_A_TIME], defaultdict(list)
            for row in with_keys(self._connection, _SEGMENTS, [head.id for head in heads]):
                rows[row[0]].append(row)
            yield from ((head, Evidence(rows[head.id], self._spans, view)) for head in heads if head.id in rows)

    def _spans(self, number: int, version: int) -> bytes:
        query = "SELECT spans FROM segments WHERE version = ? AND trajectory IN ({rows})"
        return b"".join(row[0] for row in with_keys(self._connection, query, [number], [version]))

    def logged(self) -> dict[bytes, list[Logged]]:
        found = defaultdict(list)
        query = f"SELECT {', '.join(Logged._fields)} FROM outcome_logged WHERE trace_id IN ({{rows}})"
        for row in with_keys(self._connection, query, self._ids):
            found[row[0]].append(Logged._make(row))
        return found

    def texts(self) -> dict[int, Texts]:
        return texts_of(self._connection, [head.number for head in self.heads])

    def remarks(self) -> dict[bytes, list[Remark]]:
        return remarks_about(self._connection, self._ids)

    def mark_counted(self) -> set[bytes]:
        """Returns the ids of the remarks that were not counted before."""
        take_turn(self._connection)
        marking = "UPDATE outcome_remarks SET counted = true WHERE trace_id IN ({rows}) AND NOT counted RETURNING id"
        return {row[0] for row in with_keys(self._connection, marking, self._ids)}

    def save_texts(self, changed: dict[int, Texts]) -> None:
        rows = [(number, one.request, one.response, pack_checks(one.checks)) for number, one in changed.items()]
        with_rows(self._connection, _SAVE_TEXTS, rows)

    def save_heads(self, rows: Sequence[tuple[int, float | None, int | None, int]]) -> None:
        """Each row is a number, the lowest score, the request's fingerprint and a size."""
        with_rows(self._connection, _SAVE_HEADS, rows)

    def asked_again(self, numbers: Iterable[int]) -> set[bytes]:
        """The trajectories, among these and their sessions' earlier ones, whose request came again."""
        rows = with_keys(self._connection, _REPEATS, numbers)
        return {earlier for _, earlier, _ in rows if earlier} | {own for own, _, later in rows if later}

    def seek_session_remarks(self) -> None:
        """A remark that names a session may have meant one of these records."""
        if sessions := {head.session_id for head in self.heads if head.session_id}:
            with_keys(self._connection, _SEEK_AGAIN, sorted(sessions), [min(head.start_ns for head in self.heads)])


def texts_of(connection: Connection, numbers: Collection[int]) -> dict[int, Texts]:
    query = "SELECT number, request, response, checks FROM outcome_texts WHERE number IN ({rows})"
    return {row[0]: Texts(row[1], row[2], unpack_checks(row[3])) for row in with_keys(connection, query, numbers)}


def remarks_about(connection: Connection, trace_ids: Collection[bytes]) -> dict[bytes, list[Remark]]:
    found = defaultdict(list)
    query = f"SELECT {', '.join(Remark._fields)} FROM outcome_remarks WHERE trace_id IN ({{rows}})"
    for row in with_keys(connection, query, trace_ids):
        found[row[3]].append(Remark._make(row))
    return found
