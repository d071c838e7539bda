"""What the API reads."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import nsmallest
from typing import Any

from sqlalchemy import Connection, false, func, or_, select, tuple_

from outrider_core.assembly.summary import Summary
from outrider_core.step import MODEL, WRAPPER, Step, unpack_steps
from outrider_core.words import ACTIVE, Grade, Scope, Status
from outrider_store import mail
from outrider_store.database import Database
from outrider_store.packing import SUMMARY_COLUMNS, summary_from, unpack_spans
from outrider_store.rows import with_keys
from outrider_store.searching import containing, holding
from outrider_store.tables import IS_ACTIVE, IS_CUT_SHORT, segments, trajectories

_SUMMARY = [trajectories.c[name] for name in SUMMARY_COLUMNS]
_STEPS = "SELECT trajectory, steps FROM segments WHERE trajectory IN ({rows}) ORDER BY trajectory, version"
_BUSIEST = (trajectories.c.steps.desc(), trajectories.c.number)
_SEARCHED_INSIDE = _AT_A_TIME = 1_000
_RECENT = 50_000


@dataclass(frozen=True)
class Filter:
    statuses: tuple[Status, ...] = ()
    grades: tuple[Grade, ...] = ()
    text: str = ""  # part of a name, agent, user or session, or the start of an id
    agent_id: str | None = None
    session_id: str | None = None
    environment: str | None = None
    tenant: str | None = None
    before: int | None = None
    limit: int = 100
    scopes: tuple[Scope, ...] = ()
    anomalous: bool = False
    since_ns: int | None = None
    until_ns: int | None = None
    id_start: str = ""  # hex digits


@dataclass(frozen=True)
class Segment:
    version: int
    steps: list[Step]
    spans: list[bytes]


class Queries:
    def __init__(self, database: Database) -> None:
        self._database = database

    def summaries(self, wanted: Filter) -> tuple[list[Summary], int | None]:
        """Newest first, and the `before` of the next page if there is one."""
        columns = trajectories.c
        query = select(columns.number, *_SUMMARY).where(*_conditions(self._database, wanted))
        if wanted.before is not None:
            query = query.where(columns.number < wanted.before)
        with self._database.reading() as connection:
            rows = connection.execute(query.order_by(columns.number.desc()).limit(wanted.limit + 1)).all()
        page = rows[: wanted.limit]
        return [summary_from(row[1:]) for row in page], page[-1][0] if len(rows) > wanted.limit else None

    def busiest(self, wanted: Filter, offset: int = 0) -> tuple[list[tuple[Summary, list[Step]]], dict[str, int]]:
        """Active trajectories, most steps first, and how many of each grade match the rest of the filter.

        The text is also looked for in the names of their transactions.
        """
        columns = trajectories.c
        wanted = _of_the_active(wanted)
        with self._database.reading() as connection:
            named = _named_inside(connection, wanted.text)
            of_any_grade = _conditions(self._database, replace(wanted, grades=()), named)
            counting = select(columns.grade, func.count()).where(*of_any_grade)
            grades = {row[0]: row[1] for row in connection.execute(counting.group_by(columns.grade))}
            query = select(columns.number, *_SUMMARY).where(*_conditions(self._database, wanted, named))
            rows = connection.execute(query.order_by(*_BUSIEST).offset(offset).limit(wanted.limit)).all()
            steps = _steps_of(connection, [row[0] for row in rows])
        return [(summary_from(row[1:]), steps[row[0]]) for row in rows if steps[row[0]]], grades

    def calling(self, wanted: Filter) -> list[tuple[Summary, list[Step]]]:
        """Active trajectories with a model call that has begun and not ended: those with the oldest such calls."""
        columns = trajectories.c

        def oldest_calls(numbers: Sequence[int]) -> Iterator[tuple[int, int, list[Step]]]:
            for at in range(0, len(numbers), _AT_A_TIME):
                for number, steps in _steps_of(connection, numbers[at : at + _AT_A_TIME]).items():
                    if starts := _starts_of_open_calls(steps):
                        yield min(starts), number, steps

        with self._database.reading() as connection:
            conditions = _conditions(self._database, _of_the_active(wanted), _named_inside(connection, wanted.text))
            numbers = connection.scalars(select(columns.number).where(columns.llm_calls > 0, *conditions)).all()
            found = {number: steps for _, number, steps in nsmallest(wanted.limit, oldest_calls(numbers))}
            rows = connection.execute(select(columns.number, *_SUMMARY).where(columns.number.in_(found))).all()
        return [(summary_from(row[1:]), found[row[0]]) for row in rows]

    def scopes(self) -> list[Scope]:
        """Those of the newest trajectories."""
        columns = trajectories.c
        newest = select(columns.environment, columns.tenant).order_by(columns.number.desc()).limit(_RECENT).subquery()
        with self._database.reading() as connection:
            return sorted((row[0], row[1]) for row in connection.execute(select(newest).distinct().limit(200)))

    def active_with(self, name: str) -> list[tuple[Summary, list[Step]]]:
        """The active trajectories in whose agent, or anywhere in whose steps, a name occurs."""
        columns = trajectories.c
        named = holding(self._database, segments.c.steps, name.encode())
        in_a_step = select(segments.c.version).where(segments.c.trajectory == columns.number, named).exists()
        query = select(columns.number, *_SUMMARY).where(IS_ACTIVE, or_(columns.agent_id == name, in_a_step))
        with self._database.reading() as connection:
            rows = connection.execute(query).all()
            steps = _steps_of(connection, [row[0] for row in rows])
        return [(summary_from(row[1:]), steps[row[0]]) for row in rows]

    def all_steps(self, trace_id: bytes) -> tuple[Summary, list[Step]] | None:
        """With those that are on their way between replicas."""
        with self._database.reading() as connection:
            mailed = mail.on_its_way(connection, trace_id)
        found = self.trajectory(trace_id)
        return found and (found[0], [step for segment in found[1] for step in segment.steps] + mailed)

    def versions(self, trace_ids: Iterable[bytes]) -> dict[bytes, int]:
        """Each save of a trajectory raises its version."""
        with self._database.reading() as connection:
            return dict(with_keys(connection, "SELECT id, version FROM trajectories WHERE id IN ({rows})", trace_ids))

    def trajectory(self, trace_id: bytes, after: int = 0, spans: bool = False) -> tuple[Summary, list[Segment]] | None:
        """The summary, and the segments that were saved after version `after`."""
        columns = trajectories.c
        with self._database.reading() as connection:
            row = connection.execute(
                select(columns.number, columns.version, *_SUMMARY).where(columns.id == trace_id)
            ).first()
            if row is None:
                return None
            wanted = select(segments.c.version, segments.c.steps, *([segments.c.spans] if spans else []))
            wanted = wanted.where(segments.c.trajectory == row[0], segments.c.version.between(after + 1, row[1]))
            stored = connection.execute(wanted.order_by(segments.c.version)).all()
        found = []
        for version, packed_steps, *packed_spans in stored:
            steps = unpack_steps(packed_steps)
            found.append(Segment(version, steps, unpack_spans(packed_spans[0], len(steps)) if spans else []))
        return summary_from(row[2:]), found


def _conditions(database: Database, wanted: Filter, also_matching: Sequence[int] = ()) -> Iterator[Any]:
    columns = trajectories.c
    if wanted.statuses:
        yield columns.status.in_([str(status) for status in wanted.statuses])
        # These two are spelt as the partial indexes are.
        if all(status in ACTIVE for status in wanted.statuses):
            yield IS_ACTIVE
        elif {*wanted.statuses}.isdisjoint((*ACTIVE, Status.COMPLETED)):
            yield IS_CUT_SHORT
    if wanted.grades:
        yield columns.grade.in_([str(grade) for grade in wanted.grades])
    for name in ("agent_id", "session_id", "environment", "tenant"):
        if (value := getattr(wanted, name)) is not None:
            yield columns[name] == value
    if wanted.scopes:
        yield tuple_(columns.environment, columns.tenant).in_(wanted.scopes)
    if wanted.id_start:
        yield columns.id.between(*ids) if (ids := _ids_starting_with(wanted.id_start)) else false()
    if wanted.anomalous:
        yield columns.anomalies != ""
    if wanted.since_ns is not None:
        yield columns.end_ns >= wanted.since_ns
    if wanted.until_ns is not None:
        yield columns.start_ns <= wanted.until_ns
    if wanted.text:
        texts = (columns.name, columns.agent_id, columns.user_id, columns.session_id)
        matches = containing(database, texts, wanted.text)
        if ids := _ids_starting_with(wanted.text):
            matches.append(columns.id.between(*ids))
        if also_matching:
            matches.append(columns.number.in_(also_matching))
        yield or_(*matches)
    yield ~columns.absorbed  # last, as it is in the row: a scan then decodes less


def _of_the_active(wanted: Filter) -> Filter:
    return replace(wanted, statuses=tuple(one for one in wanted.statuses if one in ACTIVE) or ACTIVE)


def _named_inside(connection: Connection, text: str) -> list[int]:
    """Those of the busiest active trajectories that have the text in the name of a transaction."""
    if not (text := text.lower()):
        return []
    searched = select(trajectories.c.number).where(IS_ACTIVE).order_by(*_BUSIEST).limit(_SEARCHED_INSIDE)
    return [
        number
        for number, steps in _steps_of(connection, connection.scalars(searched).all()).items()
        if any(step.kind >= WRAPPER and text in step.name.lower() for step in steps)
    ]


def _starts_of_open_calls(steps: list[Step]) -> list[int]:
    begun = [step for step in steps if not step.end and step.kind is MODEL]
    ended = {step.id for step in steps if step.end} if begun else ()
    return [step.start for step in begun if step.id not in ended]


def _steps_of(connection: Connection, numbers: Sequence[int]) -> dict[int, list[Step]]:
    steps: dict[int, list[Step]] = {number: [] for number in numbers}
    for number, packed in with_keys(connection, _STEPS, numbers):
        steps[number] += unpack_steps(packed)
    return steps


def _ids_starting_with(text: str) -> tuple[bytes, bytes] | None:
    # Fewer digits would match ids by chance when a word was meant.
    if not 6 <= len(text) <= 32 or not set(text.lower()) <= set("0123456789abcdef"):
        return None
    return bytes.fromhex(text.ljust(32, "0")), bytes.fromhex(text.ljust(32, "f"))
