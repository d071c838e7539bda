"""Two writers on one store, on clocks that the test moves. `tests/replicas` has the same with real processes."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace

import pytest
from pytest import approx
from sqlalchemy import select

from outrider_receiver.sharing import open_marks
from outrider_store import mail, tables
from outrider_store.claims import claim
from outrider_store.database import Database
from outrider_store.membership import Membership, Superseded
from outrider_store.retention import prune_in_turn
from outrider_store.settings import StoreSettings
from tests.support.rig import START, finish
from tests.support.spans import CHAT_USD, agent, chat, request, run, span


def share(rig, name):
    """Has each of the rig's saves take its mail, and let go of what another writer had first."""
    rig.membership = Membership(rig.store.database, name)
    rig.membership.join()
    rig.writer.guard, rig.assembler.has_peers = rig.membership.confirm, True
    save, taken = rig.save, SimpleNamespace()

    def discard_letters(changes):
        taken.changes = changes
        return partial(mail.discard, numbers=taken.letters) if taken.letters or changes.mail else None

    def save_with_mail():
        with rig.store.database.reading() as connection:
            taken.letters, traces = mail.collect(connection, name)
        finish(rig.assembler.fold(rig.writer.load(rig.assembler.sort(traces)), rig.now))
        save()
        for trace_id in taken.changes.refused:
            rig.assembler.drop(trace_id)
        return rig

    rig.save, rig.consumers = save_with_mail, [SimpleNamespace(consume=discard_letters)]
    return rig


@pytest.fixture
def pair(new_rig, url):
    return [share(new_rig(url=url, writer=name), name) for name in ("one", "two")]


def together(work, *arguments):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(work, *arguments))


def counted(pair):
    names = ("agent_llm_calls_total", "agent_invocations_total", "agent_trajectories_total")
    return [sum(rig.metrics.total(name) for rig in pair) for name in names]


def take_over(heir):
    [gone] = heir.membership.others()
    return heir.membership.take_over(*gone[:2], open_marks)


def test_replicas_that_start_together_migrate_once(postgres_url, cleanup):
    databases = [Database(postgres_url) for _ in range(4)]
    for database in databases:
        cleanup.callback(database.close)
    together(Database.migrate, databases)
    with databases[0].reading() as connection:
        assert connection.execute(select(tables.trajectories)).all() == []


def test_traces_split_between_two_writers_merge_and_count_once(pair):
    one, two = pair
    traces = [run(calls=6) for _ in range(150)]
    for turn in range(3):
        # Both get the last call of each turn, as after a resend.
        one.send(*(request(*spans[2 * turn : 2 * turn + 2]) for spans in traces))
        two.send(*(request(*spans[2 * turn + 1 : 2 * turn + 3]) for spans in reversed(traces)))
        together(lambda rig: rig.wait(1), pair)
    assert sum(sum(rig.assembler.active.values()) for rig in pair) == 150
    together(lambda rig: rig.wait(), pair)
    listed = one.listed()
    assert len(listed) == 150
    assert {(t["name"], t["status"], t["grade"], t["llm_calls"]) for t in listed} == {
        ("support", "completed", "middle", 6)
    }
    assert sum(t["cost_usd"] for t in listed) == approx(900 * CHAT_USD)
    assert len(two.steps(traces[0][0].trace_id)) == 6
    assert counted(pair) == [900, 150, 150]
    assert not any(rig.assembler.runs or rig.assembler.sealed for rig in pair)


def test_steps_that_are_mailed_as_the_owner_ends_the_trajectory_are_not_lost(pair):
    one, two = pair
    root = agent()
    one.send(request(root, chat(root))).save()
    two.send(request(chat(root)))
    one.wait()
    assert [two.wait().only()[key] for key in ("status", "llm_calls")] == ["completed", 2]
    assert counted(pair) == [2, 1, 1]


def test_a_root_that_is_no_agent_work_reaches_the_owner(pair):
    one, two = pair
    root = span("POST /chat")
    one.send(request(chat(root))).save()
    two.send(request(root, span("unrelated"))).save()
    assert one.wait().only()["status"] == "completed"


def test_a_resend_to_the_other_writer_is_recognised(pair):
    one, two = pair
    sent = request(*run())
    assert (one.send(sent).wait().metrics.calls, two.send(sent).wait().metrics.calls) == (1, 0)


def test_a_late_span_that_both_get_is_counted_once(pair):
    one, two = pair
    root = agent()
    one.send(request(root, chat(root))).wait()
    late = request(chat(root))
    for rig in [one.send(late), two.send(late), one, two]:
        rig.wait(3)
    assert (one.wait().only()["llm_calls"], counted(pair)) == (2, [2, 1, 1])


def test_an_heir_counts_only_what_was_left_and_ends_what_has_no_end(pair):
    one, two = pair
    going_on, silent, named = agent(), agent(), {"gen_ai.agent.name": "support"}
    one.send(request(chat(going_on, attrs=named), chat(silent, attrs=named))).wait()
    one.send(request(chat(going_on), *run())).save()
    assert take_over(two) == 3
    two.send(request(going_on)).wait(700)
    assert sorted(t["status"] for t in two.listed()) == ["abandoned", "completed", "completed"]
    assert (one.metrics.calls, counted(pair)) == (2, [4, 3, 3])
    with pytest.raises(Superseded):
        one.wait(700)
    one.membership.join()
    one.restart()
    assert counted([one.wait(700), two]) == [4, 3, 3]


def test_a_writer_whose_heart_has_beaten_is_not_taken_over(new_rig, postgres_url):
    one, two = (share(new_rig(url=postgres_url, writer=name), name) for name in ("one", "two"))
    one.send(request(*run())).save()
    [seen] = two.membership.others()
    one.membership.beat(False, b"", False)
    assert (two.membership.take_over(*seen[:2], open_marks), one.wait().metrics.calls) == (0, 1)


def test_sessions_and_baselines_add_up(pair):
    for rig in pair:
        rig.send(*(request(*run(attrs={"session.id": f"s-{number % 10}"})) for number in range(40))).wait(4)
    together(lambda rig: rig.wait(), pair)
    one, _ = pair
    sessions = one.writer.sessions({(f"s-{number}", "", "") for number in range(10)})
    assert [session.tokens for session in sessions.values()] == [8 * 1100] * 10
    assert sum(sample.times for sample in one.writer.samples(one.day) if sample.measure == "cost") == 80


def test_one_of_many_gets_a_claim_until_it_runs_out(rig):
    for now in (100, 160):
        assert sum(together(lambda _, now=now: claim(rig.store.database, "work", now, now + 60), range(4))) == 1


def test_replicas_take_turns_at_retention_and_all_know_the_size(new_rig, postgres_url):
    rig = new_rig(url=postgres_url)
    database, kept = rig.send(request(*run())).wait().store.database, StoreSettings()
    size = prune_in_turn(database, kept, START)
    assert prune_in_turn(database, StoreSettings(max_size=1), START + 30) == size > 0 and rig.listed()
    assert prune_in_turn(database, StoreSettings(max_size=1), START + 60) == 0 and not rig.listed()
