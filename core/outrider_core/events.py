"""A trajectory's steps as numbered events. They are derived on request; the order of saving fixes their numbers."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from outrider_core.assembly.ancestry import Ancestry
from outrider_core.content import ContentReader
from outrider_core.replay.order import WIDEST_JOIN, Paths, outer_first, predecessors
from outrider_core.step import NODE, OK, PAUSED, STOPPED, WAIT, State, Step
from outrider_core.view import Json, is_shown, kind_of, status_of, timestamp

_ENDINGS = {
    State.OK: "node.completed",
    State.ERROR: "node.failed",
    State.STOPPED: "node.stopped",
    State.PAUSED: "node.paused",
}
_INPUTS = ("input", "instructions", "query")


class Event(NamedTuple):
    type: str
    time: int
    step: Step
    source: Step | None = None  # where an edge begins
    seq: int = 0


class EventLog:
    def __init__(self, content: ContentReader) -> None:
        self.spans: dict[bytes, bytes] = {}
        self.steps: dict[bytes, Step] = {}
        self._content = content
        self._seq = 0
        self._nodes: dict[bytes, list[bytes]] = defaultdict(list)  # by parent
        self._unlinked: dict[bytes, list[bytes]] = {}  # nodes that wait for their edges, with the siblings before
        self._paused: Step | None = None
        self._stopped = False

    def extend(self, steps: list[Step], spans: list[bytes]) -> list[Event]:
        """The events of the next stored segment."""
        started, fresh = set(), {}
        for step, span in zip(steps, spans, strict=True):
            known = self.steps.get(step.id)
            if known is None or (step.end and not known.end):
                if known is None:
                    started.add(step.id)
                self.steps[step.id] = fresh[step.id] = step
                self.spans[step.id] = span or self.spans.get(step.id, b"")
        events: list[Event] = []
        for step in sorted(filter(is_shown, fresh.values()), key=outer_first):
            if step.kind is NODE:
                events += self._edges(step, step.id in started)
            if step.id in started:
                events += self._start(step)
            if step.end:
                events += self._end(step)
        events.sort(key=lambda event: event.time)
        first, self._seq = self._seq + 1, self._seq + len(events)
        return [Event(*event[:4], seq) for seq, event in enumerate(events, first)]

    def content(self, step: Step) -> Json:
        return self._content.read_all([self.spans[step.id]], step.kind)

    def _edges(self, node: Step, is_new: bool) -> list[Event]:
        if is_new:
            self._unlinked[node.id] = self._nodes[node.parent][-WIDEST_JOIN:]
            self._nodes[node.parent].append(node.id)
        sources = predecessors(node, [self.steps[sibling] for sibling in self._unlinked.get(node.id, ())])
        if sources is not None:
            self._unlinked.pop(node.id, None)
        return [Event("edge.traversed", node.start, node, source) for source in sources or ()]

    def _start(self, step: Step) -> Iterator[Event]:
        if (paused := self._paused) and step.name == paused.name and step.start > paused.end:
            self._paused = None
            yield Event("run.resumed", step.start, step)
        yield Event("node.started", step.start, step)
        if step.kind is WAIT:
            yield Event("run.waiting", step.start, step)

    def _end(self, step: Step) -> Iterator[Event]:
        if step.kind is WAIT and step.state is OK:
            yield Event("run.resumed", step.end, step)
            if not self.content(step).get("timed_out"):
                yield Event("human_reply", step.end, step)
        yield Event(_ENDINGS[step.state], step.end, step)
        if step.state is PAUSED:
            if self._paused is None:
                yield Event("run.waiting", step.end, step)
            self._paused = step
        if step.state is STOPPED and not self._stopped:
            self._stopped = True
            yield Event("run.stopped", step.end, step)


class PublicEvents:
    """Events as the API gives them. Each says what was known when it was saved, so that it never changes."""

    def __init__(self, trace_id: bytes, content: ContentReader, after_seq: int = 0) -> None:
        self._trace_id = trace_id.hex()
        self._after_seq = after_seq
        self._log = EventLog(content)
        shown = Ancestry(self._log.steps, is_shown)
        self._paths = Paths(self._log.steps, lambda step: shown.nearest(step.parent))

    def extend(self, steps: list[Step], spans: list[bytes]) -> Iterator[Json]:
        for event in self._log.extend(steps, spans):
            path = self._paths.of(event.step)
            if event.seq > self._after_seq:
                yield self._describe(event, path)

    def _describe(self, event: Event, path: str) -> Json:
        step = event.step
        return {
            "seq": event.seq,
            "type": event.type,
            "time": timestamp(event.time),
            "trace_id": self._trace_id,
            "node_id": step.name,
            "span_id": step.id.hex(),
            "parent_id": step.parent.hex() or None,
            "path": path,
            "kind": kind_of(step),
            "name": step.name,
            "status": "running",
        } | self._particulars(event)

    def _particulars(self, event: Event) -> Json:
        step = event.step
        if event.source:
            return {"from": event.source.name, "from_span_id": event.source.id.hex(), "to": step.name}
        content = self._log.content(step)
        match event.type:
            case "node.started":
                return {name: content[name] for name in _INPUTS if name in content}
            case "run.waiting":
                return {"status": "waiting", "material": content.get("input")}
            case "human_reply":
                return {"note": content.get("output")}
            case "run.resumed":
                return {}
            case "run.stopped":
                return {"status": "stopped"}
        if step.kind is NODE and "output" in content:
            content["delta"] = content.pop("output")
        seconds = (step.end - step.start) / 1e9
        return content | {"status": status_of(step), "error": step.error or None, "duration_seconds": seconds}
