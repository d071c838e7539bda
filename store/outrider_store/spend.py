"""The ledger's tables. Every write adds, so that replicas can share them."""

from collections.abc import Mapping, Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

import msgspec
from sqlalchemy import Connection, func, insert, select, update

from outrider_store.database import Database, with_rows
from outrider_store.tables import daily_spend, recent_spend, spend_news, writers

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


# Dollars, by account and slot.
Amounts = list[tuple[tuple[str, str, str], int, float]]
_decode = msgspec.msgpack.Decoder(Amounts).decode


class News(NamedTuple):
    """What another replica has booked."""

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
    own = update(writers).where(writers.c.name == writer).returning(writers.c.spend_number)
    encode = msgspec.msgpack.encode
    number = connection.scalar(own.values(spend_number=writers.c.spend_number + 1, pending_spend=encode(pending)))
    if settled:
        connection.execute(
            insert(spend_news).values(writer=writer, number=number, saved_at=now, settled=encode(settled))
        )


def _news(connection: Connection, reader: str, after: Mapping[str, int] | None) -> dict[str, News]:
    found = {}
    others = select(writers.c.name, writers.c.spend_number, writers.c.pending_spend).where(writers.c.name != reader)
    for name, number, pending in connection.execute(others).all():
        settled: Amounts = []
        if after is not None and number > (known := after.get(name, 0)):
            wanted = spend_news.c.writer == name, spend_news.c.number.between(known + 1, number)
            for packed in connection.scalars(select(spend_news.c.settled).where(*wanted)):
                settled += _decode(packed)
        found[name] = News(number, settled, _decode(pending) if pending else [])
    return found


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
        self, reader: str, first_slot: int, first_day: int, today: int
    ) -> tuple[Sequence[Any], list[dict[str, Any]], dict[str, News]]:
        """The recent and the daily spend, and where the other replicas' news stood at that moment."""
        with self._database.snapshot() as connection:
            return (
                connection.execute(select(recent_spend).where(recent_spend.c.slot >= first_slot)).all(),
                _report(connection, DIMENSIONS[:4], first_day, today, {}),
                _news(connection, reader, None),
            )

    def news(self, reader: str, after: Mapping[str, int]) -> dict[str, News]:
        with self._database.reading() as connection:
            return _news(connection, reader, after)
