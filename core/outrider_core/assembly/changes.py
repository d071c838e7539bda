"""What passes between assembly and the store."""

from dataclasses import dataclass, field

from outrider_core.assembly.baselines import Sample
from outrider_core.assembly.endings import Ending, Session, SessionKey
from outrider_core.assembly.run import Marks, Settled
from outrider_core.assembly.summary import Summary
from outrider_core.step import Step


@dataclass(slots=True)
class Stored:
    summary: Summary
    version: int
    steps: list[Step]


@dataclass(slots=True)
class Update:
    summary: Summary
    version: int  # one more than the row had when this writer last saw it
    steps: bytes  # the new ones, packed; empty when only the summary changed
    spans: list[bytes]  # for each of them its span, or nothing where content is not kept


@dataclass(slots=True)
class Changes:
    """All that happened between two saves. It is saved in one transaction or not at all."""

    updates: list[Update] = field(default_factory=list)
    marks: dict[bytes, Marks | None] = field(default_factory=dict)  # None: no longer open
    settled: Settled = field(default_factory=Settled)
    endings: list[Ending] = field(default_factory=list)
    sessions: dict[SessionKey, Session] = field(default_factory=dict)
    samples: list[tuple[Sample, int]] = field(default_factory=list)
