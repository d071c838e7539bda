"""The ledger's tables. Every write adds, so that replicas can share them."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, func, select

from outrider_store.database import HURRIED, Database
from outrider_store.rows import with_keys, with_rows
from outrider_store.tables import daily_spend, recent_spend, writers

SLOT_SECONDS = 10
DIMENSIONS = ("day", "environment", "tenant", "agent_id", "model", "user_id")
AMOUNTS = ("cost_usd", "assumed_usd", "calls", "unpriced_calls", "input_tokens", "output_tokens")
# PostgreSQL refuses a key of over 2,704 bytes, and would then refuse every later save.
KEY_BYTES = 2_600

_ADD_DAILY = f"""
    INSERT INTO daily_spend ({", ".join(DIMENSIONS + AMOUNTS)}) VALUES {{rows}}
    ON CONFLICT ({", ".join(DIMENSIONS)})
    DO UPDATE SET {", ".join(f"{name} = daily_spend.{name} + excluded.{name}" for name in AMOUNTS)}"""
_ADD_RECENT = """
    INSERT INTO recent_spend (slot, environment, tenant, agent_id, usd) VALUES {rows}
    ON CONFLICT (slot, environment, tenant, agent_id) DO UPDATE SET usd = recent_spend.usd + excluded.usd"""
_PUBLISH = """
    UPDATE writers SET spend_number = spend_number + 1, pending_spend = ? WHERE name IN ({rows})
    RETURNING spend_number"""
_ADD_NEWS = "INSERT INTO spend_news (writer, number, saved_at, settled) VALUES {rows}"
_NEWS = """
    SELECT name, spend_number, pending_spend, ARRAY(
        SELECT settled FROM spend_news
        WHERE writer = name AND number BETWEEN COALESCE(known.column2, 0) + 1 AND spend_number)
    FROM writers LEFT JOIN (VALUES {rows}) AS known ON known.column1 = name"""
_TELL_PENDING = f"""
    UPDATE writers SET pending_spend = ? WHERE spend_number = ? AND session IS NOT NULL AND name IN ({{rows}})
    RETURNING {HURRIED}"""


# Dollars, by account and slot.
Amounts = list[tuple[tuple[str, str, str], int, float]]
_encode, _decode = msgspec.msgpack.encode, msgspec.msgpack.Decoder(Amounts).decode


class News(NamedTuple):
    """What one replica has booked."""

    number: int
    settled: Amounts  # since the number that was asked for
    pending: Amounts  # all that it has charged and not yet settled


def _fitted(row: tuple[Any, ...], names: int) -> tuple[Any, ...]:
    """Shortens the names that follow the first column, from the last: budgets go by the first three."""
    for at in range(names, 0, -1):
        if len("".join(row[1 : names + 1]).encode()) <= KEY_BYTES:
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


def publish_spend(connection: Connection, writer: str, settled: Amounts, pending: Amounts, now: float) -> None:
    [(number,)] = with_keys(connection, _PUBLISH, [writer], [_encode(pending)])
    with_rows(connection, _ADD_NEWS, [(writer, number, now, _encode(settled))] if settled else [])


def _news(name: str, number: int, pending: bytes, settled: Sequence[bytes] = ()) -> tuple[str, News]:
    return name, News(number, [one for packed in settled for one in _decode(packed)], _decode(pending or _encode([])))


def _report(
    connection: Connection, by: Sequence[str], first_day: int, last_day: int, only: Mapping[str, str | None]
) -> list[dict[str, Any]]:
    columns = daily_spend.c
    groups = [columns[name] for name in by]
    query = select(*groups, *(func.sum(columns[name]).label(name) for name in AMOUNTS))
    query = query.where(columns.day.between(first_day, last_day))
    query = query.where(*(columns[name] == value for name, value in only.items() if value is not None))
    rows = connection.execute(query.group_by(*groups).having(func.sum(columns.calls) != 0)).all()
    # PostgreSQL sums integers into decimals.
    return [row._asdict() | {name: int(getattr(row, name)) for name in AMOUNTS[2:]} for row in rows]


class Spend:
    def __init__(self, database: Database) -> None:
        self._database = database

    def report(self, by: Sequence[str], first_day: int, last_day: int, **only: str | None) -> list[dict[str, Any]]:
        """The sum of each amount, for each combination of the dimensions in `by`."""
        with self._database.reading() as connection:
            return _report(connection, by, first_day, last_day, only)

    def opening_balance(
        self, first_slot: int, first_day: int, today: int
    ) -> tuple[Sequence[Any], list[dict[str, Any]], dict[str, News]]:
        """The recent and the daily spend, and where each replica's news stood at that moment."""
        latest = select(writers.c.name, writers.c.spend_number, writers.c.pending_spend)
        with self._database.snapshot() as connection:
            return (
                connection.execute(select(recent_spend).where(recent_spend.c.slot >= first_slot)).all(),
                _report(connection, DIMENSIONS[:4], first_day, today, {}),
                dict(_news(*row) for row in connection.execute(latest)),
            )

    def news(self, after: Mapping[str, int]) -> dict[str, News]:
        """Of every replica, since these numbers. For PostgreSQL only, like the next."""
        with self._database.reading() as connection:
            return dict(_news(*row) for row in with_rows(connection, _NEWS, list(after.items())))

    def exchange(self, writer: str, pending: Amounts, after: Mapping[str, int]) -> dict[str, News]:
        """Publishes pending charges between two saves, unless a later save has done so, and then reads the news."""
        with self._database.reading() as connection:
            with_keys(connection, _TELL_PENDING, [writer], (_encode(pending), after[writer]))
        return self.news(after)
