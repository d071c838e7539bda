"""What passes between assembly and the store."""

from dataclasses import dataclass, field

import msgspec

from outrider_core.assembly.baselines import Sample
from outrider_core.assembly.endings import Ending, Session
from outrider_core.assembly.run import Marks, Run
from outrider_core.assembly.settled import Settled
from outrider_core.assembly.summary import SessionKey, Summary
from outrider_core.step import Step, unpack_steps


@dataclass(slots=True)
class Stored:
    summary: Summary
    version: int
    steps: list[Step]
    is_mine: bool = False  # this writer has it open
    is_foreign: bool = False  # another has, and its steps were not read
    marks: Marks | None = None  # it is open, and its writer has gone


class Update(msgspec.Struct, gc=False):
    summary: Summary
    version: int  # one more than the row had when this writer last saw it
    steps: bytes  # the new ones, packed; empty when only the summary changed
    spans: list[bytes]  # for each of them its span, or nothing where there is no content to keep
    only_ended: bool = False  # nothing changed but the status and the anomalies

    def unpacked_steps(self) -> list[Step]:
        return unpack_steps(self.steps) if self.steps else []


@dataclass(slots=True)
class Changes:
    """All that happened between two saves. It is saved in one transaction or not at all."""

    updates: dict[bytes, Update] = field(default_factory=dict)
    marks: dict[bytes, Marks | bytes | None] = field(default_factory=dict)  # may be packed; None: no longer open
    settled: list[Settled] = field(default_factory=lambda: [Settled()])
    unsettled: dict[bytes, Run] = field(default_factory=dict)  # of those, the ones that are still open
    endings: list[Ending] = field(default_factory=list)
    sessions: dict[SessionKey, Session] = field(default_factory=dict)
    samples: list[Sample] = field(default_factory=list)
    # New steps, with their spans, of trajectories that another replica has open. That one counts and ends them.
    mail: dict[bytes, list[Step]] = field(default_factory=dict)
    # Filled by the save: the updates that were mailed instead, because another replica was first.
    refused: set[bytes] = field(default_factory=set)
