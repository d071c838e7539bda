"""The list of trajectories, and one of them in full."""

from dataclasses import replace
from typing import Annotated, Any

from fastapi import APIRouter, HTTPException, Query, Response

from outrider_core.assembly.summary import Summary
from outrider_core.settings import CoreSettings
from outrider_core.view import View, describe_summary, encoded, timestamp
from outrider_core.words import ACTIVE
from outrider_store.orders import Stop
from outrider_store.queries import Segment
from outrider_store.store import Store
from outrider_web.common import FOR_VIEWERS, Json, Text, TraceId, unknown
from outrider_web.listing import Format, Wanted, as_csv


def routes(store: Store, settings: CoreSettings) -> APIRouter:
    router = APIRouter(prefix="/api", dependencies=FOR_VIEWERS)

    @router.get("/trajectories")
    def list_trajectories(wanted: Wanted, id: Text = None, format: Annotated[Format, Query()] = "json") -> Response:
        """Lists `trajectories`, newest first, ended ones too.

        Pass the answer's `next_before` as `before` for the next page. `id` takes an id's first 6 digits or more, and is
        faster than `q`. `cost_usd` is the sum of the priced calls, beside `unpriced_calls`, and is null if none was
        priced.
        """
        summaries, following = store.queries.summaries(replace(wanted, id_start=id or ""))
        sampled = store.sampling.describe([summary.id for summary in summaries])
        listed = [describe_summary(summary) | its for summary, its in zip(summaries, sampled, strict=True)]
        return as_csv(listed) if format == "csv" else Json({"trajectories": listed, "next_before": following})

    @router.get("/trajectories/{id}")
    def show_trajectory(trace_id: TraceId, content: bool = True) -> Response:
        """One trajectory: the list's fields, its `stop`, and its `transactions`, each with `parent_id` and `steps`.

        `content=false` leaves out prompts, arguments and results.
        """
        summary, segments = load(store, trace_id, spans=content)
        view = View(trace_id, [], [], settings)
        for segment in segments:
            view.extend(segment.steps, segment.spans)
        transactions = view.transactions(encoded)
        if stop := describe_stop(store.orders.stop(trace_id), summary):
            stop["steps_after"] = sum(1 for step in view.trajectory.steps.values() if view.is_after_stop(step))
        [sampled] = store.sampling.describe([trace_id])
        return Json(describe_summary(summary) | sampled | {"stop": stop, "transactions": transactions})

    @router.get("/scopes")
    def list_scopes() -> Response:
        """Lists the `scopes` that have trajectories, each an `environment` and a `tenant`."""
        return Json({"scopes": [{"environment": one[0], "tenant": one[1]} for one in store.queries.scopes()]})

    return router


def load(store: Store, trace_id: bytes, after: int = 0, spans: bool = True) -> tuple[Summary, list[Segment]]:
    found = store.queries.trajectory(trace_id, after, spans)
    if found is None:
        raise unknown(trace_id.hex())
    if found[0].absorbed:
        raise HTTPException(404, f"trace {trace_id.hex()} only repeats a model call of another trajectory")
    return found


def describe_stop(stop: Stop | None, summary: Summary) -> dict[str, Any] | None:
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
    }
