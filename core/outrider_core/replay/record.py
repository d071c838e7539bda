"""All that a page needs to draw and replay one trajectory, handed out as what changed since the last time.

How a step is drawn depends on the spans above it, on their shapes, and on the steps that began before it. So steps are
drawn in order of start, and news takes the drawing back only as far as the earliest step that it bears on.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Raw

from outrider_core.assembly.ancestry import TOP
from outrider_core.content import ContentReader
from outrider_core.events import Event, EventLog
from outrider_core.replay.census import Census
from outrider_core.replay.contents import Contents
from outrider_core.replay.graphs import Graphs, read_declaration
from outrider_core.replay.order import WIDEST_JOIN, Paths, outer_first
from outrider_core.replay.undo import Undo
from outrider_core.settings import CoreSettings
from outrider_core.step import AGENT, WRAPPER, Step
from outrider_core.view import Json, View, encoded, is_shown, placeholder


class _Item(msgspec.Struct, frozen=True, gc=False):
    """A card or step, as the page has it."""

    group: str
    id: bytes
    checksum: int


class _Drawn(msgspec.Struct, gc=False):
    step: Step
    mark: int
    items: tuple[_Item, ...]


class Record:
    def __init__(self, trace_id: bytes, settings: CoreSettings) -> None:
        reader = ContentReader(settings)
        self._log = EventLog(reader)
        self._view = view = View(trace_id, [], [], settings)
        self._steps = view.trajectory.steps
        self._census = Census(view)
        self._undo = Undo()
        self._paths = Paths(self._steps, view.above, self._undo.put)
        self._graphs = Graphs(view, self._census, self._undo.put)
        self._contents = Contents(reader, self._undo.put)
        self._placeholders: dict[bytes, None] = {}
        self._empty_agents: dict[tuple[str, str], tuple[Step, ...]] = {}  # the latest, by card and name
        self._arrival: dict[bytes, int] = {}
        self._children: dict[bytes, list[bytes]] = defaultdict(list)  # also those that have since moved
        self._drawn: list[_Drawn] = []
        self._drawn_start: dict[bytes, int] = {}
        self._changed: list[bytes] = []
        self._unsent: list[Raw] = []
        self._sent_graphs: list[Json] = []
        self._sent_background: object = None

    def extend(self, steps: list[Step], spans: list[bytes]) -> None:
        """Takes the next stored segment."""
        self._unsent += (encoded(_brief(event)) for event in self._log.extend(steps, spans))
        for span_id in self._view.extend(steps, []):
            step = self._steps[span_id]
            self._changed.append(span_id)
            self._arrival.setdefault(span_id, len(self._arrival))
            self._children[step.parent].append(span_id)
            self._census.declared.pop(span_id, None)
            if step.kind >= WRAPPER and b"outrider.graph" in self._log.spans[span_id]:
                self._census.declared[span_id] = read_declaration(self._log.content(step).get("graph"))

    def changes(self, with_content: bool = True) -> Json:
        """A step may move, or go, when its parent or its twin arrives. A card or step that has gone is null.

        Content that is left out is not made up for later.
        """
        changes: Json = {"events": self._unsent, "cards": {}, "steps": {}, "content": {}}
        steps, stale = self._take_back(self._affected())
        for step in steps:
            mark, items = self._undo.mark, []
            for group, span_id, value in self._draw(step, with_content):
                packed = encoded(value)
                if group != "content":
                    items.append(item := _Item(group, span_id, hash(bytes(packed))))
                    if item in stale:
                        stale.remove(item)
                        continue
                changes[group][span_id.hex()] = packed
            self._drawn.append(_Drawn(step, mark, tuple(items)))
            self._drawn_start[step.id] = step.start
        for item in stale:
            changes[item.group].setdefault(item.id.hex(), None)
        graphs = self._graphs.drawn()
        changes["graphs"] = None if graphs == self._sent_graphs else graphs
        self._unsent, self._sent_graphs = [], graphs
        return changes

    def _affected(self) -> set[bytes]:
        changed, self._changed = self._at_or_below(self._changed), []
        reshaped = self._census.recount([self._steps[span_id] for span_id in changed])
        background, self._sent_background = self._sent_background, self._background()
        if background != self._sent_background or TOP in reshaped:
            return set(self._steps)
        return changed | self._at_or_below(reshaped)

    def _background(self) -> object:
        """What bears on all steps: a stop, and the agent that is taken to own those behind a gap."""
        trajectory = self._view.trajectory
        top, agent = trajectory.top()
        return trajectory.stopped_at, agent and (agent, top.origin, top.start, top.end)

    def _at_or_below(self, span_ids: Iterable[bytes]) -> set[bytes]:
        found, waiting = set(), list(span_ids)
        while waiting:
            if (span_id := waiting.pop()) not in found:
                found.add(span_id)
                waiting += self._children.get(span_id, ())
        return {span_id for span_id in found if span_id in self._steps}

    def _take_back(self, affected: set[bytes]) -> tuple[list[Step], set[_Item]]:
        """Returns the steps to draw, and what the page has of them."""
        starts = [step.start for span_id in affected if is_shown(step := self._steps[span_id])]
        starts += (self._drawn_start.pop(span_id) for span_id in affected if span_id in self._drawn_start)
        since = min(starts, default=math.inf)
        stale: set[_Item] = set()
        while self._drawn and self._drawn[-1].step.start >= since:
            last = self._drawn.pop()
            self._undo.back_to(last.mark)
            affected.add(last.step.id)
            stale.update(last.items)
        steps = (self._steps[span_id] for span_id in sorted(affected, key=self._arrival.__getitem__))
        return sorted(filter(is_shown, steps), key=outer_first), stale

    def _draw(self, step: Step, with_content: bool) -> Iterator[tuple[str, bytes, Json]]:
        view = self._view
        if is_card := view.is_card(step):
            item = view.card(step)
            home = bytes.fromhex(item["parent_id"] or "")
            if step.kind is AGENT and not self._census.shape(step.id).lists_steps:
                key = home.hex(), item["agent_id"]
                self._undo.put(self._empty_agents, key, (*self._empty_agents.get(key, ())[1 - WIDEST_JOIN :], step))
        else:
            item, home = view.step(step), view.home(step)
            # Some instrumentors leave an agent's span empty, and hang its work beside it under its name.
            beside = self._empty_agents.get((home.hex(), item["agent_id"]), ())
            item["card_id"] = next((one.id for one in beside if one.start <= step.start <= one.end), home).hex()
            if home == step.id:
                yield "cards", home, view.card(step)
        if home != TOP and home not in self._steps and home not in self._placeholders:
            self._undo.put(self._placeholders, home, None)
            yield "cards", home, placeholder(home, step)
        item |= self._graphs.place(step)
        item["path"] = self._paths.of(step)
        yield "cards" if is_card else "steps", step.id, item
        if with_content:
            spans = [self._log.spans[span_id] for span_id in view.spans_of(step)]
            if (content := self._contents.news(step, item["agent_id"], spans)) is not None:
                yield "content", step.id, content


def _brief(event: Event) -> Json:
    brief = {"seq": event.seq, "type": event.type, "time": event.time // 1000 / 1000, "span_id": event.step.id.hex()}
    return brief | {"from": event.source.name} if event.source else brief
