"""Control's parts, joined, and the operator's orders as both the HTTP API and gRPC take them."""

import asyncio
import hmac
import logging
from collections.abc import Coroutine, Iterator
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

from outrider._internal.protocol import control_pb2
from outrider_access.guard import Guard
from outrider_access.secrets import NAMES
from outrider_control.alerts import Alerts
from outrider_control.audit import Audit
from outrider_control.budgets import Budgets
from outrider_control.holds import Holds, Kind, hold_id
from outrider_control.limits import in_scope
from outrider_control.peers import Peers
from outrider_control.ports import Ports
from outrider_control.relay import CATCH_UP, SAVE, Relay
from outrider_control.results import Answer, Result, store_away, worst
from outrider_control.sdks import Connected, Sdk, Sdks
from outrider_control.standing import StandingOrders
from outrider_control.stop_key import StopKey, TooManyTries
from outrider_control.stops import Stops
from outrider_control.storage import in_time
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.run import Run
from outrider_core.catalogue import Reading
from outrider_core.settings import CoreSettings
from outrider_core.wire import IdRequest
from outrider_store.database import StoreError
from outrider_store.orders import Hold
from outrider_store.roster import Roster
from outrider_store.store import Store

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
        self._settings = settings
        self._key = StopKey(guard, partial(peers.tell, "wrong keys"))
        self._chores: set[asyncio.Task[None]] = set()
        peers.answer("wrong keys", int, self._key.hear)
        peers.answer(SAVE, None, self._save_for_another)
        peers.answer(CATCH_UP, None, self._standing.catch_up)
        peers.answer("judge", None, self._judge_for_another)

    async def open(self) -> None:
        """Reads the stops, the holds and the spend. Raises StoreError."""
        await self._standing.catch_up()
        await self.budgets.open()

    async def join_replicas(self) -> None:
        await asyncio.gather(self.peers.run(), self._standing.follow(), self._standing.keep_copy())

    def connected(self) -> list[Connected]:
        """To any replica."""
        return [*self.sdks.connected(), *self.peers.sdks]

    async def judge(self, requests: list[bytes]) -> None:
        """Returns once these calls, which are in the journal, have been held against the budgets."""
        await self.ports.assembled()
        if not self.peers.about:
            return
        traces = {one for spans in requests for one in IdRequest.FromString(spans).resources.scopes.spans.trace_ids}
        if self.budgets.needs_others(len(self.peers.about) + 1) or not all(map(self.ports.is_open, traces)):
            await self.ports.saved()  # which exchanges the spend, and mails the calls of others' runs
        if not all(map(self.ports.is_open, traces)):
            await self.peers.ask("judge")
            await self._standing.catch_up()

    async def _judge_for_another(self, _: None) -> None:
        async with in_time():
            await self.ports.saved_with_mail()
        await self.holds.save()

    async def _save_for_another(self, _: None) -> None:
        async with in_time():
            await self.ports.saved()

    def review(self, run: Run) -> None:
        self.stops.note_activity(run)
        self.budgets.review(run)

    def reconfigure(self, settings: CoreSettings) -> None:
        self.budgets.configure(settings.budgets, settings.prices.assumed)
        self.budgets.check_all()
        self._send_policies()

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
        task = asyncio.create_task(self._patiently(work))
        self._chores.add(task)
        task.add_done_callback(self._chores.discard)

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

    def policy(self, sdk: Sdk) -> control_pb2.Policy | None:
        """None until the holds are known: it would replace those that the SDK knows."""
        if not self._standing.are_known:
            return None
        budgets = [budget for budget in self.budgets.budgets if in_scope(budget, sdk.scope) and budget.action == "stop"]
        call_limited = [budget.agent for budget in budgets if budget.llm_calls_per_trajectory is not None]
        policy = control_pb2.Policy(
            call_limited_agents=filter(None, call_limited),
            every_agent_call_limited=None in call_limited,
            budgeted_agents=[budget.agent for budget in budgets if budget.agent],
            every_agent_budgeted=any(budget.agent is None for budget in budgets),
            default_agent=self._settings.default_agent(sdk.service),
        )
        for hold in self.holds.in_force(sdk.scope):
            seconds_left = max(hold.until - time.time(), 0.001) if hold.until else 0
            policy.holds.add(
                reason=hold.reason, code=hold.code, seconds_left=seconds_left, **{str(hold.kind): hold.subject}
            )
        return policy

    def _spread_holds(self) -> None:
        self._send_policies()
        if self.peers.about:
            self._spawn(self.holds.save())

    def _send_policies(self) -> None:
        messages: dict[object, control_pb2.ToSdk] = {}
        for sdk in self.sdks.all:
            if (alike := (sdk.scope, sdk.service)) not in messages:
                messages[alike] = control_pb2.ToSdk(policy=self.policy(sdk))
            sdk.send(messages[alike])

    def readings(self) -> Iterator[Reading]:
        for can_cut in (True, False):
            streams = sum(bool(sdk.hello.cannot_cut) != can_cut for sdk in self.sdks.all)
            yield catalogue.SDK_STREAMS, (str(can_cut).lower(),), streams
        for part in (self.stops, self.holds, self.budgets):
            yield from part.readings()


def _fingerprint(guard: Guard) -> str:
    secrets = "\n".join(guard.secrets[name] for name in NAMES)
    return hmac.new(secrets.encode(), b"replicas", "sha256").hexdigest()[:16]
