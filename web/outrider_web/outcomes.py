"""Feedback in, outcomes out, and erasing a user."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import AfterValidator, BeforeValidator, ConfigDict, Field

from outrider_access.guard import Role
from outrider_control.control import Control
from outrider_core.dialects.values import as_name
from outrider_outcomes import shapes
from outrider_outcomes.feedback import Feedback
from outrider_outcomes.log import OutcomeLog
from outrider_store.database import StoreError
from outrider_store.outcome_queries import Outcome, OutcomeFilter, OutcomeQueries, Place
from outrider_web.bodies import Scoped, read_body
from outrider_web.common import EXPORT_TYPES, FOR_VIEWERS, Json, Text, TraceId, as_operator, needs
from outrider_web.listing import Wanted, csv_text

# A form sends its empty fields too.
Score = Annotated[Annotated[float, Field(ge=0, le=1)] | None, BeforeValidator(lambda given: given or None), Query()]
# Cut as it was when it was stored.
UserId = Annotated[str, Field(min_length=1), AfterValidator(as_name)]
_EXPORT_PAGE = 200
_LARGEST_PAGE = 32 * 2**20
_SAVE_SECONDS = 30


class EraseBody(Scoped):
    model_config = ConfigDict(coerce_numbers_to_str=True)

    user_ids: Annotated[list[UserId], Field(min_length=1, max_length=1_000)]
    """The users whose content is erased."""


async def _read_filter(
    listed: Wanted,
    min_score: Score = None,
    max_score: Score = None,
    user_id: Text = None,
    order: Literal["weakest", "newest"] | None = None,
) -> OutcomeFilter:
    shared = ("agent_id", "session_id", "environment", "tenant", "scopes", "statuses", "since_ns", "until_ns", "text")
    weakest_first = order == "weakest" if order else max_score is not None
    wanted = OutcomeFilter(weakest_first, min_score, max_score, user_id=user_id)
    return replace(wanted, **{name: getattr(listed, name) for name in shared})


def _place(after: str) -> Place | None:
    score, _, number = after.partition("_")
    try:
        return (float(score) if score else None, int(number[:18])) if after else None
    except ValueError:
        raise HTTPException(400, "after must be the next_after of an earlier answer") from None


def routes(outcomes: OutcomeLog, control: Control, saved: Callable[[], Awaitable[None]]) -> APIRouter:
    """`saved` returns once all that has been received is in the store."""
    router, queries = APIRouter(prefix="/api"), outcomes.queries

    @router.post("/feedback", dependencies=[needs(Role.INGEST)])
    async def feedback(request: Request) -> Response:
        """Records a score, a comment or a signal for a run or a session, before or after its spans."""
        given = await read_body(request, Feedback)
        if not outcomes.settings.enabled:
            raise HTTPException(409, "the outcome log is off: see outcomes.enabled")
        await outcomes.add_feedback(given, request.headers.get("x-scope-orgid", ""))
        return Json({"result": "stored"})

    @router.get("/outcomes", dependencies=FOR_VIEWERS)
    async def list_outcomes(
        wanted: Annotated[OutcomeFilter, Depends(_read_filter)],
        limit: int | None = None,
        after: str = "",
        format: Literal["json", "jsonl", "chat", "csv"] = "json",
    ) -> Response:
        """Lists or exports the `outcomes`.

        `min_score` and `max_score` go by a record's lowest score. They leave out the unscored, as does `order=weakest`,
        which is the default with `max_score`. Here `q` is part of the request or the response, and the filter's
        `grade`, `anomalous` and `before` do not apply. Pass the answer's `next_after` as `after` for the next page. The
        formats other than `json` stream all that matches, unless `limit` is given.
        """
        place = _place(after)
        await outcomes.catch_up()
        if format == "json":
            return await run_in_threadpool(_list, queries, wanted, place, limit or 1_000)
        chunks = _export(queries, wanted, place, limit, format)
        # Before the answer begins, so that a store that is away gets its status.
        first = await run_in_threadpool(next, chunks)
        return StreamingResponse(chain([first], chunks), media_type=EXPORT_TYPES[format])

    @router.get("/outcomes/{id}", dependencies=FOR_VIEWERS)
    async def show_outcome(trace_id: TraceId) -> Response:
        """One finished trajectory's request, response, feedback and scores."""
        await outcomes.catch_up()
        found = await run_in_threadpool(queries.page, OutcomeFilter(trace_id=trace_id), None, 1)
        if not found:
            raise HTTPException(404, f"no finished trajectory has the id {trace_id.hex()}")
        return Json(shapes.describe(found[0]))

    @router.post("/outcomes/erase")
    async def erase(who: Annotated[str, as_operator(control, "erase")], request: Request) -> Response:
        """Removes these users' prompts, responses and comments from the store, and counts their `trajectories`."""
        body = await read_body(request, EraseBody)
        scope = ", ".join(f"{name} {value}" for name, value in body if name != "user_ids" and value is not None)
        result = "failed"
        try:
            await asyncio.wait_for(saved(), _SAVE_SECONDS)
            erased = await outcomes.erase(body.user_ids, body.environment, body.tenant)
            result = "success"
        finally:
            for user_id in body.user_ids:
                control.audit.add(who, "erase", f"user {user_id}", scope, result)
            with suppress(StoreError):  # they go with the next save
                await control.audit.save()
        return Json({"result": result, "trajectories": erased})

    return router


def _list(queries: OutcomeQueries, wanted: OutcomeFilter, place: Place | None, limit: int) -> Response:
    """Long texts end a page early."""
    found: list[Outcome] = []
    size, following = 0, None
    for one in chain.from_iterable(_pages(queries, wanted, place, min(limit + 1, _EXPORT_PAGE))):
        if len(found) == limit or size > _LARGEST_PAGE:
            score, number = found[-1].place
            following = f"{'' if score is None else score}_{number}"
            break
        found.append(one)
        size += one.head.bytes
    return Json({"outcomes": [shapes.describe(one) for one in found], "next_after": following})


def _pages(queries: OutcomeQueries, wanted: OutcomeFilter, place: Place | None, size: int) -> Iterator[list[Outcome]]:
    """Each in a transaction of its own: a slow reader holds neither memory nor the store."""
    while True:
        yield (page := queries.page(wanted, place, size))
        if len(page) < size:
            return
        place = page[-1].place


def _export(
    queries: OutcomeQueries, wanted: OutcomeFilter, place: Place | None, left: int | None, format: str
) -> Iterator[bytes]:
    # Excel takes a file for UTF-8 only if it begins with the byte order mark.
    lead = csv_text([shapes.CSV_HEADER]).encode("utf-8-sig") if format == "csv" else b""
    for page in _pages(queries, wanted, place, _EXPORT_PAGE):
        records = [shapes.describe(one) for one in page]
        records = (list(filter(None, map(shapes.as_chat, records))) if format == "chat" else records)[:left]
        if format == "csv":
            yield lead + csv_text(map(shapes.as_row, records)).encode()
        else:
            yield msgspec.json.Encoder().encode_lines(records)
        left = left and left - len(records)
        if left == 0:
            return
        lead = b""
