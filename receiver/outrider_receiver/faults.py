"""Reports a bug that some input has set off, without the input."""

import logging
import sys
import time
import traceback

from outrider_core import catalogue
from outrider_receiver.metrics.health import Health

log = logging.getLogger(__name__)

_LOG_EVERY = 10


def describe_fault() -> str:
    """The exception that is being handled. Its message is left out, since that may quote a prompt or a key."""
    error = sys.exception()
    frames = traceback.extract_tb(error.__traceback__)[-3:] if error else []
    places = (f"{frame.filename.rpartition('/')[2]}:{frame.lineno}" for frame in reversed(frames))
    return f"{type(error).__name__} at {' < '.join(places)}"


class Faults:
    def __init__(self, health: Health) -> None:
        self._health = health
        self._logged_at = -float("inf")
        self._count(0)

    def note(self, lost: str) -> None:
        self._count(1)
        if time.monotonic() > self._logged_at + _LOG_EVERY:
            self._logged_at = time.monotonic()
            log.error("a bug in Outrider cost %s; forwarding is not affected: %s", lost, describe_fault())

    def _count(self, faults: int) -> None:
        self._health.add(catalogue.FAULTS, faults)
