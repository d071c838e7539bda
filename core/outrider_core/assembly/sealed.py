"""A trajectory that looks complete, in the seconds before it may be called so.

Nearly always nothing more comes. So its ending is worked out at once, while its steps are at hand, and only that is
held. If a span does come, the ending is thrown away and the steps are read back from the store.
"""

import msgspec

from outrider_core.assembly.run import QUIET, Marks, Run
from outrider_core.assembly.settled import Settled
from outrider_core.assembly.summary import Activity, Summary
from outrider_core.settings import CoreSettings


class Finale(msgspec.Struct, array_like=True, gc=False):
    summary: Summary
    marks: Marks
    settled: Settled
    top_span: bytes


_encode = msgspec.msgpack.Encoder().encode
_decode_marks = msgspec.msgpack.Decoder(Marks).decode
_decode_finale = msgspec.msgpack.Decoder(Finale).decode


class Sealed(msgspec.Struct, gc=False):
    id: bytes
    version: int
    due: float
    active_as: Activity | None
    packed_marks: bytes  # as they are until the ending
    packed_finale: bytes

    @property
    def marks(self) -> Marks:
        return _decode_marks(self.packed_marks)

    @property
    def finale(self) -> Finale:
        return _decode_finale(self.packed_finale)


def seal(run: Run, summary: Summary, settings: CoreSettings) -> Sealed | None:
    """Rehearses the quiet seconds. None, with the run as it was, if they would not finish it."""
    packed_marks, due_before, due = _encode(run.marks), run.due, run.marks.heard + QUIET
    settled = run.settle(due, False, settings)
    if not run.finished:
        run.rewind(_decode_marks(packed_marks), due_before)
        return None
    finale = Finale(summary.ended_as(run.marks.status), run.marks, settled, run.trajectory.top()[0].id)
    return Sealed(run.id, run.version, due, run.active_as, packed_marks, _encode(finale))
