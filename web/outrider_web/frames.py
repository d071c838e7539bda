"""The frames that keep a trajectory's page up to date."""

import asyncio
import time

from outrider_core.assembly.summary import Summary
from outrider_core.replay.record import Record
from outrider_core.settings import CoreSettings
from outrider_core.view import describe_summary
from outrider_store.queries import Segment
from outrider_store.store import Store
from outrider_web.trajectories import describe_stop

_NO_CHANGES: dict[str, object] = {"events": [], "cards": {}, "steps": {}, "graphs": None, "content": {}}
_KEPT_SECONDS = 40  # a page asks at least every 30 s
_MOST_KEPT = 8


class Frames:
    """What a page lacks that has all up to `version`. It takes the segments that follow `read`."""

    def __init__(self, store: Store, settings: CoreSettings, trace_id: bytes, version: int) -> None:
        self.trace_id = trace_id
        self.version = version
        self.read = 0
        self._store = store
        self._record = Record(trace_id, settings)
        self._known: list[Segment] = []

    def next(self, summary: Summary, segments: list[Segment], with_content: bool = True) -> dict[str, object]:
        changes = self._changes(segments, with_content)
        trajectory = describe_summary(summary) | {"stop": describe_stop(self._store.orders.stop(summary.id), summary)}
        trajectory |= self._store.sampling.describe([summary.id])[0]
        frame = {"trajectory": trajectory, "version": self.version, "now": time.time() * 1000, "whole": with_content}
        return frame | changes

    def _changes(self, segments: list[Segment], with_content: bool) -> dict[str, object]:
        """Working out what the page has takes the whole run, so that waits until there is something new."""
        self.read = segments[-1].version if segments else self.read
        self._known += [segment for segment in segments if segment.version <= self.version]
        if not (fresh := [segment for segment in segments if segment.version > self.version]):
            return _NO_CHANGES
        if self._known:
            self._draw(self._known, with_content)
            self._known = []
        self.version = self.read
        return self._draw(fresh, with_content)

    def _draw(self, segments: list[Segment], with_content: bool) -> dict[str, object]:
        for segment in segments:
            self._record.extend(segment.steps, segment.spans)
        return self._record.changes(with_content)


class KeptFrames:
    """Lets a page's next request go on where its last one ended, and not from the start of the run."""

    def __init__(self) -> None:
        self._kept: dict[bytes, tuple[Frames, asyncio.TimerHandle]] = {}

    def take(self, trace_id: bytes, version: int) -> Frames | None:
        is_there = trace_id in self._kept and self._kept[trace_id][0].version == version
        return self._remove(trace_id) if is_there else None

    def keep(self, frames: Frames) -> None:
        if frames.trace_id in self._kept:
            self._remove(frames.trace_id)
        if len(self._kept) < _MOST_KEPT:
            expiry = asyncio.get_running_loop().call_later(_KEPT_SECONDS, self._remove, frames.trace_id)
            self._kept[frames.trace_id] = frames, expiry

    def _remove(self, trace_id: bytes) -> Frames:
        frames, expiry = self._kept.pop(trace_id)
        expiry.cancel()
        return frames
