"""All the open trajectories of one replica.

The caller owns the clock and the store, and repeats: `sort`, then `fold` with what the store has of the traces that
`sort` named; and about once a second `settle`, then `conclude` with the stored sessions, and save the changes.
The long methods are generators that pause now and then, so that an event loop can do other work.
"""

from collections import deque
from collections.abc import Callable, Container, Iterator, Mapping
from heapq import heappop, heappush
from math import inf

from msgspec.structs import replace

from outrider_core.assembly.baselines import Baselines
from outrider_core.assembly.changes import Changes, Stored, Update
from outrider_core.assembly.endings import Ending, Session, judge
from outrider_core.assembly.interrupts import Interrupts
from outrider_core.assembly.lone_calls import LoneCalls, Twin
from outrider_core.assembly.run import QUIET, SHORT, Marks, Run
from outrider_core.assembly.sealed import Cohort, Sealed, can_be_sealed
from outrider_core.assembly.shelf import Shelf
from outrider_core.assembly.strays import Strays
from outrider_core.assembly.summary import Activity, SessionKey, Summary
from outrider_core.assembly.vouched import Vouched
from outrider_core.faults import OnFault, reraise
from outrider_core.settings import CoreSettings
from outrider_core.step import NODE, WAIT, Kind, Step, pack_steps
from outrider_core.words import ACTIVE

_SLICE = 32


class Assembler:
    def __init__(self, settings: CoreSettings, baselines: Baselines, vouched: Container[bytes] = ()) -> None:
        """`vouched` holds the traces in which an SDK reports an open span."""
        self.settings = settings
        self.baselines = baselines
        self.runs: dict[bytes, Run] = {}
        self.sealed: dict[bytes, Sealed] = {}
        self.active: dict[Activity, int] = {}
        # Called as soon as a run has new steps, long before they are settled.
        self.on_change: Callable[[Run], None] | None = None
        self.on_fault: OnFault = reraise
        # Among replicas, a trace without agent work here may be a trajectory elsewhere.
        self.has_peers = False
        self._doubtful: dict[bytes, list[Step]] = {}
        self._vouched = Vouched(vouched)
        self.strays = Strays()
        self._lone_calls = LoneCalls()
        self._interrupts = Interrupts()
        self._arrived: dict[bytes, list[Step]] = {}
        self._twins: list[Twin] = []
        self._changed: dict[bytes, Run] = {}
        self._timers: list[tuple[float, bytes]] = []
        self._cohorts: deque[Cohort] = deque()
        self._shelf = Shelf()
        self._changes = Changes()
        self._ended: list[tuple[Summary, Marks, bytes]] = []

    def restore(self, stored: Stored, marks: Marks) -> None:
        """Takes up a trajectory that was open at the last save, unless it has gone to another replica."""
        if not stored.is_mine:
            self._changes.marks[stored.summary.id] = None
            return
        try:
            run = self.runs[stored.summary.id] = Run(stored.summary.id, marks, stored.version, stored.steps)
            self._lone_calls.match(run.id, [] if marks.absorbed else stored.steps, [])
            self._track(run, stored.summary)
            self._announce(run)
            self.recheck(run.id)
            self._shelf.put(run)
        except Exception:
            self._give_up(stored.summary.id)

    def sort(self, traces: dict[bytes, list[Step]]) -> set[bytes]:
        """Takes steps in, and returns the traces that `fold` needs looked up in the store."""
        runs, arrived = self.runs, self._arrived
        for trace_id, steps in traces.items():
            if (steps and _any_from(NODE, steps)) or trace_id in runs or trace_id in self.sealed:
                arrived[trace_id] = steps
                try:
                    self._lone_calls.match(trace_id, steps, self._twins)
                except Exception:
                    self.on_fault(f"the search for twins of trace {trace_id.hex()}")
            elif self.has_peers or not steps:
                self._doubtful[trace_id] = steps
            else:
                self.strays.keep(trace_id, steps)
        partners = {trace_id for twin in self._twins for trace_id in (twin.lone_trace, twin.host_trace)}
        return {trace_id for trace_id in (*arrived, *partners, *self._doubtful) if trace_id not in runs}

    def fold(self, stored: Mapping[bytes, Stored], now: float) -> Iterator[None]:
        arrived, self._arrived = self._arrived, {}
        twins, self._twins = self._twins, []
        yield from self._route(arrived, stored)
        for count, trace_id in enumerate(list(arrived), 1):
            steps, run = arrived.pop(trace_id), None
            try:
                run = self.runs.get(trace_id) or self._reopen(trace_id, stored, now)
                if run is None and _any_from(WAIT, steps):
                    run = Run(trace_id, Marks(now))
                if run is None:
                    self.strays.keep(trace_id, steps)
                    self._resume(self._interrupts.follow_nodes(steps))
                elif run.add(self.strays.take(trace_id) + steps, now):
                    self._announce(run)
                    if twins or trace_id in self._vouched.traces or not self._seal(run, now):
                        self._keep_open(run)
                elif trace_id in self.runs:  # only a resend
                    self._shelf.put(run)
                elif run.finished and run.unpacked_size > SHORT:
                    self._keep_open(run)  # until the next save, or each piece of the resend would read it all back
            except Exception:
                self._give_up(trace_id, run)
            if not count % _SLICE:
                yield
        for twin in twins:
            try:
                self._join(twin, stored, now)
            except Exception:
                self._give_up(twin.lone_trace)

    def _route(self, arrived: dict[bytes, list[Step]], stored: Mapping[bytes, Stored]) -> Iterator[None]:
        """Leaves in `arrived` what is this replica's to assemble."""
        doubtful, self._doubtful = self._doubtful, {}
        for count, (trace_id, steps) in enumerate(doubtful.items(), 1):
            if (found := stored.get(trace_id)) and (found.is_foreign or found.marks):
                arrived[trace_id] = steps
            elif steps:
                self.strays.keep(trace_id, steps)
            if not count % (8 * _SLICE):
                yield
        for trace_id, found in stored.items():
            if found.is_foreign and (steps := arrived.pop(trace_id, [])):
                self._changes.mail.setdefault(trace_id, []).extend(self.strays.take(trace_id) + steps)

    def _give_up(self, trace_id: bytes, run: Run | None = None) -> None:
        """After a fault. The store keeps what was saved of the trajectory, and what has not been counted never is."""
        self.on_fault(f"trace {trace_id.hex()}")
        self.drop(trace_id, run)

    def drop(self, trace_id: bytes, run: Run | None = None) -> None:
        """Lets go of a trajectory, and counts nothing more of it."""
        if held := run or self.runs.get(trace_id) or self.sealed.get(trace_id):
            self._count_active(held.active_as, -1)
        self._forget(trace_id)
        self._void_seal(trace_id)
        self._changes.marks[trace_id] = None

    def _reopen(self, trace_id: bytes, stored: Mapping[bytes, Stored], now: float) -> Run | None:
        """A sealed or closed trajectory as a run again. It takes effect in `_keep_open` or `_seal`."""
        found, sealed = stored.get(trace_id), self.sealed.get(trace_id)
        if found and found.is_foreign:
            return None
        if found and found.marks and sealed is None:
            return self._adopt(found, found.marks, now)
        if sealed is None:
            return Run(trace_id, Marks.of_stored(found.summary, now), found.version, found.steps) if found else None
        unsaved = self._changes.updates.get(trace_id)
        steps = (found.steps if found else []) + (unsaved.unpacked_steps() if unsaved else [])
        run = Run(trace_id, sealed.unseal(), sealed.version, steps)
        run.active_as, run.due = sealed.active_as, now
        return run

    def _adopt(self, found: Stored, marks: Marks, now: float) -> Run:
        """Its waits begin anew: they were on another replica's clock."""
        marks.heard, marks.uncounted = now, dict.fromkeys(marks.uncounted, now)
        run = Run(found.summary.id, marks, found.version, found.steps)
        run.due = now + QUIET
        self._update(run)
        self._keep_open(run)
        self._announce(run)
        return run

    def _keep_open(self, run: Run) -> None:
        self._void_seal(run.id)
        self.runs[run.id] = self._changed[run.id] = run

    def _void_seal(self, trace_id: bytes) -> None:
        if sealed := self.sealed.pop(trace_id, None):
            sealed.settled.void.add(sealed.ticket)

    def _seal(self, run: Run, now: float) -> bool:
        if not can_be_sealed(run, now):
            return False
        cohorts = self._cohorts
        if not cohorts or cohorts[-1].is_closed(now):
            if cohorts:
                cohorts[-1].pack()
            cohorts.append(Cohort(now))
        sealed = cohorts[-1].seal(run, self._update(run), self.settings)
        if sealed is None:
            return False
        if run.id in self.runs:
            self._forget(run.id)
        elif run.id in self.sealed:
            self._void_seal(run.id)
        self.sealed[run.id] = sealed
        self._changes.marks[run.id] = sealed.packed_marks
        return True

    def _forget(self, trace_id: bytes) -> None:
        self.runs.pop(trace_id, None)
        self._changed.pop(trace_id, None)
        self._shelf.remove(trace_id)

    def _join(self, twin: Twin, stored: Mapping[bytes, Stored], now: float) -> None:
        """Moves a lone call under its twin, where the two count as one like any nested pair."""
        lone, host = (
            self.runs.get(one) or self._reopen(one, stored, now) for one in (twin.lone_trace, twin.host_trace)
        )
        if not lone or not host or lone.marks.absorbed or not twin.holds(lone.trajectory, host.trajectory):
            return
        counted = lone.absorb()
        lone.due = now
        self._keep_open(lone)
        if host.add([replace(twin.lone, parent=twin.host.id, span=b"")], now):
            self._keep_open(host)
            if counted:
                host.marks.uncounted.pop(host.trajectory.distinct.resolve(twin.lone.id).id, None)
        self._announce(lone)
        self._announce(host)

    def _announce(self, run: Run) -> None:
        if self.on_change:
            try:
                self.on_change(run)
            except Exception:
                self.on_fault(f"a review of trace {run.id.hex()}")

    def is_open(self, trace_id: bytes) -> bool:
        return trace_id in self.runs or trace_id in self.sealed

    def recheck(self, trace_id: bytes) -> None:
        """Has the next `settle` look at this trajectory."""
        if run := self.runs.get(trace_id):
            run.due = 0
            heappush(self._timers, (0, trace_id))

    def settle(self, now: float, most: int = 10**9) -> Iterator[None]:
        """Sums up every trajectory that changed, and counts and ends up to `most` of those that are due."""
        yield from self._vouched.review(now, self.recheck)
        changed, self._changed = self._changed, {}
        while self._timers and self._timers[0][0] <= now and len(changed) < most:
            _, trace_id = heappop(self._timers)
            if (run := self.runs.get(trace_id)) and run.due <= now:
                changed[trace_id] = run
        for count, run in enumerate(changed.values(), 1):
            try:
                self._settle(run, now)
            except Exception:
                self._give_up(run.id)
            if not count % _SLICE:
                yield
        while self._cohorts and self._cohorts[0].due <= now and len(self._ended) < most:
            cohort = self._cohorts.popleft()
            self._changes.settled.append(cohort.settled)
            for count, ending in enumerate(cohort.endings(), 1):
                self._finish(*ending)
                if not count % (8 * _SLICE):
                    yield

    def is_due(self, now: float) -> bool:
        cohorts, timers = self._cohorts, self._timers
        return bool((cohorts and cohorts[0].due <= now) or (timers and timers[0][0] <= now))

    def _settle(self, run: Run, now: float) -> None:
        marks, changes = run.marks, self._changes
        status = marks.status
        if was_due := run.due <= now:
            run.settle(now, self._vouched.rely_on(run.id), self.settings, changes.settled[0])
        if run.unsaved or marks.status is not status or marks.absorbed:
            summary = self._update(run)
            if marks.status not in ACTIVE and not marks.absorbed:
                self._ended.append((summary, marks, run.trajectory.top()[0].id))
        if run.finished:
            self._forget(run.id)
            changes.marks[run.id] = None
            return
        changes.marks[run.id] = marks
        if was_due:
            changes.unsettled[run.id] = run
        if run.due != inf:
            heappush(self._timers, (run.due, run.id))
        self._shelf.put(run)

    def _finish(self, summary: Summary, marks: Marks, top_span: bytes) -> None:
        sealed, changes = self.sealed.pop(summary.id), self._changes
        self._ended.append((summary, marks, top_span))
        changes.marks[summary.id] = None
        if unsaved := changes.updates.get(summary.id):
            unsaved.summary = summary
        else:
            changes.updates[summary.id] = Update(summary, sealed.version + 1, b"", [], only_ended=True)
        self._count_active(sealed.active_as, -1)

    def _update(self, run: Run) -> Summary:
        """Puts the run's summary and new steps into the next save."""
        summary, steps, spans = run.summarize(self.settings), run.unsaved, []
        run.unsaved = []
        for step in steps:
            spans.append(step.span)
            step.span = b""
        if earlier := self._changes.updates.get(run.id):
            steps, spans = earlier.unpacked_steps() + steps, earlier.spans + spans
        else:
            run.version += 1
        self._changes.updates[run.id] = Update(summary, run.version, pack_steps(steps) if steps else b"", spans)
        self._track(run, summary)
        return summary

    def _count_active(self, activity: Activity | None, change: int) -> None:
        if activity and (count := self.active.pop(activity, 0) + change):
            self.active[activity] = count

    def _track(self, run: Run, summary: Summary) -> None:
        active_as = summary.activity
        if active_as != run.active_as:
            self._count_active(run.active_as, -1)
            self._count_active(active_as, 1)
            run.active_as = active_as
        self._resume(self._interrupts.follow(run, summary))

    def _resume(self, trace_id: bytes) -> None:
        if trace_id in self.runs:
            self.runs[trace_id].marks.resumed = True
            self.recheck(trace_id)

    def paused_sessions(self) -> set[SessionKey]:
        return self._interrupts.sessions()

    def follow_sessions(self, sessions: Mapping[SessionKey, Session]) -> None:
        """Resumes the paused graphs whose session has gone on at another replica."""
        for key, session in sessions.items():
            self._resume(self._interrupts.follow_session(key, session.last_ns))

    def ended_sessions(self) -> set[SessionKey]:
        """The sessions that `conclude` needs looked up in the store."""
        return {summary.session_key for summary, _, _ in self._ended if summary.session_id}

    def conclude(self, sessions: dict[SessionKey, Session], day: int) -> Iterator[None]:
        ended, self._ended = self._ended, []
        ended.sort(key=lambda entry: entry[0].start_ns)
        for count, (summary, marks, top_span) in enumerate(ended, 1):
            try:
                new_session = judge(summary, marks, sessions, self.baselines, day)
            except Exception:
                new_session = False
                self.on_fault(f"the anomalies and the session of trace {summary.id.hex()}")
            if not marks.end_counted:
                marks.end_counted = True
                self._changes.endings.append(Ending(summary, top_span, new_session))
            if not count % (8 * _SLICE):
                yield
        self._changes.sessions = sessions
        self._changes.samples = self.baselines.take_unsaved()

    def take_changes(self) -> Changes:
        changes, self._changes = self._changes, Changes()
        return changes


def _any_from(lowest: Kind, steps: list[Step]) -> bool:
    return steps[0].kind >= lowest or any(step.kind >= lowest for step in steps)
