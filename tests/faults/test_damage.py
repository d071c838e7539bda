import os
import shutil
import sqlite3
from contextlib import closing

import pytest

from outrider_receiver.sampling.spool import Spool
from tests.support.programs import eventually
from tests.support.sidecar import Sidecar
from tests.support.spans import agent, chat, request, run, span


@pytest.fixture(scope="module")
def used_directory(tmp_path_factory):
    sidecar = Sidecar(tmp_path_factory.mktemp("used")).start()
    try:
        sidecar.send(*(request(*run(calls=20)) for _ in range(30)))
        eventually(lambda: len(sidecar.listed()) == 30)
        sidecar.terminate()
    finally:
        sidecar.kill()
    return sidecar.data_dir


def overwrite(path, offset, size):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * size)


def garbage_header(path):
    overwrite(path, 0, 100)


def truncated(path):
    os.truncate(path, path.stat().st_size // 2)


def bad_page(path, table="segments"):
    with closing(sqlite3.connect(path)) as store:
        query = "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?"
        [(page, size)] = store.execute(query, [table])
    overwrite(path, (page - 1) * size, size)


def bad_checkpoint(path):
    """As when a page that holds only the middle of a value is bad, which SQLite cannot notice."""
    with closing(sqlite3.connect(path)) as store, store:
        store.execute("UPDATE checkpoints SET state = x'a5a5'")


def assert_forwarded_now_and_stored_later(sidecar, sink, cause):
    spans = run(calls=3)
    sidecar.send(request(*spans))
    eventually(lambda: sink.span_ids() >= {one.span_id for one in spans})
    eventually(lambda: f"outrider.db is damaged: {cause}" in sidecar.log.read_text())
    sidecar.kill()
    for path in sidecar.data_dir.glob("outrider.db*"):
        path.unlink()
    sidecar.start()
    eventually(lambda: sidecar.show(spans[0].trace_id)["llm_calls"] == 3)
    assert "Traceback" not in sidecar.log.read_text()


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (garbage_header, "file is not a database"),
        (truncated, "database disk image is malformed"),
        (bad_page, "database disk image is malformed"),
        (bad_checkpoint, "a checkpoint cannot be read"),
    ],
)
def test_a_damaged_store_is_named_and_holds_up_no_span(new_sidecar, new_sink, used_directory, harm, cause):
    sidecar = new_sidecar(forward=(sink := new_sink().start()).url)
    shutil.copytree(used_directory, sidecar.data_dir)
    harm(sidecar.data_dir / "outrider.db")
    assert_forwarded_now_and_stored_later(sidecar.start(), sink, cause)


def test_nothing_is_saved_to_a_store_that_was_deleted(new_sidecar, new_sink):
    sidecar = new_sidecar(forward=(sink := new_sink().start()).url).start()
    (sidecar.data_dir / "outrider.db").unlink()
    assert_forwarded_now_and_stored_later(sidecar, sink, "the file was deleted")


def test_a_damaged_spool_is_set_aside(new_sidecar, new_sink):
    sidecar = new_sidecar(forward=(sink := new_sink().start()).url, sampling={"enabled": True})
    (sidecar.data_dir / "spool").mkdir(parents=True)
    (sidecar.data_dir / "spool/spool.db").write_text("not a database at all")
    sidecar.start().send(request(ordinary := span("GET /")))
    eventually(lambda: sink.span_ids() == {ordinary.span_id})
    assert "spool.db is damaged: file is not a database" in sidecar.log.read_text()
    eventually(lambda: sidecar.metrics.total("outrider_sampling_lost_spans_total") == 1)
    assert (sidecar.data_dir / "spool.damaged/spool.db").read_text() == "not a database at all"


def test_so_is_one_whose_damage_shows_only_later(new_sidecar, new_sink):
    sidecar = new_sidecar(forward=(sink := new_sink().start()).url, sampling={"enabled": True})
    sidecar.data_dir.mkdir()
    Spool(sidecar.data_dir / "spool", "another journal", 2**20).close()
    bad_page(sidecar.data_dir / "spool/spool.db", "pieces")
    sidecar.start().send(request(*(spans := run())))
    eventually(lambda: sink.span_ids() == {one.span_id for one in spans})
    eventually(lambda: "starting a new spool" in sidecar.log.read_text())


def test_a_root_that_came_before_its_agent_outlasts_a_kill(sidecar):
    root = span("POST /ask", attrs={"user.id": "u-7"})
    sidecar.send(request(root), request(*run()))
    eventually(sidecar.listed)  # so the journal has been read past the root
    sidecar.kill().start().send(request(worker := agent(parent=root), chat(worker)))
    eventually(lambda: sidecar.show(root.trace_id)["user_id"] == "u-7")
