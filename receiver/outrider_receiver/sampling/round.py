"""Where the spans of some requests go, by what is known of their traces."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from outrider_core.sampling.policy import Version
from outrider_core.sampling.verdicts import DROPPED, INCOMPLETE, WAITING, Verdict
from outrider_receiver.records import Entry, Kind
from outrider_receiver.sampling.pieces import OTHERS, Piece
from outrider_receiver.sampling.sightings import Sighting
from outrider_receiver.sampling.spool import Held


@dataclass
class Round:
    verdicts: dict[bytes, Verdict]
    versions: dict[bytes, set[Version]]  # has every trace that waits
    held: dict[bytes, Held] = field(default_factory=dict)
    kept: dict[bytes, Verdict] = field(default_factory=dict)  # here, without the policy
    waiting: list[Piece] = field(default_factory=list)
    passing: list[tuple[Verdict | None, Piece]] = field(default_factory=list)
    dropped: list[Piece] = field(default_factory=list)

    def __contains__(self, trace_id: object) -> bool:
        return trace_id in self.versions or trace_id in self.verdicts

    def note(self, entry: Entry, trace_ids: Iterable[bytes], seen: Sighting) -> None:
        for trace_id in trace_ids:
            verdict = self.verdicts.get(trace_id)
            if verdict is DROPPED and trace_id in seen.with_errors and entry.kind is Kind.SAMPLED:
                self.verdicts[trace_id] = self.kept[trace_id] = INCOMPLETE
            if verdict is not None or not (trace_id in self.versions or trace_id in seen.trajectories):
                continue
            if entry.kind is Kind.TRACES:  # it came while sampling was off, and has gone on
                self.verdicts[trace_id] = self.kept[trace_id] = Verdict.UNSAMPLED
                continue
            if (held := self.held.get(trace_id)) is None:
                held = self.held[trace_id] = Held(self.versions.setdefault(trace_id, set()))
            held.seen_at = entry.position
            if trace_id in seen.with_errors and entry.kind is Kind.SAMPLED:
                held.error_at = entry.position

    def place(self, pieces: list[Piece], seen: Sighting) -> None:
        waiting = []
        for piece in pieces:
            verdict = None if piece.trace_id == OTHERS else self.verdicts.get(piece.trace_id, WAITING)
            if verdict is WAITING:
                waiting.append(piece)
                if piece.version:
                    self.versions[piece.trace_id].add(piece.version)
            elif verdict is DROPPED:
                self.dropped.append(piece)
            else:
                self.passing.append((verdict, piece))
        self.waiting += waiting
        # A step without a version of its agent has that of its service, whose clock is not the agent's.
        of_services = {(piece.trace_id, piece.version[2]) for piece in waiting if piece.version}
        for trace_id, versions in seen.versions.items():
            if trace_id in self.held:
                self.versions[trace_id].update(one for one in versions if (trace_id, one[2]) not in of_services)
