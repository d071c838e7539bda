"""Statements with many rows or keys, sent straight to the driver."""

from collections.abc import Iterable, Sequence
from functools import cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection

# Few sizes, so that SQLite can keep each statement compiled. For PostgreSQL, each is a round trip.
_ROWS_PER_STATEMENT = (128, 16, 4, 1)
_VALUES_PER_TRIP = 4_000


def with_rows(
    connection: Connection, statement: str, rows: Sequence[Sequence[Any]], leading: Sequence[object] = ()
) -> list[Any]:
    """Runs a statement whose `{rows}` stands for a VALUES list, and returns all that it returns.

    Each `?` before that is bound to one of `leading`. SQLAlchemy's own bulk insert costs several times the insert
    itself, and `executemany` takes the GIL anew for each row.
    """
    return _in_chunks(connection, statement, list(chain.from_iterable(rows)), len(rows[0]), leading) if rows else []


def with_keys(
    connection: Connection, statement: str, keys: Iterable[object], leading: Sequence[object] = ()
) -> list[Any]:
    """The same, for a statement with `IN ({rows})`."""
    return _in_chunks(connection, statement, list(keys), 1, leading)


def _in_chunks(
    connection: Connection, statement: str, values: list[Any], width: int, leading: Sequence[object]
) -> list[Any]:
    if not values:
        return []
    at, sizes = 0, list(_ROWS_PER_STATEMENT)
    driver: Any = connection.connection.driver_connection
    if is_sqlite := connection.dialect.name == "sqlite":
        cursor = driver.cursor()
    else:
        from psycopg import RawCursor

        # The usual cursor would search each long statement for its placeholders again.
        cursor, most = RawCursor(driver), _VALUES_PER_TRIP // width
        sizes = [most, len(values) // width % most or most]
    returned: list[Any] = []
    for rows in sizes:
        while len(values) - at >= rows * width:
            spelt_out = (_for_sqlite if is_sqlite else _for_postgresql)(statement, rows, width)
            cursor.execute(spelt_out, [*leading, *values[at : at + rows * width]])
            at += rows * width
            if cursor.description:
                returned += cursor.fetchall()
    cursor.close()
    return returned


@cache
def _for_sqlite(statement: str, rows: int, width: int) -> str:
    row = "?" if width == 1 else f"({','.join('?' * width)})"
    return statement.format(rows=",".join([row] * rows))


def _for_postgresql(statement: str, rows: int, width: int) -> str:
    *parts, last = statement.split("?")
    numbered = "".join(f"{part}${number}" for number, part in enumerate(parts, 1)) + last
    return numbered.format(rows=",".join(_numbered_rows(len(parts) + 1, width)[:rows]))


@cache
def _numbered_rows(first: int, width: int) -> list[str]:
    marks = [f"${number}" for number in range(first, first + _VALUES_PER_TRIP)]
    return marks if width == 1 else [f"({','.join(marks[at : at + width])})" for at in range(0, len(marks), width)]
