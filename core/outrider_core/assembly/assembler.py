"""All the open trajectories of one replica.

The caller owns the clock and the store, and repeats: `sort`, then `fold` with what the store has of the unknown
traces; and about once a second `settle`, then `conclude` with the stored sessions, and save the changes.
The long methods are generators that pause now and then, so that an event loop can do other work.
"""

from collections import Counter
from collections.abc import Container, Iterator, Mapping
from heapq import heappop, heappush
from math import inf

from msgspec.structs import replace

from outrider_core.assembly.baselines import Baselines
from outrider_core.assembly.changes import Changes, Stored, Update
from outrider_core.assembly.endings import Ending, Session, SessionKey, judge, session_key
from outrider_core.assembly.lone_calls import LoneCalls, Twin
from outrider_core.assembly.run import Marks, Run
from outrider_core.assembly.strays import Strays
from outrider_core.assembly.summary import Summary
from outrider_core.settings import CoreSettings
from outrider_core.step import NODE, WAIT, Step, pack_steps
from outrider_core.words import ACTIVE, Grade, Scope, Status

# Past this many unpacked spans, trajectories are packed between uses. A long one is not: it would cost too often.
_UNPACKED_SPANS = 40_000
_LONGEST_PACKED = 200
_SLICE = 64


class Assembler:
    def __init__(self, settings: CoreSettings, baselines: Baselines, vouched: Container[bytes] = ()) -> None:
        """`vouched` holds the traces in which an SDK reports an open span."""
        self.settings = settings
        self.baselines = baselines
        self.runs: dict[bytes, Run] = {}
        self.active: Counter[tuple[Scope, Grade]] = Counter()
        self._vouched = vouched
        self._strays = Strays()
        self._lone_calls = LoneCalls()
        self._arrived: dict[bytes, list[Step]] = {}
        self._twins: list[Twin] = []
        self._changed: dict[bytes, Run] = {}
        self._timers: list[tuple[float, bytes]] = []
        self._unpacked: dict[bytes, int] = {}
        self._unpacked_spans = 0
        self._interrupted: dict[SessionKey, tuple[bytes, int]] = {}
        self._changes = Changes()
        self._ended: list[tuple[Summary, Marks, bytes]] = []

    def restore(self, stored: Stored, marks: Marks) -> None:
        """Takes up a trajectory that was open at the last save."""
        run = self._open(stored, marks)
        self._lone_calls.match(run.id, [] if marks.absorbed else stored.steps, [])
        self._track(run, stored.summary)
        run.due = 0
        heappush(self._timers, (0, run.id))
        self._shelve(run)

    def sort(self, traces: dict[bytes, list[Step]]) -> set[bytes]:
        """Takes steps in, and returns the traces that `fold` needs looked up in the store."""
        runs, arrived = self.runs, self._arrived
        for trace_id, steps in traces.items():
            if trace_id in runs or any(step.kind >= NODE for step in steps):
                arrived[trace_id] = steps
            else:
                self._strays.keep(trace_id, steps)
                continue
            self._lone_calls.match(trace_id, steps, self._twins)
        partners = {trace_id for twin in self._twins for trace_id in (twin.lone_trace, twin.host_trace)}
        return {trace_id for trace_id in (*arrived, *partners) if trace_id not in runs}

    def fold(self, stored: Mapping[bytes, Stored], now: float) -> Iterator[None]:
        arrived, self._arrived = self._arrived, {}
        for count, (trace_id, steps) in enumerate(arrived.items(), 1):
            if trace_id in self.runs or trace_id in stored or any(step.kind >= WAIT for step in steps):
                self._add(trace_id, self._strays.take(trace_id) + steps, stored, now)
            else:
                self._strays.keep(trace_id, steps)
            if not count % _SLICE:
                yield
        twins, self._twins = self._twins, []
        for twin in twins:
            self._join(twin, stored, now)

    def _add(self, trace_id: bytes, steps: list[Step], stored: Mapping[bytes, Stored], now: float) -> Run:
        run = self.runs.get(trace_id)
        if run is None and trace_id in stored:
            run = self._open(stored[trace_id], Marks.of_stored(stored[trace_id].summary, now))
            if not run.add(steps, now):  # only a resend
                return self.runs.pop(trace_id)
        elif run is None:
            run = self.runs[trace_id] = Run(trace_id, Marks(now))
            run.add(steps, now)
        elif not run.add(steps, now):
            self._shelve(run)
            return run
        self._changed[trace_id] = run
        return run

    def _open(self, stored: Stored, marks: Marks) -> Run:
        run = self.runs[stored.summary.id] = Run(stored.summary.id, marks, stored.version)
        run.trajectory.add(stored.steps)
        return run

    def _join(self, twin: Twin, stored: Mapping[bytes, Stored], now: float) -> None:
        """Moves a lone call under its twin, where the two count as one like any nested pair."""
        if any(trace_id not in self.runs and trace_id not in stored for trace_id in (twin.lone_trace, twin.host_trace)):
            return
        lone = self._add(twin.lone_trace, [], stored, now)
        if lone.marks.absorbed or len(lone.trajectory.calls.standing) != 1 or lone.trajectory.tools.standing:
            return
        counted = lone.absorb()
        self.runs[lone.id] = self._changed[lone.id] = lone
        lone.due = now
        moved = replace(twin.lone, parent=twin.host.id, span=b"")
        host = self._add(twin.host_trace, [moved], stored, now)
        if counted:
            host.marks.uncounted.pop(host.trajectory.calls.resolve(moved.id).id, None)

    def recheck(self, trace_id: bytes) -> None:
        """Has the next `settle` look at this trajectory."""
        if run := self.runs.get(trace_id):
            run.due = 0
            heappush(self._timers, (0, trace_id))

    def settle(self, now: float) -> Iterator[None]:
        """Counts and ends what is due, and sums up every trajectory that changed."""
        changed, self._changed = self._changed, {}
        while self._timers and self._timers[0][0] <= now:
            _, trace_id = heappop(self._timers)
            if (run := self.runs.get(trace_id)) and run.due <= now:
                changed[trace_id] = run
        for count, run in enumerate(changed.values(), 1):
            self._settle(run, now)
            if not count % _SLICE:
                yield

    def _settle(self, run: Run, now: float) -> None:
        marks, changes = run.marks, self._changes
        status, uncounted, due = marks.status, len(marks.uncounted), run.due <= now
        if due:
            run.settle(now, run.id in self._vouched, self.settings, changes.settled)
        if run.unsaved or marks.status is not status or marks.absorbed:
            summary = run.summarize(self.settings)
            spans = [step.span for step in run.unsaved]
            for step in run.unsaved:
                step.span = b""
            run.version += 1
            changes.updates.append(Update(summary, run.version, pack_steps(run.unsaved) if spans else b"", spans))
            run.unsaved = []
            self._track(run, summary)
            if marks.status not in ACTIVE and not marks.absorbed:
                self._ended.append((summary, marks, run.trajectory.top()[0].id))
            changes.marks[run.id] = marks
        elif len(marks.uncounted) != uncounted:
            changes.marks[run.id] = marks
        if run.finished:
            del self.runs[run.id]
            changes.marks[run.id] = None
            self._unpacked_spans -= self._unpacked.pop(run.id, 0)
            return
        if run.due != inf:
            heappush(self._timers, (run.due, run.id))
        self._shelve(run)

    def _shelve(self, run: Run) -> None:
        size = run.unpacked_size
        self._unpacked_spans += size - self._unpacked.pop(run.id, 0)
        if self._unpacked_spans > _UNPACKED_SPANS and 0 < size <= _LONGEST_PACKED and not run.unsaved:
            self._unpacked_spans -= size
            run.pack()
        elif size:
            self._unpacked[run.id] = size

    def _track(self, run: Run, summary: Summary) -> None:
        active_as = (summary.scope, summary.grade) if summary.status in ACTIVE and not summary.absorbed else None
        if active_as != run.active_as:
            if run.active_as:
                self.active[run.active_as] -= 1
            if active_as:
                self.active[active_as] += 1
            run.active_as = active_as
        if summary.session_id and (self._interrupted or run.trajectory.is_interrupted()):
            self._follow_interrupts(run, summary)

    def _follow_interrupts(self, run: Run, summary: Summary) -> None:
        """An application resumes a paused graph in a new trace, under the same session."""
        key = session_key(summary)
        waiting, since = self._interrupted.get(key, (run.id, 0))
        if waiting != run.id and summary.start_ns >= since:
            del self._interrupted[key]
            if earlier := self.runs.get(waiting):
                earlier.marks.resumed = True
                self.recheck(waiting)
        if summary.status in ACTIVE and not run.marks.resumed and run.trajectory.is_interrupted():
            self._interrupted[key] = run.id, summary.end_ns
        elif waiting == run.id:
            self._interrupted.pop(key, None)

    def ended_sessions(self) -> set[SessionKey]:
        """The sessions that `conclude` needs looked up in the store."""
        return {session_key(summary) for summary, _, _ in self._ended if summary.session_id}

    def conclude(self, sessions: dict[SessionKey, Session], day: int) -> Iterator[None]:
        ended, self._ended = self._ended, []
        ended.sort(key=lambda entry: entry[0].start_ns)
        for count, (summary, marks, top_span) in enumerate(ended, 1):
            new_session = judge(summary, marks, sessions, self.baselines, day)
            if not marks.end_counted:
                marks.end_counted = True
                self._changes.endings.append(Ending(summary, top_span, new_session))
            if not count % (4 * _SLICE):
                yield
        self._changes.sessions = sessions
        self._changes.samples = self.baselines.take_unsaved()

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes


def merge_summaries(stored: Summary, mine: Summary, steps: list[Step], settings: CoreSettings) -> Summary:
    """The summary of a trace whose spans went to more than one replica."""
    run = Run(mine.id, Marks(0, grade=stored.grade, absorbed=stored.absorbed or mine.absorbed))
    run.trajectory.add(steps)
    run.marks.anomalies = ",".join({*stored.anomaly_list, *mine.anomaly_list} - {Status.FAILED, Status.STOPPED})
    ending = run.trajectory.ending()
    # One replica may lack the root and wait for it, when the other has seen the end.
    seen_end = mine.status not in ACTIVE or (stored.status not in ACTIVE and ending is not Status.ABANDONED)
    run.marks.status = ending if seen_end else mine.status
    return run.summarize(settings)
