"""All that a page needs to draw and replay one trajectory, handed out as what changed since the last time."""

from collections import defaultdict

from outrider_core.content import ContentReader
from outrider_core.events import Event, EventLog
from outrider_core.replay.delta import prompt_delta
from outrider_core.replay.graphs import Graphs
from outrider_core.replay.messages import Message, messages_of, prompt_of
from outrider_core.replay.order import Paths, outer_first
from outrider_core.settings import CoreSettings
from outrider_core.step import MODEL, Step
from outrider_core.view import Json, View, placeholder

# A page adds these up itself, as far as its cursor.
_TOTALS = ("llm_calls", "input_tokens", "output_tokens", "cost_usd")


class Record:
    def __init__(self, trace_id: bytes, settings: CoreSettings) -> None:
        self._trace_id = trace_id
        self._settings = settings
        self._reader = ContentReader(settings)
        self._log = EventLog(self._reader)
        self._received: list[Step] = []
        self._unsent: list[Event] = []
        self._sent: dict[str, dict[str, Json]] = {"cards": {}, "steps": {}}
        self._graphs: list[Json] = []
        self._read_from: dict[bytes, object] = {}
        self._prompts: dict[bytes, list[Message]] = {}
        self._messages: dict[Message, Message] = {}

    def extend(self, steps: list[Step], spans: list[bytes]) -> None:
        self._received += steps
        self._unsent += self._log.extend(steps, spans)

    def changes(self, with_content: bool = True) -> Json:
        """A step may move, or go, when its parent or its twin arrives. A card or step that has gone is null."""
        view = View(self._trace_id, self._received, [], self._settings)
        cards, steps = _flattened(view)
        known = view.trajectory.steps
        items = sorted(
            ((known[span_id], item) for span_id, item in (cards | steps).items() if span_id in known),
            key=lambda pair: outer_first(pair[0]),
        )
        children, paths = defaultdict(list), Paths(known)
        for step, item in items:
            children[bytes.fromhex(item.get("parent_step_id") or item["parent_id"] or "")].append(step)
        graphs = Graphs(children, self._declared_graph)
        drawn = graphs.draw(known)
        for step, item in items:
            item |= graphs.places.get(step.id, {})
            item["path"] = paths.of(step)
        changes: Json = {
            "events": [_brief(event) for event in self._unsent],
            "cards": self._changed("cards", cards),
            "steps": self._changed("steps", steps),
            "graphs": None if drawn == self._graphs else drawn,
            "content": self._new_content(view, items) if with_content else {},
        }
        self._unsent, self._graphs = [], drawn
        return changes

    def _declared_graph(self, step: Step) -> object:
        return self._log.content(step).get("graph") if b"outrider.graph" in self._log.spans[step.id] else None

    def _changed(self, group: str, items: dict[bytes, Json]) -> dict[str, Json | None]:
        sent, now = self._sent[group], {item["id"]: item for item in items.values()}
        self._sent[group] = now
        return dict.fromkeys(sent.keys() - now) | {key: item for key, item in now.items() if sent.get(key) != item}

    def _new_content(self, view: View, items: list[tuple[Step, Json]]) -> dict[str, Json]:
        found: dict[str, Json] = {}
        last_call: dict[str, bytes] = {}
        for step, item in items:
            spans = [self._log.spans[span_id] for span_id in view.spans_of(step)]
            previous = last_call.get(item["agent_id"], b"") if step.kind is MODEL else b""
            source = (spans, previous, self._prompts.get(previous))
            if any(spans) and self._read_from.get(step.id) != source:
                self._read_from[step.id] = source
                content = self._reader.read_all(spans, step.kind)
                content.pop("graph", None)
                found[item["id"]] = self._conversation(step, previous, content) if step.kind is MODEL else content
            if self._prompts.get(step.id):
                last_call[item["agent_id"]] = step.id
        return found

    def _conversation(self, call: Step, previous: bytes, content: Json) -> Json:
        # One copy of each message, however many prompts repeat it.
        prompt = self._prompts[call.id] = [self._messages.setdefault(one, one) for one in prompt_of(content)]
        return {
            "previous_id": previous.hex() or None,
            "prompt": prompt_delta(self._prompts.get(previous, []), prompt) if prompt else [],
            "answer": messages_of(content.get("output"), "assistant"),
        }


def _flattened(view: View) -> tuple[dict[bytes, Json], dict[bytes, Json]]:
    known = view.trajectory.steps
    cards = {bytes.fromhex(card["id"]): card for card in view.transactions()}
    for span_id, card in list(cards.items()):
        if card["parent_id"] and (parent := bytes.fromhex(card["parent_id"])) not in cards:
            cards[parent] = placeholder(parent, known[span_id])
    # Some instrumentors leave an agent's span empty, and hang its work beside it under its name.
    empty = defaultdict(list)
    for span_id, card in cards.items():
        if card["kind"] == "agent" and not card["steps"]:
            empty[card["parent_id"], card["agent_id"]].append(known[span_id])
    steps = {}
    for card in cards.values():
        for name in _TOTALS:
            card.pop(name, None)
        for step in card.pop("steps"):
            span_id = bytes.fromhex(step["id"])
            beside = empty.get((card["id"], step["agent_id"]), ())
            owners = (agent.id.hex() for agent in beside if agent.start <= known[span_id].start <= agent.end)
            steps[span_id] = step | {"card_id": next(owners, card["id"])}
    return cards, steps


def _brief(event: Event) -> Json:
    brief = {"seq": event.seq, "type": event.type, "time": event.time // 1000 / 1000, "span_id": event.step.id.hex()}
    return brief | {"from": event.source.name} if event.source else brief
