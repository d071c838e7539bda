"""`outrider copy-store`, from SQLite to a real PostgreSQL."""

import sqlite3
import tracemalloc
from collections import Counter
from contextlib import closing

import psycopg
import pytest
from pytest import approx
from sqlalchemy import insert, select

from outrider_store.copying import copy_store
from outrider_store.database import Database, StoreError
from outrider_store.tables import metadata, segments
from tests.support.programs import eventually
from tests.support.sidecar import outrider
from tests.support.spans import CHAT_USD, agent, chat, request, run

AWKWARD = {
    str: ["", "\\N", "a\tb\r\nc\\.", "%s é 🦊"],
    bytes: [b"", b"\x00\\\n", bytes(range(256)), b"x"],
    int: [1, 2, 3, 2**31 - 9],
    float: [0.1 + 0.2, 5e-324, float("inf"), 1.0],
    bool: [True, False, True, False],
}


@pytest.fixture
def source(tmp_path, cleanup):
    """A store with awkward values in every column of every table."""
    database = cleanup.enter_context(closing(Database(tmp_path / "outrider.db")))
    database.migrate()
    with database.writing() as connection:
        for table in metadata.sorted_tables:
            for at in range(4):
                row = {one.name: AWKWARD[one.type.python_type][at] for one in table.c if at or not one.nullable}
                connection.execute(insert(table), row)
    return database


@pytest.fixture
def target(postgres_url, cleanup):
    return cleanup.enter_context(closing(Database(postgres_url)))


def contents(database):
    with database.reading() as connection:
        return {table.name: Counter(connection.execute(select(table))) for table in metadata.sorted_tables}


def execute(database, statement):
    with database.writing() as connection:
        result = connection.exec_driver_sql(statement)
        return result.scalar() if result.returns_rows else None


def copy(source, target):
    told = {}
    copy_store(source, target, told.__setitem__)
    return told


def test_every_value_of_every_table_arrives_and_no_number_is_given_twice(source, target):
    execute(source, "DELETE FROM trajectories WHERE number > 3")
    assert copy(source, target) == dict.fromkeys(metadata.tables, 4) | {"trajectories": 3}
    assert contents(target) == contents(source)
    for table in ("trajectories", "audit"):
        assert execute(target, f"SELECT nextval(pg_get_serial_sequence('{table}', 'number'))") == AWKWARD[int][-1] + 1


def test_a_target_that_holds_data_is_left_as_it_is(source, target):
    target.migrate()
    execute(target, "INSERT INTO checkpoints VALUES ('another', 1, '')")
    before = contents(target)
    with pytest.raises(StoreError, match="already holds data, in checkpoints"):
        copy(source, target)
    assert contents(target) == before


@pytest.mark.parametrize(
    ("where", "fault", "repair", "complaint"),
    [
        ("source", "UPDATE trajectories SET steps = 'many'", "UPDATE trajectories SET steps = 1", "many"),
        ("source", "CREATE TABLE notes (text)", "DROP TABLE notes", "not Outrider's: notes"),
        (
            "target",
            "CREATE FUNCTION skip() RETURNS trigger AS 'BEGIN RETURN NULL; END' LANGUAGE plpgsql;"
            "CREATE TRIGGER skip BEFORE INSERT ON stops FOR EACH ROW EXECUTE FUNCTION skip()",
            "DROP TRIGGER skip ON stops",
            "stops has 0 rows after the copy, not 4",
        ),
    ],
    ids=["a bad value", "a foreign table", "rows go missing"],
)
def test_a_failure_copies_nothing_and_the_next_try_works(source, target, where, fault, repair, complaint):
    target.migrate()
    database = source if where == "source" else target
    execute(database, fault)
    with pytest.raises(StoreError, match=complaint):
        copy(source, target)
    assert not any(contents(target).values())
    execute(database, repair)
    copy(source, target)
    assert contents(target) == contents(source)


def test_no_other_program_has_the_source_open_before_or_during_the_copy(source, target, tmp_path):
    def read():
        other = sqlite3.connect(tmp_path / "outrider.db", timeout=0)
        other.execute("SELECT * FROM holds").fetchall()
        return other

    def assert_locked(*_):
        with pytest.raises(sqlite3.OperationalError, match="locked"):
            read()

    with closing(read()), pytest.raises(StoreError, match="locked"):
        copy(source, target)
    copy_store(source, target, assert_locked)


def test_memory_does_not_grow_with_the_store(source, target):
    with source.writing() as connection:
        rows = [{"trajectory": 10 + n, "version": 1, "steps": b"", "spans": b"x" * 2**20} for n in range(80)]
        connection.execute(insert(segments), rows)
    tracemalloc.start()
    try:
        assert copy(source, target)["segments"] == 84
        assert tracemalloc.get_traced_memory()[1] < 40 * 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_sidecar_goes_on_from_the_copy_where_it_was(new_sidecar, new_sink, postgres_url, ending):
    sink = new_sink().start()
    sidecar = new_sidecar(forward=sink.url).start()
    finished, still_open = [run(calls=2, attrs={"user.id": "a\x00b"}) for _ in range(5)], agent("patient")
    early = chat(still_open)
    sidecar.send(*(request(*spans) for spans in finished), request(early, chat(still_open)))
    assert sidecar.cli("block", "--agent", "rogue").returncode == 0
    eventually(lambda: sidecar.metrics.total("agent_trajectories_total") == 5)

    def command():
        return outrider("copy-store", "--data-dir", sidecar.data_dir, "--to", postgres_url)

    def stored():
        paths = [
            "/api/holds",
            "/api/audit",
            "/api/outcomes",
            *(f"/api/trajectories/{spans[0].trace_id.hex()}" for spans in finished),
        ]
        return [sidecar.get(path).raise_for_status().json() for path in paths]

    def counters():
        samples = [one for one in sidecar.metrics.all if one.name.endswith(("_total", "_sum", "_bucket"))]
        return sorted((s.name, str(s.labels), s.value) for s in samples if s.labels.get("agent_id") == "support")

    assert "already in use" in command().stderr
    eventually(lambda: len(sidecar.get("/api/outcomes").json()["outcomes"]) == 5)
    before = stored(), counters()
    sidecar.send(request(chat(still_open)))  # after a kill, this one is in the journal alone
    getattr(sidecar, ending)()
    done = command()
    assert (done.returncode, "6  trajectories" in done.stdout) == (0, True), done.stderr
    assert "already holds data" in command().stderr

    (sidecar.data_dir / "outrider.db").unlink()
    sidecar.env["OUTRIDER_STORE__URL"] = postgres_url
    sidecar.start()
    assert (stored(), counters()) == before
    assert sidecar.show(still_open.trace_id)["status"] == "running"

    sidecar.send(request(early, still_open), request(*finished[0]), request(*run()))
    assert sidecar.when(still_open.trace_id, "completed")["llm_calls"] == 3
    eventually(lambda: sidecar.metrics.total("agent_trajectories_total") == 7)
    metrics = sidecar.metrics
    assert (metrics.calls, metrics.cost) == (14, approx(14 * CHAT_USD))
    assert metrics.outcomes == {("support", "success"): 6, ("patient", "success"): 1}
    with psycopg.connect(postgres_url) as connection:
        assert connection.execute("SELECT sum(calls) FROM daily_spend").fetchone() == (14,)


@pytest.mark.parametrize(
    ("to", "complaint"),
    [
        ("", "give the postgresql:// URL"),
        ("postgresql://me:pl4nted/db", "--to: expected a postgresql://"),
        ("postgresql://me:pl4nted@127.0.0.1/db", "there is no SQLite store at"),
    ],
)
def test_what_the_command_lacks_is_named(tmp_path, to, complaint):
    done = outrider("copy-store", "--data-dir", tmp_path / "none", "--to", to)
    assert (done.returncode, complaint in done.stderr, "pl4nted" in done.stderr) == (1, True, False)
    assert not (tmp_path / "none").exists()
