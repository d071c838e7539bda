"""Every panel's queries, against a real Prometheus that scraped known traffic on two replicas."""

import calendar
import queue
import re
import time
from contextlib import ExitStack
from datetime import UTC, datetime

import grpc
import pytest
from prometheus_client import CollectorRegistry, Gauge, start_http_server
from pytest import approx

from outrider._internal.protocol.control_pb2 import FromSdk
from outrider_core import catalogue
from tests.dashboards.grafana import DASHBOARDS, ODD, interpolate, legend, panels
from tests.outcomes.rig import evaluated, evaluation
from tests.support.programs import eventually, free_port, need
from tests.support.prometheus import prometheus
from tests.support.sidecar import Sidecar
from tests.support.spans import CHAT_USD, agent, attributes, chat, request, span, tool

pytestmark = pytest.mark.xdist_group("promql")

# increase() extrapolates by up to 1.1 of the intervals between a series' scrapes.
SCRAPES, TOLERANCE = 22, 0.06
LATEST_SERIES = ("agent_trajectories_total", "agent_feedback_total", "agent_outcome_score_count")
SAVED_USD = 800 * 0.075e-6  # gpt-4o-mini halves the price of cached input
SHOP_USD, ODD_USD = 3 * CHAT_USD - SAVED_USD, 2 * CHAT_USD
ALL_USD = SHOP_USD + ODD_USD


def hold_open(sidecar, trace_id, stack):
    """As an SDK would. A run without its root would otherwise end after half a minute."""
    outbox, channel = queue.Queue(), stack.enter_context(grpc.insecure_channel(sidecar.control))
    outbox.put(FromSdk(hello={"service": "shop"}, joined=[trace_id]))
    connect = channel.stream_stream("/outrider.control.v1.Control/Connect", FromSdk.SerializeToString)
    stream = connect(iter(outbox.get, None))
    stack.callback(stream.cancel)
    stack.callback(outbox.put, None)
    next(stream)


def send_traffic(first, second, stack):
    def shop(version):
        return {"deployment.environment.name": "prod", "service.version": version}

    session = {"session.id": "s-1"}
    good, partial = agent("shop", attrs=session, at=(0, 2)), agent("shop", attrs=session, at=(0, 4))
    good.attributes.extend(attributes({"outrider.input": "Hello", "outrider.output": "I cannot help with that."}))
    evaluated(good, evaluation("relevance", 0.75))
    for feedback in ({"score": 1}, {"score": 0.5}, {"signal": "retried"}):
        first.client.post(f"{first.url}/api/feedback", json={"session_id": "s-1"} | feedback).raise_for_status()
    cached = {"gen_ai.usage.cache_read.input_tokens": 800}
    first.send(
        request(chat(good, at=(0, 1)), tool(good), good, resource=shop("1")),
        request(chat(partial, attrs=cached, at=(0, 1)), tool(partial, error="no"), partial, resource=shop("1")),
    )
    failed, unfinished = agent("shop", at=(0, 8), error="no"), agent("shop", span("has not ended"), at=(0, 8))
    hold_open(second, unfinished.trace_id, stack)
    calls = [chat(failed, model="homemade", at=(0, 1)), chat(failed, None, model="homemade", at=(2, 3), error="no")]
    second.send(
        request(*calls, failed, resource=shop("2")),
        request(chat(unfinished, at=(0, 1)), unfinished, resource=shop("2")),
    )
    looping = agent(ODD, at=(0, 18))
    loop = [tool(looping, "fetch", "{}") for _ in range(5)]
    second.send(request(chat(looping, (2000, 200), at=(0, 1)), *loop, looping), tenant="acme")


SHOP = {"environment": "prod", "tenant": "", "agent_id": "shop"}
HOURLY = SHOP | {"limit": "usd_per_hour", "action": "stop"}
TRACES = {"signal": "traces"}
# What takes faults and stops to bring about comes from two stand-ins, each of which reports all this.
STAGED = {
    catalogue.STOPS: (SHOP | {"action": "budget", "result": "success"}, 3),
    catalogue.STOPS_OUTLIVED: (SHOP, 2),
    catalogue.LOOPING: (SHOP, 3),
    catalogue.MISSED_VERDICTS: ({}, 300),
    catalogue.HOLDS: (SHOP | {"action": "alert"}, 1),
    catalogue.BUDGET_LIMIT: (HOURLY, 5),
    catalogue.BUDGET_SPENT: (HOURLY, 4),
    catalogue.BUDGET_BREACHES: (HOURLY, 7),
    catalogue.BUILD: ({"version": "staged"}, 1),
    catalogue.RECEIVED: (TRACES | {"transport": "grpc"}, 30),
    catalogue.REJECTED: (TRACES | {"reason": "invalid"}, 60),
    catalogue.REFUSED: ({"reason": "busy"}, 90),
    catalogue.FORWARDED: (TRACES, 120),
    catalogue.FORWARD_FAILURES: (TRACES, 150),
    catalogue.FORWARD_REFUSED: (TRACES, 180),
    catalogue.FORWARD_DROPPED: (TRACES, 210),
    catalogue.ALERTS_RECEIVED: ({"result": "stopped"}, 240),
    catalogue.JOURNAL_DAMAGED: ({}, 60),
    catalogue.FAULTS: ({}, 120),
    catalogue.STORE_FAILURES: ({}, 120),
    catalogue.FOLDED: ({}, 180),
    catalogue.SAMPLED_TRAJECTORIES: ({"decision": "kept", "reason": "failed"}, 30),
    catalogue.SAMPLED_SPANS: ({"decision": "kept", "reason": "rest"}, 60),
    catalogue.SAMPLED_BYTES: ({"decision": "dropped", "reason": "rest"}, 90),
    catalogue.SPOOL_TRACES: ({}, 29),
    catalogue.SPOOL_LOST: ({}, 180),
    catalogue.SPOOL_BYTES: ({}, 20),
    catalogue.SPOOL_LIMIT: ({}, 200),
    catalogue.JUDGE_CALLS: ({"result": "scored"}, 90),
    catalogue.JUDGE_BACKLOG: ({}, 31),
    catalogue.JUDGE_SPENT: ({}, 0.5),
    catalogue.JUDGE_LIMIT: ({}, 2),
    catalogue.OUTCOME_BYTES: ({}, 10**6),
    catalogue.JOURNAL_BYTES: ({}, 25),
    catalogue.JOURNAL_LIMIT: ({}, 100),
    catalogue.ASSEMBLY_LAG: ({}, 11),
    catalogue.STORE_BYTES: ({}, 13),
    catalogue.FORWARD_LAG: (TRACES, 17),
    catalogue.FORWARD_BACKLOG: (TRACES, 19),
    catalogue.SDK_STREAMS: ({"can_cut": "true"}, 23),
}


def stand_ins(stack):
    """Their addresses, and each series with the value that it is to get. All begin at 0."""
    registry, ports, series = CollectorRegistry(), [free_port(), free_port()], []
    for metric, (labels, value) in STAGED.items():
        family = Gauge(metric.name, metric.help, metric.labels, registry=registry)
        series.append((family.labels(**labels) if labels else family, value))
    for port in ports:
        server, _ = start_http_server(port, "127.0.0.1", registry)
        stack.callback(server.server_close)
        stack.callback(server.shutdown)
    return [f"127.0.0.1:{port}" for port in ports], series


class Scene:
    def __init__(self, peer, real, staged):
        self.peer, self.real, self.staged = peer, real, staged
        eventually(self._settle, timeout=90, every=0.5)

    def _settle(self):
        """Looks for a moment at which every target had just answered, and every series is old enough."""
        self.time = time.time() - 1
        scrapes = (f"min(count_over_time({name}[1h])) >= {SCRAPES}" for name in LATEST_SERIES)
        if not self.peer.query(" and ".join(["min(up) == 1", *scrapes]), time=self.time):
            return False
        eventually(lambda: self.peer.query(f"min(timestamp(up)) > {self.time}"))  # no earlier scrape is under way
        return self.peer.query("min(up) == 1", time=self.time)

    def expand(self, text, dashboard, **chosen):
        return interpolate(text, dashboard, **{"__rate_interval": "1h", "__range": "1h"} | chosen)

    def ask(self, expression, dashboard, **chosen):
        return self.peer.query(self.expand(expression, dashboard, **chosen), time=self.time)

    def shown(self, dashboard, title, **chosen):
        """By legend. A replica goes by a letter."""
        letters = dict(zip((*self.staged, *self.real), "ABCD", strict=True))
        found = [
            (legend(target["legendFormat"], labels | {"instance": letters.get(labels.get("instance"), "")}), value)
            for target in panels(dashboard)[title]["targets"]
            for labels, value in self.ask(target["expr"], dashboard, **chosen)
        ]
        assert len(dict(found)) == len(found), "two series share a legend"
        return dict(found)


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    need("prometheus")
    with ExitStack() as stack:
        sidecars = [Sidecar(tmp_path_factory.mktemp("sidecar")) for _ in range(2)]
        for sidecar in sidecars:
            stack.callback(sidecar.kill)
            sidecar.start()
        real, (staged, series) = [sidecar.web for sidecar in sidecars], stand_ins(stack)
        peer = stack.enter_context(prometheus(tmp_path_factory.mktemp("prometheus"), real + staged))
        for one, value in series:
            one.set(value)
        send_traffic(*sidecars, stack)
        eventually(lambda: peer.query("sum(agent_trajectories_total) == 4 and sum(agent_invocations_total) == 5"))
        eventually(lambda: peer.query("sum(agent_feedback_total) == 3"))
        yield Scene(peer, real, staged)


def a_minute(counts):
    """Counts within the hour that each query looks at."""
    return {name: count / 60 for name, count in counts.items()}


def on_both(value, suffix=""):
    return {f"{letter} {suffix}".strip(): value for letter in "AB"}


SHOP_TOKENS = {"gpt-4o-mini input": 3000, "gpt-4o-mini output": 300, "homemade input": 1000, "homemade output": 100}
RULED = {"answered": 1, "no_loop": 1, "no_secret": 1, "no_refusal": 0}
SCORED = {f"shop: {name} (rules)": score for name, score in RULED.items()} | {"shop: relevance (test)": 0.75}
EXPECTED = {
    "overview": {
        "Sessions": 3,
        "Error rate": 1 / 5,
        "Mean latency": 8,
        "Cost": ALL_USD,
        "Light": 1,
        "Middle": 0,
        "Heavy": 0,
        "Unknown": 0,
        "Invocations by agent": a_minute({"shop": 4, ODD: 1}),
        "Success rate by tool": {"search": 0.5, "fetch": 1},
        "Tokens by model": a_minute(SHOP_TOKENS | {"gpt-4o-mini input": 5000, "gpt-4o-mini output": 500}),
    },
    "agent": {
        "Sessions": 2,
        "Error rate": 1 / 4,
        "Mean latency": 5.5,
        "Cost": SHOP_USD,
        "Invocations by outcome": a_minute({"success": 2, "partial": 1, "error": 1}),
        "Latency": {"p50": 5, "p95": 9.5, "p99": 9.9},
        "Invocations by version": a_minute({"1": 2, "2": 2}),
        "Cost per invocation": {"cost": SHOP_USD / 4},
        "Tokens by model": a_minute(SHOP_TOKENS),
        "Tokens per call": {"input": 256 + 0.95 * (1000 - 256), "output": 64 + 0.95 * (256 - 64)},
        "Error rate by model": {"gpt-4o-mini": 0, "homemade": 0.5},
        "Calls by tool": a_minute({"search": 2}),
        "Success rate by tool": {"search": 0.5},
        "Trajectories by grade": a_minute({"light": 3}),
        "Anomalies by reason": a_minute({"failed": 1}),
        "Looping now": {"looping": 6},
        "Holds": {"alert prod": 1},
    },
    "cost": {
        "Cost": ALL_USD,
        "Projected month": lambda now: ALL_USD * calendar.monthrange(now.year, now.month)[1],
        "Cache savings": SAVED_USD,
        "Unpriced calls": 1,
        "Hourly cost by agent": {"shop": SHOP_USD, ODD: ODD_USD},
        "Cost by agent": {"shop": SHOP_USD, ODD: ODD_USD},
        "Hourly cost by model": {"gpt-4o-mini": ALL_USD},
        "Cost by model": {"gpt-4o-mini": ALL_USD},
        "Cache hit rate by model": {"gpt-4o-mini": 800 / 5000, "homemade": 0},
        "Unpriced calls by model": {"homemade (unknown_model)": 1},
        "Budget used": {"shop prod usd_per_hour (stop)": 0.8},
        "Budgets crossed": {"shop prod usd_per_hour (stop)": 14},
    },
    "quality": {
        "Users' score": 0.75,
        "Inferred score": 0.25,
        "Rules passed": 0.75,
        "Feedback": 3,
        "Scores by agent": SCORED,
        "Weak scores": {name: int(score <= 0.5) for name, score in SCORED.items()},
        "Feedback by agent": {"shop (explicit)": 0.75, "shop (inferred)": 0.25},
        "Signals": {"shop: retried": 1},
        "Scores by rubric": {f"{name} by rules 1": score for name, score in RULED.items()}
        | {"relevance by test": 0.75},
        "Scores given": a_minute({"rules": 4, "test": 1}),
        "Judge calls by result": {"scored": 3},
        "Judge's spend today": {"spent": 0.5, "cap": 2},
        "Waiting for the judge": {"records": 31},
        "Size of the outcome log": {"size": 10**6},
    },
    "sidecar": {
        "Replicas up": 2,
        "Fullest journal": 0.25,
        "Forwarding behind": 17,
        "Stops outlived": 4,
        "Received": {"traces grpc": 1},
        "Rejected items": {"traces invalid": 2},
        "Refused requests": {"busy": 3},
        "Journal": on_both(0.25),
        "Assembly lag": on_both(11),
        "Store size": on_both(13),
        "Damaged journal": on_both(1),
        "Faults": on_both(2),
        "Store failures": on_both(2),
        "Folded labels": on_both(3),
        "Forwarded": {"traces": 4},
        "Forwarding lag": on_both(17, "traces"),
        "Backlog": on_both(19, "traces"),
        "Failed attempts": {"traces": 5},
        "Refused by the destination": {"traces": 6},
        "Given up": {"traces": 7},
        "Sampled trajectories": {"kept failed": 1},
        "Sampled spans": {"kept rest": 2},
        "Sampled bytes": {"dropped rest": 3},
        "Waiting traces": on_both(29),
        "Spool": on_both(0.1),
        "Damaged spool": on_both(3),
        "Connected SDKs": on_both(23, "true"),
        "Stops": a_minute({"budget success": 6}),
        "Webhook alerts": {"stopped": 8},
        "Missed verdicts": on_both(5),
        "Versions": {"staged": 2},
    },
}
OF_THE_PROCESS = {"CPU": (0, 1), "Memory": (20e6, 2e9)}


@pytest.mark.parametrize(
    ("dashboard", "title"),
    [(name, title) for name in DASHBOARDS for title in panels(name, "prometheus") if title not in OF_THE_PROCESS],
)
def test_panel(scene, dashboard, title):
    expected = EXPECTED[dashboard][title]
    expected = expected(datetime.fromtimestamp(scene.time, UTC)) if callable(expected) else expected
    chosen = {"agent": {"agent": "shop"}, "sidecar": {"instance": scene.staged}}.get(dashboard, {})
    shown = scene.shown(dashboard, title, **chosen)
    assert shown == approx(expected if isinstance(expected, dict) else {"": expected}, rel=TOLERANCE)


@pytest.mark.parametrize("title", OF_THE_PROCESS)
def test_process_panel(scene, title):
    low, high = OF_THE_PROCESS[title]
    shown = scene.shown("sidecar", title)
    assert {replica: low < value < high for replica, value in shown.items()} == {"C": True, "D": True}


@pytest.mark.parametrize(
    ("chosen", "usd"),
    [
        ({"agent": ODD}, ODD_USD),
        ({"agent": [ODD, "shop"]}, ALL_USD),
        ({"environment": "prod"}, SHOP_USD),
        ({"tenant": "acme"}, ODD_USD),
        ({"model": "homemade"}, None),
        ({"job": "another"}, None),
    ],
)
def test_variables_narrow(scene, chosen, usd):
    assert scene.shown("overview", "Cost", **chosen) == approx({"": usd} if usd else {}, rel=TOLERANCE)


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_no_query_breaks_on_an_odd_name_or_shows_another_agent(scene, dashboard):
    targets = [target for panel in panels(dashboard, "prometheus").values() for target in panel["targets"]]
    answers = [scene.ask(one["expr"], dashboard, agent=ODD) for one in targets]
    assert any(answers)
    assert {labels.get("agent_id", ODD) for answer in answers for labels, _ in answer} == {ODD}


def test_an_agent_without_errors_has_an_error_rate_of_zero(scene):
    assert scene.shown("agent", "Error rate", agent=ODD) == {"": 0}


def test_variables_offer_what_was_seen(scene):
    def offered(name, **chosen):
        [variable] = [one for one in DASHBOARDS["overview"]["templating"]["list"] if one["name"] == name]
        query = scene.expand(variable["query"], "overview", **chosen)
        match, label = re.fullmatch(r"label_values\((.+), (\w+)\)", query).groups()
        return set(scene.peer.get(f"/api/v1/label/{label}/values", **{"match[]": match})["data"])

    assert (offered("job"), offered("instance")) == ({"outrider"}, {*scene.real, *scene.staged})
    assert (offered("environment"), offered("tenant"), offered("agent")) == ({"prod"}, {"acme"}, {"shop", ODD})
    assert offered("agent", environment="prod") == {"shop"}
    assert (offered("model"), offered("model", agent=ODD)) == ({"gpt-4o-mini", "homemade"}, {"gpt-4o-mini"})


@pytest.mark.parametrize("title", ["Latency", "Tokens per call"])
def test_exemplars_lead_to_traces(scene, title):
    target = panels("agent")[title]["targets"][0]
    found = scene.peer.get("/api/v1/query_exemplars", query=scene.expand(target["expr"], "agent", agent=ODD))["data"]
    [trace_id] = {one["labels"]["trace_id"] for series in found for one in series["exemplars"]}
    assert target["exemplar"] and re.fullmatch("[0-9a-f]{32}", trace_id)


@pytest.mark.parametrize("dashboard", DASHBOARDS)
def test_stops_are_annotations(scene, dashboard):
    stops = DASHBOARDS[dashboard]["annotations"]["list"][0]
    [(labels, _)] = scene.ask(stops["expr"], dashboard, agent="shop")
    assert [legend(stops[part], labels) for part in ("titleFormat", "textFormat")] == [
        "Stop of shop",
        "By budget: success",
    ]
