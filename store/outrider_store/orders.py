"""Stops, holds and the audit log."""

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from typing import Any, Literal

from sqlalchemy import and_, delete, insert, select

from outrider_core.words import Scope
from outrider_store.claims import next_figure
from outrider_store.database import Database, notify
from outrider_store.rows import with_keys, with_rows
from outrider_store.tables import IS_ACTIVE, audit, holds, stops, trajectories

# A stop is stored at once, and its result when that is known.
PENDING = "pending"
# The topic, and the figures that count the changes.
ORDERS, _STOPS, _HOLDS = "orders", "stops", "holds"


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


_STOP = [stops.c[field.name] for field in fields(Stop)]
_ITS_ACTIVE_RUN = and_(trajectories.c.id == stops.c.trace_id, stops.c.result != "no_target", IS_ACTIVE)
_LATEST_STOPS = (
    select(*_STOP, trajectories.c.environment, trajectories.c.tenant, trajectories.c.agent_id)
    .outerjoin_from(stops, trajectories, _ITS_ACTIVE_RUN)
    .order_by(stops.c.ordered_at.desc())
)


def _row(record: Stop | Hold | AuditEntry) -> dict[str, Any]:
    """PostgreSQL refuses NUL in text, and one refused row would hold up all that wait behind it."""
    return {name: one.replace("\0", "\ufffd") if isinstance(one, str) else one for name, one in asdict(record).items()}


class Orders:
    def __init__(self, database: Database) -> None:
        self._database = database

    def save_stops(self, given: Iterable[Stop]) -> None:
        """The first order and the first acknowledgement stand. The result is the latest that says something."""
        statement = (
            f"INSERT INTO stops ({', '.join(field.name for field in fields(Stop))}, revision) VALUES {{rows}} "
            "ON CONFLICT (trace_id) DO UPDATE SET revision = excluded.revision, result = CASE "
            f"WHEN excluded.result IN ('{PENDING}', 'no_target') AND stops.result != '{PENDING}' THEN stops.result "
            "ELSE excluded.result END, "
            "acknowledged_at = COALESCE(stops.acknowledged_at, excluded.acknowledged_at)"
        )
        with self._database.writing() as connection:
            revision = next_figure(connection, _STOPS)
            with_rows(connection, statement, [[*_row(stop).values(), revision] for stop in given])
            notify(connection, ORDERS)

    def revisions(self) -> tuple[int, int]:
        """Of the stops and of the holds. Each grows with every change."""
        with self._database.reading() as connection:
            found = dict(
                with_keys(connection, "SELECT name, number FROM figures WHERE name IN ({rows})", [_STOPS, _HOLDS])
            )
        return found.get(_STOPS, 0), found.get(_HOLDS, 0)

    def stop(self, trace_id: bytes) -> Stop | None:
        with self._database.reading() as connection:
            row = connection.execute(select(*_STOP).where(stops.c.trace_id == trace_id)).first()
        return Stop(**row._asdict()) if row else None

    def latest_stops(self, most: int, after_revision: int = 0) -> tuple[list[Stop], dict[bytes, tuple[str, str, str]]]:
        """Oldest first. With the environment, tenant and agent of each whose trajectory has not ended."""
        query = _LATEST_STOPS.where(stops.c.revision > after_revision) if after_revision else _LATEST_STOPS
        with self._database.reading() as connection:
            rows = connection.execute(query.limit(most)).all()
        active = {row[0]: (row[-3], row[-2], row[-1]) for row in rows if row[-1] is not None}
        return [Stop(*row[:-3]) for row in reversed(rows)], active

    def holds(self) -> list[Hold]:
        with self._database.reading() as connection:
            return [Hold(**row._asdict()) for row in connection.execute(select(holds))]

    def replace_holds(self, ids: Iterable[str], by: Iterable[Hold]) -> None:
        with self._database.writing() as connection:
            next_figure(connection, _HOLDS)  # first, so that replicas take turns
            notify(connection, ORDERS)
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
