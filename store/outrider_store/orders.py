"""Stops, holds and the audit log."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from sqlalchemy import delete, insert, select

from outrider_core.words import Scope
from outrider_store.database import Database, with_rows
from outrider_store.tables import IS_ACTIVE, audit, holds, stops, trajectories

# A stop is stored at once, and its result when that is known.
PENDING = "pending"


@dataclass(frozen=True, slots=True)
class Stop:
    trace_id: bytes
    who: str
    reason: str
    code: str  # `operator`, `alert`, or the budget limit that was crossed
    ordered_at: float
    result: str = PENDING
    acknowledged_at: float | None = None


@dataclass(frozen=True, slots=True)
class Hold:
    id: str
    kind: Literal["agent", "user"]
    subject: str
    # `exemption` is no hold: it keeps the automatic ones off.
    source: Literal["operator", "alert", "budget", "exemption"]
    reason: str
    code: str
    environment: str | None = None  # None: every one
    tenant: str | None = None
    until: float | None = None
    episode: str = ""  # when its alert began to fire
    lifted: bool = False  # by an operator; kept so that a repeat of its alert does not bring it back

    def covers(self, scope: Scope) -> bool:
        return self.environment in (None, scope[0]) and self.tenant in (None, scope[1])


@dataclass(frozen=True, slots=True)
class AuditEntry:
    time: float
    who: str
    action: str
    target: str
    reason: str
    result: str


def _row(record: Stop | Hold | AuditEntry) -> dict[str, Any]:
    """PostgreSQL refuses NUL in text, and one refused row would hold up all that wait behind it."""
    return {name: one.replace("\0", "\ufffd") if isinstance(one, str) else one for name, one in asdict(record).items()}


class Orders:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save_stops(self, given: Iterable[Stop]) -> None:
        """The first order and the first acknowledgement stand. The result is the latest."""
        statement = (
            f"INSERT INTO stops ({', '.join(field.name for field in fields(Stop))}) VALUES {{rows}} "
            "ON CONFLICT (trace_id) DO UPDATE SET result = excluded.result, "
            "acknowledged_at = COALESCE(stops.acknowledged_at, excluded.acknowledged_at)"
        )
        with self._database.writing() as connection:
            with_rows(connection, statement, [list(_row(stop).values()) for stop in given])

    def stopped_but_active(self) -> dict[bytes, tuple[str, str, str]]:
        """The environment, tenant and agent of each stopped trajectory that has not ended."""
        columns = trajectories.c
        query = select(columns.id, columns.environment, columns.tenant, columns.agent_id).where(
            IS_ACTIVE, columns.id.in_(select(stops.c.trace_id).where(stops.c.result != "no_target"))
        )
        with self._database.reading() as connection:
            return {row[0]: (row[1], row[2], row[3]) for row in connection.execute(query)}

    def stop(self, trace_id: bytes) -> Stop | None:
        with self._database.reading() as connection:
            row = connection.execute(select(stops).where(stops.c.trace_id == trace_id)).first()
        return Stop(**row._asdict()) if row else None

    def latest_stops(self, most: int) -> list[Stop]:
        """Oldest first."""
        with self._database.reading() as connection:
            rows = connection.execute(select(stops).order_by(stops.c.ordered_at.desc()).limit(most)).all()
        return [Stop(**row._asdict()) for row in reversed(rows)]

    def holds(self) -> list[Hold]:
        with self._database.reading() as connection:
            return [Hold(**row._asdict()) for row in connection.execute(select(holds))]

    def replace_holds(self, ids: Iterable[str], by: Iterable[Hold]) -> None:
        with self._database.writing() as connection:
            connection.execute(delete(holds).where(holds.c.id.in_(ids)))
            for hold in by:
                connection.execute(insert(holds).values(_row(hold)))

    def note(self, entries: Iterable[AuditEntry]) -> None:
        statement = f"INSERT INTO audit ({', '.join(field.name for field in fields(AuditEntry))}) VALUES {{rows}}"
        with self._database.writing() as connection:
            with_rows(connection, statement, [list(_row(entry).values()) for entry in entries])

    def audit(
        self, limit: int, target: str | None = None, since: float = 0, until: float = math.inf
    ) -> list[AuditEntry]:
        """Newest first."""
        query = select(*(audit.c[field.name] for field in fields(AuditEntry))).order_by(audit.c.number.desc())
        query = query.where(audit.c.time.between(since, until))
        if target is not None:
            query = query.where(audit.c.target == target)
        with self._database.reading() as connection:
            return [AuditEntry(*row) for row in connection.execute(query.limit(limit))]
