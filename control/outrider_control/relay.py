"""Carries stops and resumes to the processes that run a trajectory, and works out truthfully what came of them."""

import asyncio
from collections.abc import Iterable
from typing import NamedTuple

from outrider._internal.protocol.control_pb2 import ResumeOrder, ToSdk
from outrider_control.audit import Audit
from outrider_control.finder import Finder, Found
from outrider_control.peers import About, Heard, Peers
from outrider_control.ports import Ports
from outrider_control.results import Answer, Result, store_away, worst
from outrider_control.sdks import Sdk, Sdks
from outrider_control.stop_step import stop_step
from outrider_control.stops import Stops, as_order
from outrider_core import catalogue
from outrider_core import steady_time as time
from outrider_core.assembly.unfinished import is_at_work, open_services, unfinished_services, waiting_services
from outrider_core.words import ACTIVE, WAITING
from outrider_store.database import StoreError
from outrider_store.orders import Stop
from outrider_store.store import Store
from outrider_store.waiting import in_background

_POLL_SECONDS = 0.005
# How long an unknown trajectory has to turn up.
_NEWS_SECONDS = 1
_NOT_STORED = "connected SDKs were told, and the stop is stored once the store is back"
_PROCESS_GONE = "the process that ran it is not connected; the stop is stored for its return"
_Acks = list[asyncio.Future[Answer]]
# How long the other replicas have to name their targets, before all the SDKs of a service are asked.
_TARGETS_SECONDS = 0.5
CATCH_UP = "catch up"


class _Question(NamedTuple):
    """To another replica: stop this in the SDKs that are in its trace, or else in all those of these services."""

    stop: Stop
    services: tuple[str, ...] = ()
    environment: str = ""


class Relay:
    def __init__(self, sdks: Sdks, peers: Peers, stops: Stops, store: Store, audit: Audit, ports: Ports) -> None:
        self._sdks = sdks
        self._peers = peers
        self._stops = stops
        self._finder = Finder(store, peers, ports)
        self._audit = audit
        self._ports = ports
        peers.answer("stop", _Question, self._stop_for_another)
        peers.answer("resume", tuple[bytes, str], self._resume_here)

    def stop(
        self, trace_id: bytes, who: str, reason: str, code: str, found: Found | None = None
    ) -> asyncio.Future[Answer]:
        """The order is on its way when this returns. The rest goes on even if nobody waits for the answer."""
        stop = Stop(trace_id, who, reason, code, time.time())
        targets = list(self._sdks.by_trace.get(trace_id, ()))
        acks = self._order(stop, targets) if targets else []
        elsewhere = self._peers.ask("stop", _Question(stop), of_sdks=True)
        return asyncio.shield(in_background(self._conclude(stop, targets, acks, elsewhere, found)))

    async def _stop_for_another(self, question: _Question) -> list[Answer]:
        stop, services, environment = question
        of_services = [sdk for service in services for sdk in self._sdks.of_service(service, environment)]
        asked = of_services if services else [*self._sdks.by_trace.get(stop.trace_id, ())]
        return await asyncio.gather(*self._order(stop, asked)) if asked else []

    def has_stopped(self, trace_id: bytes) -> bool:
        return trace_id in self._stops.known

    def _order(self, stop: Stop, asked: Iterable[Sdk] = ()) -> _Acks:
        """Puts the stop in force: the gate enforces it, and any process that joins the trace knows it."""
        is_new, acks = self._stops.add(stop), []
        standing = self._stops.known[stop.trace_id]
        for sdk in asked:
            number, ack = sdk.expect_ack()
            ack.add_done_callback(lambda done: self._note_ack(stop.trace_id, done.result()))
            sdk.send(ToSdk(stops=[as_order(standing, number)]))
            acks.append(ack)
        if is_new:
            self._sdks.announce(as_order(standing))
        return acks

    def _note_ack(self, trace_id: bytes, answer: Answer) -> None:
        if answer.result is Result.SUCCESS:
            self._stops.note_acknowledged(trace_id)

    async def _conclude(
        self, stop: Stop, targets: list[Sdk], acks: _Acks, elsewhere: asyncio.Future[Heard], found: Found | None
    ) -> Answer:
        try:
            found = found or await self._look_up_while_ordering(stop, targets, acks)
            answer, found = await self._hear_out(stop, targets, acks, elsewhere, found)
            self._stops.note_result(stop.trace_id, answer.result)
            if found and answer.result is not Result.NO_TARGET:
                standing = self._stops.known.get(stop.trace_id, stop)
                self._stops.follow(standing, found.summary)
                await self._ports.append(stop_step(standing, *found), found.summary.tenant)
            await self._stops.save()
            await self._sdks.announced()
            if self.has_stopped(stop.trace_id):
                await self._peers.ask(CATCH_UP)  # every gate refuses the next call
        except StoreError as fault:
            self._order(stop)
            self._stops.note_result(stop.trace_id, Result.ERROR)
            answer = store_away(fault, _NOT_STORED)
            self._audit.add(stop.who, "stop", stop.trace_id.hex(), stop.reason, answer)
        else:
            await self._audit.note(stop.who, "stop", stop.trace_id.hex(), stop.reason, answer)
        if found:
            action = stop.code if stop.code in ("operator", "alert") else "budget"
            labels = (*found.summary.scope, found.summary.agent_id, action, str(answer.result))
            self._ports.count(catalogue.STOPS, labels, 1)
        return answer

    async def _look_up_while_ordering(self, stop: Stop, targets: list[Sdk], acks: _Acks) -> Found | None:
        """Adds the processes that join meanwhile: an operator may be quicker than their report."""
        looking, deadline = asyncio.create_task(self._finder.find(stop.trace_id)), time.monotonic() + _NEWS_SECONDS
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if joined := self._sdks.by_trace.get(stop.trace_id, set()).difference(targets):
                targets += joined
                acks += self._order(stop, joined)
            if looking.done() and (looking.result() or targets or not self._sdks.all or time.monotonic() > deadline):
                return looking.result()

    async def _hear_out(
        self, stop: Stop, targets: list[Sdk], acks: _Acks, elsewhere: asyncio.Future[Heard], found: Found | None
    ) -> tuple[Answer, Found | None]:
        await asyncio.wait([elsewhere], timeout=_TARGETS_SECONDS)
        reached = {sdk.service for sdk in targets} | _apps(elsewhere.result().answers if elsewhere.done() else [])
        if not (found or reached) and elsewhere.done() and any(self._peers.sdks):
            await asyncio.sleep(max(stop.ordered_at + _NEWS_SECONDS - time.time(), 0))
            elsewhere = self._peers.ask("stop", _Question(stop))
        answers, asked, unfinished, unreached = [], [elsewhere], set[str](), set[str]()
        if found and found.summary.status in ACTIVE:
            unfinished, environment = unfinished_services(found.trajectory), found.summary.environment
            # Their SDKs have not said that they are in this trace, but that news may be on its way.
            for service in unfinished - reached:
                acks += self._order(stop, others := self._sdks.of_service(service, environment))
                unreached |= set() if others else {service}
            if unfinished - reached:
                asked.append(self._peers.ask("stop", _Question(stop, tuple(unfinished - reached), environment)))
            if found.trajectory.stopped_at is not None or found.trajectory.is_interrupted():
                self._order(stop)
                answers.append(Answer(Result.SUCCESS))  # stopping already, or paused with nothing to cut
        heard = await asyncio.gather(*asked)
        given = [*await asyncio.gather(*acks), *(answer for one in heard for answer in one.answers)]
        given += self._lost_with(heard[0].silent, stop.trace_id, unfinished, given)
        if given:
            self._order(stop)
        for answer in given:
            self._note_ack(stop.trace_id, answer)
        answers += given + [Answer(Result.SEND_FAILED, (service,)) for service in unreached - _apps(given)]
        if given and not found:
            found = await self._finder.find(stop.trace_id)  # its first starts were still on their way
        if found and found.summary.status in ACTIVE:
            answers += await self._find_absent(stop, answers, found)
        return worst(answers), found

    def _lost_with(
        self, silent: dict[str, About], trace_id: bytes, at_work: set[str], given: list[Answer]
    ) -> list[Answer]:
        """For the SDKs of replicas that did not answer, as far as they may be in the trace."""
        if not silent:
            return []
        answering = [about.sdks for name, about in self._peers.about.items() if name not in silent]
        moved = {sdk.process for sdks in (self._sdks.connected(), *answering) for sdk in sdks}
        accepted = _apps(answer for answer in given if answer.result is Result.SUCCESS)
        lost = {
            sdk.service
            for about in silent.values()
            for sdk in about.sdks
            if sdk.process not in moved and sdk.service in (at_work if trace_id in about.traces else at_work - accepted)
        }
        return [Answer(Result.UNCONFIRMED, tuple(sorted(lost)), "its replica does not answer")] * bool(lost)

    async def _find_absent(self, stop: Stop, answers: list[Answer], found: Found) -> list[Answer]:
        accounted_for = _apps(answer for answer in answers if answer.result is not Result.NO_TARGET)
        doubted = open_services(found.trajectory) - accounted_for
        found = await self._finder.await_ends(found, lambda trajectory: open_services(trajectory) & doubted)
        if absent := open_services(found.trajectory) & doubted:
            return [Answer(Result.SEND_FAILED, tuple(absent), _PROCESS_GONE)]
        # It came back in the meantime, and obeyed.
        return [Answer(Result.SUCCESS, tuple(doubted))] * bool(doubted and found.trajectory.stopped_at is not None)

    async def stop_agent(
        self, agent: str, environment: str | None, tenant: str | None, who: str, reason: str, code: str
    ) -> dict[bytes, Answer]:
        """Stops the runs in which the agent is at work. None stands for every environment, or every tenant."""
        answers = {}
        for summary, steps in await self._finder.active_with(agent):
            found = Found.of(summary, steps)
            in_scope = environment in (None, summary.environment) and tenant in (None, summary.tenant)
            is_due = code == "operator" or not self.has_stopped(summary.id)
            if in_scope and is_due and (summary.agent_id == agent or is_at_work(agent, found.trajectory)):
                answers[summary.id] = self.stop(summary.id, who, reason, code, found)
            await asyncio.sleep(0)
        return dict(zip(answers, await asyncio.gather(*answers.values()), strict=True))

    async def resume(self, trace_id: bytes, who: str, note: str) -> Answer:
        elsewhere = self._peers.ask("resume", (trace_id, note), of_sdks=True)
        answer = worst(given := await self._resume_here((trace_id, note)))
        try:
            heard = await elsewhere
            answer = worst(given + heard.answers)
            if answer.result is Result.NO_TARGET and not self.has_stopped(trace_id):
                answer = await self._why_not_resumed(trace_id, heard.silent) or answer
        except StoreError as fault:
            answer = store_away(fault, "nothing was resumed") if answer.result is Result.NO_TARGET else answer
        await self._audit.note(who, "resume", trace_id.hex(), note, answer)
        return answer

    async def _resume_here(self, question: tuple[bytes, str]) -> list[Answer]:
        (trace_id, note), acks = question, []
        for sdk in self._sdks.by_trace.get(trace_id, ()):
            order, ack = sdk.expect_ack()
            sdk.send(ToSdk(resumes=[ResumeOrder(order=order, trace_id=trace_id, note=note)]))
            acks.append(ack)
        return await asyncio.gather(*acks)

    async def _why_not_resumed(self, trace_id: bytes, silent: dict[str, About]) -> Answer | None:
        found = await self._finder.find(trace_id)
        if not found or found.summary.status is not WAITING:
            return None
        if not waiting_services(found.trajectory):
            return Answer(Result.SEND_FAILED, (found.summary.service,), "only the application can resume its own graph")
        if lost := self._lost_with(silent, trace_id, waiting_services(found.trajectory), []):
            return worst(lost)
        absent = waiting_services((await self._finder.await_ends(found, waiting_services)).trajectory)
        return Answer(Result.SEND_FAILED, tuple(sorted(absent)), "its process is not connected") if absent else None


def _apps(answers: Iterable[Answer]) -> set[str]:
    return {app for answer in answers for app in answer.apps}
