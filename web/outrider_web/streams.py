"""One trajectory as it unfolds. Each reader follows the store at its own pace, so a slow one holds up nothing."""

from collections.abc import Iterator
from itertools import islice
from typing import Annotated, Any

import msgspec
from fastapi import APIRouter, Header, Query, Response
from sse_starlette import EventSourceResponse
from starlette.concurrency import run_in_threadpool

from outrider_core.assembly.summary import Summary
from outrider_core.content import ContentReader
from outrider_core.events import PublicEvents
from outrider_core.settings import CoreSettings
from outrider_core.words import ACTIVE
from outrider_store.queries import Segment
from outrider_store.store import Store
from outrider_web.common import FOR_VIEWERS, Json, TraceId
from outrider_web.following import Encode, Following
from outrider_web.frames import Frames, KeptFrames
from outrider_web.trajectories import load

# A longer run is drawn first, and its prompts and results follow.
_MOST_STEPS_AT_ONCE = 500
_MOST_EVENTS_AT_ONCE = 2_000
_NO_SEGMENTS = 2**31 - 2
Version = Annotated[int, Query(ge=0, lt=_NO_SEGMENTS)]


def routes(store: Store, settings: CoreSettings) -> APIRouter:
    router = APIRouter(prefix="/api/trajectories/{id}", dependencies=FOR_VIEWERS)
    following, kept = Following(store), KeptFrames()

    async def stream(trace_id: bytes, encode: Encode, after: int = 0) -> Response:
        await run_in_threadpool(load, store, trace_id, _NO_SEGMENTS)
        return EventSourceResponse(following.follow(trace_id, encode, after), sep="\n", send_timeout=60)

    def frames_after(trace_id: bytes, version: int) -> Frames:
        return kept.take(trace_id, version) or Frames(store, settings, trace_id, version)

    @router.get("/events")
    async def stream_events(trace_id: TraceId, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
        """Streams the trajectory's events as server-sent events, and ends when it does.

        Each event's id is its `seq`, which has no gaps, so a client resumes with `Last-Event-ID`.
        """
        log = PublicEvents(trace_id, ContentReader(settings), last_event_id)

        def encode(_: Summary, segments: list[Segment]) -> Iterator[bytes]:
            events = (_event(one, "seq") for segment in segments for one in log.extend(segment.steps, segment.spans))
            while some := b"".join(islice(events, _MOST_EVENTS_AT_ONCE)):
                yield some

        return await stream(trace_id, encode)

    @router.get("/frame")
    async def one_frame(trace_id: TraceId, after: Version = 0, whole: bool = True) -> Response:
        """What the trajectory's page draws: the changes since the version `after`.

        With `whole=false`, a run of over 500 steps comes without its content.
        """

        def answer(frames: Frames) -> tuple[Response, Frames | None]:
            summary, segments = load(store, trace_id, frames.read)
            is_long = summary.steps > _MOST_STEPS_AT_ONCE
            reply = Json(frames.next(summary, segments, with_content=whole or not is_long))
            return reply, frames if is_long and whole and summary.status in ACTIVE else None

        reply, worth_keeping = await run_in_threadpool(answer, frames_after(trace_id, after))
        if worth_keeping:
            kept.keep(worth_keeping)
        return reply

    @router.get("/frames")
    async def stream_frames(trace_id: TraceId, after: Version = 0) -> Response:
        """Streams those changes as server-sent events."""
        frames, last = frames_after(trace_id, after), None

        def encode(summary: Summary, segments: list[Segment]) -> Iterator[bytes]:
            nonlocal last
            if segments or summary != last:
                last = summary
                yield _event(frames.next(summary, segments), "version")

        return await stream(trace_id, encode, frames.read)

    return router


def _event(data: dict[str, Any], id_field: str) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (data[id_field], msgspec.json.encode(data))
