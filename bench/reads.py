"""How long reading takes: a scrape, the API and the commands, over a history and over one ten times as long.

Fails if an answer is wrong.
"""

import argparse
import gzip
import json
import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from bench import peers
from bench.gauging import Figures, Rows, Sidecar, expect, print_table, run, sidecar
from bench.load import Load
from bench.reads_history import AGENTS, RARE, History
from bench.runs import CALL_USD, Run, requests
from outrider_outcomes.settings import OutcomeSettings
from outrider_store import outcome_retention, retention
from outrider_store.database import Database
from outrider_store.settings import StoreSettings

_PAGE = 100
_SERIES_OF_AN_AGENT = 56
_OPEN_METRICS = {"Accept": "application/openmetrics-text;version=1.0.0"}
_FORMATS = {"plain": {}, "OpenMetrics": _OPEN_METRICS, "OpenMetrics, gzip": _OPEN_METRICS | {"Accept-Encoding": "gzip"}}


def scrapes(series: int, by_cpu: bool) -> Rows:
    agents = series // _SERIES_OF_AN_AGENT
    with sidecar(by_cpu) as ours:
        for half in ("production", "staging"):  # two scopes keep the agents' names below their limit
            runs = (Run(f"agent-{number}").whole() for number in range(agents // 2))
            peers.send(ours.program.otlp, requests(runs, environment=half))
        ours.await_total("agent_trajectories_total", agents // 2 * 2)
        for name, headers in _FORMATS.items():
            milliseconds, body = ours.timed(partial(ours.read, "/metrics", None, headers))
            lines = (gzip.decompress(body) if "gzip" in name else body).splitlines()
            costs = [float(line.split()[1]) for line in lines if line.startswith(b"agent_cost_usd_total")]
            expect(f"the cost in {name}", sum(costs), agents // 2 * 4 * CALL_USD)
            yield f"{name}, ms", milliseconds
        yield "series", sum(not line.startswith(b"#") for line in lines)
        yield "another request's longest wait meanwhile, ms", ours.longest_wait(lambda: ours.read("/metrics"))


def lists(ours: Sidecar, history: History) -> Rows:
    rare = {run.id.hex() for run in history.rare}
    first_minute = datetime.fromtimestamp(history.began_ns / 1e9 + 30, UTC).replace(tzinfo=None).isoformat()
    tomorrow = datetime.fromtimestamp(time.time() + 86_400, UTC).replace(tzinfo=None).isoformat()
    both: dict[str, tuple[str, set[str] | None]] = {  # None: a full page
        "newest": ("", None),
        "a usual agent": ("agent_id=agent-3", None),
        "a rare status": ("status=failed", rare),
        "a rare agent": ("agent_id=archivist", rare),
        "an old session": ("session_id=first-session", rare),
        "a rare scope": ("scopes=staging/", rare),
        "an old minute": (f"until={first_minute}", rare),
        "a time with nothing": (f"since={tomorrow}", set()),
        "a text that is nowhere": ("q=unheard-of", set()),
    }
    of_trajectories = both | {
        "a rare grade": ("grade=heavy", set()),
        "anomalous": ("anomalous=true&agent_id=archivist", rare),
        "an old text": ("q=Archiv", rare),
        "the start of an id": (f"id={min(rare)[:14]}", {min(rare)}),
    }
    of_outcomes = both | {
        "an old user": ("user_id=user-first", rare),
        "the weakest": ("max_score=0.1&agent_id=archivist", rare),
        "an old text": ("q=Zeppelin", rare),
    }
    for kind, key, filters in (("trajectories", "id", of_trajectories), ("outcomes", "trajectory_id", of_outcomes)):
        for name, (query, expected) in filters.items():
            milliseconds, answer = ours.timed_get(f"/api/{kind}?limit={_PAGE}&{query}")
            found = {row[key] for row in answer[kind]}
            expect(f"{kind}: {name}", *((len(found), _PAGE) if expected is None else (found, expected)))
            yield f"{kind}: {name}, ms", milliseconds


def details(ours: Sidecar, history: History) -> Rows:
    path = f"/api/trajectories/{history.rare[0].id.hex()}"
    milliseconds, answer = ours.timed_get(path)
    expect("the steps of an old trajectory", len(answer["transactions"][0]["steps"]), 3)
    yield "an old trajectory, ms", milliseconds
    milliseconds, events = ours.timed(lambda: ours.read(f"{path}/events"))
    expect("the number of its events", events.count(b"\ndata: "), 8)
    yield "its events, ms", milliseconds
    milliseconds, answer = ours.timed_get("/api/scopes")
    expect("production's being a scope", {"environment": "production", "tenant": ""} in answer["scopes"], True)
    yield "scopes, ms", milliseconds
    milliseconds, answer = ours.timed_get("/api/active")
    expect("the number of active trajectories", answer["total"], 0)
    yield "active trajectories, ms", milliseconds
    for format, head in (("jsonl", 0), ("csv", 1)):
        milliseconds, body = ours.timed(partial(ours.read, f"/api/outcomes?format={format}&agent_id=agent-3"))
        expect(f"the lines of {format}", body.count(b"\n") - head, (history.size - RARE) // AGENTS)
        yield f"export of one outcome in {AGENTS} as {format}, ms", milliseconds


def commands(ours: Sidecar, history: History) -> Rows:
    yield "`import outrider`, ms", ours.timed(lambda: run("python", "-c", "import outrider"))[0]
    milliseconds, text = ours.timed(lambda: run("outrider", "--help"))
    expect("the help's naming `serve`", "serve" in text, True)
    yield "`outrider --help`, ms", milliseconds
    for arguments, word, times in (
        (("ps",), "completed", _PAGE),
        (("ps", "--status", "failed"), "archivist", RARE),
        (("show", history.rare[0].id.hex()[:12]), "gpt-4o", 2),
    ):
        milliseconds, text = ours.timed_command(*arguments)
        expect(f"the lines with {word}", sum(word in line for line in text.splitlines()), times)
        yield f"`outrider {'show ID' if 'show' in arguments else ' '.join(arguments)}`, ms", milliseconds
    for by in ("day", "agent"):
        milliseconds, text = ours.timed_command("cost", "--by", by, "--since", "2000-01-01", "--json")
        expect("the cost", sum(row["cost_usd"] for row in json.loads(text)["rows"]), history.size * 2 * CALL_USD)
        yield f"`outrider cost --by {by}`, ms", milliseconds


def upkeep(store: str | Path) -> Rows:
    """No interface starts retention, so this calls it. PostgreSQL's own processor time would not show."""
    clock, kept = time.monotonic if isinstance(store, str) else time.thread_time, OutcomeSettings()
    with closing(Database(store)) as database:
        began = clock()
        retention.prune(database, StoreSettings(), time.time())
        outcome_retention.prune_in_turn(database, kept.max_days, kept.max_size, time.time())
        yield "retention's pass each minute, ms", 1e3 * (clock() - began)


def ingest(directory: Path, spans: int, by_cpu: bool) -> Rows:
    load = Load(prompts=False)
    bodies = list(load.requests(spans))
    with sidecar(by_cpu, directory) as ours:
        ours.program.wait_until_idle()
        runs, before = ours.program.total("agent_trajectories_total"), ours.cpu_seconds()
        peers.send(ours.program.otlp, bodies)
        ours.await_total("agent_trajectories_total", runs + load.totals.runs)
        yield "ingest, CPU µs a span", 1e6 * (ours.cpu_seconds() - before) / load.totals.spans


def histories(sizes: tuple[int, int], url: str | None, by_cpu: bool) -> Iterator[Figures]:
    with tempfile.TemporaryDirectory() as folder:
        directory = Path(folder, "data")
        directory.mkdir()
        store, serving = url or directory / "outrider.db", partial(sidecar, by_cpu, directory, store={"url": url})
        with serving() as ours:
            history = History(ours, store, max(sizes[0] // 20 // AGENTS, 5) * AGENTS, sizes[1])
        for size in sizes:
            history.grow(size)
            with serving() as ours:
                figures = {"`outrider serve` until ready, ms": ours.ready_ms}
                ours.program.wait_until_idle()
                for rows in (lists, details, commands):
                    figures.update(rows(ours, history))
                figures["peak memory, MB"] = ours.program.peak_megabytes()
            figures.update(upkeep(store))
            if not url:  # into a copy, while the history has yet to grow
                spare = directory if size == sizes[1] else shutil.copytree(directory, Path(folder, "spare"))
                figures.update(ingest(spare, max(sizes[0] * 2, 2_000), by_cpu))
            yield figures


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", default="", help="a pattern for the tables to make: scrape, history")
    parser.add_argument("--scale", type=float, default=1, help="multiplies each size")
    parser.add_argument("--store", metavar="URL", help="an empty PostgreSQL database, in place of SQLite")
    parser.add_argument("--cpu", action="store_true", help="processor time in place of the clock's, on a busy machine")
    options = parser.parse_args(arguments)
    if re.search(options.only, "scrape"):
        sizes = int(10_000 * options.scale), int(100_000 * options.scale)
        print_table("a scrape of about so many series", sizes, *(dict(scrapes(size, options.cpu)) for size in sizes))
    if re.search(options.only, "history"):
        sizes = int(100_000 * options.scale), int(1_000_000 * options.scale)
        print_table("stored trajectories", sizes, *histories(sizes, options.store, options.cpu))


if __name__ == "__main__":
    main()
