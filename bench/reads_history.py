"""A long history in seconds: a real sidecar stores some thousand runs, and SQL repeats their rows under new ids."""

import random
import time
from pathlib import Path

from sqlalchemy import Connection, Table

from bench import peers
from bench.gauging import Sidecar
from bench.runs import Run, request, requests
from outrider_store.database import Database
from outrider_store.outcome_tables import outcomes, texts
from outrider_store.tables import daily_spend, segments, trajectories

RARE, DAYS, AGENTS = 20, 13, 20
_DAY_NS = 86_400 * 10**9
_ORIGINAL_SPEND = """
    CREATE TEMPORARY TABLE original_spend AS
    SELECT * FROM daily_spend WHERE environment = 'production' AND user_id = replace(user_id, '+', '')"""


class History:
    """The oldest runs are the rare ones: only they failed, ran in staging, have feedback or mention a zeppelin."""

    def __init__(self, sidecar: Sidecar, store: str | Path, originals: int, most: int) -> None:
        chance, began = random.Random(7), time.time_ns() - DAYS * _DAY_NS
        words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 9))) for _ in range(3_000)]

        def usual(number: int) -> list[bytes]:
            agent, user = f"agent-{number % AGENTS}", f"user-{chance.randrange(10**5)}"
            asked, answered = (" ".join(chance.choices(words, k=length)) for length in (15, 40))
            return Run(agent, user, chance.randbytes(12).hex(), began + 60 * 10**9).whole(False, asked, answered)

        self.rare = [Run("archivist", "user-first", "first-session", began) for _ in range(RARE)]
        self.began_ns, self.copies = began, 1
        self._store, self._originals = store, originals
        self._copy_ns = (DAYS - 1) * _DAY_NS * originals // most
        spans = [span for run in self.rare for span in run.whole(True, "Where is my zeppelin?", "It has left.")]
        peers.send(sidecar.program.otlp, [request(spans, "staging")])
        sidecar.await_total("agent_trajectories_total", RARE)
        peers.send(sidecar.program.otlp, requests(map(usual, range(originals))))
        for run in self.rare:
            sidecar.read("/api/feedback", {"trajectory_id": run.id.hex(), "score": 0.0})
        sidecar.await_total("agent_trajectories_total", self.size)
        peers.wait_until(lambda: sidecar.read("/api/outcomes?format=jsonl").count(b"\n") == self.size, "no outcomes")

    @property
    def size(self) -> int:
        return RARE + self.copies * self._originals

    def grow(self, size: int) -> None:
        """While no sidecar runs."""
        database = Database(self._store)
        with database.reading() as connection:
            if database.is_sqlite:
                for haste in ("cache_size=-500000", "journal_mode=OFF", "synchronous=OFF"):
                    connection.exec_driver_sql(f"PRAGMA {haste}").close()
            connection.exec_driver_sql(_ORIGINAL_SPEND)
            for copy in range(self.copies, size // self._originals):
                self._add_copy(connection, copy)
                self.copies += 1
            if not database.is_sqlite:
                for table in ("trajectories", "outcomes"):
                    sequence = f"pg_get_serial_sequence('{table}', 'number')"
                    connection.exec_driver_sql(f"SELECT setval({sequence}, max(number)) FROM {table}")
                connection.exec_driver_sql("ANALYZE")
            connection.commit()
        database.close()

    def _add_copy(self, connection: Connection, copy: int) -> None:
        is_sqlite, later = connection.dialect.name == "sqlite", copy * self._copy_ns
        new = {name: f"{name} + {later}" for name in ("start_ns", "end_ns")}
        new |= {name: f"{name} + {copy * self._originals}" for name in ("number", "trajectory")}
        new["session_id"] = f"session_id || '-{copy}'"

        def repeat(table: Table, where: str, source: str = "", **values: str) -> None:
            names = table.c.keys()
            cells = ", ".join((new | values).get(name, name) for name in names)
            connection.exec_driver_sql(
                f"INSERT INTO {table} ({', '.join(names)}) SELECT {cells} FROM {source or table} WHERE {where}"
            )

        originals = f"BETWEEN {RARE + 1} AND {RARE + self._originals}"
        fresh_id = "randomblob(16)" if is_sqlite else "uuid_send(gen_random_uuid())"
        repeat(trajectories, f"number {originals}", id=fresh_id)
        repeat(segments, f"trajectory {originals}")
        its_copy = f"""(
            SELECT id FROM trajectories WHERE number = {copy * self._originals}
                + (SELECT number FROM trajectories WHERE id = outcomes.id))"""
        repeat(outcomes, f"number {originals}", id=its_copy)
        repeat(texts, f"number {originals}")
        # Each copy's spend is that of other users, on its own day.
        spend = {"day": f"day + {later // _DAY_NS}", "user_id": f"user_id || '+{copy}'"}
        repeat(daily_spend, "true", "original_spend", **spend)
