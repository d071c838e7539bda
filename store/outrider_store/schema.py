"""Makes a database's schema today's."""

from pathlib import Path

from sqlalchemy import Column, Connection, MetaData, String, Table, insert, inspect, select

from outrider_store import outcome_tables, sampling_tables  # noqa: F401  (they add to `metadata`)
from outrider_store.tables import metadata

_MIGRATIONS = Path(__file__).with_name("migrations")
REVISION = max((path.name[1:].partition("_")[0] for path in _MIGRATIONS.glob("versions/v*.py")), key=int)
revisions = Table("alembic_version", MetaData(), Column("version_num", String(32), primary_key=True))


class FromNewerVersion(Exception):
    pass


def bring_up_to_date(connection: Connection) -> None:
    """Alembic is imported only for an old store: it would hold 11 MB for the life of the process."""
    if not inspect(connection).has_table(revisions.name):
        for its_tables in (metadata, revisions.metadata):
            its_tables.create_all(connection, checkfirst=False)
        connection.execute(insert(revisions).values(version_num=REVISION))
    elif connection.scalar(select(revisions.c.version_num)) != REVISION:
        migrate(connection)


def migrate(connection: Connection) -> None:
    from alembic import command
    from alembic.config import Config
    from alembic.util import CommandError

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_MIGRATIONS).replace("%", "%%"))
    try:
        command.upgrade(config, "head")
    except CommandError as error:
        raise FromNewerVersion(error) from None
