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
    # The same, with the steps that other replicas have mailed to this one.
    saved_with_mail: Callable[[], Awaitable[None]]
    # Whether this replica has that trajectory open.
    is_open: Callable[[bytes], bool]
    count: Callable[[Metric, tuple[str, ...], float], None]
