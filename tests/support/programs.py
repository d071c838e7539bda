"""Starts real programs on loopback, and waits for things."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from itertools import count

import httpx2
import pytest

_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
# Below the range that the system hands to outgoing connections. No two workers of one run share a port.
_PORTS = range(10_000 + _WORKER, 32_000, int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", 1)))
_turns = count(os.getpid() % 55 * 400)


def free_port():
    for turn in _turns:
        with suppress(OSError), socket.create_server(("127.0.0.1", _PORTS[turn % len(_PORTS)])) as taken:
            return taken.getsockname()[1]
    raise AssertionError


def need(program, may_skip_in_ci=False):
    """The program's path. Without it the test skips on a user's machine, and fails in CI."""
    path = shutil.which(program)
    if path is None:
        (pytest.fail if os.environ.get("CI") and not may_skip_in_ci else pytest.skip)(f"{program} is not on the PATH")
    return path


def eventually(check, timeout=30, every=0.1):
    """Repeats `check` until it returns something true without raising, and returns that."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            result = check()
            assert result, f"still {result!r} after {timeout} s"
            return result
        except AssertionError, OSError, httpx2.HTTPError:
            if time.monotonic() > deadline:
                raise
        time.sleep(every)


@contextmanager
def running(command, log, ready_url=None, **options):
    with log.open("ab") as output:
        process = subprocess.Popen([str(part) for part in command], stdout=output, stderr=output, **options)

    def is_ready():
        if process.poll() is not None:
            raise RuntimeError(f"{command[0]} ended:\n{log.read_text()}")
        return httpx2.get(ready_url).is_success

    try:
        if ready_url:
            eventually(is_ready, timeout=90)
        yield process
    finally:
        process.kill()
        process.wait()
