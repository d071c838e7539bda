"""The SDK's own faults are logged, and the application goes on."""

import logging
from types import TracebackType

logger = logging.getLogger("outrider")
_warned: set[str] = set()


def warn_once(topic: str, message: str, error: BaseException | None = None) -> None:
    if topic not in _warned:
        _warned.add(topic)
        logger.warning("Outrider: %s", message, exc_info=error)


def rearm_warning(topic: str) -> None:
    _warned.discard(topic)


class Contained:
    """Swallows an `Exception` from its block, with one warning for each activity. `Stopped` passes."""

    def __init__(self, activity: str) -> None:
        self._activity = activity

    def __enter__(self) -> None:
        pass

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        if not isinstance(error, Exception):
            return False
        warn_once(self._activity, f"{self._activity} failed; the application is not affected.", error)
        return True
