"""What the API reads of the outcome log."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from sqlalchemy import func, or_, select, text, tuple_

from outrider_core.words import Scope, Status
from outrider_store.database import Database
from outrider_store.outcome_arrivals import Remark
from outrider_store.outcome_revisions import NO_TEXTS, Texts, remarks_about, texts_of
from outrider_store.outcome_tables import outcomes, texts
from outrider_store.rows import with_keys
from outrider_store.searching import containing
from outrider_store.tables import trajectories

# Where a page ends: its last record's score and number.
Place = tuple[float | None, int]


@dataclass(frozen=True)
class OutcomeFilter:
    weakest_first: bool = False  # leaves out the unscored
    min_score: float | None = None
    max_score: float | None = None
    trace_id: bytes | None = None
    agent_id: str | None = None
    user_id: str | None = None
    session_id: str | None = None
    environment: str | None = None
    tenant: str | None = None
    scopes: tuple[Scope, ...] = ()
    statuses: tuple[Status, ...] = ()
    since_ns: int | None = None
    until_ns: int | None = None
    text: str = ""  # part of the request or the response


class Outcome(NamedTuple):
    head: Any  # its row of `outcomes`
    texts: Texts
    remarks: list[Remark]
    has_replay: bool

    @property
    def place(self) -> Place:
        return self.head.score, self.head.number


class OutcomeQueries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def page(self, wanted: OutcomeFilter, after: Place | None, limit: int) -> list[Outcome]:
        """Newest first, or weakest first and the newest among equals."""
        columns = outcomes.c
        query = select(outcomes, func.abs(columns.weakness).label("score")).where(*_conditions(self._database, wanted))
        weakest = query.order_by(columns.weakness.desc(), columns.number.desc())
        newest = query.order_by(columns.number.desc())
        if after is None:
            parts = [weakest if wanted.weakest_first else newest]
        elif wanted.weakest_first:
            # In two, so that each starts at its place in the index, however many share a score.
            parts = [
                weakest.where(columns.weakness == -(after[0] or 0), columns.number < after[1]),
                weakest.where(columns.weakness < -(after[0] or 0)),
            ]
        else:
            parts = [newest.where(columns.number < after[1])]
        heads: list[Any] = []
        with self._database.reading() as connection:
            for part in parts:
                heads += connection.execute(part.limit(limit - len(heads))).all()
            ids = [head.id for head in heads]
            written, remarks = texts_of(connection, [head.number for head in heads]), remarks_about(connection, ids)
            stored = {row[0] for row in with_keys(connection, "SELECT id FROM trajectories WHERE id IN ({rows})", ids)}
        return [
            Outcome(head, written.get(head.number, NO_TEXTS), remarks.get(head.id, []), head.id in stored)
            for head in heads
        ]

    def service_of(self, remark: Remark) -> str | None:
        """The service of the trajectory that a remark is about, as far as that is known."""
        if remark.trace_id:
            queries = [
                select(table.c.service).where(table.c.id == remark.trace_id) for table in (trajectories, outcomes)
            ]
        else:
            latest = select(outcomes.c.service).order_by(outcomes.c.start_ns.desc())
            queries = [latest.where(*_conditions(self._database, OutcomeFilter(session_id=remark.session_id)))]
        with self._database.reading() as connection:
            return next(filter(None, (connection.scalar(query.limit(1)) for query in queries)), None)


def _conditions(database: Database, wanted: OutcomeFilter) -> Iterator[Any]:
    columns = outcomes.c
    yield or_(~columns.due, columns.bytes > 0)  # a new record shows once its content has been read
    # These two are spelt as the partial indexes are.
    if wanted.weakest_first:
        yield columns.weakness.is_not(None)
    if wanted.session_id:
        yield text("session_id <> ''")
    if wanted.min_score is not None:
        yield columns.weakness <= -wanted.min_score
    if wanted.max_score is not None:
        yield columns.weakness >= -wanted.max_score
    if wanted.trace_id is not None:
        yield columns.id == wanted.trace_id
    for name in ("agent_id", "user_id", "session_id", "environment", "tenant"):
        if (value := getattr(wanted, name)) is not None:
            yield columns[name] == value
    if wanted.scopes:
        yield tuple_(columns.environment, columns.tenant).in_(wanted.scopes)
    if wanted.statuses:
        yield columns.status.in_([str(status) for status in wanted.statuses])
    if wanted.since_ns is not None:
        yield columns.end_ns >= wanted.since_ns
    if wanted.until_ns is not None:
        yield columns.start_ns <= wanted.until_ns
    if wanted.text:
        found = or_(*containing(database, (texts.c.request, texts.c.response), wanted.text))
        yield select(texts.c.number).where(texts.c.number == columns.number, found).exists()
