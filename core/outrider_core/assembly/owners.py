"""Which agent each step belongs to, and how each invocation went."""

from operator import attrgetter

from outrider_core.assembly.ancestry import TOP, Ancestry
from outrider_core.assembly.settled import NO_MODEL
from outrider_core.assembly.trajectory import Trajectory, last_call_failed
from outrider_core.dialects.quirks import HIDES_FAILED_RUNS
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, ERROR, MODEL, NODE, STOPPED, WRAPPER, Step
from outrider_core.words import Outcome, Status

_SUCCESS = Outcome.SUCCESS
_agent = attrgetter("agent")


class Owners:
    __slots__ = ("_agents", "_named", "_settings", "_sorted", "_steps", "_trajectory", "_work")

    def __init__(self, trajectory: Trajectory, settings: CoreSettings) -> None:
        self._trajectory = trajectory
        self._steps = trajectory.steps
        self._settings = settings
        self._named = Ancestry(self._steps, _agent)
        self._agents = Ancestry(self._steps, _is_agent)
        # Model calls and failed steps, by the agent span above them or the missing span on the way there.
        self._work: dict[bytes, list[Step]] = {}
        self._sorted = 0

    def known(self, step: Step) -> str | None:
        """None while a span that may name the owner is missing."""
        # A call without usage waits for a wrapper that may have it.
        if step.agent and (step.cost is not None or step.kind is not MODEL or step.parent in self._steps):
            return step.agent
        above = self._steps.get(step.parent)
        if above is not None and above.agent:
            return above.agent
        found = self._named.nearest(step.parent)
        if found == TOP:
            return step.agent or self._settings.default_agent(step.origin.service)
        above = self._steps.get(found)
        return None if above is None else step.agent or above.agent

    def missing_above(self, step: Step) -> bytes:
        """The span that is awaited for a step whose owner is not known."""
        return self._named.nearest(step.parent)

    def best(self, step: Step) -> str:
        """The owner, or the likeliest one so far."""
        if owner := self.known(step) or step.agent:
            return owner
        # Behind a gap in the trace: the outermost agent, if it was at work in that process at that time.
        top, agent = self._trajectory.top()
        if agent and top.origin == step.origin and top.start <= step.start <= (top.end or step.start):
            return agent
        return self._settings.default_agent(step.origin.service)

    def invocation(self, agent: Step) -> tuple[Outcome, str]:
        """The outcome of an agent span, and the model of its last call."""
        if self._sorted < len(self._trajectory.received):
            self._sort_work()
        own = self._work.pop(agent.id, None)
        if own is None:
            # Some instrumentors leave the agent's span empty, and hang its work beside it under its name.
            beside = self._work.get(self._agents.nearest(agent.parent), [])[-256:]
            own = [step for step in beside if step.agent == agent.agent and agent.start <= step.start <= agent.end]
        outcome, model = self._review(own, agent.agent)
        if agent.state is ERROR or (agent.source in HIDES_FAILED_RUNS and last_call_failed(own)):
            stopped_at = self._trajectory.stopped_at
            return Outcome.STOPPED if stopped_at is not None and stopped_at <= agent.end else Outcome.ERROR, model
        return Outcome.STOPPED if agent.state is STOPPED else outcome, model

    def implied_invocation(self, status: Status) -> tuple[Outcome, str]:
        """The same for a trajectory that has no agent span."""
        outcome, model = self._review([step for step in self._trajectory.received if step.kind >= NODE], None)
        gave_up = status is Status.ABANDONED and last_call_failed(self._trajectory.calls.values())
        if status is Status.STOPPED:
            return Outcome.STOPPED, model
        return Outcome.ERROR if status is Status.FAILED or gave_up else outcome, model

    def _review(self, work: list[Step], agent: str | None) -> tuple[Outcome, str]:
        outcome, last = _SUCCESS, None
        for step in work:
            if not step.agent or agent is None or step.agent == agent:
                if step.state is ERROR:
                    outcome = Outcome.PARTIAL
                if step.model and (last is None or step.end > last.end):
                    last = step
        return outcome, self._trajectory.distinct.resolve(last.id).model if last else NO_MODEL

    def _sort_work(self) -> None:
        work, steps, received = self._work, self._steps, self._trajectory.received
        # An agent span that turned out to be an echo hands its work up, as does a span that was missing.
        for anchor in list(work):
            if anchor not in steps or steps[anchor].kind is AGENT:
                continue
            moved, above = work.pop(anchor), self._agents.nearest(anchor)
            smaller, larger = sorted((moved, work.get(above, [])), key=len)
            larger += smaller
            work[above] = larger
        for step in received[self._sorted :]:
            if step.kind is MODEL or (step.state is ERROR and NODE <= step.kind < WRAPPER):
                (work.get(step.parent) or work.setdefault(self._agents.nearest(step.parent), [])).append(step)
        self._sorted = len(received)


def _is_agent(step: Step) -> bool:
    return step.kind is AGENT
