"""Steady traffic with prompts, sampling, scrapes and page streams, under size limits that are soon reached.

Fails if memory, threads, descriptors or disk still grow in the last third, if the store's file passes its limits,
if a span is missing or a total is wrong.
"""

import argparse
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import mean
from typing import Any

import psutil

from bench.faults_rig import SAMPLING, Tempo, Traffic, audit_counters, audit_forwarding, serving
from bench.gauging import expect
from outrider_store.pruning import OVERSHOOT

_SETTINGS = {
    "sampling": SAMPLING | {"max_spool_size": "64MB"},
    "store": {"max_size": "50MB"},
    "outcomes": {"max_size": "10MB"},
    "journal": {"max_size": "256MB"},
    "budgets": [{"usd_per_hour": 10**6, "usd_per_trajectory": 100}],
}
# By how much the last third's mean may lie above the middle third's: a share, and an amount.
_SLACK = {"memory, MB": (0.05, 0), "threads": (0, 2), "descriptors": (0, 4), "disk, MB": (0.05, 0)}
# What the disk's figure is made of, but for a few small files.
_PARTS = ("outrider.db", "outrider.db-wal", "journal", "spool", "strays")
# The two limits with what retention allows on top, and a few seconds of traffic.
_LARGEST_STORE_MB = 60 * (1 + OVERSHOOT) + 7


def measure(sidecar: Any) -> dict[str, float]:
    process = psutil.Process(sidecar.process.pid)
    disk: defaultdict[str, float] = defaultdict(float)
    for path in sidecar.data_dir.rglob("*"):
        disk[path.relative_to(sidecar.data_dir).parts[0]] += _size(path) / 1e6
    figures = (process.memory_info().rss / 1e6, process.num_threads(), process.num_fds(), sum(disk.values()))
    return dict(zip(_SLACK, figures, strict=True)) | {part: disk[part] for part in _PARTS}


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


def visit(sidecar: Any) -> None:
    """As Prometheus does, and people who follow one run to its end and walk away from another."""
    sidecar.scrape("prometheus")
    sidecar.get("/api/outcomes", max_score=0.5).raise_for_status()
    for run, stream in zip(sidecar.listed(), ("events", "frames"), strict=False):
        url = f"{sidecar.url}/api/trajectories/{run['id']}/{stream}"
        with sidecar.client.stream("GET", url, headers=sidecar.bearer("viewer")) as reply:
            for _ in reply.raise_for_status().iter_lines():
                if stream == "frames":
                    break


def growing(minutes: list[dict[str, float]]) -> list[str]:
    third = len(minutes) // 3
    middle, last = minutes[-2 * third : -third], minutes[-third:]
    return [
        name
        for name, (share, amount) in _SLACK.items()
        if mean(one[name] for one in last) > mean(one[name] for one in middle) * (1 + share) + amount
    ]


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=30, help="at least 3")
    parser.add_argument("--rate", type=int, default=1_500, help="spans a second, at most")
    options = parser.parse_args(arguments)
    tempo, traffic, minutes = Tempo(), Traffic(prompts=True), []
    columns = [*_SLACK, *_PARTS]
    with tempfile.TemporaryDirectory() as folder, serving(Path(folder), tempo, **_SETTINGS) as sidecar:
        sidecar.start()
        print(f"| minute | spans | {' | '.join(columns)} |\n|{'--:|' * (2 + len(columns))}")
        with traffic.flowing(sidecar.grpc, options.rate):
            began = time.monotonic()
            for minute in range(1, options.minutes + 1):
                samples: list[dict[str, float]] = []
                while not samples or time.monotonic() < began + 60 * minute:
                    visit(sidecar)
                    samples.append(measure(sidecar))
                    time.sleep(2)
                minutes.append({name: mean(one[name] for one in samples) for name in columns})
                cells = " | ".join(f"{figure:.1f}" for figure in minutes[-1].values())
                print(f"| {minute} | {traffic.totals.spans:,} | {cells} |", flush=True)
        audit_counters(sidecar, traffic)
        # Retention has deleted most verdicts, so the dropped traces are those of which nothing came.
        dropped = traffic.ids.keys() - traffic.ordinary - tempo.ids.keys()
        audit_forwarding(traffic, tempo, dropped)
        decided = sidecar.metrics.by("outrider_sampling_trajectories_total", "decision")
        expect("the number of dropped runs", decided.get("dropped", 0), len(dropped))
        print(f"{traffic.totals.runs:,} runs, of which {len(dropped):,} were dropped; all totals are exact")
    if (store := minutes[-1]["outrider.db"]) > _LARGEST_STORE_MB:
        sys.exit(f"FAILED: the store takes {store:.0f} MB")
    if grown := growing(minutes):
        sys.exit(f"FAILED: still growing: {'; '.join(grown)}")


if __name__ == "__main__":
    main()
