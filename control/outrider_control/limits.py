"""Which budgets apply, and whether one trajectory has crossed them."""

from collections.abc import Iterator
from dataclasses import dataclass

from outrider_control.ledger import charge_of
from outrider_core.assembly.run import Run
from outrider_core.settings import AssumedPrice, Budget, CoreSettings
from outrider_core.words import Scope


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
        return f"{self.agent} is at {unit}{self.used:.6g} of its budget of {unit}{allowed:g} ({self.limit})"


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

    def breach(self) -> Breach | None:
        # With nothing left no call can be paid for, while a run may use its last allowed call and then return.
        budget = self.budget
        if budget.usd_per_trajectory is not None and self.calls and round(self.usd, 12) >= budget.usd_per_trajectory:
            return Breach(budget, self.scope, self.agent, "usd_per_trajectory", self.usd)
        for limit, used in (
            ("tokens_per_trajectory", self.tokens),
            ("llm_calls_per_trajectory", self.calls),
            ("seconds_per_trajectory", self.seconds),
        ):
            if (allowed := getattr(budget, limit)) is not None and used > allowed:
                return Breach(budget, self.scope, self.agent, limit, used)
        return None


def uses(run: Run, budgets: list[Budget], settings: CoreSettings, assumed: AssumedPrice) -> Iterator[Use]:
    """The top agent answers for the whole trajectory, and a sub-agent for its own calls."""
    trajectory = run.trajectory
    summary = trajectory.summarize(run.marks.status, settings)
    worked = (summary.end_ns - summary.start_ns - trajectory.waited_ns) / 1e9
    for budget in budgets:
        if not in_scope(budget, summary.scope):
            continue
        if budget.agent in (None, summary.agent_id):
            unpriced = (
                [call for call in trajectory.calls.values() if call.cost is None] if summary.unpriced_calls else []
            )
            usd = summary.cost_usd + sum(charge_of(call, assumed) for call in unpriced)
            yield Use(budget, summary.scope, summary.agent_id, usd, summary.tokens, summary.llm_calls, worked)
        elif budget.agent and (named := [step for step in trajectory.received if step.agent == budget.agent]):
            owners = run.owners(settings)
            own = [call for call in trajectory.calls.values() if owners.best(call) == budget.agent]
            in_flight = sum(owners.best(call) == budget.agent for call in trajectory.calls_in_flight())
            tokens = sum((call.usage.input or 0) + (call.usage.output or 0) for call in own if call.usage)
            usd = sum(charge_of(call, assumed) for call in own)
            seconds = (max(step.end or summary.end_ns for step in named) - min(step.start for step in named)) / 1e9
            yield Use(budget, summary.scope, budget.agent, usd, tokens, len(own) + in_flight, seconds)
