"""Carries stops and resumes to the processes that run a trajectory, and works out truthfully what came of them."""

import asyncio
import time
from collections.abc import Iterable
from dataclasses import replace
from hashlib import blake2b

from outrider._internal.protocol.control_pb2 import ResumeOrder, StopOrder, ToSdk
from outrider_control.audit import Audit
from outrider_control.ports import Ports
from outrider_control.results import Answer, Result, worst
from outrider_control.sdks import Sdk, Sdks
from outrider_control.stops import Stops
from outrider_core import catalogue
from outrider_core.assembly.summary import Summary
from outrider_core.assembly.trajectory import Trajectory
from outrider_core.assembly.unfinished import is_at_work, unfinished_services
from outrider_core.wire import Envelope, Resource, Span, attribute
from outrider_core.words import ACTIVE, WAITING
from outrider_store.database import StoreError
from outrider_store.orders import Stop
from outrider_store.store import Store

_STORE_SECONDS = 2.5
_STORE_FAULTS = (StoreError, TimeoutError)


class Relay:
    def __init__(self, sdks: Sdks, stops: Stops, store: Store, audit: Audit, ports: Ports) -> None:
        self._sdks = sdks
        self._stops = stops
        self._store = store
        self._audit = audit
        self._ports = ports
        self._concluding: set[asyncio.Task[Answer]] = set()

    def stop(self, trace_id: bytes, who: str, reason: str, code: str) -> asyncio.Future[Answer]:
        """The order is on its way when this returns. The rest goes on even if nobody waits for the answer."""
        repeated = trace_id in self._stops.known
        stop = self._stops.known.get(trace_id) or Stop(trace_id, who, reason, code, time.time())
        targets = list(self._sdks.by_trace.get(trace_id, ()))
        acks = [_order(sdk, stop) for sdk in targets]
        if targets:
            self._spread(stop, targets)
        task = asyncio.create_task(self._conclude(stop, repeated, targets, acks, (who, reason, code)))
        self._concluding.add(task)
        task.add_done_callback(self._concluding.discard)
        return asyncio.shield(task)

    def has_stopped(self, trace_id: bytes) -> bool:
        return trace_id in self._stops.known

    def _spread(self, stop: Stop, told: Iterable[Sdk]) -> None:
        """From now on the gate enforces it, and any process that joins the trace knows it."""
        if self._stops.add(stop):
            message = ToSdk(stops=[StopOrder(trace_id=stop.trace_id, reason=stop.reason, code=stop.code)])
            for sdk in self._sdks.all.difference(told):
                sdk.send(message)

    async def _conclude(
        self,
        stop: Stop,
        repeated: bool,
        targets: list[Sdk],
        acks: list[asyncio.Future[Answer]],
        by: tuple[str, str, str],
    ) -> Answer:
        answers, summary, trajectory = [], None, None
        try:
            summary, trajectory = await self._look_up(stop.trace_id)
        except _STORE_FAULTS as fault:
            self._spread(stop, targets)
            answers.append(_not_stored(fault))
        if summary and trajectory and summary.status in ACTIVE:
            for service in unfinished_services(trajectory) - {sdk.service for sdk in targets}:
                # Its SDKs have not said that they are in this trace, but that news may be on its way.
                others = [sdk for sdk in self._sdks.all if sdk.service == service]
                acks += [_order(sdk, stop) for sdk in others]
                answers += [Answer(Result.SEND_FAILED, (service,))] * (not others)
                self._spread(stop, [*targets, *others])
            if repeated or (trajectory.stopped_at is None and trajectory.is_interrupted()):
                answers.append(Answer(Result.SUCCESS))  # stopping already, or paused with nothing to cut
                self._spread(stop, targets)
        acknowledged = await asyncio.gather(*acks)
        answer = worst([*answers, *acknowledged])
        if answer.result is not Result.NO_TARGET or (summary and summary.status in ACTIVE and acks):
            accepted = any(ack.result is Result.SUCCESS for ack in acknowledged)
            stop = replace(stop, result=answer.result, acknowledged_at=time.time() if accepted else None)
            answer = worst([answer, *await self._keep(stop, summary, trajectory)])
        who, reason, code = by
        if summary:
            action = code if code in ("operator", "alert") else "budget"
            self._ports.count(catalogue.STOPS, (*summary.scope, summary.agent_id, action, str(answer.result)), 1)
        await self._audit.note(who, "stop", stop.trace_id.hex(), reason, answer)
        return answer

    async def _keep(self, stop: Stop, summary: Summary | None, trajectory: Trajectory | None) -> list[Answer]:
        try:
            async with asyncio.timeout(_STORE_SECONDS):
                await asyncio.to_thread(self._store.orders.save_stop, stop)
        except _STORE_FAULTS as fault:
            return [_not_stored(fault)]
        if summary and trajectory and stop.result != Result.NO_TARGET:
            self._stops.follow(stop, summary)
            await self._ports.append(_stop_fact(stop, summary, trajectory), summary.tenant)
        return []

    async def stop_agent(
        self, agent: str, environment: str | None, tenant: str | None, who: str, reason: str, code: str
    ) -> dict[bytes, Answer]:
        """Stops the runs in which the agent is at work. None stands for every environment, or every tenant."""
        async with asyncio.timeout(_STORE_SECONDS):
            await self._ports.saved()
        answers = {}
        for summary, steps in await asyncio.to_thread(self._store.queries.active_with, agent):
            trajectory = Trajectory(summary.id)
            trajectory.add(steps)
            in_scope = environment in (None, summary.environment) and tenant in (None, summary.tenant)
            if in_scope and (summary.agent_id == agent or is_at_work(agent, trajectory)):
                if code == "operator" or summary.id not in self._stops.known:
                    answers[summary.id] = self.stop(summary.id, who, reason, code)
                await asyncio.sleep(0)
        return dict(zip(answers, await asyncio.gather(*answers.values()), strict=True))

    async def resume(self, trace_id: bytes, who: str, note: str) -> Answer:
        acks = []
        for sdk in self._sdks.by_trace.get(trace_id, ()):
            order, ack = sdk.expect_ack()
            sdk.send(ToSdk(resumes=[ResumeOrder(order=order, trace_id=trace_id, note=note)]))
            acks.append(ack)
        answer = worst(await asyncio.gather(*acks))
        if answer.result is Result.NO_TARGET:
            answer = await self._why_not_resumed(trace_id, answer)
        await self._audit.note(who, "resume", trace_id.hex(), note, answer)
        return answer

    async def _why_not_resumed(self, trace_id: bytes, answer: Answer) -> Answer:
        try:
            summary, trajectory = await self._look_up(trace_id)
        except _STORE_FAULTS as fault:
            return _not_stored(fault)
        if not summary or not trajectory or summary.status is not WAITING or trace_id in self._stops.known:
            return answer
        if not trajectory.is_waiting():
            return Answer(Result.SEND_FAILED, (summary.service,), "only the application can resume its own graph")
        # With its SDK connected, the wait has just ended and that span is on its way.
        return answer if answer.apps else Answer(Result.SEND_FAILED, (summary.service,))

    async def _look_up(self, trace_id: bytes) -> tuple[Summary, Trajectory] | tuple[None, None]:
        def read() -> tuple[Summary, Trajectory] | tuple[None, None]:
            found = self._store.queries.trajectory(trace_id)
            if found is None:
                return None, None
            trajectory = Trajectory(trace_id)
            trajectory.add([step for segment in found[1] for step in segment.steps])
            return found[0], trajectory

        async with asyncio.timeout(_STORE_SECONDS):
            await self._ports.saved()
            return await asyncio.to_thread(read)


def _order(sdk: Sdk, stop: Stop) -> asyncio.Future[Answer]:
    order, ack = sdk.expect_ack()
    sdk.send(ToSdk(stops=[StopOrder(order=order, trace_id=stop.trace_id, reason=stop.reason, code=stop.code)]))
    return ack


def _not_stored(fault: Exception) -> Answer:
    return Answer(
        Result.ERROR, (), f"the store is not available ({str(fault) or 'no answer'}); connected SDKs were told"
    )


def _stop_fact(stop: Stop, summary: Summary, trajectory: Trajectory) -> bytes:
    """A message step, so that the stop is part of the trajectory whether or not any SDK heard it."""
    facts: dict[str, str | bool] = {"step.kind": "message", "stopped": True, "output": stop.reason}
    span = Span(
        trace_id=stop.trace_id,
        span_id=blake2b(stop.trace_id, digest_size=8, person=b"stop").digest(),
        parent_span_id=trajectory.top()[0].id,
        name=b"stop ordered",
        # Never before the run began, whatever the two clocks say.
        start_time_unix_nano=(at := max(int(stop.ordered_at * 1e9), summary.start_ns + 1)),
        end_time_unix_nano=at,
        attributes=[attribute(f"outrider.{key}", value) for key, value in facts.items()],
    )
    resource = Resource(attributes=[attribute("service.name", "outrider")]).SerializeToString()
    request = Envelope(resources=[{"resource": resource, "scopes": [{"items": [span.SerializeToString()]}]}])
    encoded: bytes = request.SerializeToString()
    return encoded
