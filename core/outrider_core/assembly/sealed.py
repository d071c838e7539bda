"""Trajectories that look complete, in the seconds before they may be called so.

Nearly always nothing more comes. So the ending is worked out at once, while the steps are at hand, and only that is
held. If a span does come, the ending is made void and the steps are read back from the store.
"""

import msgspec

from outrider_core.assembly.run import QUIET, Marks, Run
from outrider_core.assembly.settled import Settled
from outrider_core.assembly.summary import Activity, Summary
from outrider_core.settings import CoreSettings

COHORT_SECONDS = 0.5

_encode = msgspec.msgpack.Encoder().encode
_decode_marks = msgspec.msgpack.Decoder(Marks).decode
_decode_ending = msgspec.msgpack.Decoder(tuple[Summary, Marks, bytes]).decode


class Sealed(msgspec.Struct, gc=False):
    settled: Settled
    ticket: int
    version: int
    active_as: Activity | None
    packed_marks: bytes  # as they are until the ending
    packed_ending: bytes

    def unseal(self) -> Marks:
        return _decode_marks(self.packed_marks)

    def ending(self) -> tuple[Summary, Marks, bytes]:
        """The summary, the marks and the id of the top span."""
        return _decode_ending(self.packed_ending)


class Cohort:
    """Those that were sealed at about one time, and end together."""

    def __init__(self, now: float) -> None:
        self.opened = now
        self.due = now + QUIET
        self.settled = Settled()

    def seal(self, run: Run, summary: Summary, settings: CoreSettings) -> Sealed | None:
        """Rehearses the quiet seconds. None, with the run as it was, if they would not finish it."""
        packed_marks, due_before, due = _encode(run.marks), run.due, run.marks.heard + QUIET
        ticket = run.settle(due, False, settings, self.settled)
        if not run.finished:
            self.settled.void.add(ticket)
            run.rewind(_decode_marks(packed_marks), due_before)
            return None
        self.due = due
        ending = summary.ended_as(run.marks.status), run.marks, run.trajectory.top()[0].id
        return Sealed(self.settled, ticket, run.version, run.active_as, packed_marks, _encode(ending))
