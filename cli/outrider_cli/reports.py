"""`cost` and `doctor`."""

import csv
import sys
from datetime import datetime
from typing import Annotated, Any

from typer import Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import reported
from outrider_cli.options import AsJson, Config, DataDir, Environment, Tenant, Url

commands = Typer()

Day = Annotated[datetime | None, Option(formats=["%Y-%m-%d"], metavar="YYYY-MM-DD", help="In UTC, and included.")]
_COUNTS = ("calls", "unpriced_calls", "input_tokens", "output_tokens")
_AMOUNTS = (*_COUNTS, "cost_usd", "assumed_usd")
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
    words = list(dict.fromkeys(word.strip() for word in ",".join(by or ["day"]).split(",")))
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
        header = [*map(str.upper, words), "CALLS", "UNPRICED", "TOKENS IN", "TOKENS OUT", "COST"]
        table = [[*(row[name] for name in groups), *_amounts(row)] for row in rows]
        total = {name: sum(row[name] or 0 for row in rows) for name in _AMOUNTS}
        if len(rows) > 1:
            priced = any(row["cost_usd"] is not None for row in rows)
            table.append(
                ["total", *" " * (len(groups) - 1), *_amounts(total if priced else total | {"cost_usd": None})]
            )
        render.print_table(header, table, "Nothing was spent.")
        if total["unpriced_calls"]:
            assumed = render.dollars(total["assumed_usd"])
            print(f"The cost leaves out the unpriced calls. Budgets count them as {assumed}.", file=sys.stderr)


def _amounts(row: dict[str, Any]) -> list[str]:
    return [*(f"{row[name]:,}" for name in _COUNTS), render.dollars(row["cost_usd"])]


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
