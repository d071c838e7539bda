"""Runs the sample agents as a user would, and reads what the sidecar made of them."""

import subprocess
import sys
from contextlib import contextmanager

from tests.sdk.waiting import BE_PATIENT
from tests.support.programs import eventually
from tests.support.sidecar import clean_environment


@contextmanager
def demo_program(sidecar, *arguments, without=()):
    """`without` names the modules that seem not to be installed."""
    program = f"import sys; sys.modules.update(dict.fromkeys({list(without)})); import outrider_demo.__main__"
    environment = clean_environment(
        OTEL_EXPORTER_OTLP_ENDPOINT=f"http://{sidecar.grpc}",
        OUTRIDER_CONTROL=sidecar.control,
        OUTRIDER_INGEST_TOKEN=sidecar.secret("ingest_token"),
    )
    command = [sys.executable, "-c", BE_PATIENT + program, "--speed", "10", *arguments]
    with subprocess.Popen(
        command, env=environment, text=True, stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as process:
        try:
            yield process
        finally:
            process.kill()


class Run:
    def __init__(self, sidecar, process):
        self._sidecar = sidecar
        self._process = process
        self.id = process.stdout.readline().strip()

    def when(self, status):
        self.shown = self._sidecar.when(bytes.fromhex(self.id), status, timeout=60)
        return self

    def until(self, check):
        return eventually(lambda: check(self.when("running")), timeout=60)

    def ended(self, status="completed"):
        assert self._process.wait(90) == 0
        return self.when(status)

    def order(self, command, *options):
        result = self._sidecar.cli(command, self.id, *options)
        # On a busy machine the order may arrive, and its confirmation come too late.
        assert result.stdout.startswith(("success", "unconfirmed")), result
        return self

    def steps(self, kind, name=None):
        steps = [step for card in self.shown["transactions"] for step in card["steps"]]
        chosen = [step for step in steps if step["kind"] == kind and name in (None, step["name"])]
        return sorted(chosen, key=lambda step: step["started_at"])

    def visited(self, *names):
        return [node["name"] for node in self.steps("node") if node["name"] in names]

    @property
    def answer(self):
        return self.shown["transactions"][0]["output"]

    @property
    def counts(self):
        """Model calls and tool calls, of which all that can be priced are."""
        assert self.shown["unpriced_calls"] == 0 and self.shown["cost_usd"] > 0
        return self.shown["llm_calls"], self.shown["tool_calls"]
