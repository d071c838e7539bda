"""Looking for a piece of text, whatever its case."""

from collections.abc import Iterable
from typing import Any

from sqlalchemy import ColumnElement

from outrider_store.database import Database


def containing(database: Database, columns: Iterable[ColumnElement[Any]], text: str) -> list[ColumnElement[bool]]:
    # SQLite's LIKE ignores case by itself, and the calls of `lower` would take twice as long as the search.
    return [(one.contains if database.is_sqlite else one.icontains)(text, autoescape=True) for one in columns]
