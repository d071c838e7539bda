"""Work that one replica does for all, and figures that it leaves for the others."""

from sqlalchemy import Connection, delete, select

from outrider_store.database import Database
from outrider_store.rows import with_rows
from outrider_store.tables import claims, figures

_CLAIM = "INSERT INTO claims (name, until) VALUES {rows} ON CONFLICT (name) DO NOTHING RETURNING name"
_PUT = (
    "INSERT INTO figures (name, number) VALUES {{rows}} ON CONFLICT (name) DO UPDATE SET number = {} RETURNING number"
)


def claim(database: Database, name: str, now: float, until: float) -> bool:
    """True for the first to ask, and then for nobody until that time."""
    with database.writing() as connection:
        connection.execute(delete(claims).where(claims.c.name == name, claims.c.until <= now))
        return bool(with_rows(connection, _CLAIM, [(name, until)]))


def figure(connection: Connection, name: str) -> int:
    return connection.scalar(select(figures.c.number).where(figures.c.name == name)) or 0


def set_figure(connection: Connection, name: str, number: int) -> None:
    with_rows(connection, _PUT.format("excluded.number"), [(name, number)])


def next_figure(connection: Connection, name: str) -> int:
    """Its row stays locked, so transactions commit in the order of their numbers."""
    number: int = with_rows(connection, _PUT.format("figures.number + 1"), [(name, 1)])[0][0]
    return number
