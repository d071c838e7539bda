"""The flags that several commands share."""

from collections.abc import Callable
from datetime import datetime
from functools import partial, wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, Concatenate

from typer import Option

from outrider_cli.client import Client
from outrider_cli.errors import reported

Config = Annotated[Path | None, Option(envvar="OUTRIDER_CONFIG", metavar="FILE", help="The YAML configuration.")]
DataDir = Annotated[
    Path | None, Option(envvar="OUTRIDER_DATA_DIR", metavar="DIR", help="Holds the journal, the store and the tokens.")
]
Url = Annotated[
    str | None,
    Option(
        "--url", envvar="OUTRIDER_URL", metavar="URL", help="The sidecar's web port. Default: http://127.0.0.1:4380"
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print the API's answer.")]
Environment = Annotated[str | None, Option(metavar="NAME", help="Only this environment. Default: all.")]
Tenant = Annotated[str | None, Option(metavar="NAME", help="Only this tenant. Default: all.")]
_day = partial(Option, formats=["%Y-%m-%d"], metavar="YYYY-MM-DD")
Since = Annotated[datetime | None, _day(help="The first day, in UTC.")]
Until = Annotated[datetime | None, _day(help="The last day, in UTC.")]


def with_client(command: Callable[Concatenate[Client, ...], None]) -> Callable[..., None]:
    """Puts the flags that find a running sidecar in place of a command's first parameter, and reports its problems."""

    def run(url: Url = None, data_dir: DataDir = None, config: Config = None, **flags: Any) -> None:
        with reported():
            command(Client.find(url, data_dir, config), **flags)

    _, *own = signature(command).parameters.values()
    *connection, _ = signature(run).parameters.values()
    # Typer reads the signature.
    run.__signature__ = signature(command).replace(parameters=[*own, *connection])  # type: ignore[attr-defined]
    return wraps(command)(run)
