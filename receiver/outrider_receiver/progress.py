"""One replica's place in its journal, with the open trajectories and counter values that belong to that place."""

from collections.abc import Iterable, Mapping
from itertools import islice

import msgspec
from msgspec.structs import replace

from outrider_core.assembly.assembler import Assembler
from outrider_core.assembly.run import Guesses, Marks
from outrider_receiver.metrics.counters import Counters, Saved
from outrider_store.writer import Checkpoint

_BYTES_OF_A_CHANGE, _GUESSES_IN_A_CHANGE = 500, 4
_AnyMarks = Mapping[bytes, Marks | bytes | None]


class Progress(msgspec.Struct, array_like=True):
    """Either whole, or only what changed since the one before."""

    position: int
    clock: float
    marks: dict[bytes, Marks | None]
    counters: list[Saved]
    # For marks whose guesses are those of the one before, and these.
    more_guesses: dict[bytes, Guesses] = {}


def replay(states: Iterable[bytes], start: int) -> Progress:
    whole = Progress(start, 0, {}, [])
    for state in states:
        later = msgspec.msgpack.decode(state, type=Progress)
        for trace_id, more in later.more_guesses.items():
            if (before := whole.marks.get(trace_id)) and before.guessed and (marks := later.marks[trace_id]):
                before.guessed |= more
                marks.guessed = before.guessed
        whole.position, whole.clock = later.position, later.clock
        whole.marks |= later.marks
        whole.counters += later.counters
    return whole


class Checkpoints:
    """Writes the changes to the progress, and all of it once that costs less than the changes that it replaces did."""

    def __init__(self, stored: list[tuple[int, bytes]], restored: Progress) -> None:
        self._number = stored[-1][0] if stored else 0
        self._changes = len(restored.marks) + len(restored.counters) + len(stored)
        # Each open run's guesses, and how many of them have been written.
        self._guesses: dict[bytes, tuple[Guesses, int]] = {}

    def next(
        self, position: int, clock: float, marks: _AnyMarks, assembler: Assembler, counters: Counters
    ) -> Checkpoint:
        runs, sealed = assembler.runs, assembler.sealed
        guesses = sum(written for _, written in self._guesses.values())
        whole = self._changes > 6 * (len(runs) + len(sealed) + counters.size) + guesses // _GUESSES_IN_A_CHANGE + 100
        if whole:
            self._guesses.clear()
            marks = {trace_id: one.packed_marks for trace_id, one in sealed.items()}
            marks = marks | {run.id: run.marks for run in runs.values()}
        (lean, more_guesses), values = self._without_written_guesses(marks), counters.unsaved(whole)
        state = msgspec.msgpack.encode((position, clock, lean, values, more_guesses))
        # One long run's marks can outweigh thousands of others, and each save repeats them.
        weight = max(len(marks) + len(values), len(state) // _BYTES_OF_A_CHANGE) + 1
        self._changes = 0 if whole else self._changes + weight
        self._number += 1
        return Checkpoint(self._number, state, whole)

    def _without_written_guesses(self, marks: _AnyMarks) -> tuple[dict[bytes, object], dict[bytes, Guesses]]:
        lean: dict[bytes, object] = {}
        more_guesses = {}
        for trace_id, one in marks.items():
            earlier, written = self._guesses.pop(trace_id, (None, 0))
            lean[trace_id] = msgspec.Raw(one) if type(one) is bytes else one
            if type(one) is Marks and (guessed := one.guessed):
                self._guesses[trace_id] = guessed, len(guessed)
                if guessed is earlier:
                    lean[trace_id] = replace(one, guessed=None)
                    more_guesses[trace_id] = dict(islice(reversed(guessed.items()), len(guessed) - written))
        return lean, more_guesses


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
