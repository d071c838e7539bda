"""`outcomes`."""

import sys
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

from typer import Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import Problem
from outrider_cli.options import AsJson, Environment, Since, Tenant, Until, with_client

commands = Typer()

_SHOWN = 20
_EXCERPT = 40
# On SQLite, erasing rewrites the whole file.
_ERASE_SECONDS = 3_600


class Export(StrEnum):
    JSONL = "jsonl"
    CHAT = "chat"
    CSV = "csv"


@commands.command()
@with_client
def outcomes(
    client: Client,
    max_score: Annotated[
        float | None, Option(metavar="SCORE", help="Only those whose lowest score is at most this.")
    ] = None,
    min_score: Annotated[
        float | None, Option(metavar="SCORE", help="Only those whose lowest score is at least this.")
    ] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Only this agent.")] = None,
    user: Annotated[str | None, Option(metavar="ID", help="Only this user.")] = None,
    session: Annotated[str | None, Option(metavar="ID", help="Only this session.")] = None,
    search: Annotated[str | None, Option(metavar="TEXT", help="Part of the request or the response.")] = None,
    since: Since = None,
    until: Until = None,
    environment: Environment = None,
    tenant: Tenant = None,
    newest: Annotated[bool, Option("--newest", help="Newest first, unscored ones too.")] = False,
    limit: Annotated[
        int | None,
        Option(metavar="N", min=1, max=10_000, help=f"The most records. Default: {_SHOWN}, or all in an export."),
    ] = None,
    export: Annotated[Export | None, Option(help="Print whole records; `chat` is JSONL for fine-tuning.")] = None,
    erase_user: Annotated[
        list[str] | None, Option(metavar="ID", help="Remove this user's content from the store. May be repeated.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List the weakest outcomes, export them, or erase a user's content."""
    scope = {"environment": environment, "tenant": tenant}
    wanted = {
        "max_score": max_score,
        "min_score": min_score,
        "agent_id": agent,
        "user_id": user,
        "session_id": session,
        "q": search,
        "since": since and since.isoformat(),
        "until": until and (until + timedelta(days=1, microseconds=-1)).isoformat(),
        "limit": limit,
    }
    if erase_user:
        if export or any(value is not None for value in wanted.values()):
            raise Problem("--erase-user erases all of a user's content: only --environment and --tenant narrow it")
        answer = client.post("/api/outcomes/erase", _ERASE_SECONDS, user_ids=erase_user, **scope)
        if as_json:
            render.print_json(answer)
        else:
            print(f"Erased the content of {answer['trajectories']:,} trajectories.")
    elif export:
        client.copy(
            "/api/outcomes", sys.stdout.buffer, **wanted, **scope, format=export, order="newest" if newest else None
        )
    else:
        wanted["limit"] = _SHOWN if limit is None else limit
        answer = client.get("/api/outcomes", **wanted, **scope, order="newest" if newest else "weakest")
        if as_json:
            render.print_json(answer)
        else:
            _print(answer["outcomes"], client.base, newest)


def _print(records: list[render.Json], base: str, with_unscored: bool) -> None:
    rows = [
        (
            None if one["score"] is None else f"{one['score']:.2f}",
            _weakest(one),
            one["agent_id"],
            render.to_the_second(one["ended_at"]),
            _excerpt(one["request"]),
            _excerpt(one["response"]),
            f"{base}/trajectories/{one['trajectory_id']}" if one["has_replay"] else one["trajectory_id"],
        )
        for one in records
    ]
    none = "No outcomes." if with_unscored else "No scored outcomes. --newest also lists the unscored."
    render.print_table(("SCORE", "BY", "AGENT", "ENDED", "REQUEST", "RESPONSE", "REPLAY"), rows, none)


def _weakest(record: render.Json) -> str | None:
    named = [(one["score"], one["signal"] or "feedback") for one in record["feedback"]]
    named += [(one["score"], one["name"]) for one in record["scores"]]
    return next((name for score, name in named if score is not None and score == record["score"] < 1), None)


def _excerpt(text: str | None) -> str:
    line = " ".join((text or "")[: 10 * _EXCERPT].split())
    return line if len(line) <= _EXCERPT else line[: _EXCERPT - 1] + "…"
