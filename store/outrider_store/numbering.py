"""Lists go by a trajectory's number, so those that are first saved together are numbered as they started."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection

_DRAW = "SELECT nextval(pg_get_serial_sequence('trajectories', 'number')) FROM generate_series(1, %s) ORDER BY 1"


def numbered(connection: Connection, rows: Sequence[Sequence[Any]], starts: Sequence[int]) -> list[tuple[Any, ...]]:
    """The rows to insert, each behind the number that it takes if it is new."""
    by_start = sorted(range(len(rows)), key=starts.__getitem__)
    if connection.dialect.name == "sqlite" or not rows:
        return [(None, *rows[place]) for place in by_start]
    # Here the order of the rows is that of their locks, and must stay.
    numbers = dict(zip(by_start, connection.exec_driver_sql(_DRAW, (len(rows),)).scalars(), strict=True))
    return [(numbers[place], *row) for place, row in enumerate(rows)]
