"""What control needs from the receiver, which it may not import."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from outrider_core.catalogue import Metric


@dataclass(frozen=True)
class Ports:
    # Adds an OTLP request, for a tenant, to its trajectories without forwarding it.
    append: Callable[[bytes, str], Awaitable[None]]
    # These return once all that has been appended so far is assembled, and saved.
    assembled: Callable[[], Awaitable[None]]
    saved: Callable[[], Awaitable[None]]
    count: Callable[[Metric, tuple[str, ...], float], None]
