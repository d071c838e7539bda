"""A sidecar as its users reach it, and a table of the same figures at two sizes."""

import ctypes
import json
import math
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from http.client import HTTPResponse
from pathlib import Path
from statistics import median
from typing import Any
from urllib.request import Request, urlopen

from bench import peers

Figures = dict[str, float]
Rows = Iterator[tuple[str, float]]
# Tries end early once they have taken this long together. With fewer than three, a cold cache would set the median.
_TRIES, _FEWEST_TRIES, _TRYING_SECONDS = 5, 3, 0.7


def expect(what: str, found: object, expected: object) -> None:
    is_close = isinstance(found, float) and isinstance(expected, float) and math.isclose(found, expected)
    if found != expected and not is_close:
        sys.exit(f"FAILED: {what} is {str(found)[:200]}, not {str(expected)[:200]}")


class Sidecar:
    def __init__(self, program: peers.Program, directory: Path, ready_seconds: float, by_cpu: bool) -> None:
        """With `by_cpu`, each time is the processor's: of the sidecar and of the command together."""
        self.program = program
        self.directory = directory
        self.url = program.metrics_url.removesuffix("/metrics")
        self.authorization = {"Authorization": f"Bearer {(directory / 'operator_token').read_text().strip()}"}
        self.stop_key = (directory / "stop_key").read_text().strip()
        self._by_cpu = by_cpu
        clock = ctypes.c_int()
        ctypes.CDLL(None).clock_getcpuclockid(program.process.pid, ctypes.byref(clock))
        self._clock = clock.value
        self.ready_ms = 1e3 * (self.cpu_seconds() if by_cpu else ready_seconds)

    def cpu_seconds(self) -> float:
        return time.clock_gettime(self._clock)

    def now(self) -> float:
        commands = resource.getrusage(resource.RUSAGE_CHILDREN)
        return self.cpu_seconds() + commands.ru_utime + commands.ru_stime if self._by_cpu else time.monotonic()

    def timed[T](self, work: Callable[[], T]) -> tuple[float, T]:
        """The median in milliseconds, and the last answer."""
        times: list[float] = []
        while len(times) < _FEWEST_TRIES or (len(times) < _TRIES and sum(times) < _TRYING_SECONDS):
            began, answer = self.now(), work()
            times.append(self.now() - began)
        return 1e3 * median(times), answer

    def longest_wait(self, work: Callable[[], object]) -> float:
        """Of other requests while the work is done, in milliseconds: how long it holds the event loop."""
        with ThreadPoolExecutor(1) as pool:
            working, longest = pool.submit(work), 0.0
            while not working.done():
                began = self.now()
                self.read("/healthz")
                longest = max(longest, self.now() - began)
                time.sleep(0.002)
            working.result()
        return 1e3 * longest

    def share_of_a_core(self, seconds: float) -> float:
        """In percent."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return 100 * (self.cpu_seconds() - before) / seconds

    def open(self, path: str, body: object = None, headers: dict[str, str] | None = None) -> HTTPResponse:
        sent = None if body is None else json.dumps(body).encode()
        reply: HTTPResponse = urlopen(Request(self.url + path, sent, self.authorization | (headers or {})), timeout=300)
        return reply

    def read(self, path: str, body: object = None, headers: dict[str, str] | None = None) -> bytes:
        with self.open(path, body, headers) as reply:
            return reply.read()

    def get(self, path: str) -> Any:
        return json.loads(self.read(path))

    def timed_get(self, path: str) -> tuple[float, Any]:
        milliseconds, body = self.timed(lambda: self.read(path))
        return milliseconds, json.loads(body)

    def timed_command(self, *arguments: str) -> tuple[float, str]:
        where = ("--url", self.url, "--data-dir", str(self.directory))
        return self.timed(lambda: run("outrider", *arguments, *where))

    def await_total(self, name: str, expected: float) -> None:
        peers.wait_until(lambda: self.program.total(name) >= expected, f"{name} stays below {expected}", every=0.5)
        expect(name, self.program.total(name), expected)


def run(program: str, *arguments: str) -> str:
    """One of this environment's programs."""
    return subprocess.check_output([Path(sys.executable).with_name(program), *arguments], text=True)


@cache
def _destination() -> peers.Destination:
    return peers.Destination()


@contextmanager
def sidecar(by_cpu: bool, directory: Path | None = None, **settings: object) -> Iterator[Sidecar]:
    """It ends by `kill -9`."""
    with ExitStack() as stack:
        directory = directory or Path(stack.enter_context(tempfile.TemporaryDirectory()))
        address, began = _destination().address, time.monotonic()
        program = stack.enter_context(peers.outrider(directory, address, settings))
        yield Sidecar(program, directory, time.monotonic() - began, by_cpu)


def print_table(title: str, sizes: tuple[int, int], small: Figures, large: Figures) -> None:
    print(f"| {title} | {sizes[0]:,} | {sizes[1]:,} | ratio |\n|---|--:|--:|--:|")
    for name, figure in small.items():
        cells = (f"{one:,.{(one < 100) + (one < 1)}f}" for one in (figure, large[name]))
        print(f"| {name} | {' | '.join(cells)} | {large[name] / figure if figure else math.nan:.1f} |")
    print(flush=True)
