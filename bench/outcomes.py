"""What the outcome log adds to ingest, and how its lists, exports and erasure fare with a million records."""

import argparse
import os
import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

from bench.gauging import sidecar
from bench.ingest import Case, measure_outrider
from bench.load import Load
from bench.traffic import Captured
from outrider_store.outcome_revisions import Check, pack_checks
from outrider_store.settings import StoreSettings
from outrider_store.store import Store

_CASES = (
    Case("small spans", partial(Load, False), 300_000),
    Case("prompts", partial(Load, True), 100_000),
    Case("OpenInference", partial(Captured, "langgraph-openinference-refund"), 30_000),
)
_QUERIES = (
    "limit=50&order=weakest",
    "limit=50&order=weakest&after=1.0_500000",
    "limit=50",
    "limit=50&session_id=session-1000",
    "limit=50&user_id=nobody",
    "limit=50&order=weakest&agent_id=nobody",
    "limit=50&q=nowhere",
)


def measure_ingest(rounds: int) -> None:
    print(f"{'CPU µs a trajectory':24}{'log off':>10}{'log on':>10}{'ratio':>8}")
    for case in _CASES:
        load = case.load()
        bodies = list(load.requests(case.spans))
        both = [replace(case, settings={"outcomes": {"enabled": enabled}}) for enabled in (False, True)]
        rates = [[measure_outrider(one, bodies, load.totals)[0] for one in both] for _ in range(rounds)]
        off, on = (1e6 * load.totals.spans / load.totals.runs / median(side) for side in zip(*rates, strict=True))
        print(f"{case.name:24}{off:10.0f}{on:10.0f}{on / off:8.2f}", flush=True)


def fill(folder: Path, count: int) -> None:
    """Straight into the tables. One in fifty is weak, and each has 600 bytes of text."""
    Store(StoreSettings(), folder).database.close()
    now, checks = time.time(), pack_checks([Check("answered", 1, "1")])

    def heads() -> Iterator[tuple[object, ...]]:
        for number in range(count):
            who = (f"agent-{number % 10}", f"user-{number % 50_000}", f"session-{number // 3}")
            yield number, os.urandom(16), now, *who, -random.random() if number % 50 == 0 else -1

    with closing(sqlite3.connect(folder / "outrider.db")) as connection, connection:
        connection.execute("PRAGMA cache_size=-500000")
        connection.executemany(
            "INSERT INTO outcomes VALUES (?, ?, ?, ?, 'shop', '', '', 'completed', ?, ?, '', 1, 2, 0, 0, 680, ?, NULL)",
            heads(),
        )
        texts = "INSERT INTO outcome_texts SELECT number, ?, ?, ? FROM outcomes"
        connection.execute(texts, (checks, "asked " * 25, "answered " * 50))


def measure_reading(count: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        fill(Path(folder), count)
        with sidecar(by_cpu=False, directory=Path(folder)) as ours:
            program = ours.program

            def ask(label: str, path: str, body: object = None) -> None:
                began, cpu, size = time.monotonic(), program.cpu_seconds(), 0
                with ours.open(path, body) as reply:
                    while chunk := reply.read(2**20):
                        size += len(chunk)
                took = f"{time.monotonic() - began:9.3f}{program.cpu_seconds() - cpu:9.2f}"
                print(f"{label:44}{took}{size / 1e6:9.1f}{program.peak_megabytes():9.0f}", flush=True)

            program.wait_until_idle()
            print(f"{f'{count:,} records':44}{'seconds':>9}{'CPU':>9}{'MB sent':>9}{'peak MB':>9}")
            for query in (*_QUERIES, "format=jsonl"):
                ask(query, f"/api/outcomes?{query}")
            size = (Path(folder) / "outrider.db").stat().st_size
            ask(f"erase a user from {size / 1e9:.1f} GB", "/api/outcomes/erase", {"user_ids": ["user-7"]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of ingest; the median is shown")
    parser.add_argument("--records", type=int, default=1_000_000)
    options = parser.parse_args()
    if options.rounds:
        measure_ingest(options.rounds)
    if options.records:
        measure_reading(options.records)


if __name__ == "__main__":
    main()
