"""The flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

Config = Annotated[Path | None, Option(envvar="OUTRIDER_CONFIG", metavar="FILE", help="The YAML configuration.")]
DataDir = Annotated[
    Path | None, Option(envvar="OUTRIDER_DATA_DIR", metavar="DIR", help="Holds the journal, the store and the tokens.")
]
Url = Annotated[
    str | None, Option(envvar="OUTRIDER_URL", help="The sidecar's web port. Default: http://127.0.0.1:4380")
]
AsJson = Annotated[bool, Option("--json", help="Print the API's answer.")]
Environment = Annotated[str | None, Option(help="Only this environment. Default: all.")]
Tenant = Annotated[str | None, Option(help="Only this tenant. Default: all.")]
