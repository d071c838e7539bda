"""`cost` and `doctor`."""

import csv
import sys
from datetime import datetime
from typing import Annotated

from typer import Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import reported
from outrider_cli.options import AsJson, Config, DataDir, Environment, Tenant, Url

commands = Typer()

Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="In UTC, and included.")]
_AMOUNTS = ("calls", "unpriced_calls", "input_tokens", "output_tokens", "cost_usd")
_NAMES = {"agent": "agent_id", "user": "user_id"}


def _cell(value: object) -> object:
    """A spreadsheet would run text that begins like a formula."""
    if isinstance(value, float):
        return f"{value:.12f}".rstrip("0").rstrip(".")
    return "'" + value if isinstance(value, str) and value.lstrip(" ").startswith(tuple("=+-@\t\r\n")) else value


@commands.command()
def cost(
    by: Annotated[
        list[str] | None, Option(help="day, agent, model, user, environment or tenant; or several. Default: day.")
    ] = None,
    since: Day = None,
    until: Day = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent.")] = None,
    environment: Environment = None,
    tenant: Tenant = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    url: Url = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Report what was spent. The ledger goes back 400 days."""
    words = [word.strip() for word in ",".join(by or ["day"]).split(",")]
    days = {"since": since and since.date(), "until": until and until.date()}
    with reported():
        answer = Client.find(url, data_dir, config).get(
            "/api/cost", by=",".join(words), agent_id=agent, environment=environment, tenant=tenant, **days
        )
    rows, groups = answer["rows"], [_NAMES.get(word, word) for word in words]
    if as_json:
        render.print_json(answer)
    elif as_csv:
        header = [*groups, *_AMOUNTS]
        csv.writer(sys.stdout).writerows([header, *([_cell(row[name]) for name in header] for row in rows)])
    else:
        if len(rows) > 1:
            total = {name: sum(row[name] or 0 for row in rows) for name in _AMOUNTS}
            rows = [
                *rows,
                dict.fromkeys(groups, " ") | {groups[0]: "total"} | total | {"cost_usd": total["cost_usd"] or None},
            ]
        table = [
            [
                *(row[name] for name in groups),
                *(f"{row[name]:,}" for name in _AMOUNTS[:-1]),
                render.dollars(row["cost_usd"]),
            ]
            for row in rows
        ]
        header = [*map(str.upper, words), "CALLS", "UNPRICED", "TOKENS IN", "TOKENS OUT", "COST"]
        render.print_table(header, table, "Nothing was spent.")


@commands.command()
def doctor(url: Url = None, data_dir: DataDir = None, config: Config = None, as_json: AsJson = False) -> None:
    """Check each link of the set-up, and say how to fix it. Exits with 1 if one is broken."""
    with reported():
        answer = Client.find(url, data_dir, config).get("/api/doctor")
    if as_json:
        render.print_json(answer)
    for check in () if as_json else answer["checks"]:
        print(f"{check['state']:5} {check['name']}: {render.safe(check['finding'])}")
        if check["fix"]:
            print(f"      {render.safe(check['fix'])}")
    sys.exit(any(check["state"] == "fail" for check in answer["checks"]))
