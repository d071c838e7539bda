"""A trajectory that is still open here: what it waits for, and when each part of it counts."""

from dataclasses import dataclass, field
from math import inf

import msgspec

from outrider_core.assembly.owners import Owners
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, MODEL, TOOL, WRAPPER, Origin, Step, pack_steps, unpack_steps
from outrider_core.words import ACTIVE, GRADE_RANK, Grade, Outcome, Scope, Status

# Seconds. The first is the default flush interval of OpenTelemetry's exporters.
QUIET = 5
TWIN_WAIT = 8
ROOTLESS_QUIET = 30
OWNER_WAIT = 60
ABANDON_AFTER = 600
LONGEST_INTERRUPT = 86_400


class Marks(msgspec.Struct, array_like=True, gc=False):
    """What cannot be worked out again from a trajectory's spans. Saved with the counters that it accounts for."""

    heard: float  # when the last new span came
    uncounted: dict[bytes, float] = {}  # calls and invocations, with the time that each came
    status: Status = Status.RUNNING
    grade: Grade = Grade.UNKNOWN
    anomalies: str = ""
    end_counted: bool = False
    invocation_implied: bool = False
    session_tokens: int = 0  # already added to its session
    absorbed: bool = False
    resumed: bool = False

    @classmethod
    def of_stored(cls, summary: Summary, now: float) -> "Marks":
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


@dataclass(slots=True)
class Invocation:
    trace_id: bytes
    origin: Origin
    agent: str
    version: str
    outcome: Outcome
    model: str
    seconds: float


@dataclass(slots=True)
class Settled:
    """Work whose owner is final. Each piece appears here once in its life, with its trace id and its owner."""

    calls: list[tuple[bytes, str, Step]] = field(default_factory=list)
    tools: list[tuple[bytes, str, Step]] = field(default_factory=list)
    invocations: list[Invocation] = field(default_factory=list)


class Run:
    __slots__ = ("_owners", "_packed", "_trajectory", "active_as", "due", "id", "marks", "unsaved", "version")

    def __init__(self, trace_id: bytes, marks: Marks, version: int = 0) -> None:
        self.id = trace_id
        self.marks = marks
        self.version = version  # of its row in the store
        self.due = inf  # when `settle` may next have something to do
        self.unsaved: list[Step] = []
        self.active_as: tuple[Scope, Grade] | None = None
        self._trajectory: Trajectory | None = None
        self._owners: Owners | None = None
        self._packed = b""

    @property
    def trajectory(self) -> Trajectory:
        if self._trajectory is None:
            self._trajectory = Trajectory(self.id)
            if self._packed:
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

    def owners(self, settings: CoreSettings) -> Owners:
        if self._owners is None:
            self._owners = Owners(self.trajectory, settings)
        return self._owners

    def add(self, steps: list[Step], now: float) -> bool:
        """Whether any of the steps was new."""
        marks, trajectory = self.marks, self.trajectory
        had_agent = bool(trajectory.agents.standing)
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
        if not had_agent and trajectory.agents.standing and marks.invocation_implied:
            # The run was counted as one invocation without this span.
            uncounted.pop(max(trajectory.agents.standing.values(), key=lambda agent: agent.end).id, None)
        marks.heard = now
        marks.status = Status.WAITING if trajectory.open and trajectory.is_waiting() else Status.RUNNING
        # A new span may be the parent that the oldest of them waits for.
        self.due = max(next(iter(uncounted.values()), now) + QUIET, now)
        return True

    def absorb(self) -> bool:
        """Gives up its one call to another trajectory. Returns whether the call has been counted here."""
        marks = self.marks
        counted = bool(self.trajectory.calls.standing) and not marks.uncounted
        marks.uncounted.clear()
        marks.absorbed = True
        return counted

    def settle(self, now: float, vouched: bool, settings: CoreSettings, settled: Settled) -> None:
        """Counts what has waited long enough, and ends the trajectory if its time has come."""
        marks = self.marks
        self.due = self._count(now, settings, settled) if marks.uncounted else inf
        if marks.status not in ACTIVE:
            return
        ends_at = now + QUIET if vouched else marks.heard + self._patience(now - marks.heard)
        if now < ends_at:
            self.due = min(self.due, ends_at)
            return
        marks.status = self.trajectory.ending()
        if not marks.end_counted and not marks.absorbed:
            self._imply_invocation(settings, settled)

    def _count(self, now: float, settings: CoreSettings, settled: Settled) -> float:
        trajectory, owners, uncounted = self.trajectory, self.owners(settings), self.marks.uncounted
        due = inf
        for span_id, came in list(uncounted.items()):
            step = trajectory.steps[span_id]
            kind = step.kind
            ripe = came + (TWIN_WAIT if kind is MODEL and self._is_lone_call() else QUIET)
            if now < ripe:
                due = min(due, ripe)
                continue
            if kind is not MODEL and kind is not TOOL and kind is not AGENT:
                # Unpacking has chosen the other of two twins.
                kinds = (trajectory.calls, trajectory.tools, trajectory.agents)
                step = next(distinct.resolve(span_id) for distinct in kinds if distinct.knows(span_id))
                kind = step.kind
            if kind is AGENT:
                outcome, model = owners.invocation(step)
                seconds = (step.end - step.start) / 1e9
                settled.invocations.append(
                    Invocation(self.id, step.origin, step.agent, step.version, outcome, model, seconds)
                )
            else:
                owner = owners.known(step)
                if owner is None and now < came + OWNER_WAIT:
                    due = min(due, came + OWNER_WAIT)
                    continue
                (settled.calls if kind is MODEL else settled.tools).append((self.id, owner or owners.best(step), step))
            del uncounted[span_id]
        return due

    def _is_lone_call(self) -> bool:
        root = self.trajectory.root
        return root is not None and root.kind is MODEL

    def _patience(self, silent_for: float) -> float:
        """How long a silence ends this trajectory."""
        trajectory, marks = self.trajectory, self.marks
        if silent_for < QUIET:
            return QUIET
        if trajectory.stopped_at is None and not marks.resumed and trajectory.is_interrupted():
            marks.status = Status.WAITING
            return LONGEST_INTERRUPT
        if trajectory.root is None:
            if silent_for < ROOTLESS_QUIET or trajectory.is_whole():
                return ROOTLESS_QUIET
            return ABANDON_AFTER
        if trajectory.agents.standing:
            return QUIET
        if self._is_lone_call():
            return TWIN_WAIT
        return OWNER_WAIT if trajectory.has_gaps() else QUIET

    def _imply_invocation(self, settings: CoreSettings, settled: Settled) -> None:
        trajectory = self.trajectory
        if trajectory.agents.standing or self.marks.invocation_implied:
            return
        top, agent = trajectory.top()
        if not trajectory.calls.standing and top.kind is not WRAPPER:
            return
        self.marks.invocation_implied = True
        outcome, model = self.owners(settings).implied_invocation(self.marks.status)
        summary = trajectory.summarize(self.marks.status, settings)
        seconds = (summary.end_ns - summary.start_ns) / 1e9
        agent = agent or summary.agent_id
        settled.invocations.append(Invocation(self.id, top.origin, agent, top.version, outcome, model, seconds))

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
