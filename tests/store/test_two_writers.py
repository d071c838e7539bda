from concurrent.futures import ThreadPoolExecutor

import pytest
from pytest import approx
from sqlalchemy import select

from outrider_store import tables
from outrider_store.database import Database
from tests.support.spans import CHAT_USD, agent, chat, request, run


@pytest.fixture
def pair(new_rig, url):
    return new_rig(url=url, writer="one"), new_rig(url=url, writer="two")


def together(work, *arguments):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, *arguments))


def test_replicas_that_start_together_migrate_once(postgres_url, cleanup):
    databases = [Database(postgres_url) for _ in range(4)]
    for database in databases:
        cleanup.callback(database.close)
    together(Database.migrate, databases)
    with databases[0].reading() as connection:
        assert connection.execute(select(tables.trajectories)).all() == []


def test_traces_split_between_two_writers_merge(pair):
    one, two = pair
    traces = [run(calls=6) for _ in range(150)]
    for turn in range(3):
        # Both get the last call of each turn, as after a resend.
        one.send(*(request(*spans[2 * turn : 2 * turn + 2]) for spans in traces))
        two.send(*(request(*spans[2 * turn + 1 : 2 * turn + 3]) for spans in reversed(traces)))
        together(lambda rig: rig.wait(1), pair)
    two.wait()
    one.wait(700)
    listed = one.listed()
    assert len(listed) == 150
    assert {(t["name"], t["status"], t["grade"], t["llm_calls"]) for t in listed} == {
        ("support", "completed", "middle", 6)
    }
    assert sum(t["cost_usd"] for t in listed) == approx(900 * CHAT_USD)
    assert len(two.steps(traces[0][0].trace_id)) == 6


def test_an_ending_does_not_overwrite_what_the_other_writer_added(pair):
    one, two = pair
    root = agent()
    one.send(request(root, chat(root))).save()
    two.send(request(chat(root))).save()
    assert [one.wait().only()[key] for key in ("status", "llm_calls")] == ["completed", 2]
    assert one.metrics.calls + two.wait().metrics.calls == 2
    assert one.metrics.total("agent_trajectories_total") + two.metrics.total("agent_trajectories_total") == 1


def test_a_resend_to_the_other_writer_is_recognised(pair):
    one, two = pair
    sent = request(*run())
    assert (one.send(sent).wait().metrics.calls, two.send(sent).wait().metrics.calls) == (1, 0)


def test_sessions_and_baselines_add_up(pair):
    for rig in pair:
        rig.send(*(request(*run(attrs={"session.id": f"s-{number % 10}"})) for number in range(40))).wait(4)
    together(lambda rig: rig.wait(), pair)
    one, _ = pair
    sessions = one.writer.sessions({(f"s-{number}", "", "") for number in range(10)})
    assert [session.tokens for session in sessions.values()] == [8 * 1100] * 10
    assert sum(sample.times for sample in one.writer.samples(one.day) if sample.measure == "cost") == 80
