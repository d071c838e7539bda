"""What the spans of one trace say, whatever their order. It knows no clock."""

from itertools import groupby
from operator import attrgetter

from outrider_core.assembly.ancestry import Ancestry
from outrider_core.assembly.distinct import Distinct, Merge
from outrider_core.assembly.summary import Summary
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, ENTRY, ERROR, MODEL, NODE, OK, PAUSED, STOPPED, TOOL, WAIT, WRAPPER, Step
from outrider_core.words import Anomaly, Grade, Status

LOOP_LENGTH = 5
# Two libraries open their spans for one call within this time of each other.
_TWIN_START_NS = 250_000_000
_start, _end = attrgetter("start"), attrgetter("end")
_same_call = attrgetter("name", "arguments")


class Trajectory:
    def __init__(self, trace_id: bytes) -> None:
        self.id = trace_id
        self.steps: dict[bytes, Step] = {}
        self.received: list[Step] = []  # as they came, before any merging
        self.open: dict[bytes, Step] = {}
        self.calls = Distinct(MODEL, self.steps)
        self.tools = Distinct(TOOL, self.steps)
        self.agents = Distinct(AGENT, self.steps)
        self.root: Step | None = None
        self.stopped_at: int | None = None
        self._first: Step | None = None
        self._first_agent: Step | None = None
        self._last_agent: Step | None = None
        self._paused: Step | None = None
        self._session: Step | None = None
        self._user: Step | None = None
        self._start, self._end = 2**63, 0
        self._other_steps = self._tools_checked = 0
        self._looping = False
        self._unpriced = self._input = self._output = self._cache_read = self._cache_write = 0
        self._cost = 0.0

    def add(self, batch: list[Step]) -> tuple[list[Step], list[Merge]]:
        """Returns the steps that were not here yet, and the twins that they revealed."""
        steps = self.steps
        fresh = []
        for step in batch:
            known = steps.get(step.id)
            if known is None or (step.end and not known.end):
                steps[step.id] = step
                fresh.append(step)
        self.received += fresh
        merges: list[Merge] = []
        calls, tools, agents = self.calls, self.tools, self.agents
        for step in sorted(fresh, key=_end):
            kind, start, end = step.kind, step.start, step.end
            if step.session and (self._session is None or start < self._session.start):
                self._session = step
            if step.user and (self._user is None or start < self._user.start):
                self._user = step
            if kind >= NODE and (self._first is None or start < self._first.start):
                self._first = step
            if kind is AGENT and (self._first_agent is None or start < self._first_agent.start):
                self._first_agent = step
            if start < self._start:
                self._start = start
            if (end or start) > self._end:
                self._end = end or start
            if not end:
                self.open[step.id] = step
                continue
            if self.open:
                self.open.pop(step.id, None)
            if not step.parent and (self.root is None or end > self.root.end):
                self.root = step
            if step.state is not OK:
                self._note_state(step)

            if kind is MODEL:
                self._total(step, 1)
                calls.add(step, merges)
            elif kind is TOOL:
                tools.add(step, merges)
            elif kind is AGENT:
                if self._last_agent is None or (end, -start) > (self._last_agent.end, -self._last_agent.start):
                    self._last_agent = step
                agents.add(step, merges)
            elif NODE <= kind < WRAPPER:
                self._other_steps += 1
            for distinct in (calls, tools, agents):
                if step.id in distinct.blocked:
                    distinct.unblock(step.id, merges)
        for kept, echo, combined in merges:
            if combined.kind is MODEL:
                self._total(kept, -1)
                self._total(echo, -1)
                self._total(combined, 1)
        return fresh, merges

    def _note_state(self, step: Step) -> None:
        if step.state is STOPPED:
            self.stopped_at = min(step.end, self.stopped_at or step.end)
        elif step.state is PAUSED and (self._paused is None or step.start > self._paused.start):
            self._paused = step

    def _total(self, call: Step, sign: int) -> None:
        if call.cost is None:
            self._unpriced += sign
        else:
            self._cost += sign * call.cost
        if usage := call.usage:
            self._input += sign * (usage.input or 0)
            self._output += sign * (usage.output or 0)
            self._cache_read += sign * usage.cache_read
            self._cache_write += sign * usage.cache_write

    def has_gaps(self) -> bool:
        """Whether some span's parent has not come, or some span has not finished."""
        return bool(self.open) or any(step.parent and step.parent not in self.steps for step in self.received)

    def is_whole(self) -> bool:
        """Whether all the work lies inside finished agents, workflows or requests, though the root may be missing."""
        frames = Ancestry(self.steps, lambda step: step.kind >= WRAPPER or step.kind is ENTRY)
        work = (*self.calls.standing.values(), *self.tools.standing.values())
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
        judges = [top] if top.kind is not MODEL and top.kind is not TOOL else []
        if self._last_agent is not None:
            judges.append(self.agents.resolve(self._last_agent.id))
        elif self.root is not None:
            judges.append(self.root)
        return Status.FAILED if any(judge.state is ERROR for judge in judges) else Status.COMPLETED

    def top(self) -> tuple[Step, str]:
        """The top transaction, and the name of the outermost agent if any is named."""
        steps = self.steps
        first = self._first_agent or self._first or self.received[0]
        if self.root is not None and self.root.kind is AGENT:
            first = self.root
        top, agent = first, ""
        step: Step | None = steps[first.id]
        for _ in steps:  # bounds the walk around a cycle
            if step is None:
                break
            above = steps.get(step.parent)
            if step.kind >= WRAPPER or (step.kind is NODE and (above is not None or not step.parent)):
                top = step
            agent = step.agent or agent
            step = above
        return top, agent

    def calls_in_flight(self) -> list[Step]:
        """The open model spans, less those that wrap or shadow another."""
        if not self.open:
            return []
        in_flight = [step for step in self.open.values() if step.kind is MODEL]
        recent = [step for step in self.received[-32:] if step.kind is MODEL]
        wrappers = {step.parent for step in in_flight} | self.calls.blocked.keys()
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

    def loops(self) -> bool:
        tools = self.tools.standing
        if len(tools) >= LOOP_LENGTH and len(tools) > self._tools_checked * 1.02:
            self._tools_checked = len(tools)
            runs = groupby(sorted(tools.values(), key=_start), _same_call)
            self._looping = any(arguments and len(list(run)) >= LOOP_LENGTH for (_, arguments), run in runs)
        return self._looping

    def summarize(self, status: Status, settings: CoreSettings) -> Summary:
        if status is not Status.RUNNING:
            self._tools_checked = 0  # a long run checks for loops now and then, but always at its end
        top, agent = self.top()
        origin = top.origin
        llm_calls = len(self.calls.standing) + len(self.calls_in_flight())
        tool_calls = len(self.tools.standing)
        summary = Summary(
            self.id,
            top.name,
            agent or settings.default_agent(origin.service),
            origin.service,
            origin.environment,
            origin.tenant,
            status,
            _grade(llm_calls, origin.bands or (settings.grades.middle, settings.grades.heavy)),
            top.user or (self._user.user if self._user else ""),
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
            round(self._cost, 12) + 0.0,
            "",
            False,
        )
        if status is Status.FAILED or status is Status.STOPPED:
            summary.flag(Anomaly(status))
        if self.loops():
            summary.flag(Anomaly.LOOP)
        return summary


def _grade(calls: int, bands: tuple[int, int]) -> Grade:
    if calls >= bands[0]:
        return Grade.HEAVY if calls >= bands[1] else Grade.MIDDLE
    return Grade.LIGHT if calls else Grade.UNKNOWN
