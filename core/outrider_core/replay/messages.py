"""Prompts and answers in one shape, whichever library wrote them down."""

import ast
from contextlib import suppress
from typing import Any

import msgspec

_ROLES = {"human": "user", "ai": "assistant", "model": "assistant", "tool-call": "assistant", "tool-response": "tool"}
_SPEAKERS = ("system", "user", "human", "assistant", "ai", "tool")
_BODIES = ("parts", "contents", "content", "tool_calls")
_LABELS = ("role", "finish_reason", "index", "name", "id", "type", "status")
_LISTS = ("messages", "contents", "choices", "prompt")
_API_LISTS = ("candidates", "output", "input")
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
        listed = _first(value, *_LISTS) or next(filter(_is_list, map(value.get, _API_LISTS)), None)
        value = listed or value
    items = [_unwrapped(item) for item in (value if isinstance(value, list) else [value])]
    if not any(isinstance(item, dict) and "role" in item for item in items):
        return [Message(usual_role, tuple(map(_part, items)))] if items else []
    return [_message(item if isinstance(item, dict) else {"content": item}, usual_role) for item in items]


def is_conversation(value: Any) -> bool:
    last = _unwrapped(value[-1] if isinstance(value, list) and value else value)
    return isinstance(last, dict) and "role" in last


def _from_repr(value: Any) -> Any:
    """LiteLLM writes Python's own notation."""
    if isinstance(value, str) and value.startswith("[{'") and len(value) < _LONGEST_REPR:
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            # Through JSON, which has no lone surrogates, sets or bytes.
            return msgspec.json.decode(msgspec.json.encode(ast.literal_eval(value)))
    return value


def _is_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _unwrapped(item: Any) -> Any:
    if isinstance(item, list) and len(item) == 2 and item[0] in _SPEAKERS:
        return {"role": item[0], "content": item[1]}
    if not isinstance(item, dict) or "role" in item:
        return item
    inner = _first(item, "message", "content")
    if isinstance(inner, dict) and "role" in inner:
        return inner
    # LangChain calls a role a type, and may nest the message.
    inner = _first(item, "data", "kwargs")
    inner = inner if isinstance(inner, dict) else item
    role = inner.get("type", item.get("type"))
    return {**inner, "role": role} if role in _SPEAKERS and "content" in inner else item


def _message(item: dict[str, Any], usual_role: str) -> Message:
    role = str(item.get("role") or usual_role)
    # Logfire joins a stream's roles as it does its text.
    role = "assistant" if role.startswith("assistant") else _ROLES.get(role, role)
    if "role" not in item and "type" in item:  # the Responses API lists calls and reasoning beside its messages
        part = _part(item)
        return Message("tool" if part.kind == "tool_result" else "assistant", (part,))
    parts = _parts(item) or (Part("text", "" if _is_empty(item) else _text(item)),)
    if role == "tool":
        name = _text(item.get("name"))
        parts = tuple(Part("tool_result", part.text, name) if part.kind == "text" else part for part in parts)
    return Message(role, parts)


def _is_empty(item: dict[str, Any]) -> bool:
    """As opposed to written in a way that is not known here."""
    return not any(value for key, value in item.items() if key not in _LABELS)


def _parts(item: dict[str, Any]) -> tuple[Part, ...]:
    parts: list[Part] = []
    for key in _BODIES:
        if body := item.get(key):
            # OpenInference writes a text both among `contents` and as `content`.
            seen = set(parts)
            parts += [part for part in map(_part, body if isinstance(body, list) else [body]) if part not in seen]
    return tuple(parts)


def _part(part: Any) -> Part:
    if not isinstance(part, dict):
        return Part("text", _text(part))
    kind = _text(part.get("type"))
    if kind == "text" and isinstance(text := part.get("content") or part.get("text"), str):
        return Part("text", text)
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
    except TypeError, ValueError, RecursionError:
        return ascii(value)
