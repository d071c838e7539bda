"""Trajectories that look complete, in the seconds before they may be called so.

Nearly always nothing more comes. So the ending is worked out at once, while the steps are at hand, and only that is
held. If a span does come, the ending is made void and the steps are read back from the store.
"""

from collections.abc import Iterator

import msgspec
import zstandard

from outrider_core.assembly.run import OWNER_WAIT, QUIET, SHORT, Marks, Run
from outrider_core.assembly.settled import Settled, compressed
from outrider_core.assembly.summary import Activity, Summary
from outrider_core.settings import CoreSettings
from outrider_core.step import MODEL

_COHORT_SECONDS, _COHORT_SIZE = 0.5, 4_000
# With the quiet seconds and a save, this keeps an invocation's totals within 10 s of its span.
_LONGEST_AGENT_DELAY = 2

_encoder = msgspec.msgpack.Encoder()
_decode_marks = msgspec.msgpack.Decoder(Marks).decode
_split = msgspec.msgpack.Decoder(list[tuple[int, msgspec.Raw]]).decode
_decode_ending = msgspec.msgpack.Decoder(tuple[Summary, Marks, bytes]).decode


class Sealed(msgspec.Struct, gc=False):
    settled: Settled
    ticket: int
    version: int
    active_as: Activity | None
    packed_marks: bytes  # as they are until the ending

    def unseal(self) -> Marks:
        return _decode_marks(self.packed_marks)


def can_be_sealed(run: Run, now: float) -> bool:
    trajectory, marks = run.trajectory, run.marks
    if trajectory.root is None or trajectory.open or len(trajectory.steps) > SHORT:
        return False
    if marks.absorbed or marks.guessed or trajectory.root.kind is MODEL:
        return False
    # Sealing starts the quiet seconds anew, also for work that has been waiting to be counted.
    waited = now - next(iter(marks.uncounted.values()), now)
    if waited <= _LONGEST_AGENT_DELAY:
        return True
    return waited < OWNER_WAIT - 2 * QUIET and all(
        now - marks.uncounted.get(agent, now) <= _LONGEST_AGENT_DELAY for agent in trajectory.agents
    )


class Cohort:
    """Those that were sealed at about one time, and end together."""

    def __init__(self, now: float) -> None:
        self._opened = now
        self.due = now + QUIET
        self.settled = Settled()
        self._activities: dict[Activity | None, Activity | None] = {}  # so that equal ones are one object
        self._endings: list[tuple[int, msgspec.Raw]] = []  # each with its ticket
        self._packed_endings = b""

    def is_closed(self, now: float) -> bool:
        return now - self._opened > _COHORT_SECONDS or len(self.settled.users) >= _COHORT_SIZE

    def seal(self, run: Run, summary: Summary, settings: CoreSettings) -> Sealed | None:
        """Rehearses the quiet seconds. None, with the run as it was, if they would not finish it."""
        packed_marks, due_before, due = _encode(run.marks), run.due, run.marks.heard + QUIET
        ticket, sealed = len(self.settled.users), None
        try:
            run.settle(due, False, settings, self.settled)
            if run.finished:
                self.due = due
                ending = summary.ended_as(run.marks.status), run.marks, run.trajectory.top()[0].id
                active_as = self._activities.setdefault(run.active_as, run.active_as)
                sealed = Sealed(self.settled, ticket, run.version, active_as, packed_marks)
                self._endings.append((ticket, msgspec.Raw(_encoder.encode(ending))))
        finally:
            if sealed is None and ticket < len(self.settled.users):
                self.settled.void.add(ticket)
                run.rewind(_decode_marks(packed_marks), due_before)
        return sealed

    def pack(self) -> None:
        """Once it is closed. At full rate, what waits in cohorts would be a quarter of the process."""
        self.settled.pack()
        self._packed_endings, self._endings = compressed(_encoder.encode(self._endings)), []

    def endings(self) -> Iterator[tuple[Summary, Marks, bytes]]:
        """For each that is still sealed: the summary, the marks and the id of the top span."""
        endings = _split(zstandard.decompress(self._packed_endings)) if self._packed_endings else self._endings
        return (_decode_ending(ending) for ticket, ending in endings if ticket not in self.settled.void)


def _encode(value: object) -> bytes:
    """Copied, because the encoder's own result keeps up to a half more room than it needs."""
    return bytes(memoryview(_encoder.encode(value)))
