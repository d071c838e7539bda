"""Ways to leave the event loop to others."""

import asyncio
import time
from collections.abc import Iterable

_SLICE_SECONDS = 0.003


async def in_slices(work: Iterable[object]) -> None:
    """Lets the event loop turn every few milliseconds, so that a stop never waits behind a large request."""
    turn_at = time.monotonic() + _SLICE_SECONDS
    for _ in work:
        if time.monotonic() > turn_at:
            await asyncio.sleep(0)
            turn_at = time.monotonic() + _SLICE_SECONDS
