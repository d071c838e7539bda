"""Which budgets apply, and whether one trajectory has crossed them."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import inf

from outrider_control.tab import Share, Tab
from outrider_core.assembly.run import Run
from outrider_core.settings import Budget, CoreSettings
from outrider_core.words import RUNNING, Scope


@dataclass(frozen=True)
class Breach:
    budget: Budget
    scope: Scope
    agent: str
    limit: str  # the setting's name
    used: float

    @property
    def reason(self) -> str:
        unit, allowed = "$" if self.limit.startswith("usd") else "", getattr(self.budget, self.limit)
        return f"{self.agent} is at {unit}{_plain(self.used)} of its budget of {unit}{_plain(allowed)} ({self.limit})"


def _plain(number: float) -> str:
    return f"{number:,.6f}".rstrip("0").rstrip(".")


def in_scope(budget: Budget, scope: Scope) -> bool:
    return budget.environment in (None, scope[0]) and budget.tenant in (None, scope[1])


@dataclass(frozen=True)
class Use:
    """What one budget holds against one trajectory."""

    budget: Budget
    scope: Scope
    agent: str
    usd: float
    tokens: int
    calls: int
    seconds: float
    clock_runs: bool

    def breaches(self, silence: float) -> Iterator[Breach]:
        """`silence` is the time since the run's last span."""
        # With nothing left no call can be paid for, while a run may use its last allowed call and then return.
        budget = self.budget
        if budget.usd_per_trajectory is not None and self.calls and round(self.usd, 12) >= budget.usd_per_trajectory:
            yield Breach(budget, self.scope, self.agent, "usd_per_trajectory", self.usd)
        for limit, used in (
            ("tokens_per_trajectory", self.tokens),
            ("llm_calls_per_trajectory", self.calls),
            ("seconds_per_trajectory", round(self.seconds + silence * self.clock_runs, 3)),
        ):
            if (allowed := getattr(budget, limit)) is not None and used > allowed:
                yield Breach(budget, self.scope, self.agent, limit, used)

    @property
    def seconds_left(self) -> float:
        allowed = self.budget.seconds_per_trajectory
        return allowed - self.seconds if allowed and self.clock_runs else inf


def uses(run: Run, tab: Tab, budgets: list[Budget], settings: CoreSettings) -> Iterator[Use]:
    """The top agent answers for the whole trajectory, and a sub-agent for its own calls."""
    trajectory = run.trajectory
    summary = trajectory.summarize(run.marks.status, settings)
    scope, root, running = summary.scope, trajectory.root, run.marks.status is RUNNING
    for budget in budgets:
        if not in_scope(budget, scope):
            continue
        if budget.agent is None or budget.agent == summary.agent_id:
            usd = sum(share.usd for share in tab.shares.values())
            seconds = (summary.end_ns - summary.start_ns - trajectory.waited_ns) / 1e9
            at_work = root is None or bool(trajectory.open) or summary.end_ns > root.end
            yield Use(
                budget, scope, summary.agent_id, usd, summary.tokens, summary.llm_calls, seconds, running and at_work
            )
            continue
        share, owners = tab.shares.get(budget.agent) or Share(), run.owners(settings)
        in_flight = trajectory.calls_in_flight() if trajectory.open else ()
        calls = share.calls + sum(owners.best(call) == budget.agent for call in in_flight)
        starts = [step.start for step in trajectory.open.values() if step.agent == budget.agent]
        starts += [share.busy_since] if share.busy_since else []
        worked = share.worked + (summary.end_ns - max(min(starts), share.returned_at) if starts else 0)
        yield Use(budget, scope, budget.agent, share.usd, share.tokens, calls, worked / 1e9, running and bool(starts))
