"""The rules that come from the configured hourly budgets."""

from collections.abc import Sequence

from outrider_alerts.agent_rules import WHO
from outrider_alerts.rule import VALUE, Rule, Series, quoted, summed
from outrider_core import catalogue
from outrider_core.settings import Budget

OVER_BUDGET, STOP_OVER_BUDGET = "AgentOverHourlyBudget", "AgentOverHourlyBudgetStop"


def _over(series: Series, budget: Budget) -> str:
    narrowed = {"agent_id": budget.agent, "environment": budget.environment, "tenant": budget.tenant}
    equal = {label: value for label, value in narrowed.items() if value is not None}
    # `other` is many agents added up.
    hour = series.of(catalogue.COST, f"agent_id!={quoted(catalogue.OTHER)}", **equal) + "[1h]"
    # Alone, each would stop an agent within its budget: increase() extrapolates a young series up to twofold, and
    # the spread takes a counter's reset for spend.
    spread, increase = summed(f"max_over_time({hour}) - min_over_time({hour})"), summed(f"increase({hour})")
    return f"(\n  {spread} > {budget.usd_per_hour}\n  and {increase} > {budget.usd_per_hour}\n)"


def budget_rules(series: Series, budgets: Sequence[Budget]) -> list[Rule]:
    """One rule tells people and another stops the agent, so that routing or silencing one leaves the other be."""
    hourly = [budget for budget in budgets if budget.usd_per_hour is not None]
    stopping = [budget for budget in hourly if budget.action == "stop"]
    spent = f'{WHO} spent {{{{ {VALUE} | printf "%.2f" }}}} US dollars in the last hour.'
    kinds = (
        (OVER_BUDGET, hourly, "An agent is over its hourly budget.", False),
        (STOP_OVER_BUDGET, stopping, "An agent is stopped and held for going over its hourly budget.", True),
    )
    return [
        Rule(name, " or ".join(_over(series, budget) for budget in its), "critical", summary, spent, stops=stops)
        for name, its, summary, stops in kinds
        if its
    ]
