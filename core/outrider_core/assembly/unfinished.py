"""Where a trajectory may still be spending, as far as its spans can tell."""

from outrider_core.assembly.ancestry import Ancestry
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.step import ENTRY, STOPPED, WAIT, WRAPPER, Step


def open_services(trajectory: Trajectory) -> set[str]:
    """Those whose SDK reported the start of a span that has not ended."""
    return {step.origin.service for step in trajectory.open.values()}


def waiting_services(trajectory: Trajectory) -> set[str]:
    return {step.origin.service for step in trajectory.open.values() if step.kind is WAIT}


def unfinished_services(trajectory: Trajectory) -> set[str]:
    steps, root = trajectory.steps, trajectory.root

    def is_last_in_its_service(step: Step) -> bool:
        above = steps.get(step.parent)
        return step.kind is ENTRY or above is None or not above.end or above.origin.service != step.origin.service

    edges = Ancestry(steps, is_last_in_its_service)
    services = open_services(trajectory)
    for work in (*trajectory.calls.values(), *trajectory.tools.values(), *trajectory.agents.values()):
        edge = steps.get(edges.nearest(work.id), work)
        above = steps.get(edge.parent)
        # A request that was answered, or an agent that returned to a caller we know, has done its part.
        returned = not edge.parent or edge.kind is ENTRY or (above is not None and (above.end or edge.kind >= WRAPPER))
        if edge.state is not STOPPED and (not returned or (root is not None and work.start > root.end)):
            services.add(work.origin.service)
    return services


def is_at_work(agent: str, trajectory: Trajectory) -> bool:
    """Whether a sub-agent has begun something in the trajectory that no finished span of its own covers."""
    returned_at = max((span.end for span in trajectory.agents.values() if span.agent == agent), default=0)
    return any(step.agent == agent and (not step.end or step.start > returned_at) for step in trajectory.steps.values())
