"""Holds the ledger against the budgets, and stops and holds the agents that cross them."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any, NamedTuple

from outrider_control.audit import Audit
from outrider_control.holds import Holds, hold_id
from outrider_control.ledger import WINDOWS, Account, Booking, Ledger
from outrider_control.limits import Breach, in_scope, uses
from outrider_control.ports import Ports
from outrider_control.relay import Relay
from outrider_control.shared_spend import SharedSpend
from outrider_control.storage import in_thread
from outrider_control.tab import Tab
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.run import Run
from outrider_core.assembly.unfinished import unfinished_services
from outrider_core.catalogue import Reading
from outrider_core.settings import AssumedPrice, Budget, CoreSettings
from outrider_core.words import RUNNING
from outrider_store.claims import claim
from outrider_store.database import StoreError
from outrider_store.orders import Hold
from outrider_store.store import Store
from outrider_store.writer import Joined

_WHO = "budget"
_PER_TRAJECTORY = [name for name in Budget.model_fields if name.endswith("_per_trajectory")]
# A tab keeps its run's steps from being packed. So past this many tabs, a short run's is added up anew each time.
_MOST_TABS, _LONG_RUN = 256, 200
# Seconds. Another replica's hold gets here before the charges that caused it.
_SPEND_IN_TRANSIT = 5
# Seconds, and how many times each replica could add this one's unshared charges, for a verdict given alone.
_FRESH, _MARGIN = 0.3, 4
Spawn = Callable[[Coroutine[Any, Any, object]], None]


class _Timer(NamedTuple):
    """By `time.monotonic`."""

    due: float
    heard_at: float
    run: Run


class Budgets:
    def __init__(
        self,
        settings: CoreSettings,
        store: Store,
        name: str,
        holds: Holds,
        relay: Relay,
        audit: Audit,
        ports: Ports,
        spawn: Spawn,
    ) -> None:
        self.budgets: list[Budget] = []
        self.named_agents: set[str] = set()
        self._settings = settings
        self._store = store
        self._holds = holds
        self._relay = relay
        self._audit = audit
        self._ports = ports
        self._spawn = spawn
        self._per_trajectory: list[Budget] = []
        # What has been acted on, so that one crossing is reported once.
        self._crossed_runs: dict[bytes, set[str]] = {}
        self._crossed_windows = set[tuple[Account, str, str]]()
        self._stopping: dict[bytes, asyncio.Future[Any]] = {}
        # Over a budget, and let through by `unblock --for`.
        self._excused: set[Account] = set()
        self._tabs: dict[bytes, Tab] = {}
        self._timers: dict[bytes, _Timer] = {}
        self._has_new_limits = False
        self._write: Joined | None = None
        # To check again with the other replicas' spend, each with its new charges, or None if some only settled.
        self._charged: dict[Account, float | None] = {}
        self._needless_since: dict[str, float] = {}
        self.ledger = Ledger(settings.prices.assumed)
        self._spend = SharedSpend(store, name, self.ledger)
        self.configure(settings.budgets, settings.prices.assumed)

    async def open(self) -> None:
        """Once the holds are known, and before assembly starts."""
        await self._spend.open(time.time())
        self._note_holds()

    def configure(self, budgets: list[Budget], assumed: AssumedPrice) -> None:
        self.budgets, self.ledger.assumed = budgets, assumed
        self._per_trajectory = [
            one for one in budgets if any(getattr(one, name) is not None for name in _PER_TRAJECTORY)
        ]
        self.named_agents.clear()
        self.named_agents.update(budget.agent for budget in budgets if budget.agent)
        self._tabs.clear()
        self._timers = {trace_id: timer._replace(due=0) for trace_id, timer in self._timers.items()}
        self._has_new_limits = True

    def review(self, run: Run) -> None:
        """Sees a run as soon as it has new steps."""
        if not self.budgets:
            return
        tab, charged = self._charge(run)
        for account, usd in charged.items():
            self._charged[account] = (self._charged.get(account) or 0) + usd
            for breach in self._check_windows(account, time.time()):
                self._stop(run, breach)
        self._check_run(run, tab, time.monotonic(), 0)

    def _charge(self, run: Run) -> tuple[Tab, dict[Account, float]]:
        """Brings the run's tab and its provisional charges up to date. With the new charges."""
        now, unsettled, owners = time.time(), run.marks.uncounted, run.owners(self._settings)
        tab = self._tabs.pop(run.id, None)
        if tab and tab.trajectory is run.trajectory and not run.marks.absorbed:
            charges = {one: tab.charge(one) if one in unsettled else None for one in tab.catch_up(owners)}
        else:
            tab = Tab(run.trajectory, self.ledger.assumed)
            tab.catch_up(owners)
            self.ledger.release(run.id, unsettled)
            charges = {one: tab.charge(one) for one in unsettled}
        if len(self._tabs) < _MOST_TABS or len(run.trajectory.steps) > _LONG_RUN:
            self._tabs[run.id] = tab
        return tab, self.ledger.charge_provisionally(run.id, charges, now)

    def _check_run(self, run: Run, tab: Tab, heard_at: float, silence: float) -> None:
        self._timers.pop(run.id, None)
        if not self._per_trajectory or run.marks.absorbed:
            return
        next_limit = inf
        for use in uses(run, tab, self._per_trajectory, self._settings):
            for breach in use.breaches(silence):
                self._report_once(run.id, breach)
                self._stop(run, breach)
            # A millisecond's margin, as seconds are rounded to that.
            if use.seconds_left + 0.001 > silence:
                next_limit = min(next_limit, use.seconds_left + 0.001)
        if next_limit < inf:
            self._timers[run.id] = _Timer(heard_at + next_limit, heard_at, run)

    def prepare(self, changes: Changes) -> Iterator[None]:
        """Books a save's final charges, pausing now and then."""
        now, booking = time.time(), Booking()
        yield from self.ledger.prepare(changes.settled, now, booking)
        if self.budgets or self.ledger.has_provisional or self._crossed_runs:
            for trace_id in (one for settled in changes.settled for one in settled.settled_traces()):
                if run := changes.unsettled.get(trace_id):
                    self.ledger.release(trace_id, run.marks.uncounted, booking)
                else:
                    self._forget(trace_id, booking)
                yield
        self.ledger.enter(booking)
        self._write = self._spend.write(booking, changes, now)
        # A charge that has moved, or that came before its budget did, has not been checked yet.
        for account in {account for account, _ in booking.settled} if self.budgets else ():
            self._charged.setdefault(account, None)
            self._check_windows(account, now, hold_again=False)

    def consume(self, changes: Changes) -> Joined | None:
        write, self._write = self._write, None
        if not self._store.is_shared:
            self._charged.clear()
        return write

    async def follow_others(self, changes: Changes, ask: Callable[..., Awaitable[Any]]) -> None:
        """After each save. Whoever saves the charge that crosses a budget acts on it."""
        for trace_id in changes.refused:
            self._forget(trace_id)
        await self._spend.follow(ask)
        charged, self._charged = self._charged, {}
        for account, usd in charged.items():
            self._check_windows(account, time.time(), hold_again=usd is not None)

    def needs_others(self, replicas: int) -> bool:
        """Whether a verdict must wait for a save, because the spend that the replicas have not exchanged may matter."""
        now, is_stale = time.time(), time.monotonic() - self._spend.heard_at > _FRESH
        return any(
            is_stale or self.ledger.spent(account, window, now) + _MARGIN * replicas * (usd or 0) >= limit
            for account, usd in self._charged.items()
            for budget, window, limit in self._window_limits(account)
            if budget.action == "stop"
        )

    def _forget(self, trace_id: bytes, booking: Booking | None = None) -> None:
        self.ledger.release(trace_id, (), booking)
        for of_runs in (self._crossed_runs, self._tabs, self._timers):
            of_runs.pop(trace_id, None)

    def check_all(self) -> None:
        self._has_new_limits = False
        for account in self.ledger.accounts:
            self._check_windows(account, time.time())

    def tick(self) -> None:
        """Lifts the holds that their window allows, and stops the runs whose time is up."""
        if self._has_new_limits:
            self.check_all()
        self._review_holds(time.time())
        now = time.monotonic()
        for _, heard_at, run in [timer for timer in self._timers.values() if timer.due <= now]:
            del self._timers[run.id]
            # Silence is no work once every agent has returned, though the root may never come.
            if run.marks.status is RUNNING and _goes_on(run) and not run.trajectory.is_whole():
                tab = Tab(run.trajectory, self.ledger.assumed)
                tab.catch_up(run.owners(self._settings))
                self._check_run(run, tab, heard_at, now - heard_at)

    def _own_holds(self) -> list[Hold]:
        return [hold for hold in self._holds.listed() if hold.source == "budget"]

    def _note_holds(self) -> None:
        """Whoever made a hold has reported its crossing."""
        self._crossed_windows |= {(_account(hold), hold.code, "stop") for hold in self._own_holds()}

    def _once(self, name: str, until: float, report: Callable[[], object]) -> None:
        """Several replicas may see one thing happen. The first to claim it reports it."""

        async def if_first() -> None:
            with suppress(StoreError):
                if not await in_thread(lambda: claim(self._store.database, name, time.time(), until)):
                    return
            report()

        if self._store.is_shared:
            self._spawn(if_first())
        else:
            report()

    def _note_once(self, its_id: str, action: str, agent: str, reason: str, result: str) -> None:
        def note() -> None:
            self._spawn(self._audit.note(_WHO, action, f"agent {agent}", reason, result))

        self._once(f"{action} {its_id}", time.time() + 1, note)

    def _review_holds(self, now: float) -> None:
        holds, still = self._own_holds(), set[tuple[Account, str, str]]()
        for account in {*map(_account, holds), *(account for account, _, _ in self._crossed_windows)}:
            still |= {(account, one.limit, one.budget.action) for one in self._window_breaches(account, now)}
        self._crossed_windows &= still
        needless = [hold for hold in holds if (_account(hold), hold.code, "stop") not in still]
        self._needless_since = {hold.id: self._needless_since.get(hold.id, time.monotonic()) for hold in needless}
        for hold in needless:
            if not self._store.is_shared or self._spend.heard_at > self._needless_since[hold.id] + _SPEND_IN_TRANSIT:
                self._holds.change(remove=[hold.id])
                self._note_once(hold.id, "unblock", hold.subject, f"{hold.code} allows it", "lifted")
        self._note_holds()
        excused = {account for account, _, _ in still if self._holds.is_exempt(account[2], *account[:2])}
        for account in self._excused - excused:
            self._check_windows(account, now)
        self._excused = excused

    def _window_breaches(self, account: Account, now: float) -> Iterator[Breach]:
        for budget, window, limit in self._window_limits(account):
            if (spent := self.ledger.spent(account, window, now)) >= limit and (spent or not limit):
                yield Breach(budget, account[:2], account[2], window, spent)

    def _window_limits(self, account: Account) -> Iterator[tuple[Budget, str, float]]:
        for budget in self.budgets:
            if budget.agent in (None, account[2]) and in_scope(budget, account[:2]):
                yield from ((budget, name, limit) for name in WINDOWS if (limit := getattr(budget, name)) is not None)

    def _check_windows(self, account: Account, now: float, hold_again: bool = True) -> list[Breach]:
        """Holds the agent where it is over a budget. Returns the breaches that stop runs.

        Without `hold_again`, a hold that an operator has lifted stays lifted.
        """
        environment, tenant, agent = account
        stopping = []
        for breach in self._window_breaches(account, now):
            key = (account, breach.limit, breach.budget.action)
            if is_news := key not in self._crossed_windows:
                self._crossed_windows.add(key)
                limit = getattr(breach.budget, breach.limit)
                ends_at = self.ledger.allows_again_at(account, breach.limit, limit, now)
                self._once(hold_id(key, limit), ends_at, partial(self._report, breach, f"agent {agent}"))
            if breach.budget.action != "stop" or self._holds.is_exempt(agent, environment, tenant):
                continue
            stopping.append(breach)
            until = self.ledger.allows_again_at(account, breach.limit, getattr(breach.budget, breach.limit), now)
            hold = self._holds.get(its_id := hold_id("budget", account, breach.limit))
            if hold is None and (is_news or hold_again):
                self._holds.change(
                    [Hold(its_id, "agent", agent, "budget", breach.reason, breach.limit, *account[:2], until)]
                )
                self._note_once(its_id, "block", agent, breach.reason, "held")
                self._spawn(self._stop_agent(breach))
            elif hold and until > (hold.until or until):
                self._holds.change([replace(hold, until=until)])
        return stopping

    def _report_once(self, trace_id: bytes, breach: Breach) -> None:
        crossed = self._crossed_runs.setdefault(trace_id, set())
        if (key := f"{breach.agent} {breach.limit} {breach.budget.action}") not in crossed:
            crossed.add(key)
            # A stopped run is reviewed again after a restart, and for each late span.
            if not self._relay.has_stopped(trace_id):
                self._report(breach, trace_id.hex())

    def _report(self, breach: Breach, target: str) -> None:
        self._ports.count(
            catalogue.BUDGET_BREACHES, (*breach.scope, breach.agent, breach.limit, breach.budget.action), 1
        )
        if breach.budget.action == "alert":
            self._spawn(self._audit.note(_WHO, "stop", target, breach.reason, "would have stopped"))

    def _stop(self, run: Run, breach: Breach) -> None:
        trace_id = run.id
        # Without an SDK the relay knows of a stop only once it has asked the store, and spans may come meanwhile.
        if breach.budget.action != "stop" or trace_id in self._stopping or self._relay.has_stopped(trace_id):
            return
        if _goes_on(run):
            answer = self._stopping[trace_id] = self._relay.stop(trace_id, _WHO, breach.reason, breach.limit)
            answer.add_done_callback(lambda _: self._stopping.pop(trace_id))

    async def _stop_agent(self, breach: Breach) -> None:
        # First the run that crossed, or the relay would stop and count it twice.
        if unknown := [answer for one, answer in self._stopping.items() if not self._relay.has_stopped(one)]:
            await asyncio.wait(unknown)
        await self._relay.stop_agent(breach.agent, *breach.scope, _WHO, breach.reason, breach.limit)

    def readings(self) -> Iterator[Reading]:
        now = time.time()
        accounts = self.ledger.accounts if self.budgets else []
        accounts.sort(key=lambda account: (account[2] not in self.named_agents, account))
        for account in accounts[: catalogue.MAX_LABEL_VALUES]:
            strictest: dict[tuple[str, str], float] = {}
            for budget, window, limit in self._window_limits(account):
                strictest[window, budget.action] = min(limit, strictest.get((window, budget.action), limit))
            for (window, action), limit in strictest.items():
                yield catalogue.BUDGET_LIMIT, (*account, window, action), limit
                yield catalogue.BUDGET_SPENT, (*account, window, action), self.ledger.spent(account, window, now)


def _account(hold: Hold) -> Account:
    return hold.environment or "", hold.tenant or "", hold.subject


def _goes_on(run: Run) -> bool:
    """Whether there is anything left to stop."""
    trajectory = run.trajectory
    return trajectory.root is None or bool(trajectory.open or unfinished_services(trajectory))
