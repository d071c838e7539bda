"""Control's parts, joined, and the operator's orders as both the HTTP API and gRPC take them."""

import asyncio
import hmac
import logging
from collections.abc import Coroutine, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from outrider_access.guard import Guard
from outrider_access.secrets import NAMES
from outrider_control.alerts import Alerts
from outrider_control.audit import Audit
from outrider_control.budgets import Budgets
from outrider_control.holds import Holds, Kind, hold_id
from outrider_control.peers import Peers
from outrider_control.policies import Policies
from outrider_control.ports import Ports
from outrider_control.relay import CATCH_UP, Relay
from outrider_control.results import Answer, Result, store_away, worst
from outrider_control.sdks import Connected, Sdks
from outrider_control.standing import StandingOrders
from outrider_control.stop_key import StopKey, TooManyTries
from outrider_control.stops import Stops
from outrider_control.verdicts import Verdicts
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.run import Run
from outrider_core.catalogue import Reading
from outrider_core.settings import CoreSettings
from outrider_store.database import StoreError
from outrider_store.orders import Hold
from outrider_store.roster import Roster
from outrider_store.store import Store
from outrider_store.waiting import in_background

log = logging.getLogger(__name__)

_TICK_SECONDS = 0.25
_OPERATOR = "operator"
_NO_REASON = "stopped by an operator"


class Control:
    def __init__(
        self,
        settings: CoreSettings,
        store: Store,
        roster: Roster,
        guard: Guard,
        sdks: Sdks,
        ports: Ports,
        data_dir: Path,
    ) -> None:
        self.sdks = sdks
        self.ports = ports
        self.audit = Audit(store.orders)
        self.stops = Stops(store.orders, sdks, ports.is_open if store.is_shared else lambda _: True)
        self.holds = Holds(store.orders)
        self.peers = peers = Peers(store, roster, sdks, partial(_fingerprint, guard))
        self.relay = Relay(sdks, peers, self.stops, store, self.audit, ports)
        self.alerts = Alerts(self.holds, self.relay, self.audit, ports)
        self.budgets = Budgets(
            settings, store, roster.membership.name, self.holds, self.relay, self.audit, ports, self._spawn
        )
        self._standing = StandingOrders(store, self.stops, self.holds, sdks, data_dir / "orders")
        self.holds.on_change = self._spread_holds
        self.policies = Policies(settings, self.budgets, self.holds, self._standing, sdks)
        self.verdicts = Verdicts(self.budgets, self.holds, self._standing, peers, ports)
        self._key = StopKey(guard, partial(peers.tell, "wrong keys"))
        peers.answer("wrong keys", int, self._key.hear)
        peers.answer(CATCH_UP, None, self._standing.catch_up)

    async def open(self) -> None:
        """Reads the stops, the holds and the spend. Raises StoreError."""
        await self._standing.catch_up()
        await self.budgets.open()

    async def join_replicas(self) -> None:
        await asyncio.gather(self.peers.run(), self._standing.follow(), self._standing.keep_copy())

    def connected(self) -> list[Connected]:
        """To any replica."""
        return [*self.sdks.connected(), *self.peers.sdks]

    def review(self, run: Run) -> None:
        self.stops.note_activity(run)
        self.budgets.review(run)

    def reconfigure(self, settings: CoreSettings) -> None:
        self.budgets.configure(settings.budgets, settings.prices.assumed)
        self.budgets.check_all()
        self.policies.send_to_all()

    async def run(self) -> None:
        # Until the open trajectories have been taken up again, the ledger lacks their charges.
        await self.ports.assembled()
        self._spawn(self._keep_saving())
        for tick in count():
            self.budgets.tick()
            self.holds.expire()
            if tick % 240 == 0:
                self.budgets.ledger.forget_the_past(time.time())
            await asyncio.sleep(_TICK_SECONDS)

    async def _keep_saving(self) -> None:
        """Apart from the ticks, which a hanging store must not hold up."""
        while True:
            for part in (self.stops, self.holds, self.audit):
                await self._patiently(part.save())
            await asyncio.sleep(_TICK_SECONDS)

    def _spawn(self, work: Coroutine[Any, Any, object]) -> None:
        in_background(self._patiently(work))

    async def _patiently(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except StoreError as fault:
            log.warning("the store is not available to control: %s", fault)
            await asyncio.sleep(2)

    async def stop(self, trace_id: bytes, key: str, who: str, reason: str) -> Answer:
        refusal = await self._check_key(key, who, trace_id.hex(), reason)
        return refusal or await self.relay.stop(trace_id, who, reason or _NO_REASON, _OPERATOR)

    async def stop_agent(
        self, agent: str, environment: str | None, tenant: str | None, key: str, who: str, reason: str
    ) -> tuple[Answer, dict[bytes, Answer]]:
        if refusal := await self._check_key(key, who, f"agent {agent}", reason):
            return refusal, {}
        try:
            answers = await self.relay.stop_agent(agent, environment, tenant, who, reason or _NO_REASON, _OPERATOR)
            answer = worst(answers.values())
        except StoreError as fault:
            answers, answer = {}, store_away(fault, "its runs cannot be found, but `block --agent` still works")
        await self.audit.note(who, "stop", f"agent {agent}", reason, answer)
        return answer, answers

    async def _check_key(self, key: str, who: str, target: str, reason: str) -> Answer | None:
        try:
            if await self._key.accepts(key):
                return None
        except TooManyTries:
            await self.audit.note_denial(who, "stop", target)
            return Answer(Result.KEY_ERROR, detail="too many wrong keys; this one was not looked at")
        await self.audit.note(who, "stop", target, reason, Result.KEY_ERROR)
        return Answer(Result.KEY_ERROR)

    async def block(
        self,
        kind: Kind,
        subject: str,
        where: tuple[str | None, str | None],
        seconds: float | None,
        who: str,
        reason: str,
    ) -> Hold:
        reason, until = reason or f"this {kind} was blocked by an operator", seconds and time.time() + seconds
        hold = Hold(
            hold_id(_OPERATOR, kind, subject, where), kind, subject, "operator", reason, _OPERATOR, *where, until
        )
        self.holds.change([hold])
        self.audit.add(who, "block", f"{kind} {subject}", reason, "held")
        await self._save_holds()
        return hold

    async def unblock(
        self,
        kind: Kind,
        subject: str,
        where: tuple[str | None, str | None],
        seconds: float | None,
        who: str,
        reason: str,
    ) -> list[Hold]:
        lifted = self.holds.lift(kind, subject, *where)
        if seconds:
            its_id = hold_id("exemption", kind, subject, where)
            self.holds.change(
                [Hold(its_id, kind, subject, "exemption", reason, _OPERATOR, *where, time.time() + seconds)]
            )
        result = "lifted" if lifted else "exempted" if seconds else Result.NO_TARGET
        self.audit.add(who, "unblock", f"{kind} {subject}", reason, result)
        await self._save_holds()
        return lifted

    async def _save_holds(self) -> None:
        try:
            await self.holds.save()
            await self.audit.save()
            await self.peers.ask(CATCH_UP)
        except StoreError as fault:
            raise StoreError(f"{fault}; the change is in force, and is stored once the store is back") from None

    def _spread_holds(self) -> None:
        self.policies.send_to_all()
        if self.peers.about:
            self._spawn(self.holds.save())

    def readings(self) -> Iterator[Reading]:
        for can_cut in (True, False):
            streams = sum(bool(sdk.hello.cannot_cut) != can_cut for sdk in self.sdks.all)
            yield catalogue.SDK_STREAMS, (str(can_cut).lower(),), streams
        for part in (self.stops, self.holds, self.budgets.windows):
            yield from part.readings()


def _fingerprint(guard: Guard) -> str:
    secrets = "\n".join(guard.secrets[name] for name in NAMES)
    return hmac.new(secrets.encode(), b"replicas", "sha256").hexdigest()[:16]
