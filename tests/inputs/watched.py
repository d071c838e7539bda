"""A real sidecar under a cap on memory and CPU time."""

import resource

import psutil

from tests.support.programs import eventually
from tests.support.sidecar import Sidecar
from tests.support.spans import CHAT_USD, request, run

MOST_MEMORY, MOST_CPU_SECONDS = 2 * 2**30, 120


def capped(directory, **config):
    """Past either cap the system ends it, or refuses it memory."""
    sidecar = Sidecar(directory, **config).start()
    if hasattr(psutil.Process, "rlimit"):
        process = psutil.Process(sidecar.process.pid)
        process.rlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
        process.rlimit(resource.RLIMIT_CPU, (MOST_CPU_SECONDS, MOST_CPU_SECONDS))
    return sidecar


def assert_well(sidecar):
    """Nothing is stuck, and nothing was lost to a fault."""
    spans = run()
    sidecar.send(request(*spans))
    assert eventually(lambda: sidecar.show(spans[0].trace_id), 90)["cost_usd"] == CHAT_USD
    assert "Traceback" not in (log := sidecar.log.read_text()) and "a bug in Outrider" not in log, log[-3000:]


def watch(directory, **config):
    """For a fixture."""
    sidecar = capped(directory, **config)
    try:
        yield sidecar
        assert_well(sidecar)
    finally:
        sidecar.kill()
