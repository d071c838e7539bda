"""Counts and audits what budgets did, once however many replicas saw it."""

from collections.abc import Callable
from contextlib import suppress

from outrider_control.audit import Audit
from outrider_control.limits import Breach
from outrider_control.ports import Ports
from outrider_control.storage import Spawn, in_thread
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_store.claims import claim
from outrider_store.database import StoreError
from outrider_store.store import Store

WHO = "budget"


class Reports:
    def __init__(self, store: Store, audit: Audit, ports: Ports, spawn: Spawn) -> None:
        self._store = store
        self._audit = audit
        self._ports = ports
        self._spawn = spawn

    def breach(self, breach: Breach, target: str) -> None:
        labels = *breach.scope, breach.agent, breach.limit, breach.budget.action
        self._ports.count(catalogue.BUDGET_BREACHES, labels, 1)
        if breach.budget.action == "alert":
            self._spawn(self._audit.note(WHO, "stop", target, breach.reason, "would have stopped"))

    def hold(self, its_id: str, action: str, agent: str, reason: str, result: str) -> None:
        def note() -> None:
            self._spawn(self._audit.note(WHO, action, f"agent {agent}", reason, result))

        self.once(f"{action} {its_id}", time.time() + 1, note)

    def once(self, name: str, until: float, report: Callable[[], object]) -> None:
        """The first replica to claim that name reports, and no other until that time."""

        async def if_first() -> None:
            with suppress(StoreError):
                if not await in_thread(claim, self._store.database, name, time.time(), until):
                    return
            report()

        if self._store.is_shared:
            self._spawn(if_first())
        else:
            report()
