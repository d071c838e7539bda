import sqlite3
from contextlib import closing

from tests.support.programs import eventually
from tests.support.spans import agent, chat, request


def test_a_long_run_does_not_pile_up_copies_of_what_it_waits_for(sidecar):
    root, calls = agent(), 0
    for more in (20_000, 1, 1, 1, 1):
        calls += more
        sidecar.send(request(*(chat(root) for _ in range(more))))
        eventually(lambda calls=calls: [one["llm_calls"] for one in sidecar.listed()] == [calls])
    with closing(sqlite3.connect(sidecar.data_dir / "outrider.db")) as store:
        total, largest = store.execute("SELECT sum(length(state)), max(length(state)) FROM checkpoints").fetchone()
    assert largest > 300_000 and total <= 2 * largest
