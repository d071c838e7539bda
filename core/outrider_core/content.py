"""Reads prompts, arguments, results and retrieved documents out of a stored span, when someone asks to see them."""

from contextlib import suppress
from typing import Any

import msgspec

from outrider_core.dialects import keys
from outrider_core.dialects.layout import any_provider
from outrider_core.settings import CoreSettings
from outrider_core.step import Kind
from outrider_core.wire import Span, plain_attributes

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
_DOCUMENT_FIELDS = {
    "id": ("id", "document_id"),
    "score": ("score", "relevance_score", "similarity"),
    "source": ("source", "url", "file_name", "file_path", "title"),
    "content": ("content", "page_content", "text"),
    "cited": ("cited",),
}


class ContentReader:
    def __init__(self, settings: CoreSettings) -> None:
        self._keys = {fact: known + keys.PLAIN.get(fact, ()) for fact, known in settings.attribute_keys().items()}

    def read_all(self, spans: list[bytes], kind: Kind) -> dict[str, Any]:
        """Later spans win. An empty one was not stored."""
        return {name: value for span in spans if span for name, value in self.read(span, kind).items()}

    def read(self, encoded: bytes, kind: Kind) -> dict[str, Any]:
        span = Span.FromString(encoded)
        attributes = plain_attributes(span.attributes)
        from_events = _read_events(span, attributes, kind)
        attributes = {any_provider(key): value for key, value in attributes.items()} | attributes
        content = {}
        for name, facts in _FIELDS.get(kind, _FRAME).items():
            found = (_value(attributes, key) for fact in facts for key in self._keys[fact])
            value = next((value for value in found if value not in (None, "")), from_events.get(name))
            if value is not None:
                content[name] = parsed(value)
        if "documents" in content:
            content["documents"] = _documents(content["documents"])
        return content


def _read_events(span: Any, attributes: dict[str, Any], kind: Kind) -> dict[str, Any]:
    """Content that older conventions put into events. Newer events carry the usual keys, which join `attributes`."""
    messages, found = [], {}
    for event in span.events:
        name, fields = event.name.decode(errors="replace"), plain_attributes(event.attributes)
        if name in _MESSAGE_EVENTS:
            messages.append({"role": _MESSAGE_EVENTS[name], "content": parsed(fields.get("content"))})
        elif name == "gen_ai.choice":
            found["output"] = fields.get("message")
        elif name.startswith("gen_ai."):
            attributes.update(fields)
    if messages:
        found["input"] = messages[0]["content"] if kind is Kind.TOOL else messages
    return found


def _value(attributes: dict[str, Any], key: str) -> Any:
    if key in attributes:
        return attributes[key]
    tree: dict[str, Any] = {}
    for flat, value in attributes.items():
        if flat.startswith(key + ".") and flat[len(key) + 1 : len(key) + 2].isdigit():
            *path, leaf = flat[len(key) + 1 :].split(".", 12)
            branch = tree
            for part in path:
                if not isinstance(branch.get(part), dict):
                    branch[part] = {}
                branch = branch[part]
            branch[leaf] = value
    return _with_lists(tree) if tree else None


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
            return msgspec.json.decode(value)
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
