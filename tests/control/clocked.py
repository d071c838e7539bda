"""Budgets and holds joined to the rig, on its clock. Stops are only written down."""

import asyncio
from types import SimpleNamespace
from unittest.mock import Mock, create_autospec

from outrider_control import alerts, budgets, holds, reports, windows
from outrider_control.audit import Audit
from outrider_control.relay import Relay
from outrider_core.settings import Budget
from outrider_store.membership import Membership
from tests.control.spending import dollar
from tests.support.rig import START, finish
from tests.support.spans import agent, request


class Clocked:
    def __init__(self, rig, monkeypatch):
        self.rig, self.stopped, self.ports = rig, {}, Mock()
        clock = SimpleNamespace(time=lambda: START + rig.now, monotonic=lambda: rig.now)
        for module in (alerts, budgets, holds, reports, windows):
            monkeypatch.setattr(module, "time", clock)
        self.relay, audit = create_autospec(Relay, instance=True), create_autospec(Audit, instance=True)
        self.relay.has_stopped = self.stopped.__contains__
        self.relay.stop = self._stop
        self.relay.stop_agent.return_value = {}
        self.holds = holds.Holds(rig.store.orders)
        self.alerts = alerts.Alerts(self.holds, self.relay, audit, self.ports)
        self.budgets = budgets.Budgets(
            rig.settings, rig.store, "one", self.holds, self.relay, audit, self.ports, lambda work: work.close()
        )
        rig.assembler.on_change = self.budgets.review
        Membership(rig.store.database, "one").join()
        asyncio.run(self._open())
        rig.consumers = [self]

    async def _open(self):
        await self.holds.reload()
        await self.budgets.open()

    def consume(self, changes):
        finish(self.budgets.prepare(changes))
        return self.budgets.consume(changes)

    def _stop(self, trace_id, who, reason, code):
        self.stopped[trace_id] = code
        return SimpleNamespace(add_done_callback=lambda callback: callback(None))

    def configure(self, *limits):
        self.budgets.configure([Budget(**one) for one in limits], self.rig.settings.prices.assumed)

    def at(self, seconds_ago=0, lasting=0.001):
        return self.rig.now - seconds_ago - lasting, self.rig.now - seconds_ago

    def send(self, *spans, **more):
        self.rig.send(request(*spans, **more))
        return self

    def spend(self, dollars, name="a", seconds_ago=0):
        root = agent(name, at=self.at(seconds_ago))
        return self.send(*(dollar(root, at=self.at(seconds_ago)) for _ in range(dollars)), root)

    def wait(self, seconds=10):
        self.budgets.tick()
        self.rig.wait(seconds)
        self.budgets.tick()
        return self

    def until(self, now):
        return self.wait(now - self.rig.now)

    def spent(self, name="a", window="usd_per_hour"):
        return self.budgets.ledger.spent(("", "", name), window, START + self.rig.now)

    @property
    def held(self):
        return {(hold.subject, hold.code) for hold in self.holds.in_force(("", "")) if hold.source != "exemption"}

    def daily(self, *by):
        rows = self.rig.store.spend.report(by, 0, 10**6)
        return {tuple(row[name] for name in by): row["cost_usd"] for row in rows}
