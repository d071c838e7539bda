"""Runs the sample agents, as a program of their own, against this sidecar."""

import asyncio
import os
import shlex
import sys

from outrider_access.guard import Role
from outrider_cli.credentials import TLS_VARIABLES
from outrider_cli.sidecar import Sidecar


async def run_sample_agents(sidecar: Sidecar) -> None:
    settings = sidecar.settings
    # The user's own OpenTelemetry settings would send the samples elsewhere.
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("OTEL_", "OUTRIDER_"))}
    environment |= {name: os.environ[name] for name in TLS_VARIABLES if name in os.environ}
    environment |= {
        "OTEL_RESOURCE_ATTRIBUTES": "deployment.environment.name=demo",
        "OTEL_EXPORTER_OTLP_ENDPOINT": settings.local_url(settings.otlp_grpc),
        "OUTRIDER_CONTROL": settings.local_url(settings.control),
        "OUTRIDER_INGEST_TOKEN": sidecar.guard.secrets["ingest_token"],
    }
    # It ends when its input does, so it cannot outlive a sidecar that is killed.
    agents = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "outrider_demo", env=environment, stdin=asyncio.subprocess.PIPE, start_new_session=True
    )
    web = settings.local_url(settings.web)
    command = shlex.join([sys.argv[0], "ps", "--url", web, "--data-dir", str(settings.data_dir)])
    pages = str(settings.public_url or web).rstrip("/")
    # A key that the user chose stays out of the terminal.
    key = "the value of OUTRIDER_STOP_KEY" if settings.stop_key else sidecar.guard.secrets["stop_key"]
    print(
        f"\nSample agents are at work. This link signs you in to watch them:\n\n"
        f"  {pages}/sign-in?ticket={sidecar.guard.passes.issue(Role.OPERATOR)}\n\n"
        f"The key that stops a run: {key}\n\n"
        f"In another terminal:\n\n  {command}\n  curl -s {web}/metrics | grep cost\n",
        flush=True,
    )
    try:
        await agents.wait()
    finally:
        if agents.returncode is None:
            agents.kill()
