import subprocess

import httpx2
import pytest
from prometheus_client.openmetrics.parser import text_string_to_metric_families
from pytest import approx

from outrider_core.catalogue import CATALOGUE
from tests.control.operating import frozen
from tests.support.programs import eventually, need
from tests.support.samples import Samples
from tests.support.spans import CHAT_USD, agent, chat, request, run, tool


def test_a_new_series_is_shown_at_zero_once_to_each_scraper(sidecar):
    sidecar.scrape("one"), sidecar.scrape("two")
    sidecar.send(request(*run()))
    eventually(lambda: sidecar.metrics.cost == CHAT_USD)
    with frozen(sidecar), pytest.raises(httpx2.TimeoutException):  # a scrape that was given up does not count
        sidecar.client.get(f"{sidecar.url}/metrics", headers={"user-agent": "two"}, timeout=0.1)
    for scraper in ("one", "two"):
        first, second = sidecar.scrape(scraper), sidecar.scrape(scraper)
        assert [one.value for one in first.matching("agent_cost_usd_total")] == [0]
        assert (first.tokens, second.tokens, second.cost) == ((0, 0), (1000, 100), CHAT_USD)
    assert sidecar.kill().start().scrape("one").cost == CHAT_USD


def test_the_exposition_is_valid_and_has_exemplars(sidecar):
    root = agent('quote " slash \\ line \n é', at=(0, 1500))
    sidecar.send(request(root, chat(root, (900_000, 5)), tool(root)))
    eventually(lambda: sidecar.metrics.calls)
    text = sidecar.client.get(
        f"{sidecar.url}/metrics", headers={"accept": "application/openmetrics-text; version=1.0.0"}
    ).text
    families = list(text_string_to_metric_families(text))
    assert {name.removesuffix("_total") for name in CATALOGUE} <= {family.name for family in families}
    with_exemplars = {(one.name, one.labels.get("le")): one.exemplar for one in Samples(families).all if one.exemplar}
    assert with_exemplars.keys() >= {
        ("agent_cost_usd_total", None),
        ("agent_tokens_consumed_bucket", "1000000.0"),
        ("agent_response_latency_seconds_bucket", "1800.0"),
    }
    assert {one.labels["trace_id"] for one in with_exemplars.values()} == {root.trace_id.hex()}
    plain = sidecar.client.get(f"{sidecar.url}/metrics").text
    checked = subprocess.run([need("promtool"), "check", "metrics"], input=plain, text=True, capture_output=True)
    assert checked.returncode == 0, checked.stderr


def test_each_prometheus_gets_a_format_that_it_asked_for_and_that_has_exemplars(sidecar):
    one, text = "application/openmetrics-text;version=1.0.0", "text/plain;version=0.0.4;q=0.3,*/*;q=0.1"
    protobuf = "application/vnd.google.protobuf;proto=io.prometheus.client.MetricFamily;encoding=delimited"
    third = f"{one};escaping=allow-utf-8;q=0.6,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,{text}"
    for accept in (f"{one},{text}", third, f"{protobuf},{third}", f"{one.replace('1.0', '2.0')},{third}"):
        reply = sidecar.client.get(f"{sidecar.url}/metrics", headers={"accept": accept})
        assert reply.headers["content-type"].startswith("application/openmetrics-text; version=1.0.0"), accept
        assert list(text_string_to_metric_families(reply.text))


def test_endless_label_values_fold_with_totals_kept(rig):
    root = agent(attrs={"user.id": "u-secret", "session.id": "s-secret"})
    rig.send(request(root, *(chat(root, model=f"typo-{number}") for number in range(3000)))).wait().restart()
    by_model = rig.send(request(chat(root, model="one more"))).wait().metrics.by("agent_llm_calls_total", "model")
    assert (len(by_model), by_model["other"], rig.metrics.tokens) == (1001, 2001, (3_001_000, 300_100))
    assert "secret" not in repr(rig.metrics.all)


def test_endless_label_sets_fold_but_a_budgeted_agent_keeps_its_name(rig):
    rig.counters.never_folded = {"budgeted"}
    for number in range(1100):
        root = agent(f"agent-{number}")
        rig.send(request(root, chat(root), *(tool(root, f"tool-{its}") for its in range(12))))
    root = agent("budgeted")
    metrics = rig.wait(6).send(request(root, chat(root), tool(root))).wait(6).metrics
    assert len(metrics.matching("agent_tool_calls_total")) <= 10_005
    assert (metrics.total("agent_tool_calls_total"), metrics.cost) == (1100 * 12 + 1, approx(1101 * CHAT_USD))
    assert metrics.total("agent_cost_usd_total", agent_id="budgeted") == CHAT_USD
    assert metrics.total("agent_tool_calls_total", agent_id="budgeted") == 1


def test_the_gauges_follow_a_run_that_loops(sidecar):
    root = agent()
    sidecar.send(request(*(tool(root, arguments="same", attrs={"gen_ai.agent.name": "support"}) for _ in range(5))))
    eventually(lambda: sidecar.metrics.by("agent_trajectories_looping", "agent_id") == {"support": 1})
    assert sidecar.metrics.by("agent_trajectories_active", "grade") == {"unknown": 1}
    sidecar.send(request(root)).when(root.trace_id, "completed")
    assert (
        sidecar.metrics.total("agent_trajectories_looping") == sidecar.metrics.total("agent_trajectories_active") == 0
    )
