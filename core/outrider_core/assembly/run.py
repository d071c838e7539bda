"""A trajectory that is still open here: what it waits for, and when each part of it counts."""

from math import inf

import msgspec

from outrider_core.assembly.owners import Owners
from outrider_core.assembly.settled import NO_MODEL, Call, Move, Settled
from outrider_core.assembly.summary import Activity, Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, ECHO, ERROR, MODEL, TOOL, WRAPPER, Step, pack_steps, unpack_steps
from outrider_core.words import ACTIVE, GRADE_RANK, RUNNING, WAITING, Grade, Status

# Seconds. The first is the default flush interval of OpenTelemetry's exporters.
QUIET = 5
TWIN_WAIT = 8
ROOTLESS_QUIET = 30
OWNER_WAIT = 60
ABANDON_AFTER = 600
LONGEST_INTERRUPT = 86_400
# A trajectory of more spans is neither packed nor sealed: undoing that for each new span would cost too much.
SHORT = 200
# Each count walks all that waits, so after walking many it rests. That leaves totals within 10 s of their span.
_MANY_WAITING, _REST = 2_000, 2

# Calls that were counted before their agent was known, with the agent and the user that they were booked to.
Guesses = dict[bytes, tuple[str, str]]


class Marks(msgspec.Struct, array_like=True, gc=False):
    """What cannot be worked out again from a trajectory's spans. Saved with the counters that it accounts for."""

    heard: float  # when the last new span came
    uncounted: dict[bytes, float] = {}  # calls and invocations, with the time that each came
    status: Status = RUNNING
    grade: Grade = Grade.UNKNOWN
    anomalies: str = ""
    end_counted: bool = False
    invocation_implied: bool = False
    session_tokens: int = 0  # already added to its session
    absorbed: bool = False
    resumed: bool = False
    guessed: Guesses | None = None  # only ever added to, or replaced whole

    @classmethod
    def of_stored(cls, summary: Summary, now: float) -> Marks:
        """For a trajectory that was closed, or that another replica counts."""
        return cls(
            now,
            status=summary.status,
            grade=summary.grade,
            anomalies=summary.anomalies,
            end_counted=True,
            invocation_implied=summary.status not in ACTIVE and summary.llm_calls > 0,
            session_tokens=summary.tokens,
            absorbed=summary.absorbed,
        )


class Run:
    __slots__ = (
        "_awaited",
        "_owners",
        "_packed",
        "_rested",
        "_trajectory",
        "active_as",
        "due",
        "id",
        "marks",
        "unsaved",
        "version",
    )

    def __init__(self, trace_id: bytes, marks: Marks, version: int = 0, steps: list[Step] | None = None) -> None:
        self.id = trace_id
        self.marks = marks
        self.version = version  # of its row in the store
        self.due = inf  # when `settle` may next have something to do
        self.unsaved: list[Step] = []
        self.active_as: Activity | None = None
        self._trajectory: Trajectory | None = Trajectory(trace_id)
        if steps:
            self._trajectory.add(steps)
        self._owners: Owners | None = None
        self._packed = b""
        self._rested = -inf
        self._awaited: set[bytes] | None = None  # the missing spans above its guessed calls, once they are known

    @property
    def trajectory(self) -> Trajectory:
        if self._trajectory is None:
            self._trajectory = Trajectory(self.id)
            self._trajectory.add(unpack_steps(self._packed))
            self._packed = b""
        return self._trajectory

    @property
    def unpacked_size(self) -> int:
        return len(self._trajectory.received) if self._trajectory else 0

    @property
    def finished(self) -> bool:
        return self.marks.status not in ACTIVE and not self.marks.uncounted

    def pack(self) -> None:
        """Trades time for memory: a fifth of the size, until the next use."""
        self._packed = pack_steps(self.trajectory.received)
        self._trajectory = self._owners = None

    def rewind(self, marks: Marks, due: float) -> None:
        """Undoes a `settle`."""
        self.marks, self.due, self._owners, self._awaited = marks, due, None, None

    def owners(self, settings: CoreSettings) -> Owners:
        if self._owners is None:
            self._owners = Owners(self.trajectory, settings)
        return self._owners

    def add(self, steps: list[Step], now: float) -> bool:
        """Whether any of the steps was new."""
        marks, trajectory = self.marks, self.trajectory
        had_agent = bool(trajectory.agents)
        fresh, merges = trajectory.add(steps)
        if not fresh:
            return False
        self.unsaved += fresh
        uncounted = marks.uncounted
        if not marks.absorbed:
            for step in fresh:
                kind = step.kind
                if (kind is MODEL or kind is TOOL or kind is AGENT) and step.end:
                    uncounted[step.id] = now
        for kept, echo, _ in merges:
            if uncounted.pop(echo.id, None) is None:
                uncounted.pop(kept.id, None)
        if not had_agent and trajectory.agents and marks.invocation_implied:
            # The run was counted as one invocation without this span.
            uncounted.pop(max(trajectory.agents.values(), key=lambda agent: agent.end).id, None)
        marks.heard = now
        marks.status = WAITING if trajectory.open and trajectory.is_waiting() else RUNNING
        # A new span may be the parent that the oldest of them waits for.
        self.due = max(next(iter(uncounted.values()), now) + QUIET, now, self._rested)
        return True

    def absorb(self) -> bool:
        """Gives up its one call to another trajectory. Returns whether the call has been counted here."""
        marks = self.marks
        counted = bool(self.trajectory.calls) and not marks.uncounted
        marks.uncounted.clear()
        marks.absorbed = True
        return counted

    def settle(self, now: float, vouched: bool, settings: CoreSettings, settled: Settled) -> None:
        """Counts what has waited long enough, and ends the trajectory if its time has come."""
        marks, ticket = self.marks, settled.take_ticket(self.id, self.trajectory.user)
        self.due = self._count(now, settings, settled, ticket) if marks.uncounted else inf
        if marks.status in ACTIVE:
            ends_at = inf if vouched else marks.heard + self._patience(now)
            if now < ends_at:
                self.due = min(self.due, ends_at)
            else:
                marks.status = self.trajectory.ending()
                if not (self.trajectory.agents or marks.end_counted or marks.absorbed):
                    self._imply_invocation(settings, settled, ticket)

    def _count(self, now: float, settings: CoreSettings, settled: Settled, ticket: int) -> float:
        trajectory, owners, marks = self.trajectory, self.owners(settings), self.marks
        steps, hold = trajectory.steps, TWIN_WAIT if self._is_lone_call() else QUIET
        due, waiting, invoked = inf, {}, False
        for span_id, came in marks.uncounted.items():
            if now < came + hold:
                due, waiting[span_id] = min(due, came + hold), came
                continue
            if (step := steps.get(span_id)) is None:
                continue  # retention has taken it
            if step.kind is ECHO:  # unpacking has chosen the other of two twins
                step = trajectory.distinct.resolve(span_id)
            kind, origin = step.kind, step.origin
            if kind is AGENT:
                (outcome, model), invoked = owners.invocation(step), True
                whose = (origin.environment, origin.tenant, step.agent, model)
                settled.add_invocation(ticket, whose, outcome, step.version, (step.end - step.start) / 1e9)
                continue
            owner = owners.known(step)
            if owner is None:
                if now < came + OWNER_WAIT:
                    due, waiting[span_id] = min(due, came + OWNER_WAIT), came
                    continue
                owner = owners.best(step)
                if kind is MODEL:
                    marks.guessed = marks.guessed or {}
                    marks.guessed[step.id] = owner, trajectory.user
                    if self._awaited is not None:
                        self._awaited.add(owners.missing_above(step))
            if kind is MODEL:
                settled.add_call(ticket, (origin.environment, origin.tenant, owner, step.model or NO_MODEL), step)
            else:
                settled.add_tool(ticket, (origin.environment, origin.tenant, owner, step.name, step.state is ERROR))
        marks.uncounted = waiting
        if invoked and marks.guessed:
            settled.moved += self._correct_guesses(marks.guessed, owners)
        if len(waiting) > _MANY_WAITING:
            self._rested = now + _REST
            return max(due, self._rested)
        return due

    def _correct_guesses(self, guessed: Guesses, owners: Owners) -> list[Move]:
        trajectory, moved, still = self.trajectory, [], {}
        if len(guessed) > SHORT and self._awaited is not None and trajectory.steps.keys().isdisjoint(self._awaited):
            return []
        self._awaited = set()
        for span_id, (agent, user) in guessed.items():
            if span_id not in trajectory.steps:
                continue  # retention has taken it
            call = trajectory.distinct.resolve(span_id)
            if (owner := owners.known(call)) is None:
                still[span_id] = agent, user
                self._awaited.add(owners.missing_above(call))
            elif (owner, trajectory.user) != (agent, user):
                moved.append(Move(Call.of(call, agent), user, Call.of(call, owner), trajectory.user))
        if len(still) < len(guessed):
            self.marks.guessed = still
        return moved

    def _is_lone_call(self) -> bool:
        root = self.trajectory.root
        return root is not None and root.kind is MODEL

    def _patience(self, now: float) -> float:
        """How long a silence ends this trajectory."""
        trajectory, marks = self.trajectory, self.marks
        if now < marks.heard + QUIET:
            return QUIET
        if trajectory.stopped_at is None and not marks.resumed and trajectory.is_interrupted():
            marks.status = WAITING
            return LONGEST_INTERRUPT
        if trajectory.root is None:
            if now < marks.heard + ROOTLESS_QUIET or trajectory.is_whole():
                return ROOTLESS_QUIET
            return ABANDON_AFTER
        if trajectory.agents:
            return QUIET
        if self._is_lone_call():
            return TWIN_WAIT
        return OWNER_WAIT if trajectory.has_gaps() else QUIET

    def _imply_invocation(self, settings: CoreSettings, settled: Settled, ticket: int) -> None:
        trajectory = self.trajectory
        top, _ = trajectory.top()
        if not trajectory.calls and top.kind is not WRAPPER:
            return
        self.marks.invocation_implied = True
        outcome, model = self.owners(settings).implied_invocation(self.marks.status)
        summary = trajectory.summarize(self.marks.status, settings)
        seconds = (summary.end_ns - summary.start_ns) / 1e9
        settled.add_invocation(ticket, (*summary.scope, summary.agent_id, model), outcome, top.version, seconds)

    def summarize(self, settings: CoreSettings) -> Summary:
        marks = self.marks
        summary = self.trajectory.summarize(marks.status, settings)
        if GRADE_RANK[summary.grade] < GRADE_RANK[marks.grade]:
            summary.grade = marks.grade
        marks.grade = summary.grade
        if marks.anomalies:
            summary.flag(*marks.anomalies.split(","))
        summary.absorbed = marks.absorbed
        return summary
