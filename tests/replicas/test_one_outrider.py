"""Three replicas that all stay up look like one."""

import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from pytest import approx

from bench.load import Load
from tests.control import spending
from tests.control.operating import Hanging, audited, connected, frozen, gate, order, resume, stop
from tests.control.spending import PRICES, dollar, just_now, patient_init, spend, spent
from tests.control.test_resume import ask
from tests.control.test_stop import linger
from tests.replicas.cluster import ledger, stored
from tests.sdk.model_server import new_tag
from tests.sdk.stopping import stop_of
from tests.sdk.waiting import PATIENCE_SECONDS
from tests.support import corpus
from tests.support.programs import eventually
from tests.support.sidecar import PROTOBUF
from tests.support.spans import agent, attributes, chat, request, run, span, spans_in

pytestmark = pytest.mark.xdist_group("three replicas")

BUDGETS = [
    {"agent": "in turn", "usd_per_hour": 7},
    {"agent": "at once", "usd_per_hour": 40},
    {"agent": "no sdk", "usd_per_day": 3},
    {"agent": "watched", "usd_per_hour": 1, "action": "alert"},
    {"agent": "visitor", "usd_per_trajectory": 3},
]


@pytest.fixture(scope="module")
def cluster(make_cluster):
    with make_cluster(budgets=BUDGETS, prices=PRICES) as three:
        yield three.add(3).met()


def exporting_to(replica):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://{replica.grpc}"}


def in_environment(name, body):
    parsed = ExportTraceServiceRequest.FromString(body)
    for resource in (one.resource for one in parsed.resource_spans):
        others = [one for one in resource.attributes if not one.key.startswith("deployment.environment")]
        resource.CopyFrom(Resource(attributes=[*others, *attributes({"deployment.environment.name": name})]))
    return parsed.SerializeToString()


def counters(metrics, but_in):
    """Less the anomalies that depend on the order in which trajectories end."""
    totals = Counter()
    for one in metrics.all:
        is_judged = one.labels.get("reason") in ("slow", "costly", "session_tokens")
        if one.name.startswith("agent_") and one.value and not is_judged and one.labels["environment"] not in but_in:
            totals[one.name, *sorted(one.labels.items())] += one.value
    return dict(totals)


def test_behind_a_collector_three_give_the_totals_of_one(new_cluster, new_sidecar, new_sink):
    sink, load = new_sink().start(), Load(prompts=False)
    three, alone = new_cluster(forward=sink.url).add(3).met(), new_sidecar().start()
    sent = [(case.name, body) for case in corpus.CASES for body in corpus.requests(case)]
    sent += [("load", body) for body in load.requests(5_120)]
    sent += [("sessions", request(*(one for n in range(90) for one in run(attrs={"session.id": f"s{n % 9}"}))))]
    with three.collector() as url:
        for body in starmap(in_environment, sent):
            alone.send(body).client.post(url, content=body, headers=PROTOBUF).raise_for_status()
    spans = [one for _, body in sent for one in spans_in(body)]
    received = [one.metrics.total("outrider_received_items_total") for one in three]
    assert min(received) > 0 and sum(received) == len(spans)
    eventually(lambda: len(sink.all_spans()) - len(sink.summaries()) == len(spans), 90, 2)
    for one in (three[0], alone):
        eventually(lambda one=one: ledger(one, environment="sessions")[0], 60, 1)
        # That one has no end, and is abandoned after ten minutes.
        eventually(lambda one=one: [t["environment"] for t in one.listed(status="running")] == ["smolagents-failure"])

    # One call that was recorded in two traces counts twice if those reach different replicas.
    listed = [Counter(one["environment"] for one in each.listed(limit=1_000)) for each in (three[1], alone)]
    twins = set(listed[0] - listed[1])
    for name in twins:
        assert len({one.trace_id for its, body in sent if its == name for one in spans_in(body)}) > 1
    assert not listed[1] - listed[0] and twins.isdisjoint({"load", "sessions"})
    apart = {*twins, "smolagents-failure"}
    eventually(lambda: counters(three.metrics, apart) == approx(counters(alone.metrics, apart)), 10, 2)
    assert three.metrics.total("agent_sessions_total", environment="sessions") == 9
    assert ledger(three[1], environment="load") == (load.totals.calls, approx(load.totals.cost))


def test_routing_by_service_counts_a_call_in_two_traces_once(cluster):
    cases = [case for case in corpus.CASES if case.name.startswith("double-")]
    with cluster.collector(routing_key="service") as url:
        for body in (in_environment(case.name, body) for case in cases for body in corpus.requests(case)):
            cluster[0].client.post(url, content=body, headers=PROTOBUF).raise_for_status()
    for case in cases:
        eventually(lambda case=case: [t["status"] for t in cluster[0].listed(environment=case.name)] == ["completed"])
        assert ledger(cluster[1], environment=case.name)[0] == corpus.truth(case)["llm_calls"]


def test_a_run_whose_starts_and_spans_part_ways_counts_once(cluster, launch, model):
    a, b, c = cluster
    call = Hanging.start(launch(a, **exporting_to(b)), model, name=(name := new_tag())).listed(c)
    eventually(lambda: cluster.metrics.total("agent_trajectories_active", environment="", grade="light") == 1)
    with c.client.stream("GET", f"{c.url}/api/trajectories/{call.id.hex()}/events", headers=c.bearer("viewer")) as live:
        eventually(lambda: cluster.sql("SELECT 1 FROM replicas WHERE is_watched"))
        call.assert_finishes()
        numbers = [int(line[4:]) for line in live.iter_lines() if line.startswith("id: ")]
    assert numbers == [1, 2, 3, 4]
    assert (c.show(call.id)["status"], c.show(call.id)["llm_calls"]) == ("completed", 1)
    eventually(lambda: cluster.metrics.by("agent_trajectories_total", "status", agent_id=name) == {"completed": 1})
    metrics = cluster.metrics
    assert [metrics.total(f"agent_{what}_total", agent_id=name) for what in ("llm_calls", "invocations")] == [1, 1]
    assert (metrics.total("agent_trajectories_active"), ledger(b, agent_id=name)[0]) == (0, 1)


def in_trace_of(root):
    """Has what follows in the application's thread go on in that span's trace."""
    from opentelemetry import context, propagate

    context.attach(propagate.extract({"traceparent": f"00-{root[0].hex()}-{root[1].hex()}-01"}))


def test_an_sdk_vouches_for_a_run_that_another_replica_owns(cluster, launch):
    a, b, c = cluster
    root = agent(name := new_tag())
    ids = root.trace_id, root.span_id

    def wait_in_it():
        in_trace_of(ids)
        return ask(name)

    application = launch(a)
    connected(c, application)
    b.send(request(chat(root)))
    stored(c, root.trace_id)
    job = application.start(wait_in_it)
    c.when(root.trace_id, "waiting")
    eventually(lambda: cluster.sql("SELECT 1 FROM replicas WHERE position(%s IN about) > 0", root.trace_id))
    b.send(request(root))
    for witness in (run(), run()):  # so the quiet seconds have passed, and more
        b.send(request(*witness)).when(witness[0].trace_id, "completed")
    assert c.show(root.trace_id)["status"] == "waiting"
    assert (resume(c, root.trace_id, "go on"), job.result(PATIENCE_SECONDS)) == (("success", ["shop"]), "go on")
    c.when(root.trace_id, "completed")
    assert resume(c, root.trace_id)[0] == "no_target"


def test_a_stop_through_one_replica_ends_an_agent_at_another(cluster, launch, model):
    a, b, c = cluster
    application, name = launch(a, **exporting_to(b)), new_tag()
    call, bystander = Hanging.start(application, model, name=name), Hanging.start(application, model)
    assert stop(c, call.id, reason="loops") == ("success", ["shop"])
    assert [gate(one, call.id).status_code for one in cluster] == [403] * 3
    assert call.assert_cut().reason == "loops"
    bystander.assert_finishes()
    shown = b.when(call.id, "stopped")
    assert shown["stop"]["result"] == "success" and shown["stop"]["acknowledged_at"]
    assert (stop(a, call.id)[0], stop(b, os.urandom(16))[0]) == ("no_target", "no_target")
    assert (b.show(call.id)["stop"]["result"], audited(b, call.id.hex())[0]) == ("success", ("stop", "success (shop)"))
    eventually(lambda: cluster.metrics.by("agent_invocations_total", "outcome", agent_id=name) == {"stopped": 1})


def test_a_run_that_outlives_its_stop_is_counted_by_one_replica(cluster, launch, tmp_path):
    a, b, c = cluster
    job, trace_id = linger(launch(a, **exporting_to(b)), marker := tmp_path / "marker")
    c.when(trace_id, "running")
    assert stop(c, trace_id) == ("success", ["shop"])

    def outlived():
        return sorted(one.metrics.total("agent_stops_outlived", agent_id="lingerer") for one in cluster)

    eventually(lambda: any(outlived()), 60, 1)
    assert outlived() == [0, 0, 1]
    marker.unlink()
    stop_of(job)
    c.when(trace_id, "stopped")
    eventually(lambda: outlived() == [0, 0, 0])


def test_the_worst_result_of_all_replicas_is_shown(cluster, launch, model):
    a, b, c = cluster
    application = launch(a)
    unheard, partly = (Hanging.start(application, model).listed(c) for _ in range(2))
    with frozen(application):
        assert stop(c, unheard.id) == ("unconfirmed", ["shop"])
    unheard.assert_cut()
    without_sdk = chat(span("unfinished"))
    without_sdk.trace_id = partly.id
    b.send(request(without_sdk, service="billing"))
    assert stop(c, partly.id) == ("send_failed", ["billing"])
    partly.assert_cut()


def test_an_agent_is_stopped_at_every_replica(cluster, launch, model):
    name = new_tag()
    calls = [Hanging.start(launch(one), model, name=name).listed(one) for one in cluster[:2]]
    answer = order(cluster[2], "agents/stop", agent=name, key=cluster[2].secret("stop_key"))
    assert answer["trajectories"] == {call.id.hex(): "success" for call in calls}
    for call in calls:
        call.assert_cut()


def test_a_hold_applies_everywhere_and_is_lifted_anywhere(cluster, launch, model):
    a, b, c = cluster
    application, name = launch(b, init=patient_init), new_tag()
    order(a, "holds", agent=name)
    assert [spending.gate(one, name) for one in cluster] == ["operator"] * 3
    assert [one.metrics.total("agent_holds_active", agent_id=name) for one in cluster] == [1] * 3
    assert spend(application, model, name, 1) == ("operator", 0)
    assert len(order(c, "holds/lift", agent=name)["holds"]) == 1
    assert [spending.gate(one, name) for one in cluster] == [None] * 3
    eventually(lambda: spend(application, model, name, 1) == (None, 1))


def test_orders_get_through_when_the_listening_connections_are_cut(cluster, launch, model):
    call = Hanging.start(launch(cluster[0]), model).listed(cluster[2])
    listeners = "FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%%'"
    assert len(cluster.sql(f"SELECT pg_terminate_backend(pid) {listeners}")) == 3
    assert stop(cluster[2], call.id) == ("success", ["shop"])
    call.assert_cut()
    eventually(lambda: len(cluster.sql(f"SELECT pid {listeners}")) == 3)


def test_no_call_follows_the_one_that_crossed_a_budget_at_another_replica(cluster, launch, model):
    a, b, c = cluster
    first, second = launch(a, init=patient_init, **exporting_to(c)), launch(b, init=patient_init, **exporting_to(c))
    assert spend(first, model, "in turn", 4) == (None, 4)
    eventually(lambda: spent(a, "in turn") == 4 == spent(c, "in turn"))
    assert spend(second, model, "in turn", 10) == ("usd_per_hour", 3)
    eventually(lambda: spending.gate(a, "in turn") == spending.gate(c, "in turn") == "usd_per_hour")
    assert spend(first, model, "in turn", 10) == ("usd_per_hour", 0)
    eventually(lambda: ledger(c, agent_id="in turn")[1] == 7)
    eventually(lambda: [spent(one, "in turn") for one in cluster] == [7] * 3)
    assert cluster.metrics.total("agent_budget_breaches_total", agent_id="in turn") == 1
    assert spending.audit(b, "agent in turn") == [("block", "held")]


def test_agents_at_every_replica_overshoot_by_no_more_than_the_calls_in_flight(cluster, launch, model):
    applications = [launch(one, init=patient_init) for one in cluster]
    for one, application in zip(cluster, applications, strict=True):
        connected(one, application)
    with ThreadPoolExecutor(3) as pool:
        codes, calls = zip(*pool.map(lambda one: spend(one, model, "at once", 60), applications), strict=True)
    assert set(codes) == {"usd_per_hour"} and 40 <= sum(calls) <= 42


def test_a_limit_per_trajectory_holds_where_another_replica_owns_the_run(cluster, launch, model):
    a, b, _ = cluster
    root, tag = agent("visitor"), new_tag()
    ids, url, text = (root.trace_id, root.span_id), model.url, spending.prompt(tag)

    def go_on():
        in_trace_of(ids)
        return spending.run_agent("visitor", url, text, 10)

    b.send(request(dollar(root, "visitor")))
    stored(a, root.trace_id)
    assert (launch(a, init=patient_init).run(go_on), len(model.requests(tag))) == ("usd_per_trajectory", 2)


def test_exported_spend_adds_up_and_a_resend_is_charged_once(cluster):
    roots = [agent(name, at=just_now()) for name in ("no sdk", "watched") for _ in range(3)]
    sent = [request(dollar(root), root) for root in roots]
    for one in cluster:
        one.send(*sent[:2])
    eventually(lambda: ledger(cluster[0], agent_id="no sdk")[1] == 2)
    assert [spending.gate(one, "no sdk") for one in cluster] == [None] * 3
    cluster[1].send(sent[2])
    for one, body in zip(cluster, sent[3:], strict=True):
        one.send(body)
    eventually(lambda: [spending.gate(one, "no sdk") for one in cluster] == ["usd_per_day"] * 3)
    eventually(lambda: ledger(cluster[0], agent_id="watched")[1] == 3)
    eventually(lambda: {"no sdk", "watched"} <= cluster.metrics.by("agent_budget_breaches_total", "agent_id").keys())
    breaches = cluster.metrics.by("agent_budget_breaches_total", "agent_id")
    assert (breaches["no sdk"], breaches["watched"], spent(cluster[2], "no sdk", "usd_per_day")) == (1, 1, 3)


def test_a_paused_graph_ends_when_its_session_goes_on_at_another_replica(cluster):
    session = {"session.id": new_tag()}
    paused = agent(attrs=session, at=(0, 10))
    cluster[0].send(
        request(paused, chat(paused, at=(1, 2)), span("ask", paused, at=(3, 4), exception="GraphInterrupt"))
    )
    cluster[2].when(paused.trace_id, "waiting")
    cluster[1].send(request(agent(attrs=session, at=(20, 30))))
    cluster[2].when(paused.trace_id, "completed")


def test_wrong_keys_slow_the_next_try_at_another_replica(cluster):
    for one in (*cluster, *cluster[:2]):
        assert stop(one, bytes(16), key="wrong")[0] == "key_error"
        order(one, "holds/lift", agent="nobody")  # answered once the others have had all that went before
    began = time.monotonic()
    assert stop(cluster[2], bytes(16), key="wrong")[0] == "key_error"
    assert time.monotonic() - began >= 0.5  # alone, it would have counted one
    assert stop(cluster[2], bytes(16))[0] == "no_target"
