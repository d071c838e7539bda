"""`ps` and `show`."""

from typing import Annotated
from urllib.parse import quote

from typer import Argument, Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import Problem
from outrider_cli.options import AsJson, with_client

commands = Typer()
# Tempo leaves out an id's leading zeros, and some tracers make ids of 16 digits.
_SHORTEST_WHOLE_ID = 12
_SHORTEST_PREFIX = 6
TrajectoryId = Annotated[str, Argument(metavar="ID", help="The trace id, or its first 6 digits or more.")]


def full_id(client: Client, given: str) -> str:
    if len(given) < 32:
        matches = [one["id"] for one in client.get("/api/trajectories", id=given)["trajectories"]]
        if len(matches) > 1:
            raise Problem(f"{len(matches)} trajectories begin with {given}; give more digits")
        if not matches and len(given) < _SHORTEST_WHOLE_ID:
            if len(given) < _SHORTEST_PREFIX:
                raise Problem(f"no trajectory was found by {given}; give the first 6 digits of its id, or more")
            raise Problem(f"no trajectory's id begins with {given}; `outrider ps` lists them")
        given = matches[0] if matches else given
    return quote(given, safe="")


@commands.command()
@with_client
def ps(
    client: Client,
    status: Annotated[
        str | None, Option(metavar="WORDS", help="Only these, such as running or failed,stopped.")
    ] = None,
    grade: Annotated[str | None, Option(metavar="WORDS", help="Only these: light, middle, heavy or unknown.")] = None,
    search: Annotated[
        str | None, Option("--search", "-q", metavar="TEXT", help="Part of a name, agent, user or session.")
    ] = None,
    limit: Annotated[int, Option(metavar="N", min=1, max=10_000, help="The most rows to list.")] = 100,
    as_json: AsJson = False,
) -> None:
    """List trajectories, newest first."""
    answer = client.get("/api/trajectories", status=status, grade=grade, q=search, limit=limit)
    if as_json:
        render.print_json(answer)
    else:
        render.print_list(answer["trajectories"])


@commands.command()
@with_client
def show(client: Client, trajectory: TrajectoryId, as_json: AsJson = False) -> None:
    """Show one trajectory as a tree, with time, tokens and cost per call."""
    answer = client.get(f"/api/trajectories/{full_id(client, trajectory)}", content=as_json)
    if as_json:
        render.print_json(answer)
    else:
        render.print_tree(answer)
