import subprocess
import sys

import pytest

from outrider_demo.scenarios import SCENARIOS
from tests.support.programs import eventually
from tests.support.sidecar import clean_environment


def test_the_demo_has_agents_at_work(new_sidecar):
    demo = new_sidecar(command="demo").start()
    agents = {*SCENARIOS, "order-expert"}
    eventually(lambda: agents <= demo.metrics.by("agent_cost_usd_total", "agent_id").keys(), timeout=90)
    assert {run["name"] for run in demo.listed()} == set(SCENARIOS)
    assert {run["service"] for run in demo.listed()} == {"outrider-demo"}
    eventually(lambda: [run["llm_calls"] > 0 for run in demo.listed(status="running", q="stock-checker")] == [True])
    eventually(lambda: len(demo.listed(q="sales-reporter")) > 1, timeout=90)
    assert demo.metrics.unpriced == {}
    assert "Traceback" not in demo.terminate().log.read_text()


@pytest.mark.parametrize(
    ("arguments", "complaint"), [(["--once", "nobody"], "returns-desk"), (["--speed", "0"], "positive_number")]
)
def test_a_wrong_option_is_refused(arguments, complaint):
    command = [sys.executable, "-m", "outrider_demo", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, input="", env=clean_environment())
    assert result.returncode == 2 and complaint in result.stderr
