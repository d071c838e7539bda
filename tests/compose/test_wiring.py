"""The stack's own files in the real programs, without Docker: only addresses, paths and the scrape interval change."""

import json
import re

import httpx2

from tests.compose.stack import COMPOSE, SECRETS
from tests.outcomes.rig import EVALUATION, evaluation, log_event, logs, scores
from tests.support.programs import eventually, free_port, need, running
from tests.support.prometheus import alertmanager, prometheus_from
from tests.support.sidecar import PROTOBUF, clean_environment, outrider
from tests.support.spans import request, run
from tests.support.tempo import tempo


def moved(file, directory, replacements):
    text = (COMPOSE / file).read_text()
    for old, new in replacements.items():
        assert old in text
        text = text.replace(old, str(new))
    assert not re.search(r"0\.0\.0\.0|\b(?!localhost)[a-z]+:\d{4}\b", text), "an address is left that is not loopback"
    (directory / file).parent.mkdir(exist_ok=True)
    (directory / file).write_text(text)
    return directory / file


def start_collector(cleanup, directory, sidecar):
    """Returns a function that sends it a request."""
    grpc, http = (f"127.0.0.1:{free_port()}" for _ in range(2))
    config = moved(
        "collector.yml", directory, {"0.0.0.0:4317": grpc, "0.0.0.0:4318": http, "outrider:4317": sidecar.grpc}
    )
    command = [need("otelcol"), f"--config={config}"]
    cleanup.enter_context(running(command, directory / "collector.log", env=clean_environment(**SECRETS)))
    return lambda body, signal="traces": eventually(
        lambda: httpx2.post(f"http://{http}/v1/{signal}", content=body, headers=PROTOBUF).is_success
    )


def test_a_span_reaches_tempo_through_the_collector_and_outrider(tmp_path, cleanup, new_sidecar):
    peer = cleanup.enter_context(tempo(tmp_path))
    send = start_collector(cleanup, tmp_path, new_sidecar(env=SECRETS, forward=peer.forward).start())
    spans = run()
    send(request(*spans))
    expected = sorted([*(one.name for one in spans), "outrider.summary"])
    eventually(lambda: sorted(one["name"] for one in peer.trace(spans[0].trace_id)) == expected)


def test_a_log_event_reaches_the_outcome_log_through_the_collector(tmp_path, cleanup, new_sidecar):
    sidecar, spans = new_sidecar(env=SECRETS).start(), run()
    send = start_collector(cleanup, tmp_path, sidecar)
    send(logs(log_event(EVALUATION, spans[0], attrs=evaluation()), log_event("checkout", spans[0])), "logs")
    send(request(*spans))
    eventually(lambda: [scores(one) for one in sidecar.get("/api/outcomes").json()["outcomes"]] == [{"relevance": 0.2}])


def test_overspending_reaches_the_webhook_through_the_whole_chain(tmp_path, cleanup, new_sidecar, new_sink):
    # The webhook is a recorder: what the sidecar does with a stop alert is tested with the sidecar.
    sidecar, webhook = new_sidecar(env=SECRETS).start(), new_sink("http").start()
    (tmp_path / "token").write_text(SECRETS["OUTRIDER_WEBHOOK_TOKEN"])
    addresses = {"http://outrider:4380": webhook.url, "tempo:4317": "127.0.0.1:1"}
    config = moved(
        "config/outrider.yml",
        tmp_path,
        addresses | {"# budgets:\n#   - usd_per_hour: 5": "budgets: [{usd_per_hour: 0}]"},
    )
    hurry = {"OUTRIDER_ALERTS__STOP_INTERVAL": "1s", "OUTRIDER_ALERTS__WEBHOOK_TOKEN_FILE": str(tmp_path / "token")}
    assert outrider("generate", "--config", config, "--out", tmp_path / "generated", env=hurry).returncode == 0

    router = cleanup.enter_context(alertmanager(tmp_path, tmp_path / "generated/alertmanager/outrider.yml"))
    places = {"outrider:4380": sidecar.web, "alertmanager:9093": router.address, "/etc/outrider": tmp_path, "15s": "1s"}
    peer = cleanup.enter_context(prometheus_from(tmp_path, moved("prometheus.yml", tmp_path, places)))
    eventually(lambda: peer.query('up{job="outrider"} == 1'))
    start_collector(cleanup, tmp_path, sidecar)(
        request(*run('a"$&|b'), resource={"deployment.environment.name": "prod"})
    )

    [call] = eventually(lambda: webhook.accepted, timeout=90)
    [alert] = json.loads(call.body)["alerts"]
    assert call.headers["authorization"] == f"Bearer {SECRETS['OUTRIDER_WEBHOOK_TOKEN']}"
    assert alert["labels"] == {
        "alertname": "AgentOverHourlyBudgetStop",
        "outrider_action": "stop",
        "severity": "critical",
        "agent_id": 'a"$&|b',
        "environment": "prod",
    }
    assert alert["annotations"]["trajectories_url"] == "http://localhost:4380/trajectories?q=a%22%24%26%7Cb"
