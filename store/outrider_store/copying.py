"""Copies an SQLite store into an empty PostgreSQL database, in one transaction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sqlalchemy import Connection, MetaData, Table, func, inspect, select, text
from sqlalchemy.exc import DBAPIError

from outrider_store import schema
from outrider_store.database import Database, StoreError

# The driver would buffer a whole COPY that the server is slow to take.
_BATCH_BYTES = 8 * 2**20
_BYTES_PER_VALUE = 50


def copy_store(source: Database, target: Database, on_table: Callable[[str, int], None]) -> None:
    """`on_table` is told each table's name and number of rows. None of them is there until this returns."""
    _keep_others_out(source)
    with source.reading() as old, target.reading() as new:
        # Before the migration, which must not touch a store that others are using.
        _refuse_data(new, _tables(new, _names(old)), target)
    source.migrate()
    target.migrate()
    with source.reading() as old, target.writing() as new:
        names = _names(old)
        if unknown := sorted(names - _names(new)):
            raise StoreError(f"{source.name} has tables that are not Outrider's: {', '.join(unknown)}")
        tables = _tables(new, names)
        new.execute(text("SET LOCAL statement_timeout = 0"))
        new.exec_driver_sql(f"LOCK TABLE {_quoted(new, names)} IN EXCLUSIVE MODE")
        _refuse_data(new, tables, target)
        for table in tables:
            _copy_rows(old, new, table, source)
            expected, found = (one.execute(select(func.count()).select_from(table)).scalar_one() for one in (old, new))
            if found != expected:
                raise StoreError(f"{target.name}: {table.name} has {found:,} rows after the copy, not {expected:,}")
            _continue_numbering(old, new, table)
            on_table(table.name, found)
        new.exec_driver_sql(f"ANALYZE {_quoted(new, names)}")


def _keep_others_out(source: Database) -> None:
    """The lock lasts as long as this connection, which is the one that the pool hands out from here on."""
    with source.reading() as connection:
        connection.exec_driver_sql("PRAGMA busy_timeout=1000")
        connection.exec_driver_sql("PRAGMA locking_mode=EXCLUSIVE")
        connection.exec_driver_sql("BEGIN EXCLUSIVE")


def _names(connection: Connection) -> set[str]:
    return set(inspect(connection).get_table_names()) - {schema.revisions.name}


def _tables(connection: Connection, names: set[str]) -> list[Table]:
    """Those of them that exist there, each after the ones that it refers to."""
    found = MetaData()
    found.reflect(connection, only=lambda name, _: name in names)
    return found.sorted_tables


def _quoted(connection: Connection, names: Iterable[str]) -> str:
    return ", ".join(map(connection.dialect.identifier_preparer.quote, names))


def _refuse_data(new: Connection, tables: list[Table], target: Database) -> None:
    if filled := [table.name for table in tables if new.scalar(select(select(table).exists()))]:
        raise StoreError(f"{target.name} already holds data, in {', '.join(filled)}: give an empty database")


def _copy_rows(old: Connection, new: Connection, table: Table, source: Database) -> None:
    name, columns = _quoted(new, [table.name]), _quoted(new, table.columns.keys())
    cursor: Any = new.connection.cursor()
    for batch in _batches(_rows(old, f"SELECT {columns} FROM {name}", source)):
        # As text, in which PostgreSQL reads SQLite's 0 and 1 as booleans.
        with cursor.copy(f"COPY {name} ({columns}) FROM STDIN") as copy:
            for row in batch:
                copy.write_row(row)


def _rows(old: Connection, statement: str, source: Database) -> Iterator[Sequence[Any]]:
    try:
        yield from old.exec_driver_sql(statement)
    except DBAPIError as error:
        # The target's transaction is around this, and would give the fault its own name.
        raise StoreError(f"{source.name}: {error.orig}") from None


def _batches(rows: Iterable[Sequence[Any]]) -> Iterator[list[Sequence[Any]]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += _BYTES_PER_VALUE * len(row) + sum(len(value) for value in row if isinstance(value, bytes | str))
        if size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _continue_numbering(old: Connection, new: Connection, table: Table) -> None:
    """After the highest number ever given, whose row may be gone."""
    if (column := table.autoincrement_column) is None:
        return
    given = old.scalar(text("SELECT seq FROM sqlite_sequence WHERE name = :name"), {"name": table.name})
    if highest := max(given or 0, new.scalar(select(func.max(column))) or 0):
        sequence = func.pg_get_serial_sequence(_quoted(new, [table.name]), column.name)
        new.execute(select(func.setval(sequence, highest)))
