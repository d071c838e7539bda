"""Tells each SDK which agents have a budget, and the holds in its scope."""

from outrider._internal.protocol.control_pb2 import Policy, ToSdk
from outrider_control.budgets import Budgets
from outrider_control.holds import Holds
from outrider_control.limits import in_scope
from outrider_control.sdks import Sdk, Sdks
from outrider_control.standing import StandingOrders
from outrider_core import steady_time as time
from outrider_core.settings import CoreSettings


class Policies:
    def __init__(
        self, settings: CoreSettings, budgets: Budgets, holds: Holds, standing: StandingOrders, sdks: Sdks
    ) -> None:
        self._settings = settings
        self._budgets = budgets
        self._holds = holds
        self._standing = standing
        self._sdks = sdks

    def of(self, sdk: Sdk) -> Policy | None:
        """None until the holds are known: it would replace those that the SDK knows."""
        if not self._standing.are_known:
            return None
        budgets = [one for one in self._budgets.budgets if in_scope(one, sdk.scope) and one.action == "stop"]
        call_limited = [budget.agent for budget in budgets if budget.llm_calls_per_trajectory is not None]
        policy = Policy(
            call_limited_agents=filter(None, call_limited),
            every_agent_call_limited=None in call_limited,
            budgeted_agents=[budget.agent for budget in budgets if budget.agent],
            every_agent_budgeted=any(budget.agent is None for budget in budgets),
            default_agent=self._settings.default_agent(sdk.service),
        )
        for hold in self._holds.in_force(sdk.scope):
            seconds_left = max(hold.until - time.time(), 0.001) if hold.until else 0
            policy.holds.add(
                reason=hold.reason, code=hold.code, seconds_left=seconds_left, **{str(hold.kind): hold.subject}
            )
        return policy

    def send_to_all(self) -> None:
        messages: dict[object, ToSdk] = {}
        for sdk in self._sdks.all:
            if (alike := (sdk.scope, sdk.service)) not in messages:
                messages[alike] = ToSdk(policy=self.of(sdk))
            sdk.send(messages[alike])
