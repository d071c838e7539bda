"""Charges each run's calls as they come, and stops the runs that cross a budget."""

import asyncio
from collections.abc import Iterator
from math import inf
from typing import Any, NamedTuple

from outrider_control.audit import Audit
from outrider_control.holds import Holds
from outrider_control.ledger import Account, Booking, Ledger
from outrider_control.limits import Breach, uses
from outrider_control.ports import Ports
from outrider_control.relay import Relay
from outrider_control.reports import WHO, Reports
from outrider_control.shared_spend import SharedSpend
from outrider_control.storage import Spawn
from outrider_control.tab import Tab
from outrider_control.windows import Windows
from outrider_core import steady_time as time
from outrider_core.assembly.changes import Changes
from outrider_core.assembly.run import Run
from outrider_core.assembly.unfinished import unfinished_services
from outrider_core.settings import AssumedPrice, Budget, CoreSettings
from outrider_core.words import RUNNING
from outrider_store.store import Store
from outrider_store.waiting import Ask
from outrider_store.writer import Joined

_PER_TRAJECTORY = [name for name in Budget.model_fields if name.endswith("_per_trajectory")]
# A tab keeps its run's steps from being packed. So past this many tabs, a short run's is added up anew each time.
_MOST_TABS, _LONG_RUN = 256, 200
# Seconds, and how many times each replica could add this one's unshared charges, for a verdict given alone.
_FRESH, _MARGIN = 0.3, 4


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
        self._relay = relay
        self._reports = Reports(store, audit, ports, spawn)
        self._per_trajectory: list[Budget] = []
        # What has been acted on, so that one crossing is reported once.
        self._crossed_runs: dict[bytes, set[str]] = {}
        self._stopping: dict[bytes, asyncio.Future[Any]] = {}
        self._tabs: dict[bytes, Tab] = {}
        self._timers: dict[bytes, _Timer] = {}
        self._has_new_limits = False
        self._write: Joined | None = None
        # To check again with the other replicas' spend, each with its new charges, or None if some only settled.
        self._charged: dict[Account, float | None] = {}
        self.ledger = Ledger(settings.prices.assumed)
        self.windows = Windows(self.ledger, holds, self._reports, lambda breach: spawn(self._stop_agent(breach)))
        self.spend = SharedSpend(store, name, self.ledger)
        self.spend.on_news = self._check_charged
        self.configure(settings.budgets, settings.prices.assumed)

    async def open(self) -> None:
        """Once the holds are known, and before assembly starts."""
        await self.spend.open(time.time())
        self.windows.note_holds()

    def configure(self, budgets: list[Budget], assumed: AssumedPrice) -> None:
        self.budgets = self.windows.budgets = budgets
        self.ledger.assumed = assumed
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
        if self._store.is_shared and not run.version:
            self.spend.unclaimed.add(run.id)
        tab, charged = self._charge(run)
        for account, usd in charged.items():
            self._charged[account] = (self._charged.get(account) or 0) + usd
            for breach in self.windows.check(account, time.time()):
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
        self._write = self.spend.write(booking, changes, now)
        # A charge that has moved, or that came before its budget did, has not been checked yet.
        for account in {account for account, _ in booking.settled} if self.budgets else ():
            self._charged.setdefault(account, None)
            self.windows.check(account, now, hold_again=False)

    def consume(self, changes: Changes) -> Joined | None:
        write, self._write = self._write, None
        if not self._store.is_shared:
            self._charged.clear()
        return write

    async def follow_others(self, changes: Changes, ask: Ask) -> None:
        """After each save."""
        for trace_id in changes.refused:
            self._forget(trace_id)
        await self.spend.follow(ask)
        self._charged.clear()

    def _check_charged(self) -> None:
        """Whoever publishes the charge that crosses a budget acts on it."""
        for account, usd in self._charged.items():
            self.windows.check(account, time.time(), hold_again=usd is not None)

    def needs_others(self, replicas: int) -> bool:
        """Whether a verdict must wait, because the spend that the replicas have not exchanged may matter."""
        is_stale = time.monotonic() - self.spend.heard_at > _FRESH
        return any(
            self.windows.would_stop(account, inf if is_stale else _MARGIN * replicas * (usd or 0), time.time())
            for account, usd in self._charged.items()
        )

    def _forget(self, trace_id: bytes, booking: Booking | None = None) -> None:
        self.ledger.release(trace_id, (), booking)
        for of_runs in (self._crossed_runs, self._tabs, self._timers):
            of_runs.pop(trace_id, None)

    def check_all(self) -> None:
        self._has_new_limits = False
        for account in self.ledger.accounts:
            self.windows.check(account, time.time())

    def tick(self) -> None:
        """Lifts the holds that their window allows, and stops the runs whose time is up."""
        if self._has_new_limits:
            self.check_all()
        self.windows.review(time.time(), self.spend.heard_at if self._store.is_shared else inf)
        now = time.monotonic()
        for _, heard_at, run in [timer for timer in self._timers.values() if timer.due <= now]:
            del self._timers[run.id]
            # Silence is no work once every agent has returned, though the root may never come.
            if run.marks.status is RUNNING and _goes_on(run) and not run.trajectory.is_whole():
                tab = Tab(run.trajectory, self.ledger.assumed)
                tab.catch_up(run.owners(self._settings))
                self._check_run(run, tab, heard_at, now - heard_at)

    def _report_once(self, trace_id: bytes, breach: Breach) -> None:
        crossed = self._crossed_runs.setdefault(trace_id, set())
        if (key := f"{breach.agent} {breach.limit} {breach.budget.action}") not in crossed:
            crossed.add(key)
            # A stopped run is reviewed again after a restart, and for each late span.
            if not self._relay.has_stopped(trace_id):
                self._reports.breach(breach, trace_id.hex())

    def _stop(self, run: Run, breach: Breach) -> None:
        trace_id = run.id
        # Without an SDK the relay knows of a stop only once it has asked the store, and spans may come meanwhile.
        if breach.budget.action != "stop" or trace_id in self._stopping or self._relay.has_stopped(trace_id):
            return
        if _goes_on(run):
            answer = self._stopping[trace_id] = self._relay.stop(trace_id, WHO, breach.reason, breach.limit)
            answer.add_done_callback(lambda _: self._stopping.pop(trace_id))

    async def _stop_agent(self, breach: Breach) -> None:
        # First the run that crossed, or the relay would stop and count it twice.
        if unknown := [answer for one, answer in self._stopping.items() if not self._relay.has_stopped(one)]:
            await asyncio.wait(unknown)
        await self._relay.stop_agent(breach.agent, *breach.scope, WHO, breach.reason, breach.limit)


def _goes_on(run: Run) -> bool:
    """Whether there is anything left to stop."""
    trajectory = run.trajectory
    return trajectory.root is None or bool(trajectory.open or unfinished_services(trajectory))
