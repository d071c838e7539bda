"""`stop`, `resume`, `block`, `unblock`, `holds` and `audit`."""

import re
import sys
from getpass import getpass
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import Problem
from outrider_cli.inspection import TrajectoryId, full_id
from outrider_cli.options import AsJson, Environment, Tenant, with_client

commands = Typer()

_UNITS = {"s": 1, "m": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_MEANINGS = {
    "success": "Every target accepted.",
    "unconfirmed": "Sent, but there was no answer within 3 s. It may have worked; trying again is safe.",
    "key_error": "The stop key is wrong, and nothing happened.",
    "no_target": "There is nothing to act on: it is unknown, has ended, or is not waiting.",
    "send_failed": "No SDK is connected there. A stop is stored all the same, for the gate and for later SDKs.",
    "error": "It failed.",
}


def _seconds(text: str) -> float:
    if not re.fullmatch(r"(\d+(\.\d+)?[smhdw])+", text):
        raise BadParameter("expected a duration such as 90s, 15m, 1h30m or 7d")
    return sum(float(number) * _UNITS[unit] for number, unit in re.findall(r"([\d.]+)(\w)", text))


Agent = Annotated[str | None, Option(metavar="NAME", help="The agent. Give this or --user.")]
User = Annotated[str | None, Option(metavar="ID", help="The user.")]
Reason = Annotated[str, Option(metavar="TEXT", help="For the audit log, and for the agent.")]
For = Annotated[float | None, Option("--for", parser=_seconds, metavar="DURATION", help="How long: 15m, 1h30m, 7d.")]


def _report(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        render.print_json(answer)
    else:
        apps = f" ({', '.join(answer['apps'])})" if answer["apps"] else ""
        print(render.safe(f"{answer['result']}{apps}: {answer.get('detail') or _MEANINGS[answer['result']]}"))
        for trajectory, result in answer.get("trajectories", {}).items():
            print(f"  {trajectory}  {result}")
    sys.exit(answer["result"] != "success")


@commands.command()
@with_client
def stop(
    client: Client,
    trajectory: Annotated[str | None, Argument(metavar="[ID]", help="The trace id, or its first digits.")] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Stop all the runs of this agent instead.")] = None,
    key: Annotated[
        str | None,
        Option(
            "--key", metavar="KEY", help="The stop key. Default: OUTRIDER_STOP_KEY, the data directory, or a prompt."
        ),
    ] = None,
    reason: Reason = "",
    environment: Environment = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Stop a running trajectory. It cannot be undone."""
    if bool(trajectory) == bool(agent):
        raise Problem("give either a trajectory's id or --agent")
    if trajectory and (environment, tenant) != (None, None):
        raise Problem("--environment and --tenant go with --agent")
    if key is None:
        key = client.secret("stop_key") or (getpass("Stop key: ") if sys.stdin.isatty() else None)
    if key is None:
        raise Problem("no stop key: set OUTRIDER_STOP_KEY, or give the sidecar's --data-dir")
    if trajectory:
        answer = client.post(f"/api/trajectories/{full_id(client, trajectory)}/stop", key=key, reason=reason)
    else:
        scope = {"environment": environment, "tenant": tenant}
        answer = client.post("/api/agents/stop", agent=agent, key=key, reason=reason, **scope)
    _report(answer, as_json)


@commands.command()
@with_client
def resume(
    client: Client,
    trajectory: TrajectoryId,
    note: Annotated[str, Option(metavar="TEXT", help="What the waiting agent is told.")] = "",
    as_json: AsJson = False,
) -> None:
    """Resume a trajectory that waits for a person."""
    answer = client.post(f"/api/trajectories/{full_id(client, trajectory)}/resume", note=note)
    _report(answer, as_json)


@commands.command(
    "unblock", help="Lift the holds of an agent or a user. With --for, keep automatic ones off that long."
)
@commands.command("block", help="Refuse the model calls of an agent or a user, until `unblock` or for a time.")
@with_client
def change_holds(
    client: Client,
    context: Context,
    agent: Agent = None,
    user: User = None,
    seconds: For = None,
    reason: Reason = "",
    environment: Environment = None,
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    lifts = context.info_name == "unblock"
    order = {"agent": agent, "user": user, "seconds": seconds, "environment": environment, "tenant": tenant}
    if bool(agent) == bool(user):
        raise Problem("give either --agent or --user")
    answer = client.post("/api/holds/lift" if lifts else "/api/holds", reason=reason, **order)
    if not as_json and answer["holds"]:
        print("Lifted:" if lifts else "In force:")
    _print_holds(answer, as_json)


@commands.command()
@with_client
def holds(client: Client, as_json: AsJson = False) -> None:
    """List the holds in force."""
    _print_holds(client.get("/api/holds"), as_json)


def _print_holds(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return render.print_json(answer)
    rows = [
        (
            f"agent {hold['agent']}" if "agent" in hold else f"user {hold['user']}",
            *("all" if hold[name] is None else hold[name] for name in ("environment", "tenant")),
            hold["source"],
            hold["until"] and render.to_the_second(hold["until"]),
            hold["reason"],
        )
        for hold in answer["holds"]
    ]
    return render.print_table(("WHO", "ENVIRONMENT", "TENANT", "SOURCE", "UNTIL", "REASON"), rows, "No holds.")


@commands.command()
@with_client
def audit(
    client: Client,
    limit: Annotated[int, Option(metavar="N", min=1, max=10_000, help="The most entries to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List the latest stops, blocks and resumes, refused ones too."""
    answer = client.get("/api/audit", limit=limit)
    if as_json:
        return render.print_json(answer)
    fields = ("action", "target", "result", "who", "reason")
    rows = [(render.to_the_second(entry["time"]), *(entry[name] for name in fields)) for entry in answer["entries"]]
    return render.print_table(["TIME", *map(str.upper, fields)], rows, "Nothing yet.")
