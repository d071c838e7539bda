"""Counts on their way from the transaction that earned them to the save that holds the counters."""

from collections.abc import Sequence

from sqlalchemy import Connection, insert, select

from outrider_store.database import Database
from outrider_store.outcome_tables import tallies
from outrider_store.rows import with_keys


def add_tally(connection: Connection, writer: str, counts: bytes, now: float) -> None:
    connection.execute(insert(tallies).values(writer=writer, counts=counts, saved_at=now))


def tallies_after(database: Database, writer: str, number: int) -> Sequence[tuple[int, bytes]]:
    own = select(tallies.c.number, tallies.c.counts).where(tallies.c.writer == writer, tallies.c.number > number)
    with database.reading() as connection:
        return [(number, counts) for number, counts in connection.execute(own.order_by(tallies.c.number))]


def delete_tallies(connection: Connection, numbers: Sequence[int]) -> None:
    with_keys(connection, "DELETE FROM outcome_tallies WHERE number IN ({rows})", numbers)
