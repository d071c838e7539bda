"""Connections and migrations. All that differs between SQLite and PostgreSQL is here."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

_MIGRATION_LOCK = 0x6F757472
_LIMIT_EXCEEDED = "54000"
# Few sizes, so that the drivers can keep each statement compiled.
_ROWS_PER_STATEMENT = (128, 16, 4, 1)


class StoreError(Exception):
    """The database is away, full or damaged. The message holds no statement and no data."""


class Unstorable(StoreError):
    """The database works, but would refuse these values however often it was asked."""


class Database:
    def __init__(self, where: str | Path) -> None:
        """`where` is a URL, or the path of an SQLite file."""
        address = make_url(where) if isinstance(where, str) else URL.create("sqlite", database=str(where))
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self.name = address.set(query={}).render_as_string(hide_password=True)
        if self.is_sqlite:
            # Last in, first out: the connection that wrote last has the pages in its cache.
            self._engine = create_engine(address, connect_args={"timeout": 30}, pool_use_lifo=True, pool_size=2)
            event.listen(self._engine, "connect", _tune_sqlite)
        else:
            # Prepared statements would break behind a pooler.
            options = {"connect_timeout": 5, "prepare_threshold": None}
            self._engine = create_engine(
                address.set(drivername="postgresql+psycopg"), pool_pre_ping=True, connect_args=options
            )

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with self._own_errors(), self._engine.connect() as connection:
            yield connection

    @contextmanager
    def savepoint(self, connection: Connection) -> Iterator[None]:
        """An error inside undoes only what was written inside."""
        with self._own_errors(), connection.begin_nested():
            yield

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except (SQLAlchemyError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = error.orig if isinstance(error, DBAPIError) else error
            first_line = str(cause).partition("\n")[0]
            raise (Unstorable if self._is_about_values(cause) else StoreError)(f"{self.name}: {first_line}") from None

    def _is_about_values(self, error: BaseException | None) -> bool:
        driver = self._engine.dialect.loaded_dbapi
        too_large = getattr(error, "sqlstate", None) == _LIMIT_EXCEEDED
        return too_large or isinstance(error, (driver.DataError, driver.IntegrityError))

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.reading() as connection, connection.begin():
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def migrate(self) -> None:
        with self.writing() as connection:
            if not self.is_sqlite:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            config = Config(attributes={"connection": connection})
            config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
            try:
                command.upgrade(config, "head")
            except CommandError as error:
                raise StoreError(f"{self.name} was written by a newer Outrider: {error}") from None

    def close(self) -> None:
        self._engine.dispose()


def _tune_sqlite(connection: Any, _: object) -> None:
    # FULL, because the journal forgets what a commit has covered.
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-12000;"
        "PRAGMA wal_autocheckpoint=16000; PRAGMA journal_size_limit=134217728"
    )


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
    mark = "?" if connection.dialect.name == "sqlite" else "%s"
    returned: list[Any] = []
    at, cursor = 0, connection.connection.cursor()
    for rows in _ROWS_PER_STATEMENT:
        while len(values) - at >= rows * width:
            cursor.execute(_spelt_out(statement, rows, width, mark), [*leading, *values[at : at + rows * width]])
            at += rows * width
            if cursor.description:
                returned += cursor.fetchall()
    cursor.close()
    return returned


@cache
def _spelt_out(statement: str, rows: int, width: int, mark: str) -> str:
    row = "?" if width == 1 else f"({','.join('?' * width)})"
    return statement.format(rows=",".join([row] * rows)).replace("?", mark)
