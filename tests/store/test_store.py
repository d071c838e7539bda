import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from msgspec.structs import replace
from sqlalchemy import func, inspect, select, text

from outrider_core.assembly.changes import Changes
from outrider_core.words import Grade, Status
from outrider_store import schema, tables
from outrider_store.database import Database, StoreError
from outrider_store.queries import Filter
from outrider_store.retention import prune
from outrider_store.settings import StoreSettings
from outrider_store.writer import Checkpoint
from tests.support import corpus
from tests.support.rig import START, finish
from tests.support.spans import agent, chat, request, run


def rows(rig, table):
    with rig.store.database.reading() as connection:
        return connection.scalar(select(func.count()).select_from(table))


def described(connection):
    found = inspect(connection)
    return {
        table: repr(
            [
                sorted((one["name"], str(one["type"]), one["nullable"]) for one in found.get_columns(table)),
                found.get_pk_constraint(table)["constrained_columns"],
                sorted(
                    (one["name"], one["column_names"], one["unique"], *map(str, one["dialect_options"].values()))
                    for one in found.get_indexes(table)
                ),
            ]
        )
        for table in found.get_table_names()
    }


def test_the_migrations_give_the_schema_of_a_new_store(rig):
    with rig.store.database.writing() as connection:
        new = described(connection)
        for table in new:
            connection.exec_driver_sql(f"DROP TABLE {table}")
        schema.migrate(connection)
        assert described(connection) == new
        assert compare_metadata(MigrationContext.configure(connection), tables.metadata) == []
        assert connection.scalar(select(schema.revisions.c.version_num)) == schema.REVISION


def test_a_store_from_a_newer_version_is_refused(rig, url, cleanup):
    with rig.store.database.writing() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = 'later'"))
    cleanup.callback((database := Database(url)).close)
    with pytest.raises(StoreError, match="newer Outrider"):
        database.migrate()


def test_the_whole_corpus_round_trips(rig):
    for case in corpus.CASES:
        rig.send(*corpus.requests(case), tenant=case.name)
    rig.wait(1).restart()
    metrics = rig.wait(700).metrics
    for case in corpus.CASES:
        [listed] = rig.listed(tenant=case.name)
        corpus.assert_truth(case, metrics, rig.show(bytes.fromhex(listed["id"])), tenant=case.name)


def test_filters_and_pages(rig):
    special = run("100%_sure 'ünï'", 5, {"user.id": "u-7", "session.id": "Chat-42"})
    rig.send(request(*special), request(*run("failing", error="no"))).wait().send(request(run("open")[0])).save()

    def names(**wanted):
        return {one["name"] for one in rig.listed(**wanted)}

    assert names(statuses=(Status.RUNNING,)) == {"chat gpt-4o-mini"}
    assert names(statuses=(Status.FAILED, Status.STOPPED)) == {"failing"}
    assert names(grades=(Grade.MIDDLE,)) == {"100%_sure 'ünï'"}
    for wanted in ("%", "_sure", "'ünï", "U-7", "chat-42", special[0].trace_id.hex()[:9].upper()):
        assert names(text=wanted) == {"100%_sure 'ünï'"}, wanted
    first, following = rig.store.queries.summaries(Filter(limit=2))
    rest, last = rig.store.queries.summaries(Filter(limit=2, before=following))
    assert (first[0].status, len({one.id for one in first + rest}), last) == ("running", 3, None)


def test_those_of_one_save_are_listed_by_their_starts(rig):
    places = (*range(1, 40, 2), *range(0, 40, 2))
    rig.send(*(request(*run(f"run-{place}", at=(place / 1_000, 60))) for place in places)).save()
    assert [one["name"] for one in rig.listed()] == [f"run-{place}" for place in reversed(range(40))]


def test_a_save_is_all_or_nothing_and_may_be_repeated(rig):
    finish(rig.send(request(*run())).assembler.settle(0))
    changes, checkpoint = rig.assembler.take_changes(), Checkpoint(1, b"state", False)
    with pytest.raises(StoreError):
        rig.writer.save(changes, checkpoint, START, [lambda connection: connection.execute(text("SELECT nothing"))])
    assert (rig.listed(), rig.writer.checkpoints()) == ([], [])
    for _ in range(2):
        rig.writer.save(changes, checkpoint, START)
    assert (rows(rig, tables.segments), rig.writer.checkpoints()) == (1, [(1, b"state")])
    rig.writer.save(Changes(), Checkpoint(2, b"whole", True), START)
    assert rig.writer.checkpoints() == [(2, b"whole")]


def test_retention_by_age(rig):
    rig.send(request(*run("old", attrs={"session.id": "s"}))).wait().wait(10 * 86_400)
    rig.send(request(*run("new"))).wait()
    prune(rig.store.database, StoreSettings(), START + 13 * 86_400)
    assert len(rig.listed()) == 2
    prune(rig.store.database, StoreSettings(), START + 15 * 86_400)
    assert (rig.only()["name"], rows(rig, tables.segments), rows(rig, tables.sessions)) == ("new", 1, 0)


def test_retention_by_size_takes_the_oldest_and_spares_the_running(rig):
    running = agent("running")
    rig.vouched.add(running.trace_id)
    rig.send(request(chat(running))).save()
    for day in range(4):
        rig.send(*(request(*run(f"day-{day}")) for _ in range(400))).wait(6)
    whole = prune(rig.store.database, StoreSettings(), START)
    assert prune(rig.store.database, StoreSettings(max_size=int(whole * 0.3)), START) <= whole * 0.3
    assert {one["name"] for one in rig.listed()} == {"chat gpt-4o-mini", "day-2", "day-3"}
    assert rows(rig, tables.segments) == len(rig.listed()) > 450


@pytest.mark.parametrize("fault", [{"input_tokens": 2**64}, {"name": "\ud800"}, {"name": None}])
def test_a_value_that_can_never_be_stored_costs_only_its_trajectory(rig, fault):
    bad, faults = run("bad"), []
    finish(rig.send(request(*run(), *bad, *run())).assembler.settle(0))
    changes = rig.assembler.take_changes()
    change = changes.updates[bad[0].trace_id]
    change.summary = replace(change.summary, **fault)
    rig.writer.on_fault = faults.append
    rig.writer.save(changes, Checkpoint(1, b"state", False), START)
    assert ([one["name"] for one in rig.listed()], rows(rig, tables.segments)) == (["support"] * 2, 2)
    assert (faults, rig.writer.checkpoints()) == ([f"a save of trace {bad[0].trace_id.hex()}"], [(1, b"state")])


def test_a_damaged_trajectory_does_not_keep_the_others_from_loading(rig):
    runs, faults = [run() for _ in range(5)], []
    rig.send(request(*runs[0])).save()
    with rig.store.database.writing() as connection:
        connection.execute(tables.segments.update().values(steps=b"damaged"))
    rig.send(*(request(*spans) for spans in runs[1:])).save().writer.on_fault = faults.append
    trace_ids = [spans[0].trace_id for spans in runs]
    assert (rig.writer.load(trace_ids).keys(), len(faults)) == (set(trace_ids[1:]), 1)
