"""Prompts and answers in one shape, whichever library wrote them down."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "tool-call": "assistant", "tool-response": "tool"}
_BODIES = ("parts", "contents", "content", "tool_calls")
_LISTS = ("messages", "contents", "choices", "prompt")
_CALL_WRAPPERS = ("function", "toolUse", "function_call", "functionCall")
_RESULT_WRAPPERS = ("toolResult", "function_response", "functionResponse")
_RESULT_TYPES = ("tool_call_response", "tool-result", "tool_result", "function_call_output")
_MEDIA_TYPES = ("image", "image_url", "input_image", "blob", "uri", "file", "audio", "input_audio", "document")
_LONGEST_REPR = 100_000


class Part(msgspec.Struct, frozen=True, omit_defaults=True, gc=False):
    kind: str  # text, reasoning, tool_call, tool_result or media
    text: str
    name: str = ""


class Message(msgspec.Struct, frozen=True, cache_hash=True, gc=False):
    role: str
    parts: tuple[Part, ...]


def prompt_of(content: dict[str, Any]) -> list[Message]:
    prompt = messages_of(content.get("input"), "user")
    has_instructions = bool(prompt) and prompt[0].role == "system"
    return prompt if has_instructions else messages_of(content.get("instructions"), "system") + prompt


def messages_of(value: Any, usual_role: str) -> list[Message]:
    if value is None:
        return []
    value = _from_repr(value)
    if isinstance(value, dict) and "role" not in value:
        value = _first(value, *_LISTS) or value
    items = [_unwrapped(item) for item in (value if isinstance(value, list) else [value])]
    if not any(isinstance(item, dict) and "role" in item for item in items):
        return [Message(usual_role, tuple(map(_part, items)))] if items else []
    return [_message(item if isinstance(item, dict) else {"content": item}, usual_role) for item in items]


def _from_repr(value: Any) -> Any:
    """LiteLLM writes Python's own notation."""
    if isinstance(value, str) and value.startswith("[{'") and len(value) < _LONGEST_REPR:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return ast.literal_eval(value)
    return value


def _unwrapped(item: Any) -> Any:
    inner = _first(item, "message", "content") if isinstance(item, dict) and "role" not in item else None
    return inner if isinstance(inner, dict) and "role" in inner else item


def _message(item: dict[str, Any], usual_role: str) -> Message:
    role = str(item.get("role") or usual_role)
    role = _ROLES.get(role, role)
    parts = tuple(_parts(item)) or (Part("text", "" if len(item) < 2 else _text(item)),)
    if role == "tool":
        name = _text(item.get("name"))
        parts = tuple(Part("tool_result", part.text, name) if part.kind == "text" else part for part in parts)
    return Message(role, parts)


def _parts(item: dict[str, Any]) -> Iterator[Part]:
    for key in _BODIES:
        if body := item.get(key):
            yield from map(_part, body if isinstance(body, list) else [body])


def _part(part: Any) -> Part:
    if not isinstance(part, dict):
        return Part("text", _text(part))
    kind = _text(part.get("type"))
    result = _first(part, *_RESULT_WRAPPERS)
    if isinstance(result, dict) or kind in _RESULT_TYPES:
        result = result if isinstance(result, dict) else part
        given = _first(result, "response", "result", "output", "content")
        return Part("tool_result", _text(given), _text(_first(result, "name", "toolName")))
    call = _first(part, *_CALL_WRAPPERS)
    call = call if isinstance(call, dict) else part
    name, arguments = _first(call, "name", "toolName"), _first(call, "arguments", "input", "args")
    if name and (arguments is not None or "tool" in kind):
        return Part("tool_call", _text(arguments), _text(name))
    if kind in _MEDIA_TYPES:
        return Part("media", _text(_first(part, "mime_type", "mediaType")), _text(part.get("modality") or kind))
    text = _first(part, "content", "text", "thinking")
    return Part("reasoning" if kind in ("reasoning", "thinking") else "text", _text(part if text is None else text))


def _first(fields: dict[str, Any], *keys: str) -> Any:
    for key in keys:
        if (value := fields.get(key)) is not None:
            return value
    return None


def _text(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    try:
        return msgspec.json.encode(value).decode()
    except (TypeError, ValueError, RecursionError):
        return ascii(value)
