"""Holds the ledger against the budgets, and stops and holds the agents that cross them."""

import time
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from outrider_control.audit import Audit
from outrider_control.holds import Holds, hold_id
from outrider_control.ledger import DAY, WINDOWS, Account, Ledger, days_of_month, first_slot_of_hour
from outrider_control.limits import Breach, Use, in_scope, uses
from outrider_control.ports import Ports, Reading
from outrider_control.relay import Relay
from outrider_core import catalogue
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.run import Run
from outrider_core.assembly.unfinished import is_at_work, unfinished_services
from outrider_core.settings import AssumedPrice, Budget, CoreSettings
from outrider_core.words import RUNNING
from outrider_store.orders import Hold
from outrider_store.spend import add_spend
from outrider_store.store import Store
from outrider_store.writer import Joined

_WHO = "budget"
_PER_TRAJECTORY = [name for name in Budget.model_fields if name.endswith("_per_trajectory")]
Spawn = Callable[[Coroutine[Any, Any, object]], None]


class Budgets:
    def __init__(
        self, settings: CoreSettings, store: Store, holds: Holds, relay: Relay, audit: Audit, ports: Ports, spawn: Spawn
    ) -> None:
        self.budgets: list[Budget] = []
        self.named_agents: set[str] = set()
        self._settings = settings
        self._holds = holds
        self._relay = relay
        self._audit = audit
        self._ports = ports
        self._spawn = spawn
        self._per_trajectory: list[Budget] = []
        # What has been acted on, so that one crossing is reported once.
        self._crossed_runs: dict[bytes, set[str]] = {}
        self._crossed_windows: set[tuple[Account, str, str]] = set()
        # For runs under a time limit: their use when last heard from, and when that was.
        self._timed: dict[bytes, tuple[list[Use], float]] = {}
        now = time.time()
        self.ledger = Ledger(settings.prices.assumed)
        by_day = store.spend.report(
            ("day", "environment", "tenant", "agent_id"), days_of_month(now)[0], int(now // DAY)
        )
        self.ledger.restore(store.spend.recent(first_slot_of_hour(now)), by_day)
        self.configure(settings.budgets, settings.prices.assumed)

    def configure(self, budgets: list[Budget], assumed: AssumedPrice) -> None:
        self.budgets, self.ledger.assumed = budgets, assumed
        self._per_trajectory = [
            one for one in budgets if any(getattr(one, name) is not None for name in _PER_TRAJECTORY)
        ]
        self.named_agents.clear()
        self.named_agents.update(budget.agent for budget in budgets if budget.agent)
        self._timed.clear()

    def review(self, run: Run) -> None:
        """Sees a run as soon as it has new steps."""
        if not self.budgets:
            return
        now = time.time()
        for account in self.ledger.charge_provisionally(run.id, run.unsettled_calls(self._settings), now):
            for breach in self._check_windows(account, now):
                self._stop(run, breach)
        self._timed.pop(run.id, None)
        if self._per_trajectory and not run.marks.absorbed:
            found = list(uses(run, self._per_trajectory, self._settings, self.ledger.assumed))
            for breach in filter(None, map(Use.breach, found)):
                if self._is_news(run.id, breach):
                    self._stop(run, breach)
            timed = [use for use in found if use.budget.seconds_per_trajectory and _goes_on(run, use.agent)]
            if timed and run.marks.status is RUNNING:
                self._timed[run.id] = timed, time.monotonic()

    def consume(self, changes: Changes) -> Joined | None:
        now = time.time()
        daily, recent = self.ledger.settle(changes.settled, now)
        if self.budgets or self.ledger.has_provisional:
            for trace_id in (one for settled in changes.settled for one in settled.settled_traces()):
                run = changes.unsettled.get(trace_id)
                self.ledger.charge_provisionally(trace_id, run.unsettled_calls(self._settings) if run else [], now)
                if run is None:
                    self._crossed_runs.pop(trace_id, None)
                if run is None or run.marks.status is not RUNNING:
                    self._timed.pop(trace_id, None)
            for account in {call.owner[:3] for settled in changes.settled for call, _, _ in settled.moved}:
                self._check_windows(account, now)
        return partial(add_spend, daily=daily, recent=recent) if daily else None

    def check_all(self) -> None:
        for account in self.ledger.accounts:
            self._check_windows(account, time.time())

    def tick(self) -> None:
        """Lifts the holds that their window allows, and stops the runs whose time is up."""
        now, still = time.time(), set[tuple[Account, str, str]]()
        holds = [hold for hold in self._holds.listed() if hold.source == "budget"]
        held = {(hold.environment or "", hold.tenant or "", hold.subject) for hold in holds}
        for account in held | {account for account, _, _ in self._crossed_windows}:
            still |= {(account, one.limit, one.budget.action) for one in self._window_breaches(account, now)}
        self._crossed_windows &= still
        for hold in holds:
            if ((hold.environment or "", hold.tenant or "", hold.subject), hold.code, "stop") not in still:
                self._holds.change(remove=[hold.id])
                self._spawn(
                    self._audit.note(_WHO, "unblock", f"agent {hold.subject}", f"{hold.code} allows it", "lifted")
                )
        for trace_id, (found, heard_at) in list(self._timed.items()):
            for use in found:
                if use.seconds + (silence := time.monotonic() - heard_at) > (use.budget.seconds_per_trajectory or 0):
                    breach = Breach(use.budget, use.scope, use.agent, "seconds_per_trajectory", use.seconds + silence)
                    if self._is_news(trace_id, breach) and breach.budget.action == "stop":
                        self._relay.stop(trace_id, _WHO, breach.reason, breach.limit)

    def _window_breaches(self, account: Account, now: float) -> Iterator[Breach]:
        for budget, window, limit in self._window_limits(account):
            if (spent := self.ledger.spent(account, window, now)) >= limit and (spent or not limit):
                yield Breach(budget, account[:2], account[2], window, spent)

    def _window_limits(self, account: Account) -> Iterator[tuple[Budget, str, float]]:
        for budget in self.budgets:
            if budget.agent in (None, account[2]) and in_scope(budget, account[:2]):
                yield from ((budget, name, limit) for name in WINDOWS if (limit := getattr(budget, name)) is not None)

    def _check_windows(self, account: Account, now: float) -> list[Breach]:
        """Holds the agent where it is over a budget. Returns the breaches that stop runs."""
        environment, tenant, agent = account
        stopping = []
        for breach in self._window_breaches(account, now):
            key = (account, breach.limit, breach.budget.action)
            if key not in self._crossed_windows:
                self._crossed_windows.add(key)
                self._report(breach, f"agent {agent}")
            if breach.budget.action != "stop" or self._holds.is_exempt(agent, environment, tenant):
                continue
            stopping.append(breach)
            until = self.ledger.allows_again_at(account, breach.limit, getattr(breach.budget, breach.limit), now)
            hold = self._holds.get(its_id := hold_id("budget", account, breach.limit))
            if hold is None:
                self._holds.change(
                    [Hold(its_id, "agent", agent, "budget", breach.reason, breach.limit, *account[:2], until)]
                )
                self._spawn(self._audit.note(_WHO, "block", f"agent {agent}", breach.reason, "held"))
                self._spawn(self._relay.stop_agent(agent, environment, tenant, _WHO, breach.reason, breach.limit))
            elif until > (hold.until or until):
                self._holds.change([replace(hold, until=until)])
        return stopping

    def _is_news(self, trace_id: bytes, breach: Breach) -> bool:
        crossed = self._crossed_runs.setdefault(trace_id, set())
        if (key := f"{breach.limit} {breach.budget.action}") in crossed:
            return False
        crossed.add(key)
        self._report(breach, trace_id.hex())
        return True

    def _report(self, breach: Breach, target: str) -> None:
        self._ports.count(
            catalogue.BUDGET_BREACHES, (*breach.scope, breach.agent, breach.limit, breach.budget.action), 1
        )
        if breach.budget.action == "alert":
            self._spawn(self._audit.note(_WHO, "stop", target, breach.reason, "would have stopped"))

    def _stop(self, run: Run, breach: Breach) -> None:
        if breach.budget.action == "stop" and not self._relay.has_stopped(run.id) and _goes_on(run, None):
            self._relay.stop(run.id, _WHO, breach.reason, breach.limit)

    def readings(self) -> Iterator[Reading]:
        now = time.time()
        for account in self.ledger.accounts[: catalogue.MAX_LABEL_VALUES] if self.budgets else ():
            strictest: dict[tuple[str, str], float] = {}
            for budget, window, limit in self._window_limits(account):
                strictest[window, budget.action] = min(limit, strictest.get((window, budget.action), limit))
            for (window, action), limit in strictest.items():
                yield catalogue.BUDGET_LIMIT, (*account, window, action), limit
                yield catalogue.BUDGET_SPENT, (*account, window, action), self.ledger.spent(account, window, now)


def _goes_on(run: Run, agent: str | None) -> bool:
    """Whether there is anything left to stop: of the run, or of one agent in it."""
    trajectory = run.trajectory
    if agent and agent != (trajectory.top()[1] or agent):
        return is_at_work(agent, trajectory)
    return trajectory.root is None or bool(unfinished_services(trajectory))
