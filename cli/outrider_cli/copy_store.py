"""`copy-store`: from SQLite to PostgreSQL."""

import os
from contextlib import closing
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from outrider_cli.errors import Problem, reported
from outrider_cli.options import Config, DataDir

commands = Typer()


@commands.command()
def copy_store(
    config: Config = None,
    data_dir: DataDir = None,
    source: Annotated[
        Path | None,
        Option("--from", metavar="FILE", help="The SQLite file. Default: outrider.db in the data directory."),
    ] = None,
    to: Annotated[
        str | None,
        Option(metavar="URL", help="The database. Default: store.url, which keeps the password off the command line."),
    ] = None,
) -> None:
    """Copy a stopped sidecar's SQLite store into an empty PostgreSQL database."""
    from outrider_cli.config import load_settings
    from outrider_cli.data_directory import locked
    from outrider_store import copying
    from outrider_store.database import Database, StoreError

    os.umask(0o077)
    with reported():
        settings = load_settings(config, data_dir=data_dir)
        url = _postgres_url(to or (settings.store.url.get_secret_value() if settings.store.url else ""))
        source = source or settings.data_dir / "outrider.db"
        if not source.is_file():
            raise Problem(f"there is no SQLite store at {source}: give the sidecar's --data-dir")
        with locked(settings.data_dir), closing(Database(source)) as old, closing(Database(url)) as new:
            try:
                copying.copy_store(old, new, lambda table, rows: print(f"{rows:>13,}  {table}", flush=True))
            except StoreError as error:
                raise Problem(f"{error}\nnothing was copied") from None
    print(f"Copied to {new.name}. Start Outrider on the same data directory, with that as store.url.")


def _postgres_url(url: str) -> str:
    from pydantic import SecretStr, ValidationError

    from outrider_store.settings import StoreSettings

    if not url.startswith("postgres"):
        raise Problem("give the postgresql:// URL to copy to, as store.url or --to")
    try:
        StoreSettings(url=SecretStr(url))
    except ValidationError as error:
        raise Problem(f"--to: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None
    return url
