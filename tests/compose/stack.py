"""The compose files, as Docker Compose reads them."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import need
from tests.support.sidecar import clean_environment

COMPOSE = Path(__file__).parents[2] / "compose"
SECRETS = {
    name: f"{name.lower()}-value"
    for name in (
        "GRAFANA_ADMIN_PASSWORD",
        "OUTRIDER_STOP_KEY",
        *(f"OUTRIDER_{role}_TOKEN" for role in ("INGEST", "WEBHOOK", "VIEWER", "OPERATOR")),
    )
}


def compose_config(file, variables):
    docker = shutil.which("docker")
    has_plugin = docker and subprocess.run([docker, "compose", "version"], capture_output=True).returncode == 0
    program = [docker, "compose"] if has_plugin else [need("docker-compose")]
    command = [*program, "--env-file", "/dev/null", "--file", COMPOSE / file, "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True, env=clean_environment(**variables))


def services(file, variables):
    done = compose_config(file, variables)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)["services"]
