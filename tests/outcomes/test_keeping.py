"""Retention, erasure, and several replicas on one database."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import zstandard
from sqlalchemy import func, select

from outrider_core.words import DAY
from outrider_store import outcome_tables, retention, tables
from outrider_store.outcome_queries import OutcomeFilter
from tests.outcomes.rig import evaluated, evaluation, exchange, log_event, logs
from tests.support import corpus
from tests.support.programs import eventually
from tests.support.rig import START
from tests.support.spans import request, run, span, tool


def rows(rig, table):
    with rig.store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def everything(rig):
    """All that the store holds, unpacked."""
    with rig.store.database.reading() as connection:
        found = [repr(connection.execute(select(table)).all()) for table in tables.metadata.sorted_tables]
        packed = filter(None, connection.scalars(select(tables.segments.c.spans)))
        return "".join(found) + "".join(repr(zstandard.decompress(one)) for one in packed)


def erase(rig, *users, tenant=None):
    return asyncio.run(rig.log.erase(users, None, tenant))


def test_a_record_outlives_its_trajectory_and_goes_after_ninety_days(stored):
    spans = exchange()
    stored.send(request(*spans)).settle()
    retention.prune(stored.store.database, stored.store.settings, START + 89 * DAY)
    stored.log.prune(START + 89 * DAY)
    [kept] = stored.feedback(trajectory_id=spans[0].trace_id.hex(), score=0).revise().outcomes()
    assert (kept["response"], kept["score"], kept["has_replay"], len(kept["scores"])) == ("On its way.", 0, False, 4)
    assert stored.log.prune(START + 91 * DAY) == 0
    assert [rows(stored, one) for one in (outcome_tables.outcomes, outcome_tables.texts, outcome_tables.remarks)] == [
        0
    ] * 3


def test_the_oldest_go_past_the_size(new_rig, url):
    rig = new_rig(url=url, outcomes={"max_size": 50_000})
    for number in range(10):
        rig.send(request(*exchange(f"{number} " * 5_000))).wait(1)
    assert 40_000 < rig.settle().log.prune(START) <= 50_000
    assert [one["request"][0] for one in rig.outcomes()] == ["9", "8", "7", "6"]


def test_what_waits_for_a_run_that_never_comes_is_bounded(new_rig, url):
    rig, waiting = new_rig(url=url, outcomes={"max_size": 50_000}), (outcome_tables.remarks, outcome_tables.logged)
    for _ in range(10):
        lost = span("lost")
        rig.feedback(trajectory_id=lost.trace_id.hex(), comment="x " * 500)
        rig.send_logs(logs(log_event("gen_ai.user.message", lost, "y " * 500))).save()
    rig.log.prune(time.time())
    assert [rows(rig, table) for table in waiting] == [4, 4]
    rig.log.prune(time.time() + 8 * DAY)
    assert [rows(rig, table) for table in (*waiting, outcome_tables.news)] == [0, 0, 0]


def test_switched_off_it_keeps_nothing(new_rig):
    call, root = exchange()
    rig = new_rig(outcomes={"enabled": False}).send(request(evaluated(call, evaluation()), root)).settle()
    assert rig.only() and (rig.outcomes(), rows(rig, outcome_tables.remarks)) == ([], 0)


def test_pages_of_equal_scores_miss_nothing(stored):
    runs = [run() for _ in range(9)]
    for number, spans in enumerate(runs):
        stored.send(request(*spans)).feedback(trajectory_id=spans[0].trace_id.hex(), score=number % 3 / 2).wait(1)
    stored.settle()
    seen, after = [], None
    while page := stored.store.outcomes.page(OutcomeFilter(weakest_first=True), after, 2):
        seen, after = seen + [one.head.id for one in page], page[-1].place
    assert seen == [runs[number][0].trace_id for number in (6, 3, 0, 7, 4, 1, 8, 5, 2)]


def test_erasing_reaches_every_table_and_holds_against_a_resend(stored):
    call, root = exchange("I am Zebediah", "Hello Zebediah", user_id="u-7", session_id="s")
    spans = [evaluated(call, evaluation(explanation="Rude to Zebediah")), tool(root, error="no Zebediah"), root]
    logged, other = logs(log_event("gen_ai.user.message", call, "Zebediah")), exchange(user_id="u-8")
    stored.send(request(*spans, *other)).send_logs(logged).feedback(session_id="s", comment="Zebediah").settle()
    assert everything(stored).count("Zebediah") >= 7
    assert erase(stored, "u-7", tenant="another") == 0
    assert erase(stored, "u-7") == 1
    assert "Zebediah" not in everything(stored)
    stored.send(request(*spans)).send_logs(logged).settle()
    assert "Zebediah" not in everything(stored)
    erased = stored.outcome(root)
    assert (erased["request"], erased["erased"], erased["score"]) == (None, True, 0.2)
    assert stored.outcome(other[0])["request"] and stored.steps(other[0].trace_id)[0]["input"]
    assert [step["status"] for step in stored.steps(root.trace_id)] == ["completed", "failed"]


def test_erasing_reaches_a_second_instrumentors_trace_and_a_run_under_way(stored):
    [case] = [one for one in corpus.CASES if one.name == "double-langgraph-openinference-anthropicsdk-stream"]
    stored.send(*corpus.requests(case)).settle(20)
    call, root = exchange("Another kettle")
    call.attributes.add(key="user.id", value={"string_value": "u-7"})
    stored.send(request(call)).save()
    assert rows(stored, tables.trajectories) > 2 and erase(stored, "u-7") >= 2
    assert "kettle" not in everything(stored.send(request(root)).settle())


def test_replicas_share_the_work_and_count_each_once(new_rig, url):
    replicas = [new_rig(url=url, writer=name) for name in "abc"]
    runs = [exchange(f"Question number {number}") for number in range(600)]

    def serve(place):
        rig = replicas[place]
        for at in range(0, len(runs), 60):
            some = runs[at : at + 60]
            rig.send(request(*(one for spans in some[place::3] for one in spans)))
            events = [log_event("gen_ai.evaluation.result", spans[0], attrs=evaluation()) for spans in some]
            rig.send_logs(logs(*events)).settle(3)
        rig.settle()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(serve, range(3)))
    totals = [rig.settle(1).metrics.by("agent_outcome_score_count", "criterion") for rig in replicas]
    assert [sum(total.get(name, 0) for total in totals) for name in ("relevance", "answered")] == [600, 600]
    assert [one["score"] for one in replicas[0].outcomes()] == [0.2] * 600


def test_two_sidecars_make_one_record_of_a_split_trace(new_sidecar, postgres_url):
    first, second = (new_sidecar(store={"url": postgres_url}).start() for _ in range(2))
    call, root = exchange()
    first.send(request(call))
    second.send(request(root))
    for sidecar in (first, second):
        sidecar.post(logs(log_event("gen_ai.evaluation.result", call, attrs=evaluation())), signal="logs")

    def records():
        listed = first.get("/api/outcomes", max_score=0.2).json()["outcomes"]
        return [(one["status"], one["response"], len(one["scores"])) for one in listed]

    eventually(lambda: records() == [("completed", "On its way.", 5)])  # a call that comes late revises the record
    eventually(lambda: sum(one.metrics.total("agent_outcome_score_count") for one in (first, second)) == 5)


def test_a_damaged_trajectory_holds_up_no_other_record(stored, caplog):
    damaged, sound = exchange(), exchange()
    stored.send(request(*damaged)).wait()
    with stored.store.database.writing() as connection:
        connection.execute(tables.segments.update().values(spans=b"not zstd"))
    stored.send(request(*sound)).settle()
    assert [stored.outcome(spans[0])["response"] for spans in (damaged, sound)] == [None, "On its way."]
    assert damaged[0].trace_id.hex() in caplog.text
