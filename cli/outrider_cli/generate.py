"""`generate`: dashboards, alert rules and their routes, as files to commit."""

import json
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import urlsplit

from typer import Option, Typer

from outrider_cli.errors import Problem, reported
from outrider_cli.options import Config

if TYPE_CHECKING:
    from outrider_cli.config import Settings

commands = Typer()
_MARK = "Written by `outrider generate`. Change the configuration, not this file."


class Part(StrEnum):
    DASHBOARDS = "dashboards"
    ALERTS = "alerts"


class Links(StrEnum):
    SIDECAR = "sidecar"
    PLUGIN = "plugin"


@commands.command()
def generate(
    out: Annotated[Path, Option(metavar="DIR", help="Where the files go. Others there are left alone.")],
    config: Config = None,
    only: Annotated[Part | None, Option(help="Leave out the other part.")] = None,
    links: Annotated[
        Links | None, Option(help="Whose pages to link to. Default: grafana.links, or the sidecar.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Write nothing, and fail if a file is out of date.")] = False,
    force: Annotated[bool, Option("--force", help="Replace files that this command did not write.")] = False,
) -> None:
    """Write Grafana dashboards, alert rules, and the routes that stop agents."""
    from outrider_cli.config import load_settings

    with reported():
        documents = _documents(load_settings(config), only, links)
        files = {out / name: _render(name, document).encode() for name, document in documents.items()}
        try:
            stale = [path for path, content in files.items() if not path.exists() or path.read_bytes() != content]
            foreign = [path for path in stale if path.exists() and _MARK.encode() not in path.read_bytes()]
            if check and stale:
                raise Problem("\n".join(f"{path}: out of date" for path in stale))
            if foreign and not force:
                raise Problem(
                    "\n".join(f"{path}: not written by outrider; move it, or use --force" for path in foreign)
                )
            for path in stale:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(files[path])
        except OSError as error:
            raise Problem(f"{error.filename or out}: {error.strerror}") from None
    for path in files:
        print("wrote    " if path in stale else "unchanged", path)


def _documents(settings: Settings, only: Part | None, links: Links | None) -> dict[str, dict[str, Any]]:
    from outrider_alerts.files import Places, UnknownRule, alert_files
    from outrider_dashboards.files import dashboard_files
    from outrider_dashboards.frame import Site

    grafana, alerts = settings.grafana, settings.alerts
    grafana = grafana.model_copy(update={"links": links or grafana.links})
    public_url = _plain_url("public_url", settings.public_url or settings.local_url(settings.web))
    webhook_url = _plain_url("alerts.webhook_url", alerts.webhook_url or f"{public_url}/api/alerts")
    site = Site(public_url, grafana)
    # A notification is read outside Grafana, so it can link to the plugin only if Grafana's address is known.
    in_grafana = grafana.links == "plugin" and grafana.url
    pages_url = _plain_url("grafana.url", grafana.url) + site.pages if in_grafana else public_url
    places = Places(pages_url, webhook_url, grafana.folder, grafana.prometheus_uid)
    documents = {} if only is Part.ALERTS else dashboard_files(site)
    try:
        return documents if only is Part.DASHBOARDS else documents | alert_files(alerts, settings.budgets, places)
    except UnknownRule as error:
        raise Problem(f"alerts.disabled: {error}") from None


def _plain_url(key: str, url: object) -> str:
    parts = urlsplit(str(url))
    if "@" in parts.netloc or parts.query or parts.fragment:
        raise Problem(f"{key}: expected a URL without a user, a password, `?` or `#`: it is written into the files")
    # To Grafana, `$` begins a variable.
    return parts.geturl().rstrip("/").replace("$", "%24")


def _render(name: str, document: dict[str, Any]) -> str:
    import yaml

    if name.endswith(".json"):
        return json.dumps({"__comment": _MARK, **document}, indent=2, ensure_ascii=False) + "\n"

    class Dumper(yaml.SafeDumper):
        def ignore_aliases(self, data: object) -> bool:
            return True

        def represent_scalar(self, tag: str, value: str, style: str | None = None) -> yaml.ScalarNode:
            return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    return f"# {_MARK}\n" + yaml.dump(document, Dumper=Dumper, sort_keys=False, allow_unicode=True, width=10_000)
