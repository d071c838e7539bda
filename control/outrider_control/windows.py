"""Holds the agents that are over a budget for an hour, a day or a month, until its window allows them again."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from outrider_control.holds import Holds, hold_id
from outrider_control.ledger import WINDOWS, Account, Ledger
from outrider_control.limits import Breach, in_scope
from outrider_control.reports import Reports
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.catalogue import Reading
from outrider_core.settings import Budget
from outrider_store.orders import Hold

# Seconds. Another replica's hold gets here before the charges that caused it.
_SPEND_IN_TRANSIT = 5
# An account, a window and an action.
_Crossing = tuple[Account, str, str]


class Windows:
    def __init__(self, ledger: Ledger, holds: Holds, reports: Reports, on_hold: Callable[[Breach], None]) -> None:
        self.budgets: list[Budget] = []
        self._ledger = ledger
        self._holds = holds
        self._reports = reports
        self._on_hold = on_hold
        # What has been acted on, so that one crossing is reported once.
        self._crossed: set[_Crossing] = set()
        # Over a budget, and let through by `unblock --for`.
        self._excused: set[Account] = set()
        self._needless_since: dict[str, float] = {}

    def check(self, account: Account, now: float, hold_again: bool = True) -> list[Breach]:
        """Holds the agent where it is over a budget. Returns the breaches that stop runs.

        Without `hold_again`, a hold that an operator has lifted stays lifted.
        """
        environment, tenant, agent = account
        stopping = []
        for breach in self._breaches(account, now):
            key, limit = (account, breach.limit, breach.budget.action), getattr(breach.budget, breach.limit)
            allows_again_at = partial(self._ledger.allows_again_at, account, breach.limit, limit, now)
            if is_news := key not in self._crossed:
                self._crossed.add(key)
                report = partial(self._reports.breach, breach, f"agent {agent}")
                self._reports.once(hold_id(key, limit), allows_again_at(), report)
            if breach.budget.action != "stop" or self._holds.is_exempt(agent, environment, tenant):
                continue
            stopping.append(breach)
            until, hold = allows_again_at(), self._holds.get(its_id := hold_id("budget", account, breach.limit))
            if hold is None and (is_news or hold_again):
                self._holds.change(
                    [Hold(its_id, "agent", agent, "budget", breach.reason, breach.limit, environment, tenant, until)]
                )
                self._reports.hold(its_id, "block", agent, breach.reason, "held")
                self._on_hold(breach)
            elif hold and until > (hold.until or until):
                self._holds.change([replace(hold, until=until)])
        return stopping

    def would_stop(self, account: Account, more_usd: float, now: float) -> bool:
        return any(
            budget.action == "stop" and self._ledger.spent(account, window, now) + more_usd >= limit
            for budget, window, limit in self._limits(account)
        )

    def review(self, now: float, heard_at: float) -> None:
        """Lifts the holds that their window allows. The ledger has the others' spend up to `heard_at`."""
        holds, still = self._own_holds(), set[_Crossing]()
        for account in {*map(_account, holds), *(account for account, _, _ in self._crossed)}:
            still |= {(account, one.limit, one.budget.action) for one in self._breaches(account, now)}
        self._crossed &= still
        needless = [hold for hold in holds if (_account(hold), hold.code, "stop") not in still]
        self._needless_since = {hold.id: self._needless_since.get(hold.id, time.monotonic()) for hold in needless}
        for hold in needless:
            if heard_at > self._needless_since[hold.id] + _SPEND_IN_TRANSIT:
                self._holds.change(remove=[hold.id])
                self._reports.hold(hold.id, "unblock", hold.subject, f"{hold.code} allows it", "lifted")
        self.note_holds()
        excused = {account for account, _, _ in still if self._holds.is_exempt(account[2], *account[:2])}
        for account in self._excused - excused:
            self.check(account, now)
        self._excused = excused

    def note_holds(self) -> None:
        """Whoever made a hold has reported its crossing."""
        self._crossed |= {(_account(hold), hold.code, "stop") for hold in self._own_holds()}

    def _own_holds(self) -> list[Hold]:
        return [hold for hold in self._holds.listed() if hold.source == "budget"]

    def _breaches(self, account: Account, now: float) -> Iterator[Breach]:
        for budget, window, limit in self._limits(account):
            if (spent := self._ledger.spent(account, window, now)) >= limit and (spent or not limit):
                yield Breach(budget, account[:2], account[2], window, spent)

    def _limits(self, account: Account) -> Iterator[tuple[Budget, str, float]]:
        for budget in self.budgets:
            if budget.agent in (None, account[2]) and in_scope(budget, account[:2]):
                yield from ((budget, name, limit) for name in WINDOWS if (limit := getattr(budget, name)) is not None)

    def readings(self) -> Iterator[Reading]:
        now, named = time.time(), {budget.agent for budget in self.budgets}
        accounts = self._ledger.accounts if self.budgets else []
        accounts.sort(key=lambda account: (account[2] not in named, account))
        for account in accounts[: catalogue.MAX_LABEL_VALUES]:
            strictest: dict[tuple[str, str], float] = {}
            for budget, window, limit in self._limits(account):
                strictest[window, budget.action] = min(limit, strictest.get((window, budget.action), limit))
            for (window, action), limit in strictest.items():
                yield catalogue.BUDGET_LIMIT, (*account, window, action), limit
                yield catalogue.BUDGET_SPENT, (*account, window, action), self._ledger.spent(account, window, now)


def _account(hold: Hold) -> Account:
    return hold.environment or "", hold.tenant or "", hold.subject
