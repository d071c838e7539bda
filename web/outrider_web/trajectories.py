"""The read API."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import suppress
from enum import StrEnum
from typing import Annotated, Any, TypeVar

import msgspec
from fastapi import APIRouter, Header, HTTPException, Query, Response
from sse_starlette import EventSourceResponse, ServerSentEvent

from outrider_access.guard import Role
from outrider_core.assembly.summary import Summary
from outrider_core.events import EventLog
from outrider_core.settings import CoreSettings
from outrider_core.view import View, describe_summary, timestamp
from outrider_core.words import ACTIVE, Grade, Status
from outrider_store.orders import Stop
from outrider_store.queries import Filter
from outrider_store.store import TRAJECTORIES, Store
from outrider_web.common import Json, Text, TraceId, needs, unknown

Word = TypeVar("Word", bound=StrEnum)
# Another replica's saves send no wake-up.
_POLL_SECONDS = 1


def routes(store: Store, settings: CoreSettings) -> APIRouter:
    router = APIRouter(prefix="/api/trajectories", dependencies=[needs(Role.VIEWER)])

    @router.get("")
    def list_trajectories(
        status: str = "",
        grade: str = "",
        q: Text = None,
        agent_id: Text = None,
        session_id: Text = None,
        environment: Text = None,
        tenant: Text = None,
        before: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
    ) -> Response:
        statuses, grades = _words("status", status, Status), _words("grade", grade, Grade)
        wanted = Filter(statuses, grades, (q or "").strip(), agent_id, session_id, environment, tenant, before, limit)
        summaries, following = store.queries.summaries(wanted)
        return Json({"trajectories": [describe_summary(summary) for summary in summaries], "next_before": following})

    @router.get("/{id}")
    def show_trajectory(trace_id: TraceId, content: bool = True) -> Response:
        found = store.queries.trajectory(trace_id, spans=content)
        if found is None:
            raise unknown(trace_id.hex())
        summary, segments = found
        if summary.absorbed:
            raise HTTPException(404, f"trace {trace_id.hex()} only repeats a model call of another trajectory")
        steps = [step for segment in segments for step in segment.steps]
        view = View(trace_id, steps, [span for segment in segments for span in segment.spans], settings)
        transactions = view.transactions()
        stop = _describe_stop(store.orders.stop(trace_id), summary, transactions)
        return Json(describe_summary(summary) | {"stop": stop, "transactions": transactions})

    @router.get("/{id}/events")
    async def stream_events(trace_id: TraceId, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
        if await asyncio.to_thread(store.queries.trajectory, trace_id, 2**31 - 2) is None:
            raise unknown(trace_id.hex())
        return EventSourceResponse(_events(store, trace_id, last_event_id), sep="\n")

    return router


def _describe_stop(stop: Stop | None, summary: Summary, transactions: list[Any]) -> dict[str, Any] | None:
    """That a stop was accepted and that the run ended are two facts."""
    if stop is None:
        return None
    return {
        "by": stop.who,
        "reason": stop.reason,
        "code": stop.code,
        "result": stop.result,
        "ordered_at": timestamp(int(stop.ordered_at * 1e9)),
        "acknowledged_at": stop.acknowledged_at and timestamp(int(stop.acknowledged_at * 1e9)),
        "ended_at": None if summary.status in ACTIVE else timestamp(summary.end_ns),
        "steps_after": sum(step.get("after_stop", False) for card in transactions for step in card["steps"]),
    }


def _words(name: str, given: str, words: type[Word]) -> tuple[Word, ...]:
    try:
        return tuple(words(word.strip().lower()) for word in given.split(",") if word.strip())
    except ValueError:
        raise HTTPException(400, f"{name} must be one or more of {', '.join(words)}") from None


async def _events(store: Store, trace_id: bytes, after_seq: int) -> AsyncIterator[ServerSentEvent]:
    log, version = EventLog(trace_id), 0
    with store.watch(TRAJECTORIES) as changed:
        while found := await asyncio.to_thread(store.queries.trajectory, trace_id, version):
            summary, segments = found
            for segment in segments:
                version = segment.version
                for event in log.extend(segment.steps):
                    if event["seq"] > after_seq:
                        yield ServerSentEvent(msgspec.json.encode(event).decode(), id=str(event["seq"]), sep="\n")
            if summary.status not in ACTIVE:
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(changed.wait(), _POLL_SECONDS)
            changed.clear()
