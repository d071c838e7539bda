"""The ledger's tables. Every write adds, so that replicas can share them."""

from collections.abc import Sequence
from hashlib import blake2b
from typing import Any

from sqlalchemy import Connection, func, select

from outrider_store.database import Database, with_rows
from outrider_store.tables import daily_spend, recent_spend

SLOT_SECONDS = 10
DIMENSIONS = ("day", "environment", "tenant", "agent_id", "model", "user_id")
AMOUNTS = ("cost_usd", "assumed_usd", "calls", "unpriced_calls", "input_tokens", "output_tokens")
# PostgreSQL refuses a key of over 2,704 bytes, and would then refuse every later save.
_KEY_BYTES = 2_600

_ADD_DAILY = f"""
    INSERT INTO daily_spend ({", ".join(DIMENSIONS + AMOUNTS)}) VALUES {{rows}}
    ON CONFLICT ({", ".join(DIMENSIONS)})
    DO UPDATE SET {", ".join(f"{name} = daily_spend.{name} + excluded.{name}" for name in AMOUNTS)}"""
_ADD_RECENT = """
    INSERT INTO recent_spend (slot, environment, tenant, agent_id, usd) VALUES {rows}
    ON CONFLICT (slot, environment, tenant, agent_id) DO UPDATE SET usd = recent_spend.usd + excluded.usd"""


def _fitted(row: tuple[Any, ...], names: int) -> tuple[Any, ...]:
    """Shortens the names that follow the first column, from the last: budgets go by the first three."""
    for at in range(names, 0, -1):
        if len("".join(row[1 : names + 1]).encode()) <= _KEY_BYTES:
            break
        if len(row[at]) > 64:
            row = (*row[:at], f"{row[at][:47]}…{blake2b(row[at].encode(), digest_size=8).hexdigest()}", *row[at + 1 :])
    return row


def add_spend(connection: Connection, daily: list[tuple[Any, ...]], recent: list[tuple[Any, ...]]) -> None:
    """Rows of DIMENSIONS and AMOUNTS; and of slot, environment, tenant, agent and dollars."""
    if connection.dialect.name == "postgresql":
        daily, recent = [_fitted(row, 5) for row in daily], [_fitted(row, 3) for row in recent]
    with_rows(connection, _ADD_DAILY, sorted(daily))
    with_rows(connection, _ADD_RECENT, sorted(recent))


class Spend:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report(self, by: Sequence[str], first_day: int, last_day: int, **only: str | None) -> list[dict[str, Any]]:
        """The sum of each amount, for each combination of the dimensions in `by`."""
        columns = daily_spend.c
        groups = [columns[name] for name in by]
        query = select(*groups, *(func.sum(columns[name]).label(name) for name in AMOUNTS))
        query = query.where(columns.day.between(first_day, last_day))
        query = query.where(*(columns[name] == value for name, value in only.items() if value is not None))
        with self._database.reading() as connection:
            rows = connection.execute(query.group_by(*groups).having(func.sum(columns.calls) != 0)).all()
        # PostgreSQL sums integers into decimals.
        return [row._asdict() | {name: int(getattr(row, name)) for name in AMOUNTS[2:]} for row in rows]

    def recent(self, first_slot: int) -> Sequence[Any]:
        with self._database.reading() as connection:
            return connection.execute(select(recent_spend).where(recent_spend.c.slot >= first_slot)).all()
