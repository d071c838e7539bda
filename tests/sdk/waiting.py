"""Waiting for what another thread or process is about to do."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

Found = TypeVar("Found")
PATIENCE_SECONDS = 45


def until(look: Callable[[], Found | None], what: str) -> Found:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := look()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"never saw {what}")
        time.sleep(0.003)
    return found


def be_patient() -> None:
    """In the application: the SDK gives up on a slow sidecar, and a busy machine makes every sidecar slow."""
    from outrider._internal import processor
    from outrider._internal.sidecar import link, otlp, rpc

    seconds = PATIENCE_SECONDS / 2
    link.VERDICT_SECONDS = link.FIRST_MESSAGE_SECONDS = link._GOODBYE_SECONDS = link._CUT_SECONDS = seconds
    processor.EXIT_FLUSH_SECONDS = otlp._TIMEOUT_SECONDS = rpc._CONNECT_SECONDS = seconds


# The same, for the top of a script.
BE_PATIENT = (
    f"import sys; sys.path.append({str(Path(__file__).parents[2])!r}); import {__name__} as w; w.be_patient()\n"
)
