"""The first page's own agent and budget, against a real sidecar."""

import subprocess
import sys

import yaml

from tests.docs.test_pages import ROOT, samples
from tests.sdk.waiting import BE_PATIENT
from tests.support.programs import eventually
from tests.support.sidecar import clean_environment


def test_the_budget_stops_the_agent(new_sidecar):
    [agent], [config] = (samples(ROOT / "docs/start.md", language) for language in ("python", "yaml"))
    sidecar = new_sidecar(**yaml.safe_load(config)).start()
    env = clean_environment(OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{sidecar.grpc}", OUTRIDER_CONTROL=sidecar.control)
    said = subprocess.run(
        [sys.executable, "-c", BE_PATIENT + agent], env=env, capture_output=True, text=True, timeout=120
    ).stdout
    assert said.startswith("stopped: support-bot is at $0.0132 of its budget")
    [run] = eventually(lambda: sidecar.listed(status="stopped"), 30)
    assert (run["agent_id"], run["user_id"]) == ("support-bot", "u-7")
