"""One replica's place in its journal, with the open trajectories and counter values that belong to that place."""

from collections.abc import Iterable, Mapping

import msgspec

from outrider_core.assembly.run import Marks
from outrider_receiver.metrics.counters import Saved


class Progress(msgspec.Struct, array_like=True):
    """Either whole, or only what changed since the one before."""

    position: int
    clock: float
    marks: dict[bytes, Marks | None]
    counters: list[Saved]


def encode(position: int, clock: float, marks: Mapping[bytes, Marks | bytes | None], counters: list[Saved]) -> bytes:
    """Marks that are packed already go in as they are."""
    as_given = {key: msgspec.Raw(value) if type(value) is bytes else value for key, value in marks.items()}
    return msgspec.msgpack.encode((position, clock, as_given, counters))


def replay(states: Iterable[bytes], start: int) -> Progress:
    whole = Progress(start, 0, {}, [])
    for state in states:
        later = msgspec.msgpack.decode(state, type=Progress)
        whole.position, whole.clock = later.position, later.clock
        whole.marks |= later.marks
        whole.counters += later.counters
    return whole


class Clock:
    """Seconds in which Outrider was listening, as assembly's waits count them.

    It follows the times at which requests came, so a backlog is assembled as it would have been live. It skips any
    jump, so neither downtime nor a changed system clock can pass for silence.
    """

    _LONGEST_STEP = 2.0

    def __init__(self, now: float) -> None:
        self.now = now
        self._last: float | None = None

    def follow(self, time: float) -> float:
        step = 0.0 if self._last is None else time - self._last
        if step > 0:
            self.now += min(step, self._LONGEST_STEP)
        # Requests reach the journal a little out of order.
        if step >= 0 or step < -self._LONGEST_STEP:
            self._last = time
        return self.now
