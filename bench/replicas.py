"""Measures replicas behind a real Collector, on its own PostgreSQL. Fails if a total is wrong or a span is lost."""

import argparse
import os
import re
from collections.abc import Callable, Iterator
from math import ceil
from pathlib import Path
from typing import Any

from bench import replicas_control, replicas_load
from bench.replicas_cluster import postgres, table
from bench.replicas_load import Cost

_PAGE = Path(__file__).parents[1] / "docs/scaling.md"
_RATES = (10_000, 100_000, 1_000_000)
# Of a core. The rest is for peaks, and for catching up.
_BUSY = 0.5
_SPANS = {False: "without prompts", True: "with prompts"}


def _cost_tables(database: Any, options: argparse.Namespace) -> Iterator[tuple[str, str]]:
    costs = replicas_load.costs(database, options.spans, options.rounds)
    head = "spans", "1 replica", "3 replicas", "ratio", "PostgreSQL", "write-ahead log, a span", "stored, a trajectory"
    yield "cost", table(head, *(_cost_row(name, costs[kind, 1], costs[kind, 3]) for kind, name in _SPANS.items()))
    needs = "spans a second", "spans", "replicas", "PostgreSQL cores", "write-ahead log", "stored a day"
    yield (
        "sizing",
        table(needs, *(_needs(rate, name, costs[kind, 3]) for rate in _RATES for kind, name in _SPANS.items())),
    )


def _cost_row(name: str, one: Cost, three: Cost) -> tuple[object, ...]:
    times = f"{one.replicas:.1f} µs", f"{three.replicas:.1f} µs", f"{three.replicas / one.replicas:.2f}"
    stored = f"{three.stored * three.spans_a_trajectory / 1e3:.1f} kB for {three.spans_a_trajectory:.0f} spans"
    return name, *times, f"{three.database:.1f} µs", f"{three.wal:,.0f} bytes", stored


def _needs(rate: int, name: str, cost: Cost) -> tuple[object, ...]:
    cores = (ceil(rate * microseconds / 1e6 / _BUSY) for microseconds in (cost.replicas, cost.database))
    return (
        f"{rate:,}",
        name,
        *cores,
        f"{rate * cost.wal / 1e6:,.0f} MB/s",
        f"{rate * cost.stored * 86_400 / 1e12:,.1f} TB",
    )


_PARTS: dict[str, Callable[[Any, argparse.Namespace], Iterator[tuple[str, str]] | list[tuple[str, str]]]] = {
    "cost": _cost_tables,
    "transactions": lambda database, _: [("transactions", replicas_load.transactions(database))],
    "faults": lambda database, _: [("faults", replicas_load.faults(database))],
    "stop": lambda database, options: [("stop", replicas_control.stops(database, options.stops))],
    "overshoot": lambda database, options: [("overshoot", replicas_control.overshoots(database, options.runs))],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(_PARTS), default=list(_PARTS))
    parser.add_argument("--write", action="store_true", help=f"replaces the tables in docs/{_PAGE.name}")
    parser.add_argument("--spans", type=int, default=400_000, help="for the cost; half as many with prompts")
    parser.add_argument("--rounds", type=int, default=1, help="of the cost, whose median is taken")
    parser.add_argument("--stops", type=int, default=200, help="at each rate")
    parser.add_argument("--runs", type=int, default=10, help="for the overshoot")
    options = parser.parse_args()
    for part in options.only:
        with postgres.server(durable=True) as database:
            for name, rows in _PARTS[part](database, options):
                note = f"\n\nThe machine's load average was {os.getloadavg()[0]:.0f} at the end."
                text = rows if name == "sizing" else rows + note
                print(f"{name}\n{text}\n", flush=True)
                if options.write:
                    marked = re.compile(rf"(<!-- bench.replicas: {name} -->\n)(\|.*\n)*(\nThe machine's load.*\n)?")
                    _PAGE.write_text(marked.sub(rf"\g<1>{text}\n", _PAGE.read_text()))


if __name__ == "__main__":
    main()
