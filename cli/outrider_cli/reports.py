"""`cost` and `doctor`."""

import csv
import sys
from typing import Annotated, Any

from typer import Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.options import AsJson, Environment, Since, Tenant, Until, with_client
from outrider_core.spreadsheets import as_cell

commands = Typer()

_COUNTS = ("calls", "unpriced_calls", "input_tokens", "output_tokens")
_AMOUNTS = (*_COUNTS, "cost_usd", "assumed_usd")
_NAMES = {"agent": "agent_id", "user": "user_id"}


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:.12f}".rstrip("0").rstrip(".")
    return as_cell(value) if isinstance(value, str) else value


@commands.command()
@with_client
def cost(
    client: Client,
    by: Annotated[
        list[str] | None,
        Option(metavar="WORDS", help="Group by any of day, agent, model, user, environment, tenant. Default: day."),
    ] = None,
    since: Since = None,
    until: Until = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent.")] = None,
    environment: Environment = None,
    tenant: Tenant = None,
    as_csv: Annotated[bool, Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Report what was spent. The ledger goes back 400 days."""
    words = list(dict.fromkeys(word.strip() for word in ",".join(by or ["day"]).split(",")))
    days = {"since": since and since.date(), "until": until and until.date()}
    answer = client.get("/api/cost", by=",".join(words), agent_id=agent, environment=environment, tenant=tenant, **days)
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
@with_client
def doctor(client: Client, as_json: AsJson = False) -> None:
    """Check each link of the set-up, and say how to fix it. Exits with 1 if one is broken."""
    answer = client.get("/api/doctor")
    if as_json:
        render.print_json(answer)
    else:
        for check in answer["checks"]:
            print(f"{check['state']:5} {check['name']}: {render.safe(check['finding'])}")
            if check["fix"]:
                print(f"      {render.safe(check['fix'])}")
    sys.exit(any(check["state"] == "fail" for check in answer["checks"]))
