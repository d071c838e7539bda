"""Connections and migrations. Most of what differs between SQLite and PostgreSQL is here."""

import os
import select
import socket
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.exc import DBAPIError, DisconnectionError, SQLAlchemyError

from outrider_store import schema

CHANNEL = "outrider"
# In a statement's result, has it commit without waiting for the disk. A crash of PostgreSQL may then lose it.
HURRIED = "set_config('synchronous_commit', 'off', true)"
# A replica that freezes in a transaction must not keep its locks from the others.
_BEGIN_IMPATIENTLY = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'"
# With keepalives, a connection whose other end has vanished is found closed before it is next used.
_LIBPQ_DEFAULTS = {"connect_timeout": "5", "keepalives_idle": "10", "keepalives_interval": "5", "keepalives_count": "3"}
_MOST_CONNECTIONS = 15
_MIGRATION_LOCK = 0x6F757472
_LIMIT_EXCEEDED = "54000"


class StoreError(Exception):
    """The database is away, full or damaged. The message holds no statement and no data."""


class Unstorable(StoreError):
    """The database works, but would refuse these values however often it was asked."""


class Damaged(StoreError):
    """An SQLite file is no longer what was written. Asking again will not help."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name} is damaged: {cause}; docs/faults.md has the way back")


class DiskFails(StoreError):
    """SQLite's disk is full, or gives errors."""


class Database:
    def __init__(self, where: str | Path) -> None:
        """`where` is a URL, or the path of an SQLite file."""
        address = make_url(where) if isinstance(where, str) else URL.create("sqlite", database=str(where))
        self.is_sqlite = address.get_backend_name() == "sqlite"
        self.name = address.set(query={}).render_as_string(hide_password=True)
        self._connections: WeakSet[Any] = WeakSet()
        self._needs_migrating = False
        self._file: tuple[str, int] | None = None  # SQLite's, and its inode
        if self.is_sqlite:
            # Last in, first out: the connection that wrote last has the pages in its cache.
            self._engine = create_engine(address, connect_args={"timeout": 30}, pool_use_lifo=True, pool_size=2)
            event.listen(self._engine, "connect", _tune_sqlite)
        else:
            # Transactions begin by hand, as on SQLite, so that a plain read is one round trip.
            self._engine = create_engine(
                address.set(drivername="postgresql+psycopg", query=_LIBPQ_DEFAULTS | dict(address.query)),
                isolation_level="AUTOCOMMIT",
                pool_size=_MOST_CONNECTIONS,
                max_overflow=0,
                pool_timeout=10,
                pool_use_lifo=True,
                connect_args={"prepare_threshold": None},  # prepared statements would break behind a pooler
            )
            event.listen(self._engine, "connect", self._note_connection)
            event.listen(self._engine, "checkout", _refuse_if_closed)
            event.listen(self._engine, "before_cursor_execute", _begin_for_a_stream)

    def _note_connection(self, connection: Any, _: object) -> None:
        self._connections.add(connection)
        # A pooler may pass on notifications that another client asked for, and the driver would keep them all.
        connection.add_notify_handler(lambda _: None)

    @property
    def conninfo(self) -> str:
        """For libpq. It holds the password."""
        from psycopg.conninfo import make_conninfo

        _, options = self._engine.dialect.create_connect_args(self._engine.url)
        return make_conninfo(**{key: one for key, one in options.items() if key != "context"})

    def open(self) -> bool:
        """Migrates. False if the database is away, full or damaged: then the first use that finds it well does."""
        self._needs_migrating = True
        if self.is_sqlite or self._is_running():
            with suppress(Damaged, DiskFails):
                self.migrate()
        return not self._needs_migrating

    def _is_running(self) -> bool:
        from psycopg import pq

        with self._own_errors():
            return pq.PGconn.ping(self.conninfo.encode()) not in (pq.Ping.NO_RESPONSE, pq.Ping.REJECT)

    def cut_connections(self, *others: Any) -> None:
        """Fails the queries that wait for a server which has hung."""
        for connection in (*self._connections.copy(), *others):
            with (
                suppress(OSError, self._engine.dialect.loaded_dbapi.Error),
                socket.socket(fileno=os.dup(connection.fileno())) as line,
            ):
                line.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """Each statement is a transaction of its own."""
        if self._needs_migrating:
            self.migrate()
        # SQLite would go on saving to a file that has no name, and all of that would end with the process.
        if self._file and _inode(self._file[0]) != self._file[1]:
            raise Damaged(self.name, "the file was deleted or replaced while in use")
        with self._own_errors(), self._engine.connect() as connection:
            driver = connection.connection.driver_connection
            try:
                yield connection
            finally:
                if getattr(driver, "broken", False):  # in `with_rows`, where SQLAlchemy does not see it
                    connection.invalidate()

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
            code = getattr(cause, "sqlite_errorcode", 0) & 0xFF
            if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise Damaged(self.name, first_line) from None
            if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
                raise DiskFails(f"{self.name}: {first_line}") from None
            raise (Unstorable if self._is_about_values(cause) else StoreError)(f"{self.name}: {first_line}") from None

    def _is_about_values(self, error: BaseException | None) -> bool:
        driver = self._engine.dialect.loaded_dbapi
        too_large = getattr(error, "sqlstate", None) == _LIMIT_EXCEEDED
        return too_large or isinstance(error, (driver.DataError, driver.IntegrityError))

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.reading() as connection, connection.begin():
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.is_sqlite else _BEGIN_IMPATIENTLY)
            yield connection

    @contextmanager
    def snapshot(self) -> Iterator[Connection]:
        """For reads that must agree with each other."""
        with self.reading() as connection:
            connection.exec_driver_sql("BEGIN" if self.is_sqlite else "BEGIN ISOLATION LEVEL REPEATABLE READ")
            yield connection

    def migrate(self) -> None:
        with self._own_errors(), self._engine.begin() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            else:
                connection.exec_driver_sql(f"BEGIN; SELECT pg_advisory_xact_lock({_MIGRATION_LOCK})")
            try:
                schema.bring_up_to_date(connection)
            except schema.FromNewerVersion as error:
                raise StoreError(f"{self.name} was written by a newer Outrider: {error}") from None
        self._needs_migrating = False
        if self.is_sqlite and (path := self._engine.url.database):
            self._file = path, _inode(path)

    def close(self) -> None:
        self._engine.dispose()


class Round:
    """One transaction for all that a writer reads between two saves, and for the save. For PostgreSQL only."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stack = ExitStack()
        self._connection: Connection | None = None

    @property
    def has_begun(self) -> bool:
        return self._connection is not None

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        connection, self._connection = self._connection or self._stack.enter_context(self._database.writing()), None
        with ExitStack() as on_failure:
            on_failure.push(self._stack)
            yield connection
            on_failure.pop_all()
        self._connection = connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        with self.reading() as connection:
            yield connection
        self.end()

    def end(self) -> None:
        self._connection = None
        self._stack.close()


def notify(connection: Connection, topic: str) -> None:
    """Wakes the topic's watchers in every replica, once the transaction is committed."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SELECT pg_notify('{CHANNEL}', %s)", (topic,))


def _refuse_if_closed(connection: Any, *_: object) -> None:
    """In place of a ping, which is a round trip: a server says nothing to an idle client but its goodbye."""
    line = select.poll()
    line.register(connection, select.POLLIN)
    if line.poll(0):
        raise DisconnectionError


def _begin_for_a_stream(_: Connection, cursor: Any, *__: object) -> None:
    """A named cursor, which is how rows are streamed, lives only in a transaction."""
    if hasattr(cursor, "name") and cursor.connection.info.transaction_status.name == "IDLE":
        cursor.connection.execute("BEGIN")


def _inode(path: str) -> int:
    try:
        return Path(path).stat().st_ino
    except OSError:
        return 0


def _tune_sqlite(connection: Any, _: object) -> None:
    # FULL, because the journal forgets what a commit has covered.
    connection.executescript(
        "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA cache_size=-2000;"
        "PRAGMA wal_autocheckpoint=16000; PRAGMA journal_size_limit=67108864"
    )
