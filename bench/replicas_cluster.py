"""Replicas on a PostgreSQL that syncs its commits, for the benchmarks of `bench.replicas`."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import psutil

from bench.load import Load
from bench.senders import paced

# By name, because the tests' helpers have no type annotations.
_cluster, postgres = import_module("tests.replicas.cluster"), import_module("tests.support.postgres")


@contextmanager
def replicas(database: Any, count: int, destination: str, env: dict[str, str] | None = None) -> Iterator[Any]:
    with tempfile.TemporaryDirectory() as folder:

        def new_folder() -> Path:
            return Path(tempfile.mkdtemp(dir=folder))

        with closing(_cluster.Cluster(database.new_database(), new_folder, forward=f"grpc://{destination}")) as cluster:
            yield cluster.add(count, _cluster.SECRETS | (env or {})).met()


def cpu_seconds(*processes: psutil.Process) -> float:
    """With the children that have ended."""
    total = 0.0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def steady(load: Load, spans_per_second: float, seconds: float) -> Iterator[bytes]:
    return paced(load.requests(int(spans_per_second * seconds)), spans_per_second, lambda: load.totals.spans)


def table(*rows: tuple[object, ...]) -> str:
    """The first row is its head."""
    head, *body = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([head, "|---" * len(rows[0]) + "|", *body])
