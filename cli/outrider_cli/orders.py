"""`stop`, `resume`, `block`, `unblock`, `holds` and `audit`."""

import re
import sys
from getpass import getpass
from typing import Annotated, Any

from typer import Argument, BadParameter, Context, Option, Typer

from outrider_cli import render
from outrider_cli.client import Client
from outrider_cli.errors import Problem, reported
from outrider_cli.inspection import TrajectoryId, full_id
from outrider_cli.options import AsJson, Config, DataDir, Environment, Tenant, Url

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


Agent = Annotated[str | None, Option(metavar="NAME")]
User = Annotated[str | None, Option(metavar="ID")]
Reason = Annotated[str, Option(help="For the audit log, and for the agent.")]
For = Annotated[float | None, Option("--for", parser=_seconds, metavar="DURATION", help="Such as 15m, 1h or 7d.")]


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
def stop(
    trajectory: Annotated[str | None, Argument(metavar="[ID]", help="The trace id, or its first digits.")] = None,
    agent: Annotated[str | None, Option(metavar="NAME", help="Stop all the runs of this agent instead.")] = None,
    key: Annotated[str | None, Option(help="Default: OUTRIDER_STOP_KEY, the data directory, or a prompt.")] = None,
    reason: Reason = "",
    environment: Environment = None,
    tenant: Tenant = None,
    url: Url = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Stop a running trajectory. It cannot be undone."""
    with reported():
        if bool(trajectory) == bool(agent):
            raise Problem("give either a trajectory's id or --agent")
        if trajectory and (environment, tenant) != (None, None):
            raise Problem("--environment and --tenant go with --agent")
        client = Client.find(url, data_dir, config)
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
def resume(
    trajectory: TrajectoryId,
    note: Annotated[str, Option(help="What the waiting agent is told.")] = "",
    url: Url = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """Resume a trajectory that waits for a person."""
    with reported():
        client = Client.find(url, data_dir, config)
        answer = client.post(f"/api/trajectories/{full_id(client, trajectory)}/resume", note=note)
    _report(answer, as_json)


@commands.command(
    "unblock", help="Lift the holds of an agent or a user. With --for, keep automatic ones off that long."
)
@commands.command("block", help="Refuse the model calls of an agent or a user, until `unblock` or for a time.")
def change_holds(
    context: Context,
    agent: Agent = None,
    user: User = None,
    seconds: For = None,
    reason: Reason = "",
    environment: Environment = None,
    tenant: Tenant = None,
    url: Url = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    lifts = context.info_name == "unblock"
    order = {"agent": agent, "user": user, "seconds": seconds, "environment": environment, "tenant": tenant}
    with reported():
        if bool(agent) == bool(user):
            raise Problem("give either --agent or --user")
        answer = Client.find(url, data_dir, config).post("/api/holds" + "/lift" * lifts, reason=reason, **order)
    if not as_json and answer["holds"]:
        print("Lifted:" if lifts else "In force:")
    _print_holds(answer, as_json)


@commands.command()
def holds(url: Url = None, data_dir: DataDir = None, config: Config = None, as_json: AsJson = False) -> None:
    """List the holds in force."""
    with reported():
        _print_holds(Client.find(url, data_dir, config).get("/api/holds"), as_json)


def _print_holds(answer: dict[str, Any], as_json: bool) -> None:
    if as_json:
        return render.print_json(answer)
    rows = [
        (
            f"agent {hold['agent']}" if "agent" in hold else f"user {hold['user']}",
            *("all" if hold[name] is None else hold[name] for name in ("environment", "tenant")),
            hold["source"],
            hold["until"] and hold["until"][:19] + "Z",
            hold["reason"],
        )
        for hold in answer["holds"]
    ]
    return render.print_table(("WHO", "ENVIRONMENT", "TENANT", "SOURCE", "UNTIL", "REASON"), rows, "No holds.")


@commands.command()
def audit(
    limit: Annotated[int, Option(min=1, max=10_000)] = 50,
    url: Url = None,
    data_dir: DataDir = None,
    config: Config = None,
    as_json: AsJson = False,
) -> None:
    """List the latest stops, blocks and resumes, refused ones too."""
    with reported():
        answer = Client.find(url, data_dir, config).get("/api/audit", limit=limit)
    if as_json:
        return render.print_json(answer)
    fields = ("action", "target", "result", "who", "reason")
    rows = [(entry["time"][:19] + "Z", *(entry[name] for name in fields)) for entry in answer["entries"]]
    return render.print_table(["TIME", *map(str.upper, fields)], rows, "Nothing yet.")
