"""One trajectory as it unfolds. Each reader follows the store at its own pace, so a slow one holds up nothing."""

import asyncio
import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Header, Query, Response
from sse_starlette import EventSourceResponse

from outrider_access.guard import Role
from outrider_core.assembly.summary import Summary
from outrider_core.content import ContentReader
from outrider_core.events import PublicEvents
from outrider_core.replay.record import Record
from outrider_core.settings import CoreSettings
from outrider_core.view import describe_summary
from outrider_store.queries import Segment
from outrider_store.store import Store
from outrider_web.common import Json, TraceId, needs
from outrider_web.following import Encode, Following
from outrider_web.trajectories import describe_stop, load

# A longer run is drawn first, and its prompts and results follow.
_MOST_STEPS_AT_ONCE = 500
_NO_SEGMENTS = 2**31 - 2
_NO_CHANGES: dict[str, object] = {"events": [], "cards": {}, "steps": {}, "graphs": None, "content": {}}
Version = Annotated[int, Query(ge=0, lt=_NO_SEGMENTS)]


class _Frames:
    """What a page lacks that has all up to the version `after`."""

    def __init__(self, store: Store, settings: CoreSettings, trace_id: bytes, after: int) -> None:
        self._store = store
        self._record = Record(trace_id, settings)
        self._version = self._after = after
        self._known: list[Segment] = []
        self._last: object = None

    def next(self, summary: Summary, segments: list[Segment], with_content: bool = True) -> dict[str, object]:
        changes = self._changes(segments, with_content)
        trajectory = describe_summary(summary) | {"stop": describe_stop(self._store.orders.stop(summary.id), summary)}
        trajectory |= self._store.sampling.describe([summary.id])[0]
        frame = {"trajectory": trajectory, "version": self._version, "now": time.time() * 1000, "whole": with_content}
        return frame | changes

    def as_event(self, summary: Summary, segments: list[Segment]) -> bytes:
        if not segments and summary == self._last:
            return b""
        self._last = summary
        frame = self.next(summary, segments)
        return _event(self._version, frame)

    def _changes(self, segments: list[Segment], with_content: bool) -> dict[str, object]:
        """Working them out takes the whole run, so that waits until there is something new."""
        self._known += [segment for segment in segments if segment.version <= self._after]
        if not (fresh := [segment for segment in segments if segment.version > self._after]):
            return _NO_CHANGES
        if self._known:
            self._add(self._known)
            self._record.changes()
            self._known = []
        self._add(fresh)
        return self._record.changes(with_content)

    def _add(self, segments: list[Segment]) -> None:
        for segment in segments:
            self._record.extend(segment.steps, segment.spans)
            self._version = segment.version


def routes(store: Store, settings: CoreSettings) -> APIRouter:
    router = APIRouter(prefix="/api/trajectories/{id}", dependencies=[needs(Role.VIEWER)])
    following = Following(store)

    async def stream(trace_id: bytes, encode: Encode) -> Response:
        await asyncio.to_thread(load, store, trace_id, _NO_SEGMENTS)
        return EventSourceResponse(following.follow(trace_id, encode), sep="\n", send_timeout=60)

    @router.get("/events")
    async def stream_events(trace_id: TraceId, last_event_id: Annotated[int, Header(ge=0)] = 0) -> Response:
        """Streams the trajectory's events as server-sent events, and ends when it does.

        Each event's id is its `seq`, which has no gaps, so a client resumes with `Last-Event-ID`.
        """
        log = PublicEvents(trace_id, ContentReader(settings), last_event_id)

        def encode(_: Summary, segments: list[Segment]) -> bytes:
            events = (event for segment in segments for event in log.extend(segment.steps, segment.spans))
            return b"".join(_event(event["seq"], event) for event in events)

        return await stream(trace_id, encode)

    @router.get("/frame")
    def one_frame(trace_id: TraceId, after: Version = 0, whole: bool = True) -> Response:
        """What the trajectory's page draws: the changes since the version `after`.

        With `whole=false`, a run of over 500 steps comes without its content.
        """
        summary, segments = load(store, trace_id)
        with_content = whole or summary.steps <= _MOST_STEPS_AT_ONCE
        return Json(_Frames(store, settings, trace_id, after).next(summary, segments, with_content))

    @router.get("/frames")
    async def stream_frames(trace_id: TraceId, after: Version = 0) -> Response:
        """Streams those changes as server-sent events."""
        return await stream(trace_id, _Frames(store, settings, trace_id, after).as_event)

    return router


def _event(number: int, data: object) -> bytes:
    return b"id: %d\ndata: %b\n\n" % (number, msgspec.json.encode(data))
