"""What the spans of one trace say, whatever their order. It knows no clock."""

from collections.abc import Iterable
from itertools import groupby
from operator import attrgetter

import msgspec

from outrider_core.assembly.ancestry import Ancestry
from outrider_core.assembly.distinct import Distinct, Merge
from outrider_core.assembly.summary import Summary
from outrider_core.dialects.quirks import HIDES_FAILED_RUNS
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, ENTRY, ERROR, MODEL, NODE, OK, PAUSED, STOPPED, TOOL, WAIT, WRAPPER, Step
from outrider_core.words import RUNNING, Anomaly, Grade, Status

LOOP_LENGTH = 5
_LONG_RUN = 256
_COMPLETED = Status.COMPLETED
_UNKNOWN, _LIGHT, _MIDDLE, _HEAVY = Grade
# Two libraries open their spans for one call within this time of each other.
_TWIN_START_NS = 250_000_000
_start, _end = attrgetter("start"), attrgetter("end")
_same_call = attrgetter("name", "arguments")


class Trajectory(msgspec.Struct, gc=False, eq=False):
    id: bytes
    steps: dict[bytes, Step] = {}
    received: list[Step] = []  # as they came, before any merging
    open: dict[bytes, Step] = {}
    distinct: Distinct = msgspec.field(default_factory=Distinct)
    root: Step | None = None
    stopped_at: int | None = None
    waited_ns: int = 0  # for people
    _top: tuple[Step, str] | None = None
    _first: Step | None = None
    _first_agent: Step | None = None
    _last_agent: Step | None = None
    _paused: Step | None = None
    _session: Step | None = None
    _user: Step | None = None
    _start: int = 2**63
    _end: int = 0
    _other_steps: int = 0
    _tools_checked: int = 0
    _looping: bool = False
    _unpriced: int = 0
    _input: int = 0
    _output: int = 0
    _cache_read: int = 0
    _cache_write: int = 0
    _cost: float = 0.0
    # The finished ones that stand.
    calls: dict[bytes, Step] = {}
    tools: dict[bytes, Step] = {}
    agents: dict[bytes, Step] = {}

    def __post_init__(self) -> None:
        self.distinct.steps = self.steps
        self.distinct.standing = {MODEL: self.calls, TOOL: self.tools, AGENT: self.agents}

    def add(self, batch: list[Step]) -> tuple[list[Step], list[Merge]]:
        """Returns the steps that were not here yet, and the twins that they revealed."""
        steps, fresh = self.steps, []
        for step in batch:
            if step.id not in steps or (step.end and not steps[step.id].end):
                steps[step.id] = step
                fresh.append(step)
        if not fresh:
            return [], []
        self.received += fresh
        self._top = None
        self._note_earliest(sorted(fresh, key=_start))
        # Inner spans first, so that of several possible twins the nearest is already there.
        finished = sorted(fresh, key=_end)
        if self.open or not finished[0].end:
            finished = self._track_open(finished)
        calls = []
        for step in finished:
            if step.kind is MODEL:
                calls.append(step)
            elif step.kind is not TOOL:
                self._note_other(step)
            if not step.parent and (self.root is None or step.end > self.root.end):
                self.root = step
            if step.state is not OK:
                self._note_state(step)
        if finished and finished[-1].end > self._end:
            self._end = finished[-1].end
        self._total(calls, 1)
        merges = self.distinct.add(finished)
        for kept, echo, combined in merges:
            if combined.kind is MODEL:
                self._total([kept, echo], -1)
                self._total([combined], 1)
        return fresh, merges

    def _track_open(self, by_end: list[Step]) -> list[Step]:
        for step in by_end:
            if step.end:
                self.open.pop(step.id, None)
            else:
                self.open[step.id] = step
        self._end = max(self._end, *map(_start, by_end))
        return [step for step in by_end if step.end]

    def _note_other(self, step: Step) -> None:
        if step.kind is AGENT:
            last = self._last_agent
            if last is None or (step.end, last.start) > (last.end, step.start):
                self._last_agent = step
        elif NODE <= step.kind < WRAPPER:
            self._other_steps += 1
            self.waited_ns += step.end - step.start if step.kind is WAIT else 0

    def _note_earliest(self, by_start: list[Step]) -> None:
        if by_start[0].start < self._start:
            self._start = by_start[0].start
        first = agent = session = user = None
        for step in by_start:
            if step.kind >= NODE:
                first = first or step
                agent = agent or (step if step.kind is AGENT else None)
            session = session or (step if step.session else None)
            user = user or (step if step.user else None)
            if agent and session and user:
                break
        if first and (self._first is None or first.start < self._first.start):
            self._first = first
        if agent and (self._first_agent is None or agent.start < self._first_agent.start):
            self._first_agent = agent
        if session and (self._session is None or session.start < self._session.start):
            self._session = session
        if user and (self._user is None or user.start < self._user.start):
            self._user = user

    def _note_state(self, step: Step) -> None:
        if step.state is STOPPED:
            self.stopped_at = min(step.end, self.stopped_at or step.end)
        elif step.state is PAUSED and (self._paused is None or step.start > self._paused.start):
            self._paused = step

    def _total(self, calls: list[Step], sign: int) -> None:
        cost, tokens_in, tokens_out = 0.0, 0, 0
        for call in calls:
            if call.cost is None:
                self._unpriced += sign
            else:
                cost += call.cost
            if (usage := call.usage) is not None:
                tokens_in += usage.input or 0
                tokens_out += usage.output or 0
                if usage.cache_read or usage.cache_write:
                    self._cache_read += sign * usage.cache_read
                    self._cache_write += sign * usage.cache_write
        self._cost += sign * cost
        self._input += sign * tokens_in
        self._output += sign * tokens_out

    @property
    def user(self) -> str:
        return (self.top()[0].user or self._user.user) if self._user else ""

    def has_gaps(self) -> bool:
        """Whether some span's parent has not come, or some span has not finished."""
        return bool(self.open) or any(step.parent and step.parent not in self.steps for step in self.received)

    def is_whole(self) -> bool:
        """Whether all the work lies inside finished agents, workflows or requests, though the root may be missing."""
        frames = Ancestry(self.steps, lambda step: step.kind >= WRAPPER or step.kind is ENTRY)
        work = (*self.calls.values(), *self.tools.values())
        return not self.open and all(frames.nearest(step.parent) in self.steps for step in work)

    def is_waiting(self) -> bool:
        """Whether an SDK holds the run for a person."""
        return any(step.kind is WAIT for step in self.open.values())

    def is_interrupted(self) -> bool:
        """Whether a graph paused for a person, and has not run that step again."""
        paused = self._paused
        return paused is not None and not any(
            step.name == paused.name and step.start > paused.end for step in self.received
        )

    def ending(self) -> Status:
        """The status, supposing that nothing more comes."""
        if self.stopped_at is not None:
            return Status.STOPPED
        if self.root is None and not self.is_whole():
            return Status.ABANDONED
        top, _ = self.top()
        # The agent's own span knows best: a root stays OK when the run fails, and fails for reasons of its own.
        judge = self.distinct.resolve(self._last_agent.id) if self._last_agent else self.root
        if judge and judge.source in HIDES_FAILED_RUNS and last_call_failed(self.calls.values()):
            return Status.FAILED
        if (judge and judge.state is ERROR) or (top.state is ERROR and top.kind is not MODEL and top.kind is not TOOL):
            return Status.FAILED
        return _COMPLETED

    def top(self) -> tuple[Step, str]:
        """The top transaction, and the name of the outermost agent if any is named."""
        if self._top is not None:
            return self._top
        steps = self.steps
        first = self._first_agent or self._first or self.received[0]
        if self.root is not None and self.root.kind is AGENT:
            first = self.root
        top, agent = first, ""
        step = steps[first.id]
        for _ in steps:  # bounds the walk around a cycle
            above = steps.get(step.parent)
            if step.kind >= WRAPPER or (step.kind is NODE and (above is not None or not step.parent)):
                top = step
            agent = step.agent or agent
            if above is None:
                break
            step = above
        self._top = top, agent
        return self._top

    def calls_in_flight(self) -> list[Step]:
        """The open model spans, less those that wrap or shadow another."""
        in_flight = [step for step in self.open.values() if step.kind is MODEL]
        recent = [step for step in self.received[-32:] if step.kind is MODEL]
        # An HTTP or a client's instrumentor may lie between, with a span that is plain or not yet marked.
        marked = Ancestry(self.steps, lambda step: step.kind > ENTRY)
        wrappers = {marked.nearest(step.parent) for step in in_flight} | self.distinct.blocked.keys()
        return [
            call
            for call in in_flight
            if call.id not in wrappers
            and not any(
                other.source != call.source
                and (other.start, other.id) > (call.start, call.id)
                and other.start - call.start < _TWIN_START_NS
                for other in recent
            )
        ]

    def _loops(self) -> bool:
        if len(self.tools) > (checked := self._tools_checked) * 1.02:
            self._tools_checked, tools = len(self.tools), list(self.tools.values())
            # Nearly always the latest of a long run show that no loop has begun.
            may_loop = self._looping or checked < _LONG_RUN or _has_loop(tools[checked - _LONG_RUN :])
            self._looping = may_loop and _has_loop(tools)
        return self._looping

    def summarize(self, status: Status, settings: CoreSettings) -> Summary:
        if status is not RUNNING or len(self.tools) < _LONG_RUN:
            self._tools_checked = 0  # a long run checks for loops now and then, but always at its end
        top, agent = self.top()
        origin = top.origin
        llm_calls = len(self.calls) + (len(self.calls_in_flight()) if self.open else 0)
        tool_calls = len(self.tools)
        summary = Summary(
            self.id,
            top.name,
            agent or settings.default_agent(origin.service),
            origin.service,
            origin.environment,
            origin.tenant,
            status,
            _grade(llm_calls, origin.bands or (settings.grades.middle, settings.grades.heavy)),
            self.user,
            top.session or (self._session.session if self._session else ""),
            self._start,
            self._end,
            llm_calls + tool_calls + self._other_steps,
            llm_calls,
            self._unpriced,
            tool_calls,
            self._input,
            self._output,
            self._cache_read,
            self._cache_write,
            round(self._cost * 1e12) / 1e12,
            "",
            False,
        )
        if tool_calls >= LOOP_LENGTH and self._loops():
            summary.flag(Anomaly.LOOP)
        if self.stopped_at is not None:
            summary.flag(Anomaly.STOPPED)
        return summary if status is RUNNING else summary.ended_as(status)


def _has_loop(tools: list[Step]) -> bool:
    runs = groupby(sorted(tools, key=_start), _same_call)
    return any(arguments and len(list(run)) >= LOOP_LENGTH for (_, arguments), run in runs)


def last_call_failed(steps: Iterable[Step]) -> bool:
    last = max((step for step in steps if step.kind is MODEL), key=_end, default=None)
    return last is not None and last.state is ERROR


def _grade(calls: int, bands: tuple[int, int]) -> Grade:
    if calls >= bands[0]:
        return _HEAVY if calls >= bands[1] else _MIDDLE
    return _LIGHT if calls else _UNKNOWN
