"""Faults under load, against the real `outrider serve`. Each run fails if a span is missing or a total is wrong."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import grpc
import psutil

from bench.faults_rig import SAMPLING, Tempo, Traffic, audit, destination, serving
from bench.peers import wait_until
from outrider_core.words import DAY
from outrider_store import retention

_clock = import_module("tests.faults.faked_clock")
_postgres = import_module("tests.support.postgres").postgres

_RATE = 1_000
_DISK_BYTES = 300 * 10**6
_MOST_GROWTH_MB = 10


def kills(directory: Path, settings: dict[str, Any], options: argparse.Namespace) -> str:
    """`kill -9`: one in four while it starts, one in four while it catches up, the rest at any time."""
    traffic, chance = Traffic(), random.Random(options.seed)
    with destination(directory, options.real_tempo) as tempo, serving(directory, tempo, **settings) as sidecar:
        with traffic.flowing(sidecar.grpc, _RATE):
            start_seconds, cost = 3.0, 0.0
            for number in range(options.kills):
                began = time.monotonic()
                sidecar.start(wait=number % 4 != 1)
                if number % 4 == 1:
                    time.sleep(start_seconds * chance.uniform(0.6, 1))  # before that it only imports
                else:
                    start_seconds = time.monotonic() - began
                    if (later := sidecar.metrics.cost) < cost - 1e-9:
                        sys.exit(f"FAILED: the counted cost fell from {cost} to {later}")
                    time.sleep(chance.uniform(0, 0.5 if number % 4 == 2 else 5))
                    cost = sidecar.metrics.cost
                    time.sleep(chance.uniform(0, 0.1))
                sidecar.kill()
            sidecar.start()
        audit(sidecar, traffic, tempo)
    return f"{options.kills} kills, {traffic.totals.spans:,} spans"


def restarts(directory: Path, settings: dict[str, Any], options: argparse.Namespace) -> str:
    """SIGTERM. With sampling off, all that was acknowledged must be in Tempo by the time the process has ended."""
    tempo, traffic, longest = Tempo(), Traffic(), 0.0
    with serving(directory, tempo, **settings) as sidecar:
        with traffic.flowing(sidecar.grpc, _RATE):
            for _ in range(options.restarts):
                sidecar.start()
                _await_requests(traffic, 20)
                began = time.monotonic()
                sidecar.terminate()
                longest = max(longest, time.monotonic() - began)
                if (
                    "sampling" not in settings
                    and (left := traffic.taken - len(traffic.ordinary & tempo.ids.keys())) > 0
                ):
                    sys.exit(f"FAILED: {left} requests were left behind")
            sidecar.start()
        audit(sidecar, traffic, tempo)
    return f"{options.restarts} restarts, {traffic.totals.spans:,} spans, the longest stop took {longest:.1f} s"


def disk(directory: Path, settings: dict[str, Any], _: argparse.Namespace) -> str:
    """Fills the disk three times, once with a kill and a start while it is full. Needs the right to mount."""
    tempo, traffic = Tempo(), Traffic(prompts=True)

    def is_refused_once_full() -> bool:
        _fill(data / "ballast")
        return any("No space left" in refusal for refusal in traffic.refusals.copy())

    with _small_disk(directory / "data") as data, serving(directory, tempo, **settings) as sidecar:
        sidecar.start()
        with traffic.flowing(sidecar.grpc, _RATE):
            for with_kill in (False, True, False):
                _await_requests(traffic, 30)
                traffic.refusals.clear()
                wait_until(is_refused_once_full, "a full disk refuses nothing", 120, every=0.05)
                if with_kill:
                    sidecar.kill()
                    _fill(data / "ballast")
                    sidecar.start()
                for _tick in range(120):
                    _fill(data / "ballast")  # what the sidecar frees is taken too
                    time.sleep(0.1)
                (data / "ballast").unlink()
        audit(sidecar, traffic, tempo)
    return f"{traffic.totals.spans:,} spans"


@contextmanager
def _small_disk(path: Path) -> Iterator[Path]:
    path.mkdir()
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={_DISK_BYTES},mode=700", "tmpfs", path], check=True)
    try:
        yield path
    finally:
        subprocess.run(["umount", path], check=True)


def _fill(path: Path) -> None:
    with suppress(OSError), path.open("ab", buffering=0) as file:
        while file.write(bytes(2**20)):
            pass


def outage(directory: Path, settings: dict[str, Any], options: argparse.Namespace) -> str:
    """Tempo is slow, then refuses in four ways, and then is unavailable for a great many small requests."""
    tempo, traffic, codes = Tempo(), Traffic(spans_per_request=2), grpc.StatusCode
    with serving(directory, tempo, **settings) as sidecar:
        process = psutil.Process(sidecar.start().process.pid)
        tempo.delay = 3
        traffic.send(sidecar.grpc, 1_000)
        tempo.delay = 0
        for tempo.refusal in (codes.RESOURCE_EXHAUSTED, codes.UNAUTHENTICATED, codes.INTERNAL, codes.UNAVAILABLE):
            traffic.send(sidecar.grpc, 1_000)
        megabytes = []
        for _ in range(4):
            traffic.send(sidecar.grpc, 2 * options.requests // 4, senders=32)
            megabytes.append(round(process.memory_info().rss / 1e6))
        waiting = sidecar.metrics.total("outrider_forward_backlog_bytes")
        tempo.refusal = None
        audit(sidecar, traffic, tempo, timeout=600)
    if megabytes[-1] > megabytes[1] + _MOST_GROWTH_MB:
        sys.exit(f"FAILED: memory grew: {megabytes} MB")
    return f"{traffic.taken:,} requests, {waiting / 1e6:.0f} MB waited; memory after each quarter: {megabytes} MB"


def clock(directory: Path, settings: dict[str, Any], _: argparse.Namespace) -> str:
    """Each jump ahead lasts until retention has had a turn. Needs `faketime`."""
    tempo, traffic, offset = Tempo(), Traffic(), directory / "offset"
    _clock.shift(offset, 0)
    with serving(directory, tempo, env=_clock.faked(offset), **settings) as sidecar:
        with traffic.flowing(sidecar.start().grpc, _RATE):
            for seconds in (0, 3 * 3_600, -3 * 3_600, -5 * 365 * DAY, 5 * 365 * DAY, 0):
                _clock.shift(offset, seconds)
                time.sleep(retention.EVERY + 5 if seconds > 0 else 10)
        audit(sidecar, traffic, tempo)
    return f"{traffic.totals.spans:,} spans"


def _await_requests(traffic: Traffic, more: int) -> None:
    wanted = traffic.taken + more
    wait_until(lambda: traffic.taken >= wanted, "requests are not taken", 120)


_FAULTS: dict[str, Callable[[Path, dict[str, Any], argparse.Namespace], str]] = {
    fault.__name__: fault for fault in (kills, restarts, disk, outage, clock)
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault", action="append", choices=_FAULTS, help="default: all")
    parser.add_argument("--sampling", action="append", choices=("off", "on"), help="default: a run with each")
    parser.add_argument("--postgresql", action="store_true", help="as the store, on a server of the run's own")
    parser.add_argument("--real-tempo", action="store_true", help="for the kills; needs `tempo`")
    parser.add_argument("--kills", type=int, default=50, help="in each run")
    parser.add_argument("--restarts", type=int, default=5)
    parser.add_argument("--requests", type=int, default=180_000, help="while Tempo is away: 50 a second for an hour")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args(arguments)
    for name in options.fault or _FAULTS:
        for sampling in options.sampling or ("off", "on"):
            settings: dict[str, Any] = {"sampling": SAMPLING} if sampling == "on" else {}
            with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
                if options.postgresql:
                    settings["store"] = {"url": stack.enter_context(_postgres())}
                result = _FAULTS[name](Path(folder), settings, options)
            print(f"{name}, sampling {sampling}: {result}; nothing lost, totals exact", flush=True)


if __name__ == "__main__":
    main()
