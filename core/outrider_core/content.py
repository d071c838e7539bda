"""Reads prompts, arguments, results and retrieved documents out of a stored span, when someone asks to see them."""

import re
from collections import defaultdict
from contextlib import suppress
from typing import Any

import msgspec

from outrider_core.dialects import keys
from outrider_core.dialects.layout import any_provider
from outrider_core.dialects.values import Memo, decode
from outrider_core.nesting import DEEPEST, is_too_deep
from outrider_core.settings import CoreSettings
from outrider_core.step import Kind
from outrider_core.wire import Span, SpanColumns, plain_attributes

# For each field shown, the facts that may fill it.
_Facts = dict[str, tuple[str, ...]]
_GENERAL: _Facts = {"input": ("messages_in", "input"), "output": ("messages_out", "output")}
_FIELDS: dict[Kind, _Facts] = {
    Kind.MODEL: {**_GENERAL, "instructions": ("instructions",)},
    Kind.TOOL: {"input": ("tool_arguments", "input"), "output": ("tool_result", "output")},
    Kind.RETRIEVAL: {"query": ("query", "input"), "documents": ("documents", "output")},
}
_FRAME: _Facts = {name: (name,) for name in ("input", "output", "graph", "next_node", "timed_out")}
_MESSAGE_EVENTS = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_NONE = (None, "")
_NUMBERED = re.compile(r"\.\d")
_DOCUMENT_FIELDS = {
    "id": ("id", "document_id"),
    "score": ("score", "relevance_score", "similarity"),
    "source": ("source", "url", "file_name", "file_path", "title"),
    "content": ("content", "page_content", "text"),
    "cited": ("cited",),
}


# Where a value lies among a span's attributes: at one place, or flattened into many, each with its path.
_Source = int | list[tuple[list[str], int]]
_Plan = dict[str, list[_Source]]


class ContentReader:
    def __init__(self, settings: CoreSettings) -> None:
        self._keys = {fact: known + keys.PLAIN.get(fact, ()) for fact, known in settings.attribute_keys().items()}
        self._plans: Memo[tuple[Any, ...], _Plan] = Memo(self._plan, 500)

    def read_all(self, spans: list[bytes], kind: Kind) -> dict[str, Any]:
        """Later spans win. An empty one was not stored."""
        return {name: value for span in spans if span for name, value in self.read(span, kind).items()}

    def read(self, encoded: bytes | memoryview, kind: Kind, only: str = "") -> dict[str, Any]:
        """With `only`, no other field is decoded."""
        span = SpanColumns.FromString(encoded)
        attributes = span.attributes
        names, values = attributes.keys[:], attributes.values[:]
        if len(names) != len(values):
            names, values = _columns(Span.FromString(encoded).attributes)
        from_events = _read_events(events, names, values, kind) if (events := span.events) else {}
        content = {}
        for name, sources in self._plans[kind, only, *names].items():
            for source in sources:
                if (value := decode(values[source]) if isinstance(source, int) else _tree(source, values)) not in _NONE:
                    break
            else:
                value = from_events.get(name)
            if value is not None:
                content[name] = parsed(value)
        if "documents" in content:
            content["documents"] = _documents(content["documents"])
        return content

    def _plan(self, layout: tuple[Any, ...]) -> _Plan:
        """A producer writes the same keys again and again, so this is worked out once for each order of them."""
        kind, only, *names = layout
        places = {name.decode(errors="replace"): place for place, name in enumerate(names)}
        places = {any_provider(key): place for key, place in places.items()} | places
        flattened = defaultdict(list)
        for key, place in places.items():
            if numbered := _NUMBERED.search(key):
                flattened[key[: numbered.start()]].append((key[numbered.start() + 1 :].split(".", 12), place))
        sources: dict[str, _Source] = {**flattened, **places}
        return {
            name: [sources[key] for fact in facts for key in self._keys[fact] if key in sources]
            for name, facts in _FIELDS.get(kind, _FRAME).items()
            if only in ("", name)
        }


def _columns(attributes: Any) -> tuple[list[bytes], list[bytes]]:
    return [pair.key for pair in attributes], [pair.value.SerializeToString() for pair in attributes]


def _read_events(events: Any, names: list[bytes], values: list[bytes], kind: Kind) -> dict[str, Any]:
    """Content that older conventions put into events. Newer events carry the usual keys, which join the span's."""
    messages, found = [], {}
    for event in map(Span.Event.FromString, events):
        name = event.name.decode(errors="replace")
        if name in _MESSAGE_EVENTS:
            said = plain_attributes(event.attributes).get("content")
            messages.append({"role": _MESSAGE_EVENTS[name], "content": parsed(said)})
        elif name == "gen_ai.choice":
            found["output"] = plain_attributes(event.attributes).get("message")
        elif name.startswith("gen_ai."):
            more_names, more_values = _columns(event.attributes)
            names += more_names
            values += more_values
    if messages:
        found["input"] = messages[0]["content"] if kind is Kind.TOOL else messages
    return found


def _tree(source: list[tuple[list[str], int]], values: list[bytes]) -> Any:
    tree: dict[str, Any] = {}
    for (*path, leaf), place in source:
        branch = tree
        for part in path:
            if not isinstance(branch.get(part), dict):
                branch[part] = {}
            branch = branch[part]
        branch[leaf] = decode(values[place])
    return _with_lists(tree)


def _with_lists(tree: Any) -> Any:
    """Numbered keys become a list, and a lone wrapper such as `message` or `document` falls away."""
    if not isinstance(tree, dict):
        return tree
    if all(key.isdecimal() and len(key) < 10 for key in tree):
        items = [_with_lists(tree[key]) for key in sorted(tree, key=int)]
        return [_unwrapped(item) for item in items]
    return {key: _with_lists(value) for key, value in tree.items()}


def _unwrapped(item: Any) -> Any:
    inner = next(iter(item.values())) if isinstance(item, dict) and len(item) == 1 else None
    return inner if isinstance(inner, dict) else item


def parsed(value: Any) -> Any:
    if isinstance(value, str) and value[:1] in ("{", "["):
        with suppress(msgspec.DecodeError, RecursionError):
            document = msgspec.json.decode(value)
            if value.count("{") + value.count("[") <= DEEPEST or not is_too_deep(document):
                return document
    return value


def _documents(found: Any) -> list[dict[str, Any]]:
    if isinstance(found, dict):
        found = found.get("documents", [found])
    documents = []
    for entry in map(parsed, found if isinstance(found, list) else [found]):
        entry = entry if isinstance(entry, dict) else {"content": entry}
        metadata = parsed(entry.get("metadata"))
        fields = {**metadata, **entry} if isinstance(metadata, dict) else entry
        documents.append(
            {
                name: next((fields[key] for key in known if key in fields), None)
                for name, known in _DOCUMENT_FIELDS.items()
            }
        )
    return documents
