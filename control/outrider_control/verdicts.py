"""Holds the calls that an SDK reports against the budgets, whichever replicas have its runs and the other spend."""

from outrider_control.budgets import Budgets
from outrider_control.holds import Holds
from outrider_control.peers import Peers
from outrider_control.ports import Ports
from outrider_control.standing import StandingOrders
from outrider_control.storage import in_time
from outrider_core.wire import IdRequest


class Verdicts:
    def __init__(self, budgets: Budgets, holds: Holds, standing: StandingOrders, peers: Peers, ports: Ports) -> None:
        self._budgets = budgets
        self._holds = holds
        self._standing = standing
        self._peers = peers
        self._ports = ports
        peers.answer("judge", None, self._judge_for_another)

    async def judge(self, requests: list[bytes]) -> None:
        """Returns once these calls, which are in the journal, have caused whatever stops and holds they must."""
        ports, spend = self._ports, self._budgets.spend
        await ports.assembled()
        if not self._peers.about:
            return
        traces = {one for spans in requests for one in IdRequest.FromString(spans).resources.scopes.spans.trace_ids}
        needs_others = self._budgets.needs_others(len(self._peers.about) + 1)
        if not all(map(ports.is_open, traces)) or (needs_others and traces & spend.unclaimed):
            await ports.saved()  # which claims new runs, mails the calls of others' runs, and exchanges the spend
        elif needs_others:
            await spend.exchange()
        if not all(map(ports.is_open, traces)):
            await self._peers.ask("judge")
            await self._standing.catch_up()

    async def _judge_for_another(self, _: None) -> None:
        async with in_time():
            await self._ports.saved_with_mail()
        await self._holds.save()
