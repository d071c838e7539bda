"""Looking inside columns, in the way that each database does fastest."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement, func

from outrider_store.database import Database


def containing(database: Database, columns: Iterable[ColumnElement[Any]], text: str) -> list[ColumnElement[bool]]:
    """For each column, whether it has the text in any case."""
    # SQLite's LIKE ignores case by itself, and the calls of `lower` would take twice as long as the search.
    return [(one.contains if database.is_sqlite else one.icontains)(text, autoescape=True) for one in columns]


def holding(database: Database, column: ColumnElement[bytes], part: bytes) -> ColumnElement[bool]:
    return (func.instr if database.is_sqlite else func.pg_catalog.position)(column, part) > 0
