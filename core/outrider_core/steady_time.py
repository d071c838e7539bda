"""Takes the place of `time` wherever a wrong system clock would lift a hold, forget spend or delete history."""

import logging
import time as system
from functools import partial

log = logging.getLogger(__name__)

monotonic = system.monotonic
# Goes on while the machine sleeps, so that waking is no jump.
_elapsed = partial(system.clock_gettime, getattr(system, "CLOCK_BOOTTIME", system.CLOCK_MONOTONIC))
_SMALLEST_JUMP = 60


class SteadyClock:
    """The system clock, but after a jump it goes on as before until the jump has lasted `patience` seconds."""

    def __init__(self, user: str, patience: float) -> None:
        self._user = user
        self._patience = patience
        self._offset = system.time() - _elapsed()
        self._follows_at: float | None = None

    def time(self) -> float:
        now, elapsed = system.time(), _elapsed()
        jump = now - elapsed - self._offset
        if abs(jump) > _SMALLEST_JUMP:
            if (follows_at := self._follows_at) is None:
                follows_at = self._follows_at = elapsed + self._patience
                log.warning(
                    "the system clock has jumped by %+.0f s; %s will follow in %.0f minutes if it stays so",
                    *(jump, self._user, self._patience / 60),
                )
            if elapsed < follows_at:
                return now - jump
        self._offset, self._follows_at = now - elapsed, None
        return now


time = SteadyClock("budgets, holds and records", 900).time
